//! Holds one request back, so that a race that is microseconds wide in life is run on purpose.

use std::sync::{Condvar, Mutex};

#[derive(Default)]
pub struct Trap {
    state: Mutex<State>,
    opened: Condvar,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Open,
    /// This many may still pass.
    Set(usize),
    Sprung,
}

impl Trap {
    pub fn set(&self, let_pass: usize) {
        *self.state.lock().unwrap() = State::Set(let_pass);
    }

    /// Blocks the caller that springs the trap until it is opened.
    pub fn pass(&self) {
        let mut state = self.state.lock().unwrap();
        match &mut *state {
            State::Set(0) => {
                *state = State::Sprung;
                drop(self.opened.wait_while(state, |state| *state == State::Sprung));
            }
            State::Set(left) => *left -= 1,
            State::Open | State::Sprung => {}
        }
    }

    pub fn is_sprung(&self) -> bool {
        *self.state.lock().unwrap() == State::Sprung
    }

    pub fn open(&self) {
        *self.state.lock().unwrap() = State::Open;
        self.opened.notify_all();
    }
}
