//! Several workers on PostgreSQL. It starts a server of its own, as the tests do.
//!
//!     cargo bench --bench workers -- [PART…] [--tenants N] [--records N]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/servers/postgres.rs"]
mod postgres;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/servers/programs.rs"]
mod programs;
mod stage;

use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{Parser, ValueEnum};
use postgres::Postgres;
use stage::*;
use tandem_sync::sandbox::Sandboxes;
use tokio::time::sleep;

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// A first load into Reltio at 50 ms a call, on each store
    Load,
    /// Tenants of 10 links each on three workers, one of which is then killed
    Fleet,
}

#[derive(Parser)]
struct Options {
    parts: Vec<Part>,
    #[arg(long, default_value_t = 1000)]
    tenants: usize,
    #[arg(long, default_value_t = 200_000)]
    records: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        let postgres = Postgres::start().await;
        match part {
            Part::Load => {
                let (on_sled, before) = (load(options.records, None).await?, cpu_seconds(&postgres).await?);
                let rate = load(options.records, Some(&postgres)).await?;
                println!(
                    "load: {on_sled:.0}/s on sled, {rate:.0}/s on PostgreSQL ({:.0}%), which spent {:.0} µs of CPU a record",
                    100.0 * rate / on_sled,
                    1e6 * (cpu_seconds(&postgres).await? - before) / options.records as f64
                );
            }
            Part::Fleet => fleet(options.tenants, &postgres).await?,
        }
    }
    Ok(())
}

/// Of all the server's processes, also those that have ended.
async fn cpu_seconds(postgres: &Postgres) -> anyhow::Result<f64> {
    let parent = postgres.execute("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)").await;
    let ticks = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let words: Vec<&str> = stat.split(' ').collect();
        let is_own = [words.first()?, words.get(3)?].contains(&&parent.trim());
        is_own.then(|| words.iter().skip(13).take(4).flat_map(|it| it.parse::<f64>()).sum::<f64>())
    };
    Ok(std::fs::read_dir("/proc")?.flatten().filter_map(ticks).sum::<f64>() / TICKS_PER_SECOND)
}

async fn load(records: u64, postgres: Option<&Postgres>) -> anyhow::Result<f64> {
    let (systems, mut tandem) = (Sandboxes::start().await?, Tandem::new()?);
    tandem.env.extend(postgres.map(|it| ("TANDEM_STORE", it.url())));
    populate(&systems, records, (true, false));
    set_latency(&systems, 50);
    tandem.profile("bench", &(systems.systems_toml("") + CONTACTS))?;
    let _run = tandem.start()?;
    Ok(records as f64 / until(|| systems.mdm.lock().entities_created() >= records).await)
}

async fn fleet(count: usize, postgres: &Postgres) -> anyhow::Result<()> {
    let (mut tandem, mut all) = (Tandem::new()?, Vec::new());
    tandem.env.push(("TANDEM_STORE", postgres.url()));
    for number in 0..count {
        let systems = Sandboxes::start().await?;
        let contacts = populate(&systems, 10, (true, false));
        tandem.profile(&format!("t{number}"), &(systems.systems_toml("") + CONTACTS))?;
        all.push((systems, contacts));
    }
    let mut workers = vec![tandem.start()?, tandem.start()?, tandem.start()?];
    until(|| all.iter().all(|(systems, _)| systems.crm.lock().rows_sent >= 10)).await;
    sleep(Duration::from_secs(35)).await;
    let before = cpu_seconds(postgres).await?;
    sleep(Duration::from_secs(60)).await;
    let share = (cpu_seconds(postgres).await? - before) / 0.6;
    let ask = async |sql: &str| postgres.execute(sql).await.split_whitespace().collect::<Vec<_>>().join(", ");
    let began = Instant::now();
    let status = tandem.report(&["status"]).await?;
    let took = began.elapsed();
    println!(
        "fleet: shares of {}; {} connections; idle, the database at {share:.1}% of a core and a worker in {:.0} MB; status in {took:?}",
        ask("SELECT count(*) FROM tandem_tenants GROUP BY holder").await,
        ask("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'tandem'").await,
        workers[0].megabytes("VmRSS")?,
    );

    let doomed = workers.remove(0);
    let mark = format!("/{}/", doomed.0.id().context("it has ended")?);
    let held = status["tenants"].as_array().into_iter().flatten();
    let held = held.filter(|it| it["worker"].as_str().is_some_and(|name| name.contains(&mark)));
    let orphans: Vec<_> = held.filter_map(|it| all.get(it["name"].as_str()?[1..].parse::<usize>().ok()?)).collect();
    doomed.kill().await?;
    let edit = |(systems, contacts): &&(Sandboxes, Vec<String>)| {
        systems.crm.lock().edit(&contacts[0], &[("Title", "Edited")]);
        systems.mdm.lock().items_sent
    };
    let sent: Vec<u64> = orphans.iter().map(edit).collect();
    let seconds = until(|| orphans.iter().zip(&sent).all(|(it, sent)| it.0.mdm.lock().items_sent > *sent)).await;
    println!("fleet: an edit in each of a killed worker's {} tenants had arrived after {seconds:.1} s", orphans.len());
    Ok(())
}
