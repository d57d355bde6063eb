use serde::{Deserialize, Serialize};

use super::Fault;
use crate::record::{Id, Print, Text};

/// A target's delayed answer to a write that it had accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub token: Text,
    /// None if all went well.
    pub refusal: Option<Fault>,
    /// Of the record that the write made.
    pub id: Option<Id>,
    /// The target's own number for it.
    pub number: Option<Text>,
    /// Of the item, if it was pulled: the same one is listed again and again.
    pub pulled_as: Option<Print>,
}
