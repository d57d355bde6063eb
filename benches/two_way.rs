//! The linked, two-way path between the sandboxes.
//!
//!     cargo bench --bench two_way -- [--records N] [--latency MS] [PART…]

mod stage;

use std::time::Instant;

use clap::{Parser, ValueEnum};
use stage::*;
use tandem_sync::sandbox::{Company, Sandboxes};

const POLL: &str = "poll = \"1s\"";
/// In a round trip: 8 calls of 100 into Reltio, and one page of Reltio's scan into Salesforce.
const PER_ROUND_TRIP: (f64, f64) = (800.0, 200.0);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    IntoReltio,
    IntoSalesforce,
    /// Both sides hold everyone already, to be matched by email.
    Matched,
    Delay,
}

#[derive(Parser)]
struct Options {
    parts: Vec<Part>,
    #[arg(long, default_value_t = 200_000)]
    records: u64,
    /// Added to each call of a load, in milliseconds
    #[arg(long, default_value_t = 0)]
    latency: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    for &part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        let (systems, tandem) = (Sandboxes::start().await?, Tandem::new()?);
        println!("{}", part.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default());
        match part {
            Part::Delay => delay(&options, &systems, &tandem).await?,
            _ => load(&options, part, &systems, &tandem).await?,
        }
    }
    Ok(())
}

/// What a running process has spent since the last lap.
struct Laps<'a> {
    systems: &'a Sandboxes,
    run: &'a Running,
    records: f64,
    last: (Instant, f64, u64, u64),
}

impl Laps<'_> {
    fn lap(&mut self, what: &str, limit: Option<f64>) -> anyhow::Result<()> {
        let traffic = self.systems.crm.traffic();
        let now = (Instant::now(), self.run.cpu_seconds()?, traffic.calls, traffic.write_calls);
        let (seconds, cpu, calls) = ((now.0 - self.last.0).as_secs_f64(), now.1 - self.last.1, now.2 - self.last.2);
        let share = limit
            .map(|limit| format!(", {:.0}% of the limit", 100.0 * self.records / seconds / limit))
            .unwrap_or_default();
        println!(
            "  {what}: {seconds:.1} s, {:.0}/s{share}; {:.0} µs of CPU a record; {:.1} Salesforce calls per 1,000, {:.1} of them writes; peak {:.0} MB",
            self.records / seconds,
            1e6 * cpu / self.records,
            1000.0 * calls as f64 / self.records,
            1000.0 * (now.3 - self.last.3) as f64 / self.records,
            self.run.megabytes("VmHWM")?,
        );
        self.last = now;
        Ok(())
    }
}

async fn load(options: &Options, part: Part, systems: &Sandboxes, tandem: &Tandem) -> anyhow::Result<()> {
    let (count, from_crm) = (options.records, part != Part::IntoSalesforce);
    let ids = populate(systems, count, (from_crm, part != Part::IntoReltio));
    set_latency(systems, options.latency);
    let sync =
        if part == Part::Matched { CONTACTS.replace("match = []", r#"match = [["Email"]]"#) } else { CONTACTS.into() };
    tandem.profile("bench", &(systems.systems_toml(POLL) + &sync))?;
    let run = tandem.start()?;
    let mut laps = Laps { systems, run: &run, records: count as f64, last: (Instant::now(), 0.0, 0, 0) };
    let limit = (options.latency > 0)
        .then(|| if from_crm { PER_ROUND_TRIP.0 } else { PER_ROUND_TRIP.1 } * 1000.0 / options.latency as f64);
    let sent = || systems.crm.lock().rows_sent + systems.mdm.lock().items_sent;
    if part != Part::Matched {
        until(|| systems.crm.lock().rows_created() + systems.mdm.lock().entities_created() >= 2 * count).await;
        laps.lap("until the last has arrived", limit)?;
    }
    until(|| sent() >= 2 * count).await;
    tandem.settle().await?;
    laps.lap("until each holds its counterpart's id, and 3 s more", None)?;
    if part != Part::Matched {
        let before = sent();
        for ids in ids.chunks(1000) {
            let edit = |id: &String| match from_crm {
                true => systems.crm.lock().edit(id, &[("Title", "Edited")]),
                false => systems.mdm.lock().edit(id, &[("Title", "Edited")]),
            };
            ids.iter().for_each(edit);
        }
        until(|| sent() >= before + count).await;
        laps.lap("an edit of every record", limit)?;
        tandem.settle().await?;
        laps.lap("its echoes, and 3 s more", None)?;
    }
    set_latency(systems, 0);
    tandem.verify().await?;
    laps.lap("verify", None)?;
    tandem.report(&["plan"]).await?;
    laps.lap("plan", None)?;

    run.kill().await?;
    let (began, _run) = (Instant::now(), tandem.start()?);
    let calls = systems.crm.traffic().calls;
    until(|| systems.crm.traffic().calls > calls + 2).await;
    print!(
        "  polling again {:.1} s after a kill; state {:.0} MB",
        began.elapsed().as_secs_f64(),
        tandem.state_megabytes()
    );
    for name in ["status", "explain"] {
        let mut times = Vec::new();
        for id in ids.iter().step_by(ids.len().div_ceil(9)) {
            let began = Instant::now();
            tandem.report(&[name, "contacts", id][..if name == "status" { 1 } else { 3 }]).await?;
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        print!("; {name} {:.0} ms", percentile(times, 0.5));
    }
    println!();
    Ok(())
}

const ACCOUNTS: &str = r#"
[syncs.accounts]
left = { system = "crm", object = "Account", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Organization", source = "Salesforce" }
match = []
fields = [{ left = "Name", right = "Name" }, { left = "Website", right = "Website" }]
"#;

async fn delay(options: &Options, systems: &Sandboxes, tandem: &Tandem) -> anyhow::Result<()> {
    let contacts = populate(systems, 1000, (true, false));
    let profile = systems.systems_toml(&format!("{POLL}\nwebhook = {{ token = \"bench\" }}")) + CONTACTS;
    tandem.profile("bench", &profile)?;
    let run = tandem.start()?;
    until(|| systems.crm.lock().rows_sent >= 1000).await;
    tandem.settle().await?;
    println!("  p99 at a poll of 1 s: {:.0} ms", edit_delay(systems, &contacts, None).await?);
    let hook = format!("{}/hooks/bench/crm?token=bench", tandem.address()?);
    println!("  p99 after a webhook: {:.0} ms", edit_delay(systems, &contacts, Some(hook)).await?);

    run.kill().await?;
    systems.crm.lock().backdate = std::time::Duration::from_secs(86_400);
    (0..3 * options.records)
        .for_each(|number| drop(systems.crm.lock().add("Account", &Company::numbered(number).as_account())));
    systems.crm.lock().backdate = Default::default();
    tandem.profile("bench", &(profile + ACCOUNTS))?;
    let _run = tandem.start()?;
    until(|| systems.mdm.lock().entities_created() > 2000).await;
    let delay = edit_delay(systems, &contacts, None).await?;
    let loaded = systems.mdm.lock().entities_created();
    println!(
        "  p99 during a first load of {}, of which {loaded} had arrived by the end: {delay:.0} ms",
        3 * options.records
    );
    Ok(())
}
