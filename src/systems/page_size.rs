use parking_lot::Mutex;

use crate::retry::{Cause, Fault, code};

const PAGES_BEFORE_GROWING: u32 = 10;

/// Halves when a page is too much for the server or for us, since asking for the same one again would never pass.
pub struct PageSize {
    most: usize,
    /// The size, and the pages that have been read at it.
    state: Mutex<(usize, u32)>,
}

impl PageSize {
    pub fn new(most: usize) -> Self {
        Self { most, state: Mutex::new((most, 0)) }
    }

    pub fn get(&self) -> usize {
        self.state.lock().0
    }

    /// Learns from how the read of a page ended.
    pub fn heed<T>(&self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        let mut state = self.state.lock();
        let (size, pages) = *state;
        *state = match &outcome {
            Err(fault) if fault.code == code::REPLY_TOO_LARGE => (size.div_ceil(2), 0),
            // The window is narrowed as well, and is the likelier cause.
            Err(fault) if fault.cause == Cause::Overloaded => (size.div_ceil(2).max(size.min(self.most / 16)), 0),
            Err(_) => (size, pages),
            Ok(_) if pages >= PAGES_BEFORE_GROWING => ((size * 2).min(self.most), 0),
            Ok(_) => (size, pages + 1),
        };
        outcome
    }
}
