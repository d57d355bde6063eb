//! Sending writes, one to a call or in a batch, and reading what became of each.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;

use super::body::Outgoing;
use super::calls::{self, Filling};
use super::document::{self, Word, at, is_raised, not_found, scalar};
use super::picker::Picker;
use super::read::Original;
use super::{Resource, faults};
use crate::http::Reply;
use crate::profile::rest::{CreateBy, Location, Slot, Writing};
use crate::record::{Clock, Id, LONGEST_ID, Operation, Value, Write};
use crate::retry::{Cause, Fault, code};
use crate::systems::Written;

/// With no version to guard it, a write that has waited this long reads its record again.
const FRESH_FOR: Duration = Duration::from_millis(500);

/// Starts the stand-in for an id that a target never told us, which no real id is likely to do.
pub const UNNAMED: &str = "(unnamed) ";

type Outcome = Result<Written, Fault>;

fn stale(why: &str) -> Fault {
    Fault::new(Cause::Stale, code::STALE_VERSION, why)
}

/// Picks what says whether a result is a refusal.
fn verdicts(writing: &Writing) -> Picker {
    Picker::new([
        writing.status.as_ref(),
        writing.ok.as_ref().map(|it| &it.at),
        writing.failed.as_ref().map(|it| &it.at),
    ])
}

impl Resource {
    pub(super) async fn send(&self, writes: &[Write]) -> Result<Vec<Outcome>, Fault> {
        let Some(operation) = writes.first().map(|write| write.operation) else { return Ok(Vec::new()) };
        let Some(writing) = self.fields.object.writing(operation) else {
            let message = format!("the profile gives this object no call to {operation:?} a record").to_lowercase();
            return Ok(writes.iter().map(|_| Err(Fault::local(code::NOT_SUPPORTED, &message))).collect());
        };
        let outcomes = match writing.item {
            Some(_) => match self.batch(writing, writes).await {
                Err(fault) if writes.len() == 1 || writing.is_stale(fault.status) => {
                    writes.iter().map(|_| Err(fault.clone())).collect()
                }
                outcomes => outcomes?,
            },
            None => join_all(writes.iter().map(|write| self.single(writing, write))).await,
        };
        let classified =
            |(outcome, write): (Outcome, &Write)| outcome.or_else(|fault| self.classify(writing, write, fault));
        let mut outcomes: Vec<Outcome> = outcomes.into_iter().zip(writes).map(classified).collect();
        self.find_dropped(writes, &mut outcomes).await;
        Ok(outcomes)
    }

    /// An API that ignores a field would show a blank there, which would flow back and erase the source's value.
    /// A record is read again until each field has been seen to keep one, and whenever a reply shows a null for it.
    async fn find_dropped(&self, writes: &[Write], outcomes: &mut [Outcome]) {
        let filled = |write: &Write, column: usize| {
            write.values.iter().any(|(sent, value)| *sent == column && !value.is_blank())
        };
        let mut doubtful = Vec::new();
        for (write, written) in writes.iter().zip(outcomes).filter_map(|(write, it)| Some((write, it.as_mut().ok()?))) {
            let mut is_doubtful = false;
            for (column, is_kept) in
                self.two_way.iter().filter(|(column, _)| filled(write, *column) && !written.is_awaited)
            {
                match written.now.as_ref().map_or(&Value::Unread, |now| now.value(*column)) {
                    Value::Unread | Value::Absent => is_doubtful |= !is_kept.load(Ordering::Relaxed),
                    shown if shown.is_blank() => is_doubtful = true,
                    _ => is_kept.store(true, Ordering::Relaxed),
                }
            }
            // A reply may show only part of the record.
            written
                .now
                .iter_mut()
                .flat_map(|now| &mut now.values)
                .filter(|it| it.is_blank())
                .for_each(|it| *it = Value::Unread);
            doubtful.extend(is_doubtful.then_some((write, written)));
        }
        let ids: Vec<Id> = doubtful.iter().map(|(_, written)| written.id.clone()).collect();
        for ((write, written), now) in doubtful.into_iter().zip(self.by_ids(&ids).await.unwrap_or_default()) {
            for (column, is_kept) in self.two_way.iter().filter(|(column, _)| now.is_live() && filled(write, *column)) {
                if now.value(*column).is_blank() {
                    written.dropped.push(*column)
                } else {
                    is_kept.store(true, Ordering::Relaxed)
                }
            }
        }
    }

