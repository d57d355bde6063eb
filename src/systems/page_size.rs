//! How many records to ask for at once.

use parking_lot::Mutex;

use super::Page;
use crate::record::{Heft, fitting};
use crate::retry::{Cause, Fault, code};

const PAGES_BEFORE_GROWING: u32 = 10;
/// A page is held while the next is read, and is copied as it is stored.
const PAGE_BYTES: usize = 16 << 20;
/// Until a record has shown how large they are.
const FIRST_PAGE: usize = 250;

/// Halves when a page is too much for the server or for us, since asking for the same one again would never pass.
pub struct PageSize {
    state: Mutex<State>,
    heft: Heft,
}

struct State {
    most: usize,
    size: usize,
    /// Those that have been read at this size.
    pages: u32,
}

impl PageSize {
    pub fn new(most: usize) -> Self {
        Self { state: Mutex::new(State { most, size: most, pages: 0 }), heft: Heft::default() }
    }

    pub fn get(&self) -> usize {
        let size = self.state.lock().size;
        self.heft.average().map_or(size.min(FIRST_PAGE), |weight| fitting(weight, PAGE_BYTES, size))
    }

    pub fn is_too_much(fault: &Fault) -> bool {
        fault.code == code::REPLY_TOO_LARGE || fault.cause == Cause::Overloaded
    }

    /// For good.
    pub fn cap(&self, most: usize) {
        *self.state.lock() = State { most, size: most, pages: 0 };
    }

    /// It has passed at its present size.
    pub fn passed(&self) {
        let state = &mut *self.state.lock();
        (state.size, state.pages) = match state.pages {
            PAGES_BEFORE_GROWING.. => ((state.size * 2).min(state.most), 0),
            pages => (state.size, pages + 1),
        };
    }

    /// This many were too many.
    pub fn halve(&self, asked: usize) {
        let state = &mut *self.state.lock();
        (state.size, state.pages) = (state.size.min(asked.div_ceil(2)), 0);
    }

    /// Learns from how the read of a page ended.
    pub fn heed(&self, outcome: Result<Page, Fault>) -> Result<Page, Fault> {
        let (asked, most) = (self.get(), self.most());
        match &outcome {
            Err(fault) if fault.code == code::REPLY_TOO_LARGE => self.halve(asked),
            // The window is narrowed as well, and is the likelier cause.
            Err(fault) if fault.cause == Cause::Overloaded => self.halve(asked.max(most / 8)),
            Err(_) => {}
            Ok(page) => {
                self.heft.note(&page.records);
                self.passed();
            }
        }
        outcome
    }

    fn most(&self) -> usize {
        self.state.lock().most
    }
}
