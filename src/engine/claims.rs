//! One transaction at a time for any record. Nothing ever waits for a claim, so nothing can deadlock.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::plan::Clue;
use crate::record::{Id, Side, Sides};

#[derive(Clone, Default)]
pub struct Claims(Arc<Mutex<Sides<HashSet<Id>>>>);

/// The records that one transaction holds, until it is dropped.
pub struct Claim {
    claims: Claims,
    held: Vec<(Side, Id)>,
}

impl Claims {
    pub fn start(&self) -> Claim {
        Claim { claims: self.clone(), held: Vec::new() }
    }

    pub fn is_held(&self, side: Side, id: &Id) -> bool {
        self.0.lock()[side].contains(id)
    }
}

impl Claim {
    /// If another has any of them, this lets go of everything in the same step, so that the other can finish.
    pub fn take<'a>(&mut self, side: Side, ids: impl IntoIterator<Item = &'a Id>) -> bool {
        let mut all = self.claims.0.lock();
        for id in ids {
            if all[side].insert(id.clone()) {
                self.held.push((side, id.clone()));
            } else if !self.held.iter().any(|held| held.0 == side && held.1 == id) {
                release(&mut self.held, &mut all);
                return false;
            }
        }
        true
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        release(&mut self.held, &mut self.claims.0.lock());
    }
}

fn release(held: &mut Vec<(Side, Id)>, all: &mut Sides<HashSet<Id>>) {
    for (side, id) in held.drain(..) {
        all[side].remove(&id);
    }
}

/// The match keys that left records are being placed by, each with its sync and its count of records.
#[derive(Clone, Default)]
pub struct KeyClaims(Arc<Mutex<HashMap<Clue, (usize, usize)>>>);

pub struct KeyClaim(KeyClaims, Vec<Clue>);

impl KeyClaims {
    /// None if another sync has any of them.
    pub fn take(&self, sync: usize, clues: Vec<Clue>) -> Option<KeyClaim> {
        let mut all = self.0.lock();
        if clues.iter().any(|clue| all.get(clue).is_some_and(|(holder, _)| *holder != sync)) {
            return None;
        }
        clues.iter().for_each(|clue| all.entry(*clue).or_insert((sync, 0)).1 += 1);
        Some(KeyClaim(self.clone(), clues))
    }
}

impl Drop for KeyClaim {
    fn drop(&mut self) {
        let mut all = self.0.0.lock();
        for clue in &self.1 {
            if let Some((sync, count @ 2..)) = all.remove(clue) {
                all.insert(*clue, (sync, count - 1));
            }
        }
    }
}