    fn classify(&self, writing: &Writing, write: &Write, fault: Fault) -> Outcome {
        let fault = self.rest.client.finish(&writing.request.method, fault);
        match (fault.status, write.operation) {
            (Some(404 | 410), Operation::Delete) => Ok(write.id.clone().into()),
            (Some(404 | 410), Operation::Update) => Err(Fault { cause: Cause::Gone, ..fault }),
            (status, _) if writing.is_stale(status) => Err(Fault { cause: Cause::Stale, ..fault }),
            _ => Err(fault),
        }
    }

    /// The record that each write rests on, read now if the write has none or an old one.
    async fn originals(
        &self,
        writing: &Writing,
        writes: &[Write],
    ) -> Result<Vec<Result<Option<Arc<str>>, Fault>>, Fault> {
        let (object, now) = (&self.fields.object, Clock::Wall.now());
        let must_read = |write: &Write| match Original::of(write.original.as_deref()) {
            _ if write.operation != Operation::Update || object.read.is_none() => false,
            Some(original) => object.version.is_none() && now.since(original.read_at) > FRESH_FOR,
            None => {
                object.version.is_some() || writing.is_whole || self.fields.link_field.iter().any(|it| it.0.len() > 1)
            }
        };
        let must_read: Vec<bool> = writes.iter().map(must_read).collect();
        let ids: Vec<Id> =
            writes.iter().zip(&must_read).filter(|(_, must)| **must).map(|(it, _)| it.id.clone()).collect();
        // Whatever became of the read, the write has not been sent.
        let unsent = |fault: Fault| {
            if fault.cause == Cause::Unavailable { fault } else { Fault { cause: Cause::NotSent, ..fault } }
        };
        let mut read = self.by_ids(&ids).await.map_err(unsent)?.into_iter();
        let original = |(write, must_read): (&Write, bool)| {
            let Some(now) = must_read.then(|| read.next()).flatten() else { return Ok(write.original.clone()) };
            let before = Original::of(write.original.as_deref()).and_then(|it| self.fields.whole_record(it.json));
            match before {
                _ if !now.is_live() => Err(Fault::new(Cause::Gone, "HTTP_404", "the record is no longer there")),
                Some(before) if before.values != now.values => Err(stale("it was edited while the write waited")),
                _ => Ok(now.original),
            }
        };
        Ok(writes.iter().zip(must_read).map(original).collect())
    }

    async fn single(&self, writing: &Writing, write: &Write) -> Outcome {
        let _turn = self.rest.writing.acquire().await;
        let original = self.originals(writing, std::slice::from_ref(write)).await?.pop().transpose()?.flatten();
        let call = Outgoing::new(self, writing, write, original.as_deref())
            .filled(|fill| calls::call(&writing.request, fill))?;
        let parse = |reply: &Reply| {
            let body = document::parse(&reply.body);
            let is_needed = writing.ok.is_some()
                || writing.failed.is_some()
                || writing.status.is_some()
                || self.needs_id(writing, write);
            let has_text = !reply.body.trim_ascii().is_empty() && reply.header("location").is_none();
            let body = if is_needed && has_text { Some(body?) } else { body.ok() };
            self.outcome(writing, &verdicts(writing), write, body, reply)
        };
        self.rest.client.write_reply(call, parse).await
    }

