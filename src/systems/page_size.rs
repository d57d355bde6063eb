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

    /// A page of this size has been read.
    pub fn settle_at(&self, size: usize) {
        let state = &mut *self.state.lock();
        (state.size, state.pages) = match state.pages {
            _ if size < state.size => (size, 0),
            PAGES_BEFORE_GROWING.. => ((state.size * 2).min(state.most), 0),
            pages => (state.size, pages + 1),
        };
    }

    /// Learns from how the read of a page ended.
    pub fn heed(&self, outcome: Result<Page, Fault>) -> Result<Page, Fault> {
        let (asked, (size, most)) = (self.get(), {
            let state = self.state.lock();
            (state.size, state.most)
        });
        match &outcome {
            Err(fault) if fault.code == code::REPLY_TOO_LARGE => self.settle_at(asked.div_ceil(2)),
            // The window is narrowed as well, and is the likelier cause.
            Err(fault) if fault.cause == Cause::Overloaded => self.settle_at(asked.div_ceil(2).max(most / 16)),
            Err(_) => {}
            Ok(page) => {
                self.heft.note(&page.records);
                self.settle_at(size);
            }
        }
        outcome
    }
}
