//! Reading. Every page of changes is a fresh keyset query: a locator's later pages can show newer
//! stamps than they were sorted by, and a position taken from one of those would skip rows.

use std::time::Duration;

use foldhash::HashMap;
use reqwest::Method;
use serde::Deserialize;

use super::describe::STAMP;
use super::{SObject, data_call};
use crate::http::Call;
use crate::record::{Id, Millis, Presence, Record, Value, case_safe_id};
use crate::retry::{Cause, Fault};
use crate::systems::json::{self, Members};
use crate::systems::{Gap, Page, Window, in_order};

const IDS_PER_RETRIEVE: usize = 2000;
const VALUES_PER_QUERY: usize = 200;
/// With this much of either list, a query stays under the 16 KB that a URL may have.
const LONGEST_VALUE_LIST: usize = 12_000;
const LONGEST_FIELD_LIST: usize = 5000;
const MOST_LOCATOR_PAGES: usize = 100;
const MOST_RESTARTS: u32 = 3;
/// How far back the log of deletes goes.
const DELETE_LOG: Duration = Duration::from_secs(14 * 86_400);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rows<R> {
    done: bool,
    next_records_url: Option<String>,
    records: Vec<R>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Deletions {
    deleted_records: Vec<Deletion>,
}

#[derive(Deserialize)]
struct Deletion {
    id: Id,
}

fn literal(at: Millis) -> String {
    format!("{:.0}", at.whole_second().timestamp())
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '\'' | '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04x}", c as u32),
        _ => c.into(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

impl SObject {
    pub(super) async fn changes(&self, window: Window, position: Option<&str>) -> Result<Page, Fault> {
        // Stamps are whole seconds, and hundreds of rows can share one, so ties go by id.
        let mut conditions = match position.and_then(|position| position.split_once(' ')) {
            Some((stamp, id)) => {
                vec![format!("{STAMP} >= {stamp}"), format!("({STAMP} > {stamp} OR Id > {})", quoted(id))]
            }
            None => vec![format!("{STAMP} >= {}", literal(window.from))],
        };
        conditions.extend(window.to.map(|to| format!("{STAMP} < {}", literal(to + Duration::from_millis(999)))));
        let wide = self.schema.selected.join(",").len() > LONGEST_FIELD_LIST;
        let fields = if wide { &self.schema.essentials } else { &self.schema.selected };
        let limit = self.page_size.get();
        let clauses = format!("{} ORDER BY {STAMP}, Id LIMIT {limit}", conditions.join(" AND "));
        let mut rows = self.rows(self.select(fields, &clauses)).await?;
        let mut last = rows.records.last().map(|record| (record.stamp, record.id.clone()));
        let more = !rows.done || rows.records.len() >= limit;
        if more && last.is_none() {
            rows.records = self.whole(fields, &clauses, Some(rows.next_records_url)).await?;
            last = rows.records.iter().map(|record| (record.stamp, record.id.clone())).min();
        }
        let next = last.filter(|_| more).map(|(stamp, id)| format!("{} {id}", literal(stamp)));
        if next.is_some() && next.as_deref() == position {
            return Err(Fault::malformed("a page of changes ends where the one before it did"));
        }
        let mut records = rows.records;
        if wide {
            records = self.retrieve(&records.into_iter().map(|record| record.id).collect::<Vec<_>>()).await?;
        }
        Ok(Page { records, next, ..Page::default() })
    }

    /// Rows that skipped the Recycle Bin, or were purged from it, show only here.
    pub(super) async fn hard_deletes(&self, window: Window) -> Result<Page, Fault> {
        if !self.schema.logs_deletes {
            return Ok(Page::default());
        }
        // The call drops seconds from both ends.
        let end = window.to.unwrap_or_else(|| self.client.server_time()) + Duration::from_secs(60);
        let call = data_call(&self.options, Method::GET, &format!("sobjects/{}/deleted/", self.schema.name));
        let call = call.query("start", literal(window.from.max(end - DELETE_LOG))).query("end", literal(end));
        match self.client.read(call, |body| Ok(serde_json::from_slice::<Deletions>(body)?)).await {
            Ok(log) => {
                let records = log.deleted_records.into_iter().map(|row| Record::absent(row.id, Presence::Deleted));
                Ok(Page { records: records.collect(), ..Page::default() })
            }
            Err(fault) if fault.status == Some(400) && fault.cause != Cause::Overloaded => {
                let gap = if fault.code == "INVALID_REPLICATION_DATE" { Gap::Purged(fault) } else { Gap::NoLog(fault) };
                Ok(Page { gap: Some(gap), ..Page::default() })
            }
            Err(fault) => Err(fault),
        }
    }

    pub(super) async fn retrieve(&self, ids: &[Id]) -> Result<Vec<Record>, Fault> {
        let sound: Vec<&Id> = ids.iter().filter(|id| case_safe_id(id).is_some()).collect();
        let mut found = HashMap::default();
        for ids in sound.chunks(IDS_PER_RETRIEVE) {
            let call = data_call(&self.options, Method::POST, &format!("composite/sobjects/{}", self.schema.name));
            let call = call.json(serde_json::json!({ "ids": ids, "fields": self.schema.selected }).to_string());
            let parse = |body: &[u8]| -> Result<Vec<Record>, Fault> {
                let rows: Vec<Option<Members>> = serde_json::from_slice(body)?;
                if rows.len() != ids.len() {
                    return Err(Fault::malformed(format_args!("{} rows for {} ids", rows.len(), ids.len())));
                }
                rows.iter().flatten().map(|row| self.record(row)).collect()
            };
            found.extend(self.client.read(call, parse).await?.into_iter().map(|record| (record.id.clone(), record)));
        }
        // Retrieve gives null alike for deleted, merged and hidden rows.
        let missing: Vec<&Id> = sound.into_iter().filter(|id| !found.contains_key(*id)).collect();
        for mut record in self.where_in("Id", &missing).await? {
            if record.is_live() {
                record.presence = Presence::Unseen;
            }
            found.insert(record.id.clone(), record);
        }
        Ok(in_order(ids, found))
    }

    pub(super) async fn by_link_field(&self, keys: &[Id]) -> Result<Vec<Option<Record>>, Fault> {
        let Some(field) = &self.schema.link_field else { return Ok(vec![None; keys.len()]) };
        let mut holders = self.where_in(field, &keys.iter().collect::<Vec<_>>()).await?;
        holders.sort_by_key(|holder| !holder.is_live());
        Ok(keys.iter().map(|key| holders.iter().find(|holder| holder.keys.contains(key)).cloned()).collect())
    }

    /// Gives the essentials only.
    async fn where_in(&self, field: &str, values: &[&Id]) -> Result<Vec<Record>, Fault> {
        let mut records = Vec::new();
        let values: Vec<String> = values.iter().map(|value| quoted(value)).collect();
        let encoded =
            |value: &String| url::form_urlencoded::byte_serialize(value.as_bytes()).map(str::len).sum::<usize>();
        let longest = values.iter().map(encoded).max().unwrap_or(0) + "%2C".len();
        for list in values.chunks((LONGEST_VALUE_LIST / longest).clamp(1, VALUES_PER_QUERY)) {
            records
                .extend(self.whole(&self.schema.essentials, &format!("{field} IN ({})", list.join(",")), None).await?);
        }
        Ok(records)
    }

    /// All of a query's rows. `begun` is the locator of an empty first page. One that has expired starts it again.
    async fn whole(
        &self,
        fields: &[String],
        clauses: &str,
        mut begun: Option<Option<String>>,
    ) -> Result<Vec<Record>, Fault> {
        let mut restarts = 0;
        loop {
            let first = match begun.take() {
                Some(next_records_url) => Rows { done: false, next_records_url, records: Vec::new() },
                None => self.rows(self.select(fields, clauses)).await?,
            };
            match if first.done { Ok(Vec::new()) } else { self.follow(first.next_records_url).await } {
                Err(fault) if fault.code == "INVALID_QUERY_LOCATOR" && restarts < MOST_RESTARTS => restarts += 1,
                rest => return Ok(first.records.into_iter().chain(rest?).collect()),
            }
        }
    }

    fn select(&self, fields: &[String], clauses: &str) -> Call {
        let soql = format!("SELECT {} FROM {} WHERE {clauses}", fields.join(","), self.schema.name);
        data_call(&self.options, Method::GET, "queryAll").query("q", soql)
    }

    async fn rows(&self, call: Call) -> Result<Rows<Record>, Fault> {
        let parse = |body: &[u8]| {
            let Rows::<Members> { done, next_records_url, records } = serde_json::from_slice(body)?;
            let records = records.iter().map(|row| self.record(row)).collect::<Result<_, _>>()?;
            Ok(Rows { done, next_records_url, records })
        };
        self.client.read(call, parse).await
    }

    /// The rest of a query, by its locator.
    async fn follow(&self, mut next: Option<String>) -> Result<Vec<Record>, Fault> {
        let mut records = Vec::new();
        for _ in 0..MOST_LOCATOR_PAGES {
            let path = next.filter(|path| path.starts_with("/services/data/"));
            let path = path.ok_or_else(|| Fault::malformed("an unfinished query has no nextRecordsUrl"))?;
            let rows = self.rows(Call::new(Method::GET, path)).await?;
            records.extend(rows.records);
            if rows.done {
                return Ok(records);
            }
            next = rows.next_records_url;
        }
        Err(Fault::malformed("a query's pages do not end"))
    }

    fn record(&self, row: &Members) -> Result<Record, Fault> {
        let text = |name: &str| row.get(name).and_then(|raw| json::text(raw));
        let is_true = |name: &str| row.get(name).is_some_and(|raw| raw.get() == "true");
        let id = text("Id").and_then(|id| case_safe_id(&id)).ok_or_else(|| Fault::malformed("a row has no Id"))?;
        let stamp = text(STAMP).and_then(|stamp| Millis::parse(&stamp));
        let presence = match text("MasterRecordId") {
            Some(winner) if is_true("IsDeleted") => Presence::MergedInto(winner),
            _ if is_true("IsDeleted") => Presence::Deleted,
            _ if is_true("IsConverted") => Presence::ConvertedTo(text("ConvertedContactId")),
            _ => Presence::Live,
        };
        let value = |name: &str| row.get(name).map_or(Value::Unread, |raw| json::plain(raw));
        Ok(Record {
            id,
            stamp: stamp.ok_or_else(|| Fault::malformed(format_args!("a row has no {STAMP}")))?,
            presence,
            values: self.schema.columns.iter().map(|column| value(&column.name)).collect(),
            keys: self.schema.link_field.iter().filter_map(|name| text(name)).map(|key| (self.keys)(&key)).collect(),
            ..Record::default()
        })
    }
}
