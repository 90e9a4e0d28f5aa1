//! A hook that notes every request, and makes one of them go wrong.

use std::sync::{Arc, Mutex, MutexGuard};

use tflatch_lab::site::{Answer, Exchange, Site};
use tflatch_lab::wait_until;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fault {
    reaches_server: bool,
    answer: Answer,
    /// The request is left unanswered, for the test to do the killing.
    pub kills: bool,
}

impl Fault {
    pub const RESET: Self = Self::answering(Answer::Reset);
    pub const STALL: Self = Self::answering(Answer::Stall);
    pub const LOST_REPLY: Self = Self { reaches_server: true, ..Self::RESET };
    pub const KILL_BEFORE: Self = Self { kills: true, ..Self::STALL };
    pub const KILL_AFTER: Self = Self { reaches_server: true, ..Self::KILL_BEFORE };

    pub const ALL: [Self; 7] = [
        Self::RESET,
        Self::STALL,
        Self::answering(Answer::Status(429)),
        Self::answering(Answer::Status(500)),
        Self::LOST_REPLY,
        Self::KILL_BEFORE,
        Self::KILL_AFTER,
    ];

    const fn answering(answer: Answer) -> Self {
        Self { reaches_server: false, answer, kills: false }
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
            let forwards = fault.is_none_or(|fault| fault.reaches_server);
            if forwards {
                forward();
            }
            let mut notes = shared.notes();
            notes.done += 1;
            notes.struck |= fault.is_some();
            notes.wrote |= forwards && exchange.writes;
            fault.map_or(Answer::Reply, |fault| fault.answer)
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
