//! Direct reads: by id, and by the link field.

use std::collections::HashMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Resource;
use super::calls::{self, Filling};
use super::document::{self, Word, not_found};

use crate::http::Reply;
use crate::profile::rest::{CreateBy, Location, Lookup, Slot};
use crate::record::{Clock, Id, Millis, Presence, Record, Value};
use crate::retry::{Cause, Fault, code};

/// With this many, a URL stays short enough for any server.
const IDS_PER_CALL: usize = 50;

/// What a write needs of the read that it rests on.
#[derive(Serialize, Deserialize)]
pub struct Original<'a> {
    pub read_at: Millis,
    pub version: Option<Word>,
    #[serde(borrow)]
    pub json: &'a RawValue,
}

impl<'a> Original<'a> {
    pub fn of(stored: Option<&'a str>) -> Option<Self> {
        serde_json::from_str(stored?).ok()
    }
}

impl Resource {
    /// One record for each id, in order.
    pub(super) async fn by_ids(&self, ids: &[Id]) -> Result<Vec<Record>, Fault> {
        let Some(read) = &self.fields.object.read else {
            let unread = |id: &Id| Record {
                id: id.clone(),
                values: vec![Value::Unread; self.fields.columns.len()],
                ..Record::default()
            };
            return Ok(ids.iter().map(unread).collect());
        };
        let size = if read.request.uses(Slot::Ids) { IDS_PER_CALL } else { 1 };
        let reads: Vec<_> = ids.chunks(size).map(|ids| self.some(read, ids)).collect();
        let found: Vec<Vec<Record>> = stream::iter(reads).buffer_unordered(self.rest.concurrency).try_collect().await?;
        let found: HashMap<Id, Record> = found.into_iter().flatten().map(|it| (it.id.clone(), it)).collect();
        // A collection that has gone, or a proxy that has lost its route, says the same of every record.
        if let Some(list) = self.list.as_ref().filter(|_| ids.iter().any(|id| !found.contains_key(id))) {
            self.rest.client.read(list.first_call(1)?, |body| document::parse(body).map(drop)).await?;
        }
        Ok(ids
            .iter()
            .map(|id| found.get(id).cloned().unwrap_or_else(|| Record::absent(id.clone(), Presence::Deleted)))
            .collect())
    }

    /// Leaves out those that are not there. A reply may be cut short, so the rest are asked for until none comes.
    async fn some(&self, read: &Lookup, ids: &[Id]) -> Result<Vec<Record>, Fault> {
        let (mut found, mut wanted): (Vec<Record>, Vec<&Id>) = (Vec::new(), ids.iter().collect());
        while !wanted.is_empty() {
            let words = || wanted.iter().map(|id| self.fields.word(id, &self.fields.object.id));
            let fill = |slot| {
                if slot == Slot::Ids {
                    Some(Filling::Words(words().collect()))
                } else {
                    words().next().map(Filling::Word)
                }
            };
            let records = self.look_up(read, "read", &fill).await?;
            if records.is_empty() {
                break;
            } else if let Some(other) = records.iter().find(|record| !wanted.contains(&&record.id)) {
                let message =
                    format!("`read` asked for {} and got {}, so the API does not take this call", wanted[0], other.id);
                return Err(Fault::new(Cause::Unexpected, code::POINTER_NOT_FOUND, message));
            }
            wanted.retain(|id| records.iter().all(|record| record.id != **id));
            found.extend(records);
        }
        Ok(found)
    }

    pub(super) async fn by_keys(&self, keys: &[Id]) -> Result<Vec<Option<Record>>, Fault> {
        let object = &self.fields.object;
        if object.read.is_some() && object.create.as_ref().is_some_and(|create| create.by == Some(CreateBy::Id)) {
            return Ok(self
                .by_ids(keys)
                .await?
                .into_iter()
                .map(|record| Some(record).filter(Record::is_live))
                .collect());
        }
        let Some((find, link_field)) = object.find.as_ref().zip(self.fields.link_field.as_ref()) else {
            return Ok(vec![None; keys.len()]);
        };
        let one = async |key: &Id| {
            let records =
                self.look_up(find, "find", &|_| Some(Filling::Word(self.fields.word(key, link_field)))).await?;
            let holder =
                records.iter().filter(|record| record.keys.contains(key)).max_by_key(|record| record.is_live());
            // A search that ignores its key would say of every create that it had not landed.
            if holder.is_none()
                && records
                    .iter()
                    .any(|record| !record.keys.iter().any(|it| it.to_lowercase().contains(key.to_lowercase().as_str())))
            {
                let message = format!("`find` gave records that do not hold {key}, so the API does not take this call");
                return Err(Fault::new(Cause::Unexpected, code::POINTER_NOT_FOUND, message));
            }
            Ok(holder.cloned())
        };
        stream::iter(keys.iter().map(one).collect::<Vec<_>>()).buffered(self.rest.concurrency).try_collect().await
    }

    async fn look_up(
        &self,
        lookup: &Lookup,
        key: &str,
        fill: &(dyn Fn(Slot) -> Option<Filling<'static>> + Sync),
    ) -> Result<Vec<Record>, Fault> {
        let parse = |reply: &Reply| {
            let body = document::parse(&reply.body)?;
            let found = document::at(body, &lookup.reply)
                .ok_or_else(|| not_found(&format!("{key}.reply"), &lookup.reply, Some(body)))?;
            let records = document::items(found).unwrap_or(vec![found]).into_iter().filter(|it| it.get() != "null");
            records.map(|json| self.original_record(json, reply)).collect()
        };
        let call = calls::call(&lookup.request, fill)?;
        match self.rest.client.read_reply(call, parse).await {
            Err(fault) if matches!(fault.status, Some(404 | 410)) => Ok(Vec::new()),
            records => records,
        }
    }

    fn original_record(&self, json: &RawValue, reply: &Reply) -> Result<Record, Fault> {
        let object = &self.fields.object;
        let record = self.fields.whole_record(json).ok_or_else(|| not_found("id", &object.id, Some(json)))?;
        let version =
            |at: &Location| Word::at(at, reply, Some(json)).ok_or_else(|| not_found("version", at, Some(json)));
        let version = object.version.as_ref().filter(|_| record.is_live()).map(version).transpose()?;
        let original = serde_json::to_string(&Original { read_at: Clock::Wall.now(), version, json })?;
        Ok(Record { original: Some(original.into()), ..record })
    }
}
