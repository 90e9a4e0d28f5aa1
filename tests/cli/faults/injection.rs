//! A hook that notes every request, and makes one of them go wrong.

use std::sync::{Arc, Mutex, MutexGuard};

use tflatch_lab::site::{Answer, Exchange, Site};
use tflatch_lab::wait_until;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Reset,
    Stall,
    Status(u16),
    LostReply,
    /// These two leave the request unanswered, for the test to do the killing.
    KillBefore,
    KillAfter,
}

impl Fault {
    pub const ALL: [Self; 7] = [
        Self::Reset,
        Self::Stall,
        Self::Status(429),
        Self::Status(500),
        Self::LostReply,
        Self::KillBefore,
        Self::KillAfter,
    ];

    pub fn kills(self) -> bool {
        matches!(self, Self::KillBefore | Self::KillAfter)
    }

    fn reaches_server(self) -> bool {
        matches!(self, Self::LostReply | Self::KillAfter)
    }

    fn answer(self) -> Answer {
        match self {
            Self::Reset | Self::LostReply => Answer::Reset,
            Self::Stall | Self::KillBefore | Self::KillAfter => Answer::Stall,
            Self::Status(status) => Answer::Status(status),
        }
    }
}

#[derive(Clone, Default)]
pub struct Injection(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    seen: Vec<Exchange>,
    done: usize,
    struck: bool,
    wrote: bool,
}

impl Injection {
    pub fn watch(site: &dyn Site) -> Self {
        Self::lay(site, None)
    }

    /// See [`super::place`].
    pub fn at(site: &dyn Site, place: (String, usize), fault: Fault) -> Self {
        Self::lay(site, Some((place, fault)))
    }

    fn lay(site: &dyn Site, plan: Option<((String, usize), Fault)>) -> Self {
        let this = Self::default();
        let shared = this.clone();
        site.hook(Arc::new(move |exchange, forward| {
            let place = shared.note(exchange);
            let fault = plan.as_ref().filter(|(target, _)| *target == place).map(|(_, fault)| *fault);
            let forwards = fault.is_none_or(Fault::reaches_server);
            if forwards {
                forward();
            }
            let mut notes = shared.notes();
            notes.done += 1;
            notes.struck |= fault.is_some();
            notes.wrote |= forwards && exchange.writes;
            fault.map_or(Answer::Reply, Fault::answer)
        }));
        this
    }

    fn note(&self, exchange: &Exchange) -> (String, usize) {
        let seen = &mut self.notes().seen;
        seen.push(exchange.clone());
        super::place(seen, seen.len() - 1)
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap()
    }

    /// Waits until the server has dealt with them all.
    pub fn seen(&self) -> Vec<Exchange> {
        let all_done = |notes: MutexGuard<Notes>| notes.done == notes.seen.len();
        wait_until("no request is on its way", || all_done(self.notes()));
        self.notes().seen.clone()
    }

    pub fn has_struck(&self) -> bool {
        self.notes().struck
    }

    /// Whether a write reached the server.
    pub fn wrote(&self) -> bool {
        self.notes().wrote
    }
}
