//! Each operation's result, for a person.

use comfy_table::{ContentArrangement, Table, presets};
use jiff::Timestamp;

use crate::ops::*;
use crate::record::Side;
use crate::retry::code;

const LONGEST_CELL: usize = 160;

pub trait Report: Operation {
    fn render(&self, output: &Self::Output) -> String;

    fn is_clean(&self, _output: &Self::Output) -> bool {
        true
    }
}

/// Records hold any text, and none of it may act on the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: String| match text.char_indices().nth(LONGEST_CELL) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(&text),
    };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(header.map(str::to_uppercase)).add_rows(rows.into_iter().map(|row| row.map(cell)));
    for (column, name) in table.column_iter_mut().zip(header) {
        column.set_padding((0, 2));
        // Ids are there to be copied, so only prose wraps.
        if !["message", "reason", "examples", "fields", "kept", "lost", "left", "right"].contains(&name) {
            column.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
        }
    }
    table.trim_fmt() + "\n"
}

pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or_default();
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%SZ").to_string()
}

fn word(value: impl serde::Serialize) -> String {
    match serde_json::json!(value) {
        serde_json::Value::String(text) => text,
        serde_json::Value::Null => String::new(),
        other => other.to_string(),
    }
}

impl Report for Status {
    fn render(&self, report: &StatusReport) -> String {
        let systems = report.tenants.iter().flat_map(|tenant| {
            tenant
                .systems
                .iter()
                .map(|it| [tenant.name.clone(), it.name.clone(), word(it.state), word(it.calls), word(&it.reason)])
        });
        let syncs = report.tenants.iter().flat_map(|tenant| {
            tenant.syncs.iter().map(|it| {
                let [written, pending, retrying, failed] =
                    [word(it.written), word(it.pending), word(it.retrying), word(it.failed)];
                let (lag, reason) = (format!("{}s", it.lag_seconds), word(&it.reason));
                [tenant.name.clone(), it.name.clone(), word(it.state), written, pending, retrying, failed, lag, reason]
            })
        });
        let mut text = table(["tenant", "system", "state", "calls", "reason"], systems) + "\n";
        text += &table(["tenant", "sync", "state", "written", "pending", "retrying", "failed", "lag", "reason"], syncs);
        if report.tenants.iter().any(|tenant| !tenant.running) {
            text += "\n`tandem run` is not running on this state.";
        }
        text
    }

    fn is_clean(&self, report: &StatusReport) -> bool {
        report.is_clean()
    }
}

fn failure_table(failures: &[FailureView]) -> String {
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
            ("target", [detail.object.clone(), word(&detail.operation)].join(" ").trim().into()),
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

fn conflict_table(conflicts: &[ConflictView]) -> String {
    let row = |it: &ConflictView| {
        [
            time(it.at),
            it.tenant.clone(),
            it.sync.clone(),
            it.record.to_string(),
            it.field.clone(),
            word(&it.kept),
            word(&it.lost),
        ]
    };
    table(["at", "tenant", "sync", "record", "field", "kept", "lost"], conflicts.iter().map(row))
}

impl Report for ListConflicts {
    fn render(&self, conflicts: &Vec<ConflictView>) -> String {
        if conflicts.is_empty() { "No conflicts.".into() } else { conflict_table(conflicts) }
    }
}

impl Report for Verify {
    fn render(&self, verified: &Verified) -> String {
        let (read, all) = (counted(verified.records_read, "record"), &verified.differences);
        if all.is_empty() {
            return format!("Read {read}. Both sides agree.");
        }
        let rows = all.iter().map(|it| {
            [it.tenant.clone(), it.sync.clone(), it.record.to_string(), it.kind.clone(), it.fields.join(", ")]
        });
        let repairable = all.iter().filter(|it| it.repairable).count();
        let outcome = match self.repair {
            true => format!("{repairable} queued for `tandem run` to repair"),
            false => format!("--repair would queue {repairable}"),
        };
        format!(
            "{}\nRead {read}, and found {}; {outcome}.",
            table(["tenant", "sync", "record", "kind", "fields"], rows),
            counted(all.len(), "difference")
        )
    }

    fn is_clean(&self, verified: &Verified) -> bool {
        verified.differences.iter().all(|it| self.repair && it.repairable)
    }
}

impl Report for DryRun {
    fn render(&self, outlook: &Outlook) -> String {
        let mut text = String::new();
        for sync in &outlook.syncs {
            text += &format!("{}/{}\n", sync.tenant, sync.sync);
            let rows = sync.actions.iter().flat_map(|it| {
                let head = [it.action.clone(), word(it.system.as_ref().or(it.code.as_ref())), word(it.count)];
                let heads = std::iter::once(head).chain(std::iter::repeat(Default::default()));
                heads.zip(&it.samples).map(|([action, place, count], sample)| [action, place, count, sample.clone()])
            });
            text += &if sync.actions.is_empty() {
                "Nothing to do.\n".into()
            } else {
                table(["action", "where", "count", "examples"], rows)
            };
            for cost in &sync.cost {
                let (reads, writes) = (counted(cost.read_calls, "read call"), counted(cost.write_calls, "write call"));
                text += &format!("Cost in {}: about {reads} and {writes}.\n", cost.system);
            }
            text += "\n";
        }
        text + "Nothing was written."
    }
}

impl Report for Explain {
    fn render(&self, told: &Explanation) -> String {
        let mut text = String::new();
        for pair in &told.pairs {
            let [left, right] = Side::BOTH.map(|side| match (&pair.ids[side], &pair.states[side]) {
                (Some(id), Some(state)) => printable(&format!("{id} ({state})")),
                (id, _) => printable(id.as_deref().unwrap_or("no record")),
            });
            let relation = if pair.linked { "linked" } else { "not linked" };
            text += &format!("{}/{}, {relation}\nleft   {left}\nright  {right}\n\n", told.tenant, told.sync);
            let fields =
                pair.fields.iter().map(|it| [it.field.clone(), word(&it.left), word(&it.right), it.note.clone()]);
            text += &if pair.fields.is_empty() {
                String::new()
            } else {
                table(["field", "left", "right", "reason"], fields) + "\n"
            };
        }
        text += &match (&told.unreadable, told.next.is_empty()) {
            (Some(why), _) => format!("The present values could not be read: {}\n", printable(why)),
            (None, true) => "There is nothing to send.\n".into(),
            (None, false) => told.next.iter().map(|step| format!("Next: {}\n", printable(step))).collect(),
        };
        if !told.failures.is_empty() {
            text += &format!("\nWaiting or parked:\n{}", failure_table(&told.failures));
        }
        if !told.conflicts.is_empty() {
            text += &format!("\nConflicts:\n{}", conflict_table(&told.conflicts));
        }
        text
    }
}

impl Report for Rebind {
    fn render(&self, lines: &Vec<String>) -> String {
        printable(&lines.join("; ")) + "."
    }
}

impl Report for Forget {
    fn render(&self, erased: &usize) -> String {
        format!("Erased the values in {}, and rewrote the state's files without them.", counted(*erased, "stored item"))
    }
}
