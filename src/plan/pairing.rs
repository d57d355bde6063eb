//! Finding a counterpart for a record that has no link, from an index of what was read.

use super::Mapping;
use crate::record::{Id, Print, Record, Side};

/// A field with several values gives a key for each, up to this many.
const MOST_SPELLINGS: usize = 16;

/// Something by which an unlinked record is indexed, and found from the other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Clue(pub Print);

impl Clue {
    /// For a record that holds this id of the other side.
    pub fn holds(id: &str) -> Self {
        Clue(Print::of(b"holds").then(id.as_bytes()))
    }

    /// For a record whose counterpart was converted or merged into the record with this id.
    pub fn inherited_by(id: &str) -> Self {
        Clue(Print::of(b"inherited").then(id.as_bytes()))
    }
}

impl Mapping {
    /// Everything that an unlinked record is indexed by. One that names a counterpart is never matched.
    pub fn clues(&self, side: Side, record: &Record) -> Vec<Clue> {
        let held = record.keys.iter().chain(&record.ended_keys).map(|id| Clue::holds(id));
        let keys = self.all_match_clues(side, record);
        held.chain(self.sync.shares_ids().then(|| Clue::holds(&record.id))).chain(keys).collect()
    }

    /// Of every match key.
    pub fn all_match_clues(&self, side: Side, record: &Record) -> impl Iterator<Item = Clue> {
        (0..self.sync.match_keys.len()).flat_map(move |key| self.match_clues(side, record, key))
    }

    /// Empty if any part of the key is blank, or if the record is not there to be matched.
    pub fn match_clues(&self, side: Side, record: &Record, key: usize) -> Vec<Clue> {
        let names_one = !(record.keys.is_empty() && record.ended_keys.is_empty());
        if names_one || !record.is_live() || !self.in_scope(side, record) {
            return Vec::new();
        }
        let mut prints = vec![Print::of(b"key")];
        for field in self.sync.match_keys[key].iter().map(|&index| &self.fields[index]) {
            let value = field.value(side, record).unwrap_or_default();
            let items = value.items().iter().filter(|item| !item.trim().is_empty()).cloned();
            // A value map may be many to one, so keys are compared as the right side spells them.
            let items = items.filter_map(|item| match side {
                Side::Left => field.equivalent(side, item).ok(),
                Side::Right => Some(item),
            });
            let kind = field.columns[if field.spec.values.is_empty() { Side::Left } else { Side::Right }].kind;
            let parts: Vec<Print> = items.map(|item| kind.loose_print(&item)).collect();
            let named = Print::of(field.name.as_bytes());
            let extended = prints.iter().flat_map(|&print| parts.iter().map(move |&part| [print, named, part]));
            prints = extended.map(Print::of_all).take(MOST_SPELLINGS).collect();
        }
        prints.into_iter().map(Clue).collect()
    }
}

/// An unlinked record that shares a key with the one being matched.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub side: Side,
    pub id: Id,
    /// The index of the key that it shares.
    pub key: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pairing {
    None,
    One(Id),
    /// The records on the other side that it might be.
    Ambiguous(Vec<Id>),
}

/// The first key that finds anything on the other side decides. `candidates` leave out the record itself.
pub fn choose(side: Side, candidates: &[Candidate]) -> Pairing {
    let Some(key) = candidates.iter().filter(|each| each.side != side).map(|each| each.key).min() else {
        return Pairing::None;
    };
    let sharing = || candidates.iter().filter(|each| each.key == key);
    let mut others: Vec<Id> = sharing().filter(|each| each.side != side).map(|each| each.id.clone()).collect();
    others.sort();
    others.dedup();
    if others.len() == 1 && sharing().all(|each| each.side != side) {
        Pairing::One(others.remove(0))
    } else {
        Pairing::Ambiguous(others)
    }
}
