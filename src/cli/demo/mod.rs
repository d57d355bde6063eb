//! The real engine, clients and store, between the sandboxes. Every figure that it prints is measured.

mod stage;

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use super::home::Whereabouts;
use super::render::counted;
use super::run::{Service, interruption};
use super::say;
use crate::ops::*;

use crate::store::{Folder, Role, User};
use stage::Stage;

const EDITS: usize = 100;
const LONGEST_STEP: Duration = Duration::from_secs(120);

struct Demo {
    stage: Stage,
    service: Service,
    json: bool,
}

pub async fn demo(keep_running: bool, json: bool) -> anyhow::Result<bool> {
    let interrupted = interruption()?;
    let (stage, home) = (Stage::set().await?, tempfile::Builder::new().prefix("tandem-demo-").tempdir()?);
    let profiles = home.path().join("profiles");
    std::fs::create_dir(&profiles)?;
    std::fs::write(
        profiles.join("demo.toml"),
        stage.systems.systems_toml(stage::SETTINGS) + "\n" + include_str!("syncs.toml"),
    )?;
    let state = Whereabouts::Folder(Folder::open(&home.path().join("state"))?);
    let service =
        Service::start(&profiles, crate::profile::load_all(&profiles)?, state, ([127, 0, 0, 1], 0).into(), false)
            .await?;

    let mut demo = Demo { stage, service, json };
    let play = async {
        let (is_clean, example) = demo.play().await?;
        if keep_running {
            demo.trickle(home.path(), &example).await?;
        }
        Ok(is_clean)
    };
    let outcome = tokio::select! {
        outcome = play => outcome,
        () = interrupted => Ok(keep_running),
    };
    demo.service.shut_down().await?;
    outcome
}

impl Demo {
    fn tell(&self, text: &str) -> anyhow::Result<()> {
        if self.json { Ok(()) } else { say(text) }
    }

    async fn ask<O: Operation>(&self, operation: O) -> Result<O::Output, OpError> {
        operation.run(&self.service.fleet.tenants(), &|_| {}).await
    }

    /// Until nothing is pending or retrying, and the lagging index has had time to show anything more.
    async fn settle(&self) -> anyhow::Result<()> {
        let (began, mut calm) = (Instant::now(), 0);
        while calm < 2 {
            ensure!(began.elapsed() < LONGEST_STEP, "the sync did not settle; run with RUST_LOG=info to see why");
            sleep(Duration::from_millis(250)).await;
            self.service.until_nothing_is_due().await?;
            let status = self.service.status().await?;
            let is_calm = status.syncs().all(|sync| sync.pending == 0 && sync.retrying == 0 && sync.reason.is_none());
            calm = if is_calm { calm + 1 } else { 0 };
        }
        Ok(())
    }

