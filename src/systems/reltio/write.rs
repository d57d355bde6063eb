//! Creates and updates: one partial post for the batch, then a call for each entity that a post cannot put right.
//! No `updateDate` is sent, so Reltio dates our values by its own clock and a fresh one does not lose.

use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use reqwest::Method;

use super::entity::Entity;
use super::outcome::{Named, Outcome};
use super::slice::{Edit, Item};
use super::{Entities, entity_call, faults};
use crate::http::Call;
use crate::record::{Operation, Record, Text, Write};
use crate::retry::{Cause, Fault};
use crate::systems::Written;
use crate::systems::json::{push_all, push_string};

type Posting<'a> = (&'a Write, &'a Vec<Edit<'a>>);
type Results = Result<Vec<Result<Written, Fault>>, Fault>;

pub fn original(write: &Write) -> Option<Entity<'_>> {
    write.original.as_deref().and_then(|json| serde_json::from_str(json).ok())
}

fn push_crosswalk(body: &mut Vec<u8>, (source, table, value): (&str, &str, &str)) {
    body.extend(br#"{"type":"configuration/sources/"#);
    body.extend(source.as_bytes());
    body.extend(br#"","sourceTable":"#);
    push_string(body, table);
    body.extend(br#","value":"#);
    push_string(body, value);
    body.push(b'}');
}

impl Entities {
    pub(super) async fn save(&self, writes: &[Write]) -> Results {
        let edits: Vec<Vec<Edit>> = writes.iter().map(|write| self.edits(write, original(write).as_ref())).collect();
        let needs_post = |write: &Write, edits: &[Edit]| write.store_key || !edits.iter().all(Edit::is_held_already);
        let items = || writes.iter().zip(&edits);
        let posted: Vec<_> = items().filter(|(write, edits)| needs_post(write, edits)).collect();
        let mut posted = self.post_or_leave_nulls_out(&posted).await?.into_iter();
        let finishes = items().map(|(write, edits)| {
            let posted = if needs_post(write, edits) { posted.next() } else { None };
            self.finish(write, edits, posted)
        });
        Ok(join_all(finishes.collect::<Vec<_>>()).await)
    }

    /// A tenant may refuse a null. What is left out is then deleted by `finish`.
    async fn post_or_leave_nulls_out(&self, items: &[Posting<'_>]) -> Results {
        let with_nulls = !self.refuses_nulls.load(Ordering::Relaxed);
        let has_null = |(_, edits): &Posting| with_nulls && edits.iter().any(Edit::is_clear);
        let mut results = match self.post(items, with_nulls).await {
            Err(fault) if faults::is_about_content(&fault) && items.iter().any(has_null) => {
                let results = self.post(items, false).await?;
                self.refuses_nulls.store(true, Ordering::Relaxed);
                return Ok(results);
            }
            results => results?,
        };
        let refused = items.iter().zip(&mut results);
        let (again, slots): (Vec<Posting>, Vec<_>) = refused
            .filter(|(item, result)| has_null(item) && result.as_ref().is_err_and(faults::is_about_content))
            .map(|(item, result)| (*item, result))
            .unzip();
        match self.post(&again, false).await {
            Ok(second) => {
                self.refuses_nulls.fetch_or(second.iter().any(Result::is_ok), Ordering::Relaxed);
                slots.into_iter().zip(second).for_each(|(slot, result)| *slot = result);
            }
            Err(fault) => slots.into_iter().for_each(|slot| *slot = Err(fault.clone())),
        }
        Ok(results)
    }

    async fn post(&self, items: &[Posting<'_>], with_nulls: bool) -> Results {
        let Some((first, _)) = items.first() else { return Ok(Vec::new()) };
        let mut body = Vec::new();
        push_all(&mut body, ("[", "]"), items, |body, (write, edits)| self.push_item(body, write, edits, with_nulls));
        // With `uri`, an entity born in Reltio takes our crosswalk, and a deleted one is not made again.
        let updates = first.operation == Operation::Update;
        // A mirror replaces our whole slice, which clears what it leaves out.
        let options = if updates {
            "partialOverride,preserveURIs,sendHidden"
        } else if self.is_mirror {
            ""
        } else {
            "partialOverride"
        };
        let checked = updates && items.iter().any(|(_, edits)| !edits.is_empty());
        let call = Call::new(Method::POST, "/entities").json(body);
        let call = if options.is_empty() { call } else { call.query("options", options) };
        let call = if checked { call } else { call.query("returnUriOnly", "true") };
        let parse = |body: &[u8]| {
            let mut results: Vec<_> = items.iter().map(|_| Err(Fault::malformed("an item has no result"))).collect();
            for (place, outcome) in serde_json::from_slice::<Vec<Outcome>>(body)?.into_iter().enumerate() {
                let result = results.get_mut(outcome.index.unwrap_or(place));
                let now = outcome.object.filter(|_| checked).and_then(|raw| self.whole_record(raw).ok());
                *result.ok_or_else(|| Fault::malformed("a result belongs to no item"))? =
                    outcome.accepted().and_then(|()| outcome.id()).map(|id| Written { now, ..id.into() });
            }
            Ok(results.into_iter().map(|result| result.map_err(|f| self.client.finish(&Method::POST, f))).collect())
        };
        self.client.write(call, parse).await
    }

    fn push_item(&self, body: &mut Vec<u8>, write: &Write, edits: &[Edit], with_nulls: bool) {
        body.extend(br#"{"type":"configuration/entityTypes/"#);
        body.extend(self.schema.name.as_bytes());
        body.push(b'"');
        if write.operation == Operation::Update {
            body.extend(br#","uri":"#);
            push_string(body, &format!("entities/{}", write.id));
        }
        push_all(
            body,
            (r#","attributes":{"#, "}"),
            edits.iter().filter(|edit| !edit.is_held_already() && (with_nulls || !edit.is_clear())),
            |body, edit| {
                push_string(body, edit.attribute);
                body.push(b':');
                if edit.wanted.is_empty() {
                    body.extend(br#"[{"value":null}]"#)
                } else {
                    Item::push_list(body, &edit.wanted)
                }
            },
        );
        push_all(body, (r#","crosswalks":["#, "]}"), [&write.key], |body, key| {
            self.push_crosswalk(body, key);
            // A whole slice keeps its old date unless it is given one, and would lose to any later source.
            if self.is_mirror && write.operation == Operation::Create {
                let now = self.client.server_time().timestamp();
                body.pop();
                body.extend(format!(r#","updateDate":"{now:.3}"}}"#).bytes());
            }
        });
    }

    pub(super) fn push_crosswalk(&self, body: &mut Vec<u8>, key: &str) {
        push_crosswalk(body, (&self.source, &self.source_table, key));
    }

    /// Deletes what the post left in our slice (a null does not clear on every tenant), and deletes and
    /// inserts again the values that were ours already but had been overtaken.
    async fn finish(
        &self,
        write: &Write,
        edits: &[Edit<'_>],
        posted: Option<Result<Written, Fault>>,
    ) -> Result<Written, Fault> {
        let partly_applied = posted.is_some();
        let unposted = || {
            let raw = write.original.as_deref().and_then(|json| serde_json::from_str(json).ok());
            Ok(Written { now: raw.and_then(|raw| self.whole_record(raw).ok()), ..write.id.clone().into() })
        };
        let written = posted.unwrap_or_else(unposted)?;
        let Some(body) = written.now.as_ref().and_then(|now| self.corrections(write, edits, now)) else {
            return Ok(written);
        };
        let call = entity_call(Method::POST, &written.id).segment("_update").query("options", "sendHidden").json(body);
        let parse = |body: &[u8]| {
            let Named { uri } = serde_json::from_slice(body)?;
            if !uri.starts_with("entities/") {
                let message = "this client may only suggest changes, so nothing was applied";
                return Err(Fault::new(Cause::Refused, faults::CHANGE_REQUEST, message));
            }
            self.whole_record(serde_json::from_slice(body)?)
        };
        match self.client.write(call, parse).await {
            Ok(now) => Ok(Written { now: Some(now), ..written }),
            Err(fault) if fault.status == Some(404) => Err(Fault { cause: Cause::Gone, partly_applied, ..fault }),
            Err(fault) => Err(Fault { partly_applied, ..fault }),
        }
    }

    fn corrections(&self, write: &Write, edits: &[Edit], now: &Record) -> Option<Vec<u8>> {
        let entity: Entity = serde_json::from_str(now.original.as_deref()?).ok()?;
        let own = || (&*self.source, &*self.source_table, write.key.clone());
        let elsewhere = self.cleared_elsewhere(write, &entity).into_iter();
        let mut changes: Vec<(Text, Option<&[Item]>, _)> =
            elsewhere.map(|(uri, crosswalk)| (uri, None, crosswalk)).collect();
        let ours = self.slice(&entity, &write.key);
        for edit in edits {
            let was_held = |item: &Item| edit.held.iter().any(|(earlier, _)| earlier == item);
            let held = ours.values(edit.attribute);
            // If no more is held than was sent, any difference is Reltio's own spelling of it.
            let has_leftovers = held.len() > edit.wanted.len();
            let renew =
                !edit.wanted.is_empty() && (edit.is_held_already() || (!has_leftovers && edit.has_kept_a_leaf(&held)));
            let stale = held
                .into_iter()
                .filter(|(item, _)| renew || (has_leftovers && was_held(item) && !edit.wanted.contains(item)));
            changes.extend(stale.map(|(_, uri)| (uri, None, own())));
            if renew {
                changes.push((
                    format!("entities/{}/attributes/{}", now.id, edit.attribute).into(),
                    Some(&edit.wanted),
                    own(),
                ));
            }
        }
        let mut body = Vec::new();
        push_all(&mut body, ("[", "]"), &changes, |body, (uri, inserted, (source, table, key))| {
            body.extend(br#"{"uri":"#);
            push_string(body, uri);
            match inserted {
                None => body.extend(br#","type":"DELETE_ATTRIBUTE""#),
                Some(items) => {
                    body.extend(br#","type":"INSERT_ATTRIBUTE","newValue":"#);
                    Item::push_list(body, items);
                }
            }
            push_all(body, (r#","crosswalk":"#, "}"), [(*source, *table, &**key)], push_crosswalk);
        });
        (!changes.is_empty()).then_some(body)
    }
}
