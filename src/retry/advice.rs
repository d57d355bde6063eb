//! What a person should do about each of Tandem's own codes. A vendor's codes are in its folder.

use super::code;

pub const ACCESS: &str = "The API user may not make this change. Grant the access, and replay.";
pub const BUSY: &str = "The system was busy or failing. Replay once it has recovered.";

pub fn of(code: &str) -> &'static str {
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
        code::WAITING_FOR_LINK => "See to the record that it waits for. It follows by itself once that one is linked.",
        code::WAITING_FOR_SYNC => "Put the sync that it names right. This then follows by itself.",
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
        "HTTP_403" => ACCESS,
        "HTTP_408" | "HTTP_429" => BUSY,
        _ if code.starts_with("HTTP_5") => BUSY,
        _ => "Correct what the message names. A corrected record is tried again by itself; otherwise replay.",
    }
}
