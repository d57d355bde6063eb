//! What is remembered about a pair of records. A base moves only when both sides are known to hold it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::{Id, Millis, Print, Side, Sides};

const LATEST_LANDING: Duration = Duration::from_secs(600);
const DOUBTS_KEPT: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub ids: Sides<Id>,
    /// By slot: each side's print when the two last agreed.
    pub base: Vec<Base>,
    /// Slots whose value on this side must still be sent, though it has not changed.
    pub owed: Vec<(usize, Side)>,
    /// Whether each side's record holds the other's id.
    pub keyed: Sides<bool>,
    pub gone: Sides<Gone>,
    /// Whether each side's record is outside its `only`.
    pub outside: Sides<bool>,
    /// The right record that it was linked to before a merge that the left side has yet to follow.
    pub merged_from: Option<Id>,
    pub unconfirmed: Vec<Unconfirmed>,
    pub bounces: Vec<Bounce>,
}

/// A link with a gone side is a tombstone: it is what keeps the survivor from being created again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gone {
    #[default]
    No,
    /// Its removal is agreed, and may or may not have happened.
    Owed,
    Yes,
}

/// Most fields are blank or print alike on both sides, and this keeps their rows small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Base {
    #[default]
    Unknown,
    Blank,
    Alike([u8; 8]),
    Apart([u8; 8], [u8; 8]),
}

/// A field in a write, with the base that holds once it lands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub slot: usize,
    #[serde(with = "as_base")]
    pub prints: Sides<Print>,
}

/// A write of ours that may have landed, or may yet. If its value shows up, that is no edit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unconfirmed {
    pub target: Side,
    pub fields: Vec<Sent>,
    /// When we stopped waiting for its answer.
    pub at: Millis,
    /// It got no answer, so it may be still on its way. Otherwise one direct read settles it.
    pub is_late: bool,
}

impl Unconfirmed {
    pub fn may_yet_land(&self, now: Millis) -> bool {
        self.is_late && now.since(self.at) < LATEST_LANDING
    }

    pub fn added_to(self, mut writes: Vec<Unconfirmed>) -> Vec<Unconfirmed> {
        writes.retain(|earlier| earlier.is_late || self.is_late || earlier.fields != self.fields);
        if writes.len() >= DOUBTS_KEPT {
            writes.remove(0);
        }
        writes.push(self);
        writes
    }
}

/// Our latest write of a field, kept to notice a system that undoes it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounce {
    pub slot: usize,
    pub target: Side,
    pub replaced: Print,
    pub at: Millis,
    /// How many of our writes in a row each side has undone.
    pub undone: Sides<u8>,
}

impl From<Sides<Print>> for Base {
    fn from(prints: Sides<Print>) -> Self {
        match (prints.left, prints.right) {
            (Print::UNKNOWN, Print::UNKNOWN) => Base::Unknown,
            (Print::BLANK, Print::BLANK) => Base::Blank,
            (left, right) if left == right => Base::Alike(left.0.to_le_bytes()),
            (left, right) => Base::Apart(left.0.to_le_bytes(), right.0.to_le_bytes()),
        }
    }
}

impl From<Base> for Sides<Print> {
    fn from(base: Base) -> Self {
        let print = |bytes| Print(u64::from_le_bytes(bytes));
        match base {
            Base::Unknown => Sides::from_fn(|_| Print::UNKNOWN),
            Base::Blank => Sides::from_fn(|_| Print::BLANK),
            Base::Alike(both) => Sides::from_fn(|_| print(both)),
            Base::Apart(left, right) => Sides { left: print(left), right: print(right) },
        }
    }
}

mod as_base {
    use super::*;

    pub fn serialize<S: serde::Serializer>(prints: &Sides<Print>, output: S) -> Result<S::Ok, S::Error> {
        Base::from(*prints).serialize(output)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Sides<Print>, D::Error> {
        Base::deserialize(input).map(Into::into)
    }
}

impl Link {
    pub fn new(side: Side, own: Id, other: Id) -> Self {
        Self { ids: Sides::from(side, own, other), ..Self::default() }
    }

    /// The link of a record that one of our doubtful creates turns out to have made.
    /// `likeness` says how much of an attempt the record shows. Any other attempt may yet land.
    pub fn born_of(mut self, mut attempts: Vec<Unconfirmed>, likeness: impl Fn(&Unconfirmed) -> f32) -> Self {
        attempts.sort_by(|a, b| likeness(a).total_cmp(&likeness(b)).then(b.is_late.cmp(&a.is_late)));
        if let Some(best) = attempts.pop() {
            self.confirm(&best.fields);
            let is_certain = attempts.is_empty() || likeness(&best) == 1.0;
            // Where the attempts differ, the source's value may never have arrived.
            for sent in
                best.fields.iter().filter(|sent| !is_certain && attempts.iter().any(|it| !it.fields.contains(sent)))
            {
                self.owe(sent.slot, sent.prints, best.target.other());
            }
            // An edit can make the record that another attempt made look like this one's.
            let may_yet_land = best.is_late && !attempts.is_empty();
            attempts.extend((!is_certain || may_yet_land).then_some(best));
        }
        self.doubt_creates(attempts);
        self
    }