    /// Whether it ended clean, and a record worth explaining.
    async fn play(&mut self) -> anyhow::Result<(bool, String)> {
        let (began, before) = (Instant::now(), self.stage.sizes());
        let [in_crm, in_mdm] = before.map(|size| counted(size, "record"));
        self.tell(&format!("Salesforce holds {in_crm} and Reltio {in_mdm}: accounts and contacts, some in both."))?;
        self.tell("Tokens expire, rows lock, calls fail and replies get lost.")?;

        self.tell("\n1. First load")?;
        self.service.with_progress(self.settle()).await?;
        let after = self.stage.sizes();
        let created = [after[0] - before[0], after[1] - before[1]];
        let matched = before[0] - created[1];
        let [into_crm, into_mdm] = created.map(|count| counted(count, "record"));
        self.tell(&format!(
            "   Matched {} by email or website; created {into_crm} in Salesforce and {into_mdm} in Reltio.",
            counted(matched, "pair")
        ))?;

        self.tell(&format!("\n2. {EDITS} edits on either side, and one field edited on both at once"))?;
        (0..EDITS).for_each(|_| self.stage.edit_someone());
        let example = self.stage.edit_on_both_sides();
        self.settle().await?;
        let conflicts = self.ask(ListConflicts::default()).await?;
        for it in &conflicts {
            self.tell(&format!(
                "   Conflict on {} of {}: kept the later {}, and recorded {}.",
                it.field, it.record, it.kept, it.lost
            ))?;
        }

        self.tell("\n3. What Salesforce rejected")?;
        let failures = self.ask(ListFailures::default()).await?;
        for it in &failures {
            self.tell(&format!("   {}: {} is parked with {}: {}.", it.id, it.record, it.code, it.message))?;
        }
        self.stage.set_title_rule(false);
        let replayed = self.ask(Replay::of(Selection::all(), "demo")).await?.queued;
        self.settle().await?;
        let still_open = self.ask(ListFailures::default()).await?.len();
        self.tell(&format!(
            "   Lifted the rule and replayed {}; {still_open} still open.",
            counted(replayed, "failure")
        ))?;

        self.tell("\n4. Comparing both sides")?;
        let verified = self.ask(Verify::default()).await?;
        let (differences, [in_crm, in_mdm]) = (verified.differences.len(), self.stage.sizes());
        self.tell(&format!(
            "   {} in Salesforce, {} in Reltio, {}.",
            counted(in_crm, "record"),
            counted(in_mdm, "record"),
            counted(differences, "difference")
        ))?;

        let (crm, mdm) = (self.stage.systems.crm.traffic(), self.stage.systems.mdm.traffic());
        let (expired, refused) = ((crm.logins + mdm.logins).saturating_sub(2), crm.refused + mdm.refused);
        let (lost, locked, seconds) =
            (crm.replies_lost + mdm.replies_lost, self.stage.rows_locked(), began.elapsed().as_secs_f64());
        self.tell(&format!(
            "\nDone in {seconds:.1} s with {} to Salesforce and {} to Reltio,\nthrough {}, {}, {} and {}.",
            counted(crm.calls, "call"),
            mdm.calls,
            counted(expired, "expired token"),
            counted(locked, "locked row"),
            counted(refused, "failed call"),
            counted(lost, "lost answer"),
        ))?;
        if self.json {
            say(&serde_json::to_string_pretty(&serde_json::json!({
                "records": { "salesforce": in_crm, "reltio": in_mdm },
                "created": { "salesforce": created[0], "reltio": created[1] },
                "matched": matched, "conflicts": conflicts.len(), "rejected": failures.len(), "replayed": replayed,
                "open_failures": still_open, "differences": differences, "seconds": seconds,
                "faults": { "expired_tokens": expired, "locked_rows": locked, "failed_calls": refused, "lost_replies": lost },
            }))?)?;
        }
        Ok((differences == 0 && still_open == 0, example))
    }

    async fn trickle(&mut self, home: &Path, example: &str) -> anyhow::Result<()> {
        self.stage.set_title_rule(true);
        self.stage.add_a_reject();
        self.settle().await?;
        self.stage.set_title_rule(false);
        let quoted = |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
        let [profiles, state, program] =
            [home.join("profiles"), home.join("state"), std::env::current_exe()?].map(|it| quoted(&it));
        let failure = self.ask(ListFailures::default()).await?.pop().map(|failure| failure.id).unwrap_or_default();
        let admin = User { name: "demo".into(), role: Role::Admin, tenants: None };
        let (address, token) =
            (self.service.address, self.service.fleet.home.users().add(admin).await?.unwrap_or_default());
        self.tell(&format!(
            "\nStill running, with two edits a second and one more rejected record. The console, signed in:\n
  http://{address}/#token={token}

Or in another terminal:\n
  export TANDEM_PROFILES={profiles} TANDEM_STATE={state}
  alias tandem={program}

  tandem status
  tandem failures list
  tandem failures show {failure}
  tandem replay {failure}
  tandem conflicts list
  tandem explain contacts {example}
  tandem verify

Ctrl-C stops the demo and removes its files."
        ))?;
        loop {
            sleep(Duration::from_millis(500)).await;
            self.stage.edit_someone();
        }
    }
}
