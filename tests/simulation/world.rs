//! The two systems, and a diary of who did what. Nothing here knows how the engine works.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tandem_sync::record::{Clock, Millis, Operation, Presence, Record, Side, Sides, Value, Write};

pub const FIELDS: [&str; 5] = ["Tag", "Mine", "Yours", "Shared", "Contested"];
/// Never edited, and unique to a person.
pub const TAG: usize = 0;
/// The field that only this side's people edit. They clear it too, and go back to old values.
pub const OWNED: Sides<usize> = Sides { left: 1, right: 2 };
/// Both sides edit these, with a new value every time.
pub const SHARED: [usize; 2] = [3, 4];

/// How late a change can show, within the profile's look-back.
pub const LATENESS: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub person: usize,
    pub values: [Option<String>; FIELDS.len()],
    pub stamp: Millis,
    pub keys: BTreeSet<String>,
    pub ended: BTreeSet<String>,
    pub presence: Presence,
    /// Gone without trace, but for the log of removals.
    pub purged: bool,
    /// Another source has a part in it, so it outlives our crosswalks.
    pub foreign: bool,
    /// The values in our latest write to it.
    pub posted: Vec<(usize, Value)>,
}

#[derive(Default)]
pub struct System {
    pub rows: BTreeMap<String, Row>,
    /// Each version of each row, with the time from which polls show it.
    pub versions: BTreeMap<String, Vec<(Millis, Row)>>,
    pub skew: i64,
}

#[derive(Debug)]
pub struct Edit {
    pub person: usize,
    pub field: usize,
    pub value: Option<String>,
    pub at: Millis,
    /// A person has overwritten it knowingly, or it fell inside the round trip of a write.
    pub is_excused: bool,
    /// It has been written to the other side.
    pub has_crossed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Person {
    pub was_merged: bool,
    pub was_deleted: bool,
    pub began_on_both_sides: bool,
}

impl Person {
    pub fn is_intact(self) -> bool {
        !self.was_merged && !self.was_deleted
    }
}

pub struct World {
    pub clock: Clock,
    pub systems: Sides<System>,
    pub has_link_field: bool,
    pub people: Vec<Person>,
    pub edits: Vec<Edit>,
    pub writes: u64,
    pub offences: Vec<String>,
    pub diary: Vec<String>,
    pub state_was_lost: bool,
    /// The right records that the engine has shown it knows the link of, by an update.
    pub linked: BTreeSet<String>,
}

impl Row {
    pub fn is_there(&self) -> bool {
        self.presence == Presence::Live && (self.foreign || !self.keys.is_empty() || self.ended.is_empty())
    }

    pub fn record(&self, id: &str) -> Record {
        Record {
            id: id.into(),
            stamp: self.stamp,
            presence: self.presence.clone(),
            values: self.values.iter().map(|value| value.as_ref().map_or(Value::Null, Value::text)).collect(),
            keys: self.keys.iter().map(Into::into).collect(),
            ended_keys: self.ended.iter().map(Into::into).collect(),
            original: None,
        }
    }
}

impl World {
    pub fn new(clock: Clock, has_link_field: bool) -> Self {
        let (systems, people, edits, offences, diary, linked) = Default::default();
        Self {
            clock,
            systems,
            has_link_field,
            people,
            edits,
            writes: 0,
            offences,
            diary,
            state_was_lost: false,
            linked,
        }
    }

    pub fn note(&mut self, line: String) {
        self.diary.push(format!("{} {line}", &self.clock.now().to_string()[14..23]));
    }

    pub fn time(&self, side: Side) -> Millis {
        Millis(self.clock.now().0 + self.systems[side].skew)
    }

    /// On the left it may be a late commit, with an old stamp. On the right the index may lag.
    pub fn save(&mut self, side: Side, id: &str, mut row: Row) {
        let late = if fastrand::u8(..5) == 0 { LATENESS.mul_f64(fastrand::f64()) } else { Duration::ZERO };
        let (now, earlier) = (self.clock.now(), self.systems[side].rows.get(id).map_or(Millis(0), |row| row.stamp));
        let shown_at;
        (row.stamp, shown_at) = match side {
            Side::Left => ((self.time(side) - late).whole_second().max(earlier), now),
            Side::Right => (self.time(side), now + late),
        };
        self.systems[side].versions.entry(id.into()).or_default().push((shown_at, row.clone()));
        self.systems[side].rows.insert(id.into(), row);
    }

    pub fn insert(&mut self, side: Side, row: Row) -> String {
        let id = format!("{}{}", &side.name()[..1].to_uppercase(), self.systems[side].rows.len());
        self.save(side, &id, row);
        id
    }

    pub fn change(&mut self, side: Side, id: &str, change: impl FnOnce(&mut Row)) {
        let mut row = self.systems[side].rows[id].clone();
        change(&mut row);
        self.save(side, id, row);
    }

    /// On the right, a loser's id stands for its winner.
    pub fn resolve(&self, side: Side, id: &str) -> String {
        match &self.systems[side].rows[id].presence {
            Presence::MergedInto(winner) if side == Side::Right => self.resolve(side, winner),
            _ => id.into(),
        }
    }

