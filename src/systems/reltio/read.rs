//! Reading. Scans come from an index that lags; reads by URI or crosswalk do not.

use std::sync::atomic::Ordering;

use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::entity::Entity;
use super::{Entities, entity_call, entity_id, faults};
use crate::http::Call;
use crate::record::{Id, Presence, Record, Text};
use crate::retry::{Cause, Fault};
use crate::systems::page_size::PageSize;
use crate::systems::{Gap, Page, Window, in_order};

const SELECT: &str = "uri,type,createdTime,updatedTime,endDate,attributes,crosswalks";
const EVENTS_PAGE: &str = "2000";
/// The only size of page that the documentation shows for a scan of entities.
const DOCUMENTED_PAGE: usize = 100;
pub const URIS_PER_CALL: usize = 100;
const SINGLE_READS_AT_ONCE: usize = 4;

#[derive(Deserialize)]
struct Scanned<T> {
    cursor: Option<Cursor>,
    objects: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Cursor {
    value: Option<String>,
}

#[derive(Deserialize)]
struct Event {
    r#type: Text,
    entity_uri: Text,
}

#[derive(Deserialize)]
struct Found<'a> {
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

impl<T> Scanned<T> {
    /// Only an empty page is the end. Anything else without a cursor would leave the rest unread.
    fn page(self, record: impl Fn(T) -> Result<Record, Fault>) -> Result<Page, Fault> {
        let is_shaped = self.cursor.is_some() || self.objects.is_some();
        let records: Vec<Record> = self.objects.into_iter().flatten().map(record).collect::<Result<_, _>>()?;
        let next = self.cursor.and_then(|cursor| cursor.value).filter(|_| !records.is_empty());
        if !is_shaped || (next.is_none() && !records.is_empty()) {
            return Err(Fault::malformed("a page of a scan has no cursor"));
        }
        Ok(Page { records, next, ..Page::default() })
    }
}

/// The position is held on the server, so a page whose reply was lost cannot be asked for again.
fn scan(path: &str, filter: String, cursor: Option<&str>) -> Call {
    let call = Call::new(Method::POST, path);
    match cursor {
        Some(cursor) => call.json(serde_json::json!({ "cursor": { "value": cursor } }).to_string()).unrepeatable(),
        None => call.query("filter", format!("({filter})")),
    }
}

fn between(field: &str, window: Window) -> String {
    let before = window.to.map(|to| format!(" and lt({field},{})", to.0));
    let from = (window.from.0 > 0).then(|| format!(" and gt({field},{})", window.from.0 - 1));
    from.into_iter().chain(before).collect()
}

/// A link field can hold any text, and this goes into a path.
fn could_be_id(id: &str) -> bool {
    id.starts_with(char::is_alphanumeric) && id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

fn found<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    result.map(Some).or_else(|fault| if fault.status == Some(404) { Ok(None) } else { Err(fault) })
}

pub async fn few_at_a_time<T>(reads: Vec<impl Future<Output = Result<T, Fault>>>) -> Result<Vec<T>, Fault> {
    stream::iter(reads).buffered(SINGLE_READS_AT_ONCE).try_collect().await
}

impl Entities {
    pub(super) async fn changes(&self, window: Window, cursor: Option<&str>) -> Result<Page, Fault> {
        let size = self.page_size.get();
        match self.changes_of_size(window, cursor, size).await {
            Err(fault) if cursor.is_none() && size > DOCUMENTED_PAGE && faults::is_about_content(&fault) => self
                .changes_of_size(window, None, DOCUMENTED_PAGE)
                .await
                .inspect(|_| self.page_size.cap(DOCUMENTED_PAGE)),
            page => page,
        }
    }

    async fn changes_of_size(&self, window: Window, cursor: Option<&str>, size: usize) -> Result<Page, Fault> {
        let filter = format!("equals(type,'{}'){}", self.schema.type_uri(), between("updatedTime", window));
        let call = scan("/entities/_scan", filter, cursor).query("max", size.to_string()).query("activeness", "all");
        let call = call.query("select", SELECT).query("options", "ovOnly,sendHidden");
        let parse = |body: &[u8]| {
            let now = self.client.server_time();
            serde_json::from_slice::<Scanned<Entity>>(body)?.page(|entity| self.record(&entity, now))
        };
        self.client.read(call, parse).await
    }

