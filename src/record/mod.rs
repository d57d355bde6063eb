//! Records as Tandem sees them, whichever system they came from.

mod heft;
mod kind;
mod side;
mod stamp;
mod time;
mod value;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use heft::{Heft, fitting};
pub use kind::{Kind, case_safe_id, plain_decimal};
pub use side::{Direction, Side, Sides};
pub use stamp::{StampFormat, read_stamp};
pub use time::{Clock, Millis};
pub use value::{Print, Text, Value};

/// A record's id in its own system.
pub type Id = Text;
/// In bytes. Ids and tokens go into the keys of the state, and a database bounds those.
pub const LONGEST_ID: usize = 1000;

/// One observation of one record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: Id,
    /// When it last changed, by its own system's clock.
    pub stamp: Millis,
    pub presence: Presence,
    /// One for each column that the sync reads from this side.
    pub values: Vec<Value>,
    /// Ids of the other side that this record holds, in a link field or as crosswalks.
    pub keys: Vec<Id>,
    /// Ids of the other side that it held until they were end-dated.
    pub ended_keys: Vec<Id>,
    /// The system's own form of a direct read, which its client may need in order to write.
    #[serde(skip)]
    pub original: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    #[default]
    Live,
    /// The system said that it was deleted.
    Deleted,
    MergedInto(Id),
    /// It lives on as this record of another object, as a Lead does in its Contact.
    ConvertedTo(Option<Id>),
    /// It could not be read, which is no evidence of a delete.
    Unseen,
}

impl Record {
    pub fn absent(id: Id, presence: Presence) -> Self {
        Self { id, presence, ..Self::default() }
    }

    pub fn is_live(&self) -> bool {
        self.presence == Presence::Live
    }

    pub fn is_converted(&self) -> bool {
        matches!(self.presence, Presence::ConvertedTo(_))
    }

    pub fn value(&self, column: usize) -> &Value {
        self.values.get(column).unwrap_or(&Value::Unread)
    }
}

/// A field of one object, as its system describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub creatable: bool,
    pub updatable: bool,
    /// The objects that its ids can belong to, if it is a lookup.
    pub refers_to: Vec<String>,
    /// Why it is not in the schema. It then reads as `Unread`, and is not written.
    pub missing: Option<String>,
}

impl Column {
    pub fn writable(name: impl Into<String>, kind: Kind) -> Self {
        Self { name: name.into(), kind, creatable: true, updatable: true, refers_to: Vec::new(), missing: None }
    }

    pub fn missing(name: &str, why: String) -> Self {
        Self { missing: Some(why), ..Self::writable(name, Kind::Untyped) }
    }
}

/// A field that an object has, whether or not it is mapped.
#[derive(Debug)]
pub struct Offer {
    pub column: Column,
    /// A create fails without it.
    pub is_required: bool,
    /// It could serve as the link field.
    pub can_link: bool,
}

impl From<Column> for Offer {
    fn from(column: Column) -> Self {
        Self { column, is_required: false, can_link: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Create,
    Update,
    /// Deletes the record or, where others share it, ends our part in it.
    Delete,
    /// Undoes the ending of our part.
    Restore,
    Merge,
}

/// One record's part of a write call.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub operation: Operation,
    /// The record to change. Empty for a create.
    pub id: Id,
    /// The id of its counterpart.
    pub key: Id,
    /// Whether the record must come to hold `key`.
    pub store_key: bool,
    /// New values by column, already in the form that the column's kind takes.
    pub values: Vec<(usize, Value)>,
    /// The winner of a merge.
    pub into: Id,
    /// `Record::original` of the record, if it was read.
    pub original: Option<Arc<str>>,
    /// The same for every sending of this write, where the target takes an idempotency key or answers later.
    pub token: Text,
}

impl Write {
    pub fn new(operation: Operation, id: Id, key: Id) -> Self {
        let (values, into, token) = Default::default();
        Self { operation, id, key, store_key: false, values, into, original: None, token }
    }

    /// What the record should be once this has landed.
    pub fn applied_to(&self, record: &Record) -> Record {
        let mut record = record.clone();
        for (column, value) in &self.values {
            record.values.get_mut(*column).into_iter().for_each(|held| *held = value.clone());
        }
        if self.store_key {
            record.keys.push(self.key.clone());
            record.keys.sort();
        }
        record
    }
}
