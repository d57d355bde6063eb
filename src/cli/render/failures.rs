//! The results of the `failures` and `replay` commands.

use super::{Report, counted, printable, table, time, word};
use crate::ops::*;
use crate::retry::code;

pub(super) fn failure_table(failures: &[FailureView]) -> String {
    let row = |it: &FailureView| {
        let (queue, assignee) = (word(&it.queue), word(&it.assignee));
        [&it.id, &it.sync, &it.direction, it.record.as_str(), &queue, &assignee, &it.code, &it.message]
            .map(String::from)
    };
    table(["id", "sync", "direction", "record", "queue", "assignee", "code", "message"], failures.iter().map(row))
}

impl Report for ListFailures {
    fn render(&self, failures: &Vec<FailureView>) -> String {
        let waiting = |it: &FailureView| {
            let next = it.next_attempt.map(time).unwrap_or_default();
            [
                it.id.clone(),
                it.sync.clone(),
                it.direction.clone(),
                it.record.to_string(),
                it.code.clone(),
                word(it.attempts),
                next,
            ]
        };
        match (self.retrying, failures.is_empty()) {
            (true, true) => "Nothing is waiting for a retry.".into(),
            (false, true) => "No open failures.".into(),
            (true, _) => {
                table(["id", "sync", "direction", "record", "code", "attempts", "next"], failures.iter().map(waiting))
            }
            (false, _) => failure_table(failures),
        }
    }

    fn is_clean(&self, failures: &Vec<FailureView>) -> bool {
        self.retrying || failures.is_empty()
    }
}

impl Report for ShowFailure {
    fn render(&self, detail: &FailureDetail) -> String {
        let it = &detail.failure;
        let facts = [
            ("failure", format!("{} ({})", it.id, detail.state)),
            ("record", format!("{} in {}, going {}", it.record, it.sync, it.direction)),
            ("target", [detail.object.clone(), word(detail.operation)].join(" ").trim().into()),
            ("code", it.http_status.map_or(it.code.clone(), |status| format!("{} (HTTP {status})", it.code))),
            ("message", it.message.clone()),
            ("queue", word(&it.queue)),
            ("assignee", word(&it.assignee)),
            (
                "edited",
                detail
                    .edits
                    .iter()
                    .map(|(field, value)| format!("{field} = \"{value}\""))
                    .collect::<Vec<_>>()
                    .join(", "),
            ),
            ("attempts", word(it.attempts)),
            ("next", it.next_attempt.map(time).unwrap_or_default()),
        ];
        let facts = facts.iter().filter(|(_, fact)| !fact.is_empty());
        let mut text: String = facts.map(|(name, fact)| format!("{name:9} {}\n", printable(fact))).collect();
        let entries =
            detail.history.iter().map(|it| [time(it.at), word(&it.user), word(it.status), it.message.clone()]);
        text += &format!("\n{}", table(["at", "user", "status", "message"], entries));
        let answer = match it.code.as_str() {
            code::CONFLICT => " --keep left|right",
            code::AMBIGUOUS_MATCH => " --link RECORD|--create",
            _ => "",
        };
        if let Some(why) = &detail.not_replayable {
            text += &format!("\nIt cannot be replayed: {why}.");
        } else if detail.state == "open" {
            let when = if code::is_decision(&it.code) { "To decide" } else { "Once the cause is fixed" };
            text += &format!("\n{}\n{when}: tandem replay {}{answer}", detail.advice, it.id);
        }
        text
    }
}

impl Report for ListCauses {
    fn render(&self, causes: &Vec<CauseView>) -> String {
        let cause = |it: &CauseView| {
            let CauseView { tenant, sync, direction, queue, code, example, message, advice, .. } = it;
            let (count, code, message) = (counted(it.count, "failure"), printable(code), printable(message));
            format!(
                "{code}: {count} in {tenant}, {sync}, going {direction}, in the queue {queue}\n  {example}: {message}\n  {advice}\n\n"
            )
        };
        if causes.is_empty() { "No open failures.".into() } else { causes.iter().map(cause).collect() }
    }

    fn is_clean(&self, causes: &Vec<CauseView>) -> bool {
        causes.is_empty()
    }
}

impl Report for ListFaults {
    fn render(&self, faults: &Vec<FaultView>) -> String {
        let row = |it: &FaultView| {
            [time(it.last), it.tenant.clone(), it.about.clone(), word(it.count), it.code.clone(), it.message.clone()]
        };
        if faults.is_empty() {
            return "No faults are logged.".into();
        }
        table(["last", "tenant", "about", "count", "code", "message"], faults.iter().map(row))
            + "\nThese belong to no record, so there is nothing to replay."
    }
}

impl Report for Amend {
    fn render(&self, done: &Amended) -> String {
        let count = counted(done.changed, "failure");
        let mut text = match &self.change {
            Change::Assign(name) => format!("Assigned {count} to {}.", printable(name.as_deref().unwrap_or("nobody"))),
            Change::Move(queue) => format!("Moved {count} to {queue}."),
            Change::Comment(_) => format!("Commented on {count}."),
            Change::Complete => format!("Completed {count}."),
            Change::Edit(values) if values.is_empty() => format!("Dropped the edited values of {count}."),
            Change::Edit(_) => format!(
                "Edited {count} for `tandem replay`. This does not change the source, so the two sides will differ."
            ),
        };
        if done.replay_pending > 0 {
            text += &format!(" Left {} with a replay pending.", counted(done.replay_pending, "failure"));
        }
        if done.decisions_skipped > 0 {
            let count = counted(done.decisions_skipped, "decision");
            text += &format!(" Skipped {count}, which only an id or --code completes.");
        }
        text
    }

    fn is_clean(&self, done: &Amended) -> bool {
        done.replay_pending == 0
    }
}

impl Report for Replay {
    fn render(&self, done: &Replayed) -> String {
        let mut text = format!("Queued {}", counted(done.queued, "failure"));
        text += if done.running || done.queued == 0 { "." } else { " for the next `tandem run`." };
        if done.already_pending > 0 {
            text += &format!(" {} had a replay pending already.", counted(done.already_pending, "other"));
        }
        if done.decisions_skipped > 0 {
            text += &format!(
                " Skipped {}, which only an id or --code approves.",
                counted(done.decisions_skipped, "decision")
            );
        }
        text
    }
}