    async fn batch(&self, writing: &Writing, writes: &[Write]) -> Result<Vec<Outcome>, Fault> {
        let (mut unsent, mut items, mut sent) =
            (Vec::new(), Vec::with_capacity(512 * writes.len()), Vec::with_capacity(writes.len()));
        for (index, (write, original)) in writes.iter().zip(self.originals(writing, writes).await?).enumerate() {
            let before = items.len();
            items.push(if sent.is_empty() { b'[' } else { b',' });
            let pushed = original.and_then(|original| {
                let outgoing = Outgoing::new(self, writing, write, original.as_deref());
                outgoing.filled(|fill| {
                    writing.item.iter().try_for_each(|item| calls::push_json(&mut items, item, fill).map(drop))
                })
            });
            match pushed {
                Ok(()) => sent.push(write),
                Err(fault) => {
                    items.truncate(before);
                    unsent.push((index, Err(fault)));
                }
            }
        }
        items.push(b']');
        if sent.is_empty() {
            return Ok(unsent.into_iter().map(|(_, outcome)| outcome).collect());
        }
        let key = || Word::text(uuid::Uuid::new_v4().to_string());
        let call = calls::call(&writing.request, &|slot| {
            Some(if slot == Slot::Records { Filling::Json(&items) } else { Filling::Word(key()) })
        })?;
        drop(items);
        let (client, parse) = (&self.rest.client, |reply: &Reply| self.results(writing, &sent, reply));
        // One key stands for this very batch, so only it can be sent again, and only from here.
        let is_keyed = writing.request.uses(Slot::IdempotencyKey);
        let mut outcomes =
            if is_keyed { client.read_reply(call, parse).await? } else { client.write_reply(call, parse).await? };
        unsent.into_iter().for_each(|(index, outcome)| outcomes.insert(index, outcome));
        Ok(outcomes)
    }

    fn results(&self, writing: &Writing, writes: &[&Write], reply: &Reply) -> Result<Vec<Outcome>, Fault> {
        let Some(pointer) = &writing.results else {
            document::parse(&reply.body)
                .ok()
                .and_then(|body| self.refusal(writing, &verdicts(writing), body))
                .map_or(Ok(()), Err)?;
            return Ok(writes.iter().map(|write| self.written(writing, write, None, reply)).collect());
        };
        let body = document::parse(&reply.body)?;
        let listed =
            at(body, pointer).and_then(document::items).ok_or_else(|| not_found("results", pointer, Some(body)))?;
        let mut results: Vec<Option<&RawValue>> = vec![None; writes.len()];
        match &writing.index {
            None if listed.len() == writes.len() => results = listed.into_iter().map(Some).collect(),
            None => {
                return Err(Fault::malformed(format_args!("{} results for {} records", listed.len(), writes.len())));
            }
            Some(index) => {
                for result in listed {
                    let place =
                        scalar(at(result, index)).and_then(|place| results.get_mut(place.parse::<usize>().ok()?));
                    *place.ok_or_else(|| not_found("index", index, Some(result)))? = Some(result);
                }
            }
        }
        let picker = verdicts(writing);
        let outcome = |(write, result): (&&Write, Option<&RawValue>)| match result {
            Some(_) => self.outcome(writing, &picker, write, result, reply),
            None => self.written(writing, write, None, reply),
        };
        let mut outcomes: Vec<Outcome> = writes.iter().zip(results).map(outcome).collect();
        let undoes =
            |fault: &Fault| fault.status.is_some_and(|it| writing.rolls_back.iter().any(|range| range.contains(&it)));
        let undone = outcomes.iter().rposition(|outcome| outcome.as_ref().is_err_and(undoes)).unwrap_or(0);
        for outcome in outcomes[..undone].iter_mut().filter(|outcome| outcome.is_ok()) {
            *outcome = Err(Fault { partly_applied: true, ..stale("a later item of its batch undid it") });
        }
        Ok(outcomes)
    }

