//! What a target says, later, of a write that it had accepted.

use serde_json::value::RawValue;

use super::document::{self, at, not_found, scalar};
use super::sheet::Item;
use super::{Resource, faults};
use crate::profile::rest::{Answers, Pointer};
use crate::record::{Id, LONGEST_ID, Print, Text};
use crate::retry::{Cause, Fault, Receipt, code};
use crate::systems::Pulled;

/// A callback's body: one answer, or a list of them. Those that say only "not yet" are left out.
pub fn receipts(answers: &Answers, body: &[u8]) -> Result<Vec<Receipt>, Fault> {
    let body = document::parse(body)?;
    let (sound, odd): (Vec<_>, Vec<_>) =
        document::items(body).unwrap_or(vec![body]).into_iter().map(|it| receipt(answers, it)).partition(Result::is_ok);
    match odd.into_iter().find_map(Result::err) {
        Some(fault) if sound.is_empty() => return Err(fault),
        Some(fault) => tracing::warn!(%fault, "an answer is left out"),
        None => {}
    }
    Ok(sound.into_iter().flatten().flatten().collect())
}

/// The ids that a notice names at `pointer`. It may be a list of notices, and each may name a list.
pub fn named_ids(pointer: &Pointer, body: &[u8]) -> Vec<Id> {
    let each = |raw| document::items(raw).unwrap_or(vec![raw]);
    let notices = document::parse(body).into_iter().flat_map(each);
    notices.filter_map(|notice| at(notice, pointer)).flat_map(each).filter_map(|raw| scalar(Some(raw))).collect()
}

fn receipt(answers: &Answers, answer: &RawValue) -> Result<Option<Receipt>, Fault> {
    let needed = |key: &str, pointer| {
        scalar(at(answer, pointer))
            .filter(|it| it.len() <= LONGEST_ID)
            .ok_or_else(|| not_found(key, pointer, Some(answer)))
    };
    let find = |pointer: &Option<Pointer>| at(answer, pointer.as_ref()?);
    if at(answer, &answers.status).is_some_and(|status| status.get() == "null") {
        return Ok(None);
    }
    let (token, status) = (needed("answers.token", &answers.token)?, needed("answers.status", &answers.status)?);
    let is_among = |words: &[String]| words.iter().any(|word| word.eq_ignore_ascii_case(status.trim()));
    let refusal = || {
        let message =
            find(&answers.errors).and_then(faults::words).unwrap_or_else(|| format!("the answer was {status}"));
        Fault::new(Cause::Refused, scalar(find(&answers.code)).unwrap_or(Text::const_new(code::ANSWER_ERROR)), message)
    };
    let (id, number) = (scalar(find(&answers.id)), scalar(find(&answers.number)));
    Ok((!is_among(&answers.pending)).then(|| Receipt {
        token,
        refusal: (!is_among(&answers.ok)).then(refusal),
        id,
        number,
        pulled_as: None,
    }))
}

impl Resource {
    pub(super) async fn pull(&self, position: Option<&str>) -> Result<Pulled, Fault> {
        let Some((walker, answers)) = self.pull.as_ref().zip(self.fields.object.answers.as_ref()) else {
            return Ok(Pulled::default());
        };
        let place = position.and_then(|text| serde_json::from_str(text).ok());
        let pulled = |item: &Item| {
            let answer = item.picked[0].unwrap_or(RawValue::NULL);
            let pulled_as = Some(Print::of(answer.get().as_bytes()));
            Ok(receipt(answers, answer)?.map(|receipt| Receipt { pulled_as, ..receipt }))
        };
        let step = walker.step(place, true, &pulled).await?;
        step.skipped.iter().for_each(|fault| tracing::warn!(%fault, "an answer is left out"));
        Ok(Pulled {
            receipts: step.items.into_iter().flatten().collect(),
            is_end: step.place.is_end(),
            position: serde_json::to_string(&step.place).ok(),
        })
    }
}
