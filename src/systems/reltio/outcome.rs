//! What a write says of each item.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{entity_id, faults};
use crate::record::{Id, Text};
use crate::retry::Fault;

/// Older tenants say `status` and `error` in place of `successful` and `errors`.
#[derive(Deserialize)]
pub struct Outcome<'a> {
    pub index: Option<usize>,
    successful: Option<bool>,
    status: Option<Text>,
    #[serde(alias = "URI")]
    uri: Option<Text>,
    #[serde(borrow)]
    pub object: Option<&'a RawValue>,
    #[serde(alias = "error", default)]
    errors: serde_json::Value,
}

#[derive(Deserialize)]
pub struct Named {
    #[serde(alias = "URI")]
    pub uri: Text,
}

impl Outcome<'_> {
    /// None if it does not say.
    pub fn success(&self) -> Option<bool> {
        self.successful.or(self.status.as_ref().map(|status| ["ok", "success"].contains(&&*status.to_lowercase())))
    }

    pub fn accepted(&self) -> Result<(), Fault> {
        match self.success() {
            Some(true) => Ok(()),
            None if self.errors.is_null() => Err(Fault::malformed("an item has no outcome")),
            _ => Err(faults::of_item(&self.errors)),
        }
    }

    pub fn id(&self) -> Result<Id, Fault> {
        let inner = self.object.and_then(|raw| serde_json::from_str::<Named>(raw.get()).ok()).map(|named| named.uri);
        let id = inner.as_ref().or(self.uri.as_ref()).map(|uri| entity_id(uri)).filter(|id| !id.is_empty());
        id.ok_or_else(|| Fault::malformed("a saved item has no uri"))
    }
}
