//! The org's reads.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::json;

use super::soql::{self, Refusal};
use super::{Org, Row, schema};
use crate::record::{Id, Millis};
use crate::sandbox::OrgQuirk;
use crate::sandbox::server::{Request, quoted};

const MOST_IDS: usize = 2000;

/// It fixes the rows and their order, but each page shows their present values.
pub struct Locator {
    ids: Vec<Id>,
    fields: Vec<usize>,
}

#[derive(Deserialize)]
struct Retrieve {
    ids: Vec<Id>,
    fields: Vec<String>,
}

impl Org {
    pub(super) fn query(&mut self, text: &str, with_deleted: bool) -> Result<String, Refusal> {
        let query = soql::parse(text, &self.objects)?;
        let from = (query.object, query.condition.earliest().unwrap_or(Millis(i64::MIN)), Id::default());
        let rows = self.by_stamp.range(from..).take_while(|key| key.0 == query.object).map(|key| &self.rows[&key.2]);
        let rows = rows
            .filter(|row| !row.is_hidden && (with_deleted || !row.is_deleted()) && query.condition.holds(&row.values));
        let mut ids: Vec<Id> = rows.take(query.limit).map(|row| row.id.clone()).collect();
        if !query.is_ordered {
            ids.reverse();
        }
        let locator = Locator { ids, fields: query.fields };
        let page = self.page(&locator, self.locators.len(), 0);
        if locator.ids.len() > self.page_size {
            self.locators.push(locator);
        }
        Ok(page)
    }

    pub(super) fn query_more(&self, name: &str) -> Result<String, Refusal> {
        let page = || {
            let (number, start) = name.strip_prefix("01g")?.split_once('-')?;
            let number = number.parse().ok()?;
            Some(self.page(self.locators.get::<usize>(number)?, number, start.parse().ok()?))
        };
        page().ok_or(("INVALID_QUERY_LOCATOR", "invalid query locator".into()))
    }

    fn page(&self, locator: &Locator, number: usize, start: usize) -> String {
        let (total, end) = (locator.ids.len(), start + self.page_size);
        let rows = locator.ids.iter().skip(start).take(self.page_size).filter_map(|id| self.visible(id));
        let rows: Vec<String> = rows.map(|row| self.show(row, &locator.fields)).collect();
        let next =
            (end < total).then(|| format!(r#""nextRecordsUrl":"/services/data/v68.0/query/01g{number}-{end}","#));
        let (done, next) = (next.is_none(), next.unwrap_or_default());
        format!(r#"{{"totalSize":{total},"done":{done},{next}"records":[{}]}}"#, rows.join(","))
    }

    pub(super) fn retrieve(&self, object: usize, body: &[u8]) -> Result<String, Refusal> {
        let asked: Retrieve = serde_json::from_slice(body).map_err(|error| ("JSON_PARSER_ERROR", error.to_string()))?;
        if asked.ids.len() > MOST_IDS {
            return Err(("EXCEEDED_ID_LIMIT", format!("at most {MOST_IDS} ids")));
        }
        let fields =
            asked.fields.iter().map(|name| soql::field(&self.objects[object], name)).collect::<Result<Vec<_>, _>>()?;
        let is_given = |row: &&Row| row.object == object && (!row.is_deleted() || self.has(OrgQuirk::RetrievesDeleted));
        let rows = asked.ids.iter().map(|id| self.visible(id).filter(is_given));
        Ok(format!(
            "[{}]",
            rows.map(|row| row.map_or("null".into(), |row| self.show(row, &fields))).collect::<Vec<_>>().join(",")
        ))
    }

    /// Seconds are dropped from both ends.
    pub(super) fn deleted(&self, object: usize, request: &Request) -> Result<String, Refusal> {
        let minute = |name| Millis::parse(request.param(name)).map(|at| Millis(at.0 / 60_000 * 60_000));
        let span = minute("start")
            .zip(minute("end"))
            .filter(|(start, end)| start < end && !self.has(OrgQuirk::LosesDeleteLog));
        let (start, end) = span.ok_or(("INVALID_REPLICATION_DATE", "the log does not hold that span".into()))?;
        let rows = self.delete_log.iter().filter(|(of, at, _)| *of == object && (start..=end).contains(at));
        let rows: Vec<_> = rows.map(|(_, at, id)| json!({ "id": id, "deletedDate": schema::spelt(*at) })).collect();
        Ok(json!({ "deletedRecords": rows, "latestDateCovered": schema::spelt(end.min(self.now())) }).to_string())
    }

    fn show(&self, row: &Row, fields: &[usize]) -> String {
        let object = &self.objects[row.object];
        let (name, id) = (object.name, &row.id);
        let mut json =
            format!(r#"{{"attributes":{{"type":"{name}","url":"/services/data/v68.0/sobjects/{name}/{id}"}}"#);
        for &index in fields {
            let field = &object.fields[index];
            let _ = match &row.values[index] {
                None => write!(json, r#","{}":null"#, field.name),
                Some(bare) if field.is_number() || field.kind == "boolean" => {
                    write!(json, r#","{}":{bare}"#, field.name)
                }
                Some(text) => write!(json, r#","{}":{}"#, field.name, quoted(text)),
            };
        }
        json + "}"
    }
}
