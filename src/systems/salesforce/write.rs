//! Writing, through sObject Collections. Results come back in order, and a 200 says nothing about any row.

use std::io::Write as _;

use flate2::{Compression, write::GzEncoder};
use reqwest::Method;
use serde::Deserialize;

use super::faults::{self, Problem};
use super::{SObject, data_call};
use crate::http::Call;
use crate::record::{Id, Kind, Operation, Value, Write, case_safe_id};
use crate::retry::{Cause, Fault};
use crate::systems::Written;
use crate::systems::json::{push_all, push_string};

const SMALLEST_GZIPPED: usize = 1024;

pub type Results = Result<Vec<Result<Written, Fault>>, Fault>;

#[derive(Deserialize)]
pub struct Row {
    pub success: bool,
    pub id: Option<Id>,
    pub errors: Option<Vec<Problem>>,
}

impl SObject {
    /// By upsert where there is a link field, which makes a repeat harmless.
    pub(super) async fn create(&self, writes: &[Write]) -> Results {
        match &self.schema.link_field {
            Some(field) => self.save(Method::PATCH, &format!("/{}/{field}", self.schema.name), writes).await,
            None => self.save(Method::POST, "", writes).await,
        }
    }

    /// By id: an upsert would create a deleted record again.
    pub(super) async fn update(&self, writes: &[Write]) -> Results {
        self.save(Method::PATCH, "", writes).await
    }

    pub(super) async fn delete(&self, writes: &[Write]) -> Results {
        let ids: Vec<&str> = writes.iter().map(|write| write.id.as_str()).collect();
        let call = data_call(&self.options, Method::DELETE, "composite/sobjects");
        self.send(Method::DELETE, call.query("ids", ids.join(",")).query("allOrNone", "false"), writes).await
    }

    async fn save(&self, method: Method, suffix: &str, writes: &[Write]) -> Results {
        let mut body = Vec::new();
        let around = (r#"{"allOrNone":false,"records":["#, "]}");
        push_all(&mut body, around, writes, |body, write| self.push_record(body, write));
        let call = data_call(&self.options, method.clone(), &format!("composite/sobjects{suffix}"));
        let call = call.header("Sforce-Auto-Assign", if self.options.assignment_rules { "TRUE" } else { "FALSE" });
        let call = match self.options.duplicate_alerts {
            true => call,
            false => call.header("Sforce-Duplicate-Rule-Header", "allowSave=true"),
        };
        let call = match gzip(&body) {
            Some(gzipped) => call.json(gzipped).header("Content-Encoding", "gzip"),
            None => call.json(body),
        };
        self.send(method, call, writes).await
    }

    pub(super) async fn send(&self, method: Method, call: Call, writes: &[Write]) -> Results {
        self.client.write(call, |body| self.results(&method, serde_json::from_slice(body)?, writes)).await
    }

    pub(super) fn results(&self, method: &Method, rows: Vec<Row>, writes: &[Write]) -> Results {
        if rows.len() != writes.len() {
            return Err(Fault::malformed(format_args!("{} results for {} records", rows.len(), writes.len())));
        }
        let results = rows.into_iter().zip(writes).map(|(row, write)| self.result(row, write));
        Ok(results.map(|result| result.map_err(|fault| self.client.finish(method, fault))).collect())
    }

    fn result(&self, row: Row, write: &Write) -> Result<Written, Fault> {
        let creates = write.operation == Operation::Create;
        if row.success {
            let id = if creates { row.id.and_then(|id| case_safe_id(&id)) } else { Some(write.id.clone()) };
            return id.map(Written::from).ok_or_else(|| Fault::malformed("a created row has no id"));
        }
        let problems = row.errors.unwrap_or_default();
        let fault = faults::of_row(&problems);
        let names_no_field = problems.iter().all(|problem| problem.fields.as_ref().is_none_or(Vec::is_empty));
        let is_purged = !creates && fault.code == "INVALID_CROSS_REFERENCE_KEY" && names_no_field;
        // Two upserts of a new key can both try to insert. The loser finds the row next time.
        let lost_race = || self.schema.link_field.iter().any(|field| fault.message.contains(field));
        match write.operation {
            Operation::Delete if fault.cause == Cause::Gone || is_purged => Ok(write.id.clone().into()),
            _ if is_purged => Err(Fault { cause: Cause::Gone, ..fault }),
            _ if creates && fault.code == "DUPLICATE_VALUE" && lost_race() => {
                Err(Fault { cause: Cause::Locked, ..fault })
            }
            _ => Err(fault),
        }
    }

    fn push_record(&self, body: &mut Vec<u8>, write: &Write) {
        body.extend(br#"{"attributes":{"type":"#);
        push_string(body, &self.schema.name);
        body.push(b'}');
        let mut member = |name: &str, kind: Kind, value: &Value| {
            body.push(b',');
            push_string(body, name);
            body.push(b':');
            match (value, kind) {
                (Value::Text(text), Kind::Checkbox | Kind::Integer | Kind::Double(_)) => body.extend(text.as_bytes()),
                (Value::Text(text), _) => push_string(body, text),
                _ => body.extend(b"null"),
            }
        };
        if write.operation == Operation::Update {
            member("Id", Kind::Text, &Value::Text(write.id.clone()));
        }
        if let Some(field) = self.schema.link_field.as_ref().filter(|_| write.store_key) {
            member(field, Kind::Text, &Value::Text(write.key.clone()));
        }
        for (column, value) in &write.values {
            let column = &self.schema.columns[*column];
            member(&column.name, column.kind, value);
        }
        body.push(b'}');
    }
}

fn gzip(body: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = (body.len() >= SMALLEST_GZIPPED).then(|| GzEncoder::new(Vec::new(), Compression::fast()))?;
    encoder.write_all(body).and_then(|()| encoder.finish()).ok()
}