    fn outcome(
        &self,
        writing: &Writing,
        picker: &Picker,
        write: &Write,
        result: Option<&RawValue>,
        reply: &Reply,
    ) -> Outcome {
        match (result, &writing.ok) {
            (None, Some(flag)) => Err(not_found("ok", &flag.at, None)),
            _ => result
                .and_then(|it| self.refusal(writing, picker, it))
                .map_or_else(|| self.written(writing, write, result, reply), Err),
        }
    }

    /// For a result that an accepted call holds.
    fn refusal(&self, writing: &Writing, picker: &Picker, result: &RawValue) -> Option<Fault> {
        let picked = picker.pick(result);
        let status = match &writing.status {
            Some(pointer) => match scalar(picked[0]).and_then(|status| status.parse::<u16>().ok()) {
                None => return Some(not_found("status", pointer, Some(result))),
                status => status.filter(|status| !(200..300).contains(status)),
            },
            None => None,
        };
        let is_refused = status.is_some()
            || writing.ok.as_ref().is_some_and(|flag| !is_raised(flag, picked[1]))
            || writing.failed.as_ref().is_some_and(|flag| is_raised(flag, picked[2]));
        is_refused.then(|| {
            let code = status.map_or(code::ITEM_REFUSED.into(), |status| format!("HTTP_{status}"));
            let message = format!("it was refused, with a result of the shape {}", document::shape(result));
            let places = writing.error.as_ref().unwrap_or(&self.rest.api.options.error);
            faults::explained(result, places, Fault { status, ..Fault::new(Cause::Refused, code, message) })
        })
    }

    /// Whether only the reply can say which record a create has made.
    fn needs_id(&self, writing: &Writing, write: &Write) -> bool {
        let object = &self.fields.object;
        let is_named_later =
            writing.is_correlated() && object.answers.as_ref().is_some_and(|answers| answers.id.is_some());
        write.operation == Operation::Create
            && writing.by != Some(CreateBy::Id)
            && object.read.is_some()
            && !self.is_mirror
            && !is_named_later
    }

    fn written(&self, writing: &Writing, write: &Write, result: Option<&RawValue>, reply: &Reply) -> Outcome {
        if self.is_mirror && !self.is_reported {
            return Ok(write.key.clone().into());
        }
        let (object, record) = (&self.fields.object, result.and_then(|result| at(result, &writing.reply)));
        let word = |location: &Location| Word::at(location, reply, result).map(|word| word.0);
        let located = || {
            let url = reply.header("location").filter(|_| writing.item.is_none())?.split('?').next()?;
            Some(percent_decode_str(url.trim_end_matches('/').rsplit('/').next()?).decode_utf8().ok()?.into())
        };
        let id = match &writing.id {
            _ if write.operation != Operation::Create => Some(write.id.clone()),
            _ if writing.by == Some(CreateBy::Id) => Some(write.key.clone()),
            Some(location) => word(location),
            None => scalar(record.and_then(|it| at(it, &object.id)))
                .or_else(|| located().filter(|_| !writing.is_correlated() && reply.status != 202)),
        };
        let id = id
            .filter(|id| (1..=LONGEST_ID).contains(&id.len()))
            .or_else(|| (!self.needs_id(writing, write)).then(|| format!("{UNNAMED}{}", write.key).into()));
        let id = id.ok_or_else(|| {
            not_found("create.id", writing.id.clone().unwrap_or(Location::Body(object.id.clone())), result)
        })?;
        let token = writing
            .token
            .as_ref()
            .map(|at| word(at).filter(|it| it.len() <= LONGEST_ID).ok_or_else(|| not_found("token", at, result)))
            .transpose()?;
        // The reply to a write that is answered later shows nothing yet.
        let now = record
            .filter(|_| object.read.is_some() && !writing.is_correlated())
            .and_then(|it| self.fields.whole_record(it));
        let number = object.number.as_ref().and_then(|pointer| scalar(at(record?, pointer)));
        Ok(Written { id, now, number, is_awaited: writing.is_correlated(), token, dropped: Vec::new() })
    }
}
