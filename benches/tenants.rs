//! Many tenants, and a long run.
//!
//!     cargo bench --bench tenants -- [PART…] [--tenants N] [--links N] [--records N] [--minutes N]

mod stage;

use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::{Parser, ValueEnum};
use stage::*;
use tandem_sync::sandbox::{Mishap, Sandboxes};
use tokio::time::sleep;

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Tenants that have loaded, at the default poll
    Idle,
    /// One tenant's edits while another loads
    Neighbour,
    /// Edits on both sides, through faults and kills
    Soak,
}

#[derive(Parser)]
struct Options {
    parts: Vec<Part>,
    #[arg(long, default_value_t = 500)]
    tenants: usize,
    /// Of each idle tenant
    #[arg(long, default_value_t = 100)]
    links: u64,
    /// Of the neighbour's load
    #[arg(long, default_value_t = 1_000_000)]
    records: u64,
    /// Of the soak
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        match part {
            Part::Idle => idle(options.tenants, options.links).await?,
            Part::Neighbour => neighbour(options.records).await?,
            Part::Soak => soak(options.minutes).await?,
        }
    }
    Ok(())
}

async fn idle(count: usize, links: u64) -> anyhow::Result<()> {
    let (tandem, mut all) = (Tandem::new()?, Vec::new());
    for number in 0..count {
        let systems = Sandboxes::start().await?;
        populate(&systems, links, (true, false));
        tandem.profile(&format!("t{number}"), &(systems.systems_toml("") + CONTACTS))?;
        all.push(systems);
    }
    let run = tandem.start()?;
    until(|| all.iter().all(|systems| systems.crm.lock().rows_sent >= links)).await;
    sleep(Duration::from_secs(65)).await;
    let calls = || all.iter().map(|systems| systems.crm.traffic().calls).sum::<u64>();
    let (cpu, calls_before) = (run.cpu_seconds()?, calls());
    sleep(Duration::from_secs(120)).await;
    let (share, calls) = ((run.cpu_seconds()? - cpu) / 1.2, (calls() - calls_before) as f64 / 4.0 / count as f64);
    let (began, (now, peak)) = (Instant::now(), (run.megabytes("VmRSS")?, run.megabytes("VmHWM")?));
    ensure!(tandem.total("written").await? == links as i64 * count as i64);
    println!(
        "idle: {count} tenants of {links} links in {now:.0} MB (peak {peak:.0} during their loads) and {share:.1}% of a core; {} open files; \
         {calls:.2} Salesforce calls a poll; status in {:?}",
        run.open_files()?,
        began.elapsed()
    );
    Ok(())
}

async fn neighbour(records: u64) -> anyhow::Result<()> {
    let (tandem, quiet, busy) = (Tandem::new()?, Sandboxes::start().await?, Sandboxes::start().await?);
    let contacts = populate(&quiet, 1000, (true, false));
    populate(&busy, records, (true, false));
    tandem.profile("quiet", &(quiet.systems_toml("poll = \"1s\"") + CONTACTS))?;
    let _run = tandem.start()?;
    until(|| quiet.crm.lock().rows_sent >= 1000).await;
    tandem.profile("busy", &(busy.systems_toml("") + CONTACTS))?;
    let mut worst = 0f64;
    while busy.mdm.lock().entities_created() < records {
        worst = worst.max(edit_delay(&quiet, &contacts, None).await?);
    }
    println!("neighbour: at a poll of 1 s, the worst p99 of any 10 s during a load of {records} was {worst:.0} ms");
    Ok(())
}

/// Each record's Title is edited in Salesforce only and its Department in Reltio only, so every last value is known.
async fn soak(minutes: u64) -> anyhow::Result<()> {
    let (tandem, systems, mut dice) = (Tandem::new()?, Sandboxes::start().await?, fastrand::Rng::with_seed(1));
    let contacts = populate(&systems, 5000, (true, false));
    let settings = "poll = \"500ms\"\nlook_back = \"20s\"\nretry.call.delay = \"50ms\"\nretry.transaction = { count = \"endless\", period = \"2s\" }";
    tandem.profile("soak", &(systems.systems_toml(settings) + CONTACTS))?;
    let mut run = tandem.start()?;
    until(|| systems.crm.lock().rows_sent >= 5000).await;
    let entities: Vec<String> =
        contacts.iter().flat_map(|id| systems.crm.lock().get(id)?.remove("Reltio_Id__c")).collect();
    let mishaps = [
        Mishap::Refuse(503),
        Mishap::Refuse(429),
        Mishap::LoseReply,
        Mishap::ExpireTokens,
        Mishap::Stall(Duration::from_secs(1)),
    ];
    systems.crm.set_weather(move |_| mishaps.get(fastrand::usize(..100)).copied());
    systems.mdm.set_weather(move |_| mishaps.get(fastrand::usize(..100)).copied());
    let (mut last, mut edits, mut kills) = (std::collections::HashMap::new(), 0u64, 0);
    for minute in 1..=minutes {
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(60) {
            let (index, value) = (dice.usize(..contacts.len()), format!("Value {edits}"));
            let field = if dice.bool() { "Title" } else { "Department" };
            match field {
                "Title" => systems.crm.lock().edit(&contacts[index], &[(field, &value)]),
                _ => systems.mdm.lock().edit(&entities[index], &[(field, &value)]),
            }
            last.insert((index, field), value);
            edits += 1;
            sleep(Duration::from_millis(20)).await;
        }
        let (memory, files, state) = (run.megabytes("VmRSS")?, run.open_files()?, tandem.state_megabytes());
        println!("soak: minute {minute}: {memory:.0} MB, {files} open files, state {state:.0} MB");
        // One process sees the last two thirds through, so that a leak would show.
        if minute <= minutes / 3 {
            run.kill().await?;
            (run, kills) = (tandem.start()?, kills + 1);
        }
    }
    systems.crm.set_weather(|_| None);
    systems.mdm.set_weather(|_| None);
    sleep(Duration::from_secs(5)).await;
    tandem.settle().await?;
    let is_lost = |((index, field), value): &(&(usize, &str), &String)| {
        let held = [systems.crm.lock().get(&contacts[*index]), systems.mdm.lock().get(&entities[*index])];
        held.iter().any(|fields| fields.as_ref().and_then(|it| it.get(*field)) != Some(value))
    };
    let (lost, failed) = (last.iter().filter(is_lost).count(), tandem.total("failed").await?);
    println!(
        "soak: {edits} edits and {kills} kills; {lost} lost, {failed} parked, {} entities",
        systems.mdm.lock().count("Individual")
    );
    ensure!(lost == 0, "edits were lost");
    tandem.verify().await
}