    /// An event names no winner, so a merge or a split only says that the entity must be read.
    pub(super) async fn removals(&self, window: Window, cursor: Option<&str>) -> Result<Page, Fault> {
        let filter = format!("equals(entity_type,'{}'){}", self.schema.name, between("timestamp", window));
        let call = scan("/entities/_events/_scan", filter, cursor).query("max", EVENTS_PAGE);
        let call = call.query("types", "DELETED,DELETED_GDPR,ENTITY_LOST_MERGE,SPLITTED");
        let record = |event: Event| {
            let presence = if event.r#type.starts_with("DELETED") { Presence::Deleted } else { Presence::Unseen };
            Ok(Record::absent(entity_id(&event.entity_uri), presence))
        };
        match self.client.read(call, |body| serde_json::from_slice::<Scanned<Event>>(body)?.page(record)).await {
            Err(fault)
                if cursor.is_none()
                    && matches!(fault.status, Some(400 | 403 | 404))
                    && fault.cause != Cause::Overloaded =>
            {
                let is_news = !self.lacks_events.swap(true, Ordering::Relaxed);
                Ok(Page { gap: is_news.then_some(Gap::NoLog(fault)), ..Page::default() })
            }
            page => page,
        }
    }

    pub(super) async fn by_uris(&self, ids: &[Id]) -> Result<Vec<Record>, Fault> {
        let mut missing: Vec<&Id> = ids.iter().filter(|id| could_be_id(id)).collect();
        let mut records = HashMap::default();
        // A bulk read may answer for fewer than it is given.
        while !missing.is_empty() {
            records.extend(self.in_bulk(&missing).await?.into_iter().map(|record| (record.id.clone(), record)));
            let asked = missing.len();
            missing.retain(|id| !records.contains_key(*id));
            if missing.len() == asked || missing.len() <= SINGLE_READS_AT_ONCE {
                break;
            }
        }
        let singly = few_at_a_time(missing.into_iter().map(|id| self.by_uri(id)).collect()).await?;
        records.extend(singly.into_iter().flatten().map(|record| (record.id.clone(), record)));
        Ok(in_order(ids, records))
    }

    /// Leaves out every item that is not an entity: how a missing one is shown is not documented.
    async fn in_bulk(&self, mut ids: &[&Id]) -> Result<Vec<Record>, Fault> {
        let (mut records, began_at) = (Vec::new(), self.uris_per_call.get());
        let mut size = began_at;
        while !ids.is_empty() {
            let (some, rest) = ids.split_at(size.min(ids.len()));
            let uris: Vec<String> = some.iter().map(|id| format!("entities/{id}")).collect();
            let body = serde_json::json!({ "uris": uris, "select": SELECT, "options": "sendHidden" });
            let parse = |body: &[u8]| -> Result<Vec<Record>, Fault> {
                let items: Vec<&RawValue> = serde_json::from_slice(body)?;
                Ok(items.into_iter().filter_map(|raw| self.whole_record(raw).ok()).collect())
            };
            let read = self.client.read(Call::new(Method::POST, "/entities/_byUris").json(body.to_string()), parse);
            match found(read.await) {
                Err(fault) if some.len() > 1 && (faults::is_about_content(&fault) || PageSize::is_too_much(&fault)) => {
                    size = some.len() / 2;
                }
                read => {
                    records.extend(read?.into_iter().flatten());
                    ids = rest;
                }
            }
        }
        // One heavy entity must not leave every later read at one a call.
        if size < began_at {
            self.uris_per_call.halve(began_at)
        } else {
            self.uris_per_call.passed()
        }
        Ok(records)
    }

    /// A merge's loser answers with the winner.
    async fn by_uri(&self, id: &Id) -> Result<Option<Record>, Fault> {
        let call = entity_call(Method::GET, id).query("select", SELECT).query("options", "sendHidden");
        let record = match self.client.read(call, |body| self.whole_record(serde_json::from_slice(body)?)).await {
            // The bulk read was allowed, so it is this entity that is forbidden.
            Err(fault) if fault.denies_access() => None,
            read => Some(read?),
        };
        Ok(record.map(|it| if it.id == id { it } else { Record::absent(id.clone(), Presence::MergedInto(it.id)) }))
    }

    /// The lookup can fall back on entity ids, so the crosswalk itself is checked.
    pub(super) async fn by_crosswalk(&self, key: &Id) -> Result<Option<Record>, Fault> {
        let call = match key.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            true => Call::new(Method::GET, "/entities/_byCrosswalk").segment(key),
            false => Call::new(Method::POST, "/entities/_byCrosswalk")
                .json(serde_json::json!({ "crosswalkValue": key }).to_string()),
        };
        let call = call.query("type", &self.source);
        let parse = |body: &[u8]| -> Result<Vec<Record>, Fault> {
            let items: Vec<Found> = serde_json::from_slice(body)?;
            items.into_iter().filter_map(|item| item.object).map(|raw| self.whole_record(raw)).collect()
        };
        let records = found(self.client.read(call.query("sourceTable", &self.source_table), parse).await)?;
        Ok(records.into_iter().flatten().find(|record| record.keys.contains(key) || record.ended_keys.contains(key)))
    }
}
