//! Open failures grouped by their cause, with what to do about each.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FailureView, Filter, OpError, Operation, Progress, Tenants};
use crate::retry::code;
use crate::store::Listing;

#[derive(Serialize, Deserialize)]
pub struct ListCauses {
    pub tenant: Option<String>,
    pub filter: Filter,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct CauseView {
    pub tenant: String,
    pub sync: String,
    pub direction: String,
    pub queue: String,
    pub code: String,
    pub count: usize,
    /// The id, the time and the message of the oldest.
    pub example: String,
    pub since: Timestamp,
    pub message: String,
    pub advice: String,
}

impl Operation for ListCauses {
    const NAME: &str = "failures/causes";
    const READS_ONLY: bool = true;
    const NEEDS_TENANTS: bool = false;
    type Output = Vec<CauseView>;

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Vec<CauseView>, OpError> {
        let (mut causes, fits) = (Vec::new(), self.filter.test());
        for tenant in tenants.named(self.tenant.as_deref())? {
            let group = |open: &BTreeMap<u64, Listing>| {
                let mut groups = BTreeMap::new();
                for (number, it) in open.iter().filter(|(_, it)| fits(it)) {
                    groups.entry((&it.code, &it.queue, &it.sync, it.source as u8)).or_insert((*number, 0)).1 += 1;
                }
                groups.into_values().unzip()
            };
            let (oldest, counts): (Vec<u64>, Vec<usize>) = tenant.store.listings(group).await?;
            for (ticket, count) in tenant.store.open_tickets(&oldest).await?.into_iter().zip(counts) {
                let Some(ticket) = ticket else { continue };
                let FailureView { id: example, tenant, sync, direction, queue, code, since, message, .. } =
                    tenant.view(&ticket);
                let (advice, queue) = (advice(&code).into(), queue.unwrap_or_default());
                causes.push(CauseView { tenant, sync, direction, queue, code, count, example, since, message, advice });
            }
        }
        self.arrange(&mut causes);
        Ok(causes)
    }

    fn arrange(&self, causes: &mut Vec<CauseView>) {
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
    }
}

pub(super) fn advice(code: &str) -> &'static str {
    match code {
        code::NOT_CONNECTED | code::TIMEOUT | code::REPLY_LOST | code::MALFORMED_REPLY => {
            "The system gave no usable reply, and nothing is wrong with the record. Replay it."
        }
        code::REPLY_TOO_LARGE => "Lower `batch_size`, or map fewer long texts, and replay.",
        code::INVALID_VALUE => "The target cannot take this value. Correct it in the source record.",
        code::UNMAPPED_VALUE => {
            "Add the value to the field's `values` in the profile and replay, or correct the record."
        }
        code::CREATE_ONLY_FIELD => "Undo the edit in the source, or map the field with on = \"create\".",
        code::WAITING_FOR_LINK => "See to the record that it refers to. It follows by itself once that one is linked.",
        code::LOOP => "A trigger or a rule keeps changing the field back. Find it, stop it, and replay.",
        code::NOT_MERGEABLE => {
            "The target cannot merge this object. Merge the records by hand, or add a merge service."
        }
        code::CONFLICT => "The two sides hold different values. Choose the side to keep.",
        code::AMBIGUOUS_MATCH => {
            "More than one pairing fits. Merge any duplicates first: a record that your answer leaves over gets a counterpart of its own."
        }
        code::DELETED => "Replay to delete its counterpart too, or complete to keep it.",
        code::MERGED => "Replay to merge the counterparts too, or complete to keep them apart.",
        code::MASS_CHANGE => "Unusually many were deleted, merged or cleared. If that was meant, replay them by code.",
        code::OUTCOME_UNKNOWN => "Look for the record in the target. If it is not there, replay to create it.",
        code::COUNTERPART_DELETED => "Its counterpart was deleted. Replay to create a new one, or complete.",
        code::POINTER_NOT_FOUND => "The reply is not as the profile describes it. Correct the profile, and replay.",
        code::FIELD_ABSENT => "If the field was cleared, set absent = \"blank\" on its object, and replay.",
        code::FIELD_NOT_KEPT => {
            "Correct the field's name and replay. If it cannot be read back, give it a `direction`."
        }
        code::NOT_SUPPORTED => "Describe that call in the profile and replay, or make the change by hand and complete.",
        code::AWAITING_ANSWER => "The target has accepted it. It ends by itself when the answer comes.",
        code::ANSWER_TIMEOUT => {
            "Ask the target what became of it. A late answer closes it, and a replay sends it again."
        }
        "CHANGE_REQUEST" => "The Reltio client may only suggest changes. Give it the right to update, and replay.",
        "FIELD_CUSTOM_VALIDATION_EXCEPTION" => {
            "A validation rule refused it. Correct the source record, or change the rule and replay."
        }
        "REQUIRED_FIELD_MISSING" => "Fill the field in the source record, or map a constant for it and replay.",
        "STRING_TOO_LONG" => "Shorten the value in the source record, or lengthen the field and replay.",
        "INVALID_EMAIL_ADDRESS" => "Correct the email address in the source record.",
        "INVALID_OR_NULL_FOR_RESTRICTED_PICKLIST" => {
            "Add the value to the picklist, or translate it with `values` in the profile, and replay."
        }
        "DUPLICATES_DETECTED" => "A duplicate rule blocked it. Merge the duplicates or add a `match` key, and replay.",
        "DUPLICATE_VALUE" => "Another record holds this value in a unique field. Correct one of the two.",
        "UNABLE_TO_LOCK_ROW" => "Something else kept the record or its parent locked. Replay once that has finished.",
        "CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY" | "CANNOT_EXECUTE_FLOW_TRIGGER" => {
            "A trigger or a flow failed. Show the message to its owner, and replay once it is fixed."
        }
        "INVALID_CROSS_REFERENCE_KEY" | "MALFORMED_ID" => "An id in the record names nothing usable. Correct it.",
        "HTTP_403" | "INVALID_FIELD_FOR_INSERT_UPDATE" => ACCESS,
        _ if code.starts_with("INSUFFICIENT_ACCESS") => ACCESS,
        "101" | "2001" | "2008" | "HTTP_408" | "HTTP_429" => BUSY,
        _ if code.starts_with("HTTP_5") => BUSY,
        _ => "Correct what the message names. A corrected record is tried again by itself; otherwise replay.",
    }
}

const ACCESS: &str = "The API user may not make this change. Grant the access, and replay.";
const BUSY: &str = "The system was busy or failing. Replay once it has recovered.";
