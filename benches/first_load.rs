//! A first load in each direction: the real binary, against the sandboxes in a process of their own.
//!
//!     cargo bench --bench first_load -- [--records N] [--latency MS] [--only LOAD]
//!
//! It reads `/proc` for the binary's CPU time and peak memory, so it runs on Linux only.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum};
use tandem_sync::sandbox::{Person, Sandboxes, systems_toml};

const CALLS_IN_FLIGHT: f64 = 8.0;
const RELTIO_BATCH: f64 = 100.0;
const RELTIO_PAGE: f64 = 200.0;
/// The targets are set for a load of this size.
const USUAL_RECORDS: u64 = 200_000;
const TARGET_SHARE: f64 = 0.7;
const MOST_MEGABYTES: f64 = 200.0;
/// Linux reports CPU time in these units, whatever its own tick.
const TICKS_PER_SECOND: f64 = 100.0;

const SYNC: &str = r#"
[syncs.contacts]
left = { system = "crm", object = "Contact", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Individual", source = "Salesforce" }
fields = [
  { left = "FirstName", right = "FirstName" },
  { left = "LastName", right = "LastName" },
  { left = "Email", right = "Email" },
  { left = "Phone", right = "Phone[Type=Work].Number" },
  { left = "Title", right = "Title" },
  { left = "Department", right = "Department" },
  { left = "Birthdate", right = "DoB" },
  { left = "DoNotCall", right = "DoNotCall" },
  { left = "Score__c", right = "Score" },
  { left = "Description", right = "Notes" },
]
"#;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Load {
    IntoReltio,
    IntoSalesforce,
    /// Both sides hold everyone already, to be matched by email. It has no target, and runs only when asked for.
    Matched,
}

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = USUAL_RECORDS)]
    records: u64,
    /// Added to each call, in milliseconds
    #[arg(long, default_value_t = 50)]
    latency: u64,
    #[arg(long)]
    only: Option<Load>,
    /// Stop when the last record has arrived, without the kill and the verify
    #[arg(long)]
    quick: bool,
    /// Be the sandboxes' process
    #[arg(long, hide = true)]
    serve: Option<Load>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if let Some(load) = options.serve {
        return tokio::runtime::Runtime::new()?.block_on(serve(&options, load));
    }
    let mut met = true;
    for load in options.only.map_or(vec![Load::IntoReltio, Load::IntoSalesforce], |only| vec![only]) {
        met &= measure(&options, load)?;
    }
    ensure!(met, "a target was missed: {:.0}% of the limit, in under {MOST_MEGABYTES} MB", TARGET_SHARE * 100.0);
    Ok(())
}

/// Prints its URLs, and then its calls once the last record has arrived.
async fn serve(options: &Options, load: Load) -> anyhow::Result<()> {
    let Sandboxes { crm, mdm } = Sandboxes::start().await?;
    for number in 0..options.records {
        // A hundred records to the second, as an earlier import would have stamped them.
        let (person, age) = (Person::numbered(number), Duration::from_secs(86_400 + (options.records - number) / 100));
        let (mut crm, mut mdm) = (crm.lock(), mdm.lock());
        (crm.backdate, mdm.backdate) = (age, age);
        if load != Load::IntoSalesforce {
            crm.add("Contact", &person.as_contact());
        }
        if load != Load::IntoReltio {
            mdm.add("Individual", &person.as_individual());
        }
        (crm.backdate, mdm.backdate) = Default::default();
    }
    crm.set_latency(Duration::from_millis(options.latency));
    mdm.set_latency(Duration::from_millis(options.latency));
    println!("{} {}", crm.url, mdm.url);
    let arrived = || match load {
        Load::Matched => crm.lock().rows_sent + mdm.lock().items_sent,
        _ => crm.lock().rows_created() + mdm.lock().entities_created(),
    };
    while arrived() < 2 * options.records {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    println!("{} {}", crm.traffic().calls, mdm.traffic().calls);
    std::future::pending().await
}

fn measure(options: &Options, load: Load) -> anyhow::Result<bool> {
    let name = load.to_possible_value().context("a name")?.get_name().to_owned();
    let mut sandboxes = Command::new(std::env::current_exe()?);
    sandboxes.args(std::env::args().skip(1)).args(["--serve", &name]).stdout(Stdio::piped());
    let mut sandboxes = Killed(sandboxes.spawn()?);
    let mut lines = BufReader::new(sandboxes.0.stdout.take().context("a pipe")?).lines();
    let mut next_pair = || -> anyhow::Result<(String, String)> {
        let line = lines.next().context("the sandboxes stopped")??;
        line.split_once(' ').map(|(crm, mdm)| (crm.into(), mdm.into())).context("two words")
    };
    let (crm_url, mdm_url) = next_pair()?;

    // Under `target`, since a temporary folder may be in memory, where an fsync costs nothing.
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let keys = if load == Load::Matched { r#"match = [["Email"]]"# } else { "match = []" };
    std::fs::write(home.path().join("bench.toml"), systems_toml(&crm_url, &mdm_url, "") + SYNC + keys)?;
    let tandem = |words: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tandem"));
        command.args(words).args(["--profiles", "."]).env("RUST_LOG", "warn").current_dir(home.path());
        command
    };
    let (began, run) = (Instant::now(), Killed(tandem(&["run"]).spawn()?));
    let (crm_calls, mdm_calls) = next_pair()?;
    let (seconds, (cpu, megabytes)) = (began.elapsed().as_secs_f64(), usage(&run.0)?);

    let records = options.records as f64;
    let per_round_trip = if load == Load::IntoReltio { CALLS_IN_FLIGHT * RELTIO_BATCH } else { RELTIO_PAGE };
    let (rate, limit) = (records / seconds, per_round_trip * 1000.0 / options.latency as f64);
    println!(
        "{name}: {records} records in {seconds:.1} s, {rate:.0}/s, {:.0}% of the limit; {:.0} µs of CPU a record, \
         {megabytes:.0} MB at peak; {crm_calls} calls to Salesforce, {mdm_calls} to Reltio",
        100.0 * rate / limit,
        1e6 * cpu / records,
    );

    let is_usual = load != Load::Matched && options.records <= USUAL_RECORDS;
    let met = !is_usual || ((options.latency == 0 || rate >= TARGET_SHARE * limit) && megabytes < MOST_MEGABYTES);
    if options.quick {
        return Ok(met);
    }

    // The load is not over for Tandem until each source record holds its counterpart's id.
    drop(run);
    let began = Instant::now();
    ensure!(tandem(&["run", "--once"]).stdout(Stdio::null()).status()?.success(), "the restarted run was not clean");
    let (rest, began) = (began.elapsed().as_secs_f64(), Instant::now());
    ensure!(tandem(&["verify"]).stdout(Stdio::null()).status()?.success(), "the two sides differ");
    println!(
        "  after a kill: ids written back in {rest:.1} s; verify found no difference in {:.1} s",
        began.elapsed().as_secs_f64()
    );
    Ok(met)
}

/// Seconds of CPU, and peak resident megabytes.
fn usage(process: &Child) -> anyhow::Result<(f64, f64)> {
    let read = |name: &str| std::fs::read_to_string(format!("/proc/{}/{name}", process.id()));
    let ticks: f64 = read("stat")?.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
    let status = read("status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok((ticks / TICKS_PER_SECOND, peak.context("VmHWM")?.parse::<f64>()? * 1024.0 / 1e6))
}