    pub fn merge(&mut self, side: Side, winner: &str, loser: &str) {
        let lost = self.systems[side].rows[loser].clone();
        self.change(side, loser, |row| row.presence = Presence::MergedInto(winner.into()));
        self.change(side, winner, |row| {
            if side == Side::Right {
                row.keys.extend(lost.keys);
                row.ended.extend(lost.ended);
                row.foreign |= lost.foreign;
            }
        });
    }

    pub fn holder(&self, side: Side, key: &str) -> Option<String> {
        let holds = |row: &Row| row.presence == Presence::Live && (row.keys.contains(key) || row.ended.contains(key));
        self.systems[side].rows.iter().find(|(_, row)| holds(row)).map(|(id, _)| id.clone())
    }

    /// One of the engine's writes arrives. `read_at` is the earliest that its round trip can have begun.
    /// Gives the record's id, or nothing if the record is gone.
    pub fn apply(&mut self, side: Side, write: &Write, read_at: Millis) -> Option<String> {
        self.writes += 1;
        self.note(format!(
            "  lands on the {}: {:?} {} for {} {:?}",
            side.name(),
            write.operation,
            write.id,
            write.key,
            write.values
        ));
        let (key, person) = (write.key.to_string(), self.systems[side.other()].rows[write.key.as_str()].person);
        let id = match write.operation {
            Operation::Create => self.holder(side, &key).unwrap_or_else(|| self.create(side, person)),
            _ => self.resolve(side, &write.id),
        };
        if self.systems[side].rows[&id].presence != Presence::Live {
            return (write.operation == Operation::Delete).then_some(id);
        }
        match (write.operation, side) {
            (Operation::Create | Operation::Update, _) => self.update(side, &id, write, read_at),
            (Operation::Delete, Side::Left) => self.change(side, &id, |row| row.presence = Presence::Deleted),
            (Operation::Restore, _) => self.change(side, &id, |row| row.keys.extend(row.ended.take(&key))),
            (Operation::Delete | Operation::Merge, Side::Right) => {
                self.change(side, &id, |row| {
                    row.keys.remove(&key);
                    row.ended.insert(key);
                });
            }
            (Operation::Merge, Side::Left) => {}
        }
        if write.operation == Operation::Merge {
            let winner = self.resolve(side, &write.into);
            self.systems[side].rows[&winner].presence.eq(&Presence::Live).then_some(())?;
            if winner != id {
                self.merge(side, &winner, &id);
            }
        }
        if matches!(write.operation, Operation::Delete | Operation::Merge) && self.people[person].is_intact() {
            self.offences.push(format!("{id} was removed, though nobody had removed person {person}"));
        }
        Some(id)
    }

    fn create(&mut self, side: Side, person: usize) -> String {
        if let Some((id, row)) = self.systems[side].rows.iter().find(|(_, row)| row.person == person) {
            // What is gone without trace can be known only from the state.
            if row.is_there() || !self.state_was_lost {
                self.offences
                    .push(format!("person {person} was created again after {id}, which is {:?}", row.presence));
            }
        }
        let id = self.insert(side, Row { person, ..Row::default() });
        // No poll sees it before it has its values.
        self.systems[side].versions.remove(&id);
        id
    }

    fn update(&mut self, side: Side, id: &str, write: &Write, read_at: Millis) {
        let mut row = self.systems[side].rows[id].clone();
        // On the right, as in Reltio, a create that only repeats what it posted before overrules nobody.
        let repeats = side == Side::Right && write.operation == Operation::Create && row.posted == write.values;
        row.posted = write.values.clone();
        for (field, value) in write.values.iter().filter(|_| !repeats) {
            let old = std::mem::replace(&mut row.values[*field], value.items().first().map(|text| text.to_string()));
            let is_sent =
                |edit: &&mut Edit| (edit.person, edit.field, &edit.value) == (row.person, *field, &row.values[*field]);
            self.edits.iter_mut().filter(is_sent).for_each(|edit| edit.has_crossed = true);
            let mut across = self.systems[side.other()].rows.values().filter(|other| other.person == row.person);
            let has_crossed = across.any(|other| other.values[*field] == old);
            let overwritten = self
                .edits
                .iter_mut()
                .rfind(|edit| (edit.person, edit.field) == (row.person, *field) && edit.value == old);
            overwritten.into_iter().for_each(|edit| edit.is_excused |= edit.at >= read_at && !has_crossed);
        }
        let key = write.key.to_string();
        if write.operation == Operation::Update {
            self.linked.insert(if side == Side::Right { id.into() } else { key.clone() });
        }
        match side {
            Side::Left if write.store_key && self.holder(side, &key).is_none() => row.keys = [key].into(),
            Side::Left => {}
            Side::Right => match self.holder(side, &key) {
                None => drop(row.keys.insert(key)),
                Some(holder) if holder != id => {
                    self.offences.push(format!("a write to {id} would merge it with {holder}"))
                }
                Some(_) => {}
            },
        }
        self.save(side, id, row);
    }
}
