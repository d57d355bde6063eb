//! The results of setting up and looking after a deployment.

use super::{Report, counted, printable, table, word};
use crate::ops::*;
use crate::plan::Level;

impl Report for Check {
    fn render(&self, checked: &Checked) -> String {
        let mut text = String::new();
        for it in &checked.findings {
            text += &format!(
                "{}: {}/{}: {}\n  fix: {}\n",
                word(it.level),
                it.tenant,
                it.about,
                printable(&it.problem),
                it.fix
            );
        }
        let errors = checked.findings.iter().filter(|it| it.level == Level::Error).count();
        if errors > 0 {
            return format!("{text}\nFound {}.", counted(errors, "error"));
        }
        let rows = checked.costs.iter().map(|it| {
            let counts = [it.idle_calls, it.calls_per_100k_records, it.calls_per_1000_edits].map(word);
            let [idle, records, edits] = counts;
            [it.tenant.clone(), it.system.clone(), idle, records, edits, word(it.allowance)]
        });
        let costs = table(["tenant", "system", "idle", "+ per 100,000 held", "+ per 1,000 edits", "allowance"], rows);
        format!("{text}The logins work, and each sync fits its systems. Estimated calls a day:\n\n{costs}")
    }

    fn is_clean(&self, checked: &Checked) -> bool {
        checked.findings.iter().all(|it| it.level == Level::Warning)
    }
}

impl Report for Pause {
    fn render(&self, systems: &Vec<String>) -> String {
        match self.reason {
            Some(_) => format!("Paused until `tandem resume`: {}.", systems.join(", ")),
            None => format!("Resumed: {}.", systems.join(", ")),
        }
    }
}

impl Report for Resync {
    fn render(&self, syncs: &Vec<String>) -> String {
        format!("`tandem run` will read again for {}.", syncs.join(", "))
    }
}

impl Report for Backup {
    fn render(&self, done: &Transferred) -> String {
        transferred("Backed up", done)
    }
}

pub fn transferred(verb: &str, done: &Transferred) -> String {
    format!("{verb} {}, with {}.", counted(done.tenants.len(), "tenant"), counted(done.rows, "row"))
}
