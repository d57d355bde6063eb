//! A REST API, as a profile describes it.

mod listing;
mod object;
mod pattern;
mod pointer;
mod request;
mod writing;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use listing::{Listing, Order, Paging};
pub(super) use object::RawObject;
pub use object::{Answers, FieldType, Lookup, RestObject};
pub use pattern::{Outline, Pattern, Piece, Slot};
pub(super) use pointer::header_name;
pub use pointer::{Flag, Location, Pointer};
pub use request::Request;
pub(super) use request::{RawMethod, RawRequest};
pub use writing::{CreateBy, ErrorPlaces, Writing};

use super::Reference;

#[derive(Clone, Debug)]
pub struct RestOptions {
    /// Sent with every call.
    pub headers: Vec<(String, Reference)>,
    pub error: ErrorPlaces,
    /// A path that answers a GET while the API is up.
    pub health: Option<String>,
    pub objects: BTreeMap<String, Arc<RestObject>>,
}

/// What an object's operations take from it.
#[derive(Clone)]
pub(super) struct Defaults {
    path: String,
    envelope: Pointer,
    id: Pointer,
    stamp: Option<Pointer>,
    version: Option<Location>,
    overlap: std::time::Duration,
}

impl Defaults {
    /// One record's path. It ends in a slash if the collection's does.
    fn below(&self, step: &str) -> String {
        let (path, query) = self.path.split_at(self.path.find('?').unwrap_or(self.path.len()));
        if path.ends_with('/') { format!("{path}{step}/{query}") } else { format!("{path}/{step}{query}") }
    }
}