    /// After an update with no clear answer. What the source held is noted, so that a change back shows as one.
    pub fn doubting(mut self, write: Unconfirmed) -> Self {
        let (target, source) = (write.target, write.target.other());
        for sent in &write.fields {
            let base = self.base(sent.slot);
            if base != Sides::default() {
                self.owe(sent.slot, Sides::from(source, sent.prints[source], base[target]), source);
            }
        }
        self.unconfirmed = write.added_to(self.unconfirmed);
        self
    }

    /// A create sends no blanks, so a blank that shows up later is somebody's edit.
    pub fn doubt_creates(&mut self, attempts: impl IntoIterator<Item = Unconfirmed>) {
        for mut attempt in attempts {
            attempt.fields.retain(|sent| sent.prints[attempt.target] != Print::BLANK);
            self.unconfirmed.push(attempt);
        }
    }

    pub fn is_active(&self) -> bool {
        self.gone == Sides::default()
    }

    /// Its left record has left the sync for good, and still holds the unique link field, as a converted one does.
    pub fn is_squatting(&self) -> bool {
        self.gone.left == Gone::Yes && self.outside.left && self.keyed.left
    }

    pub fn base(&self, slot: usize) -> Sides<Print> {
        self.base.get(slot).copied().unwrap_or_default().into()
    }

    pub fn set_base(&mut self, slot: usize, prints: Sides<Print>) {
        if self.base.len() <= slot {
            self.base.resize(slot + 1, Base::Unknown);
        }
        self.base[slot] = prints.into();
        self.owed.retain(|(owed, _)| *owed != slot);
    }

    /// Takes `seen` as the base, with the value on `source` still to cross.
    pub fn owe(&mut self, slot: usize, seen: Sides<Print>, source: Side) {
        self.set_base(slot, seen);
        self.owed.push((slot, source));
    }

    /// Whether this side has a value that the other has not been given. A field that was not read has none.
    pub fn is_edited(&self, slot: usize, side: Side, seen: Print) -> bool {
        seen != Print::UNKNOWN && (seen != self.base(slot)[side] || self.owed.contains(&(slot, side)))
    }

    pub fn confirm(&mut self, fields: &[Sent]) {
        for sent in fields {
            self.set_base(sent.slot, sent.prints);
        }
    }

    pub fn doubts(&self, side: Side, slot: usize) -> bool {
        self.unconfirmed.iter().any(|write| write.target == side && write.fields.iter().any(|sent| sent.slot == slot))
    }

    /// If a field has changed to the value of an unconfirmed write, that write has landed. It is no edit,
    /// and if the source has moved on since, the newer value is owed. True if that write had been overtaken:
    /// a person who entered its value cannot be told from it.
    pub fn recognise(&mut self, slot: usize, seen: Sides<Print>) -> bool {
        let was_awaited = self.owed.iter().any(|(owed, _)| *owed == slot) || self.base(slot) == Sides::default();
        let base = self.base(slot);
        let landed =
            Sides::from_fn(|side| (seen[side] != base[side]).then(|| self.take_unconfirmed(slot, side, seen[side]))?);
        match (landed.left, landed.right) {
            (None, None) => {}
            // Both show writes of ours, and the later one carried the newer value.
            (Some((left, _)), Some((right, _))) => {
                self.owe(slot, seen, if left > right { Side::Left } else { Side::Right })
            }
            (left, right) => {
                let source = if left.is_some() { Side::Right } else { Side::Left };
                let sent = left.or(right).map(|(_, sent)| sent).filter(|_| base == Sides::default()).unwrap_or(base);
                self.owe(slot, Sides::from(source, sent[source], seen[source.other()]), source);
            }
        }
        landed != Sides::default() && !was_awaited
    }

    /// Of writes that look alike, one that could still be on its way is the last to go.
    fn take_unconfirmed(&mut self, slot: usize, target: Side, seen: Print) -> Option<(Millis, Sides<Print>)> {
        let shows = |sent: &Sent| sent.slot == slot && sent.prints[target] == seen;
        let writes = self.unconfirmed.iter_mut().filter(|write| write.target == target);
        let candidates = writes.filter_map(|write| Some((write.fields.iter().position(shows)?, write)));
        let (index, write) = candidates.min_by_key(|(_, write)| (write.is_late, write.at))?;
        Some((write.at, write.fields.remove(index).prints))
    }
}
