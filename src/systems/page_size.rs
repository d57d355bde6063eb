//! How many records to ask for at once.

use parking_lot::Mutex;

use crate::retry::{Cause, Fault, code};

const PAGES_BEFORE_GROWING: u32 = 10;

/// Halves when a page is too much for the server or for us, since asking for the same one again would never pass.
pub struct PageSize(Mutex<State>);

struct State {
    most: usize,
    size: usize,
    /// Those that have been read at this size.
    pages: u32,
}

impl PageSize {
    pub fn new(most: usize) -> Self {
        Self(Mutex::new(State { most, size: most, pages: 0 }))
    }

    pub fn get(&self) -> usize {
        self.0.lock().size
    }

    pub fn is_too_much(fault: &Fault) -> bool {
        fault.code == code::REPLY_TOO_LARGE || fault.cause == Cause::Overloaded
    }

    /// For good.
    pub fn cap(&self, most: usize) {
        *self.0.lock() = State { most, size: most, pages: 0 };
    }

    /// A page of this size has been read.
    pub fn settle_at(&self, size: usize) {
        let state = &mut *self.0.lock();
        (state.size, state.pages) = match state.pages {
            _ if size < state.size => (size, 0),
            PAGES_BEFORE_GROWING.. => ((state.size * 2).min(state.most), 0),
            pages => (state.size, pages + 1),
        };
    }

    /// Learns from how the read of a page ended.
    pub fn heed<T>(&self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        let (size, most) = {
            let state = self.0.lock();
            (state.size, state.most)
        };
        match &outcome {
            Err(fault) if fault.code == code::REPLY_TOO_LARGE => self.settle_at(size.div_ceil(2)),
            // The window is narrowed as well, and is the likelier cause.
            Err(fault) if fault.cause == Cause::Overloaded => self.settle_at(size.div_ceil(2).max(most / 16)),
            Err(_) => {}
            Ok(_) => self.settle_at(size),
        }
        outcome
    }
}
