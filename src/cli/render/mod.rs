//! Each operation's result, for a person.

mod failures;
mod upkeep;

use std::collections::BTreeMap;

use comfy_table::{ContentArrangement, Table, presets};
use jiff::Timestamp;

use crate::ops::*;
use crate::record::Side;
use failures::failure_table;
pub use upkeep::transferred;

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
        for it in &report.profile_errors {
            text += &format!("\nNot loaded, so the last good profile stays in use: {}", printable(&it.error));
        }
        if !report.removed.is_empty() {
            text += &format!("\nState is kept for tenants with no profile: {}.", printable(&report.removed.join(", ")));
        }
        let mut holders: BTreeMap<Option<&String>, Vec<&str>> = BTreeMap::new();
        report.tenants.iter().for_each(|it| holders.entry(it.worker.as_ref()).or_default().push(&it.name));
        if report.tenants.iter().any(|tenant| tenant.worker.is_some()) {
            let row = |(worker, names): (Option<&String>, Vec<&str>)| {
                [worker.map_or("none".into(), String::clone), word(names.len()), names.join(", ")]
            };
            text += &format!("\n{}", table(["worker", "holds", "tenants"], holders.into_iter().map(row)));
        } else if report.tenants.iter().any(|tenant| !tenant.running) {
            text += "\n`tandem run` is not running on this state.";
        }
        text
    }

    fn is_clean(&self, report: &StatusReport) -> bool {
        report.is_clean()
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
        if all.is_empty() && !verified.unverified.is_empty() {
            let syncs = verified.unverified.join(", ");
            return format!(
                "Read {read}, and found no difference. The target of {syncs} cannot be read, so it was not compared."
            );
        } else if all.is_empty() {
            return format!("Read {read}. Both sides agree.");
        }
        let rows = all.iter().map(|it| {
            [it.tenant.clone(), it.sync.clone(), it.record.to_string(), it.kind.clone(), it.fields.join(", ")]
        });
        let repairable = all.iter().filter(|it| it.repairable).count();
        let outcome = match self.repair {
            true => format!("{repairable} queued for `tandem run` to repair; any that is parked needs a replay"),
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
                let place =
                    it.system.as_ref().zip(it.object.as_ref()).map(|(system, object)| format!("{system}:{object}"));
                let head = [it.action.clone(), word(place.or(it.code.clone())), word(it.count)];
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

pub fn disputed_values(told: &Explanation, names: &[String]) -> String {
    let fields = told.pairs.iter().flat_map(|pair| &pair.fields);
    let disputed = fields.filter(|it| names.contains(&it.field) || (names.is_empty() && !it.note.is_empty()));
    match &told.unreadable {
        Some(why) => format!("\nThe present values could not be read: {}", printable(why)),
        None => format!(
            "\n{}",
            table(["field", "left", "right"], disputed.map(|it| [it.field.clone(), word(&it.left), word(&it.right)]))
        ),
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
