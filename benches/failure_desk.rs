//! The API and the CLI with very many open failures, while a load is running: the real binary, against the sandboxes.
//!
//!     cargo bench --bench failure_desk -- [--failures N]

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use serde_json::{Value as Json, json};
use tandem_sync::sandbox::{Fields, Person, Sandboxes};
use tokio::process::Command;

const USUAL_FAILURES: u64 = 100_000;
const LOAD: u64 = 60_000;
const RUNS: usize = 9;
const PAGE_TARGET: Duration = Duration::from_millis(100);
const REPLAY_TARGET: Duration = Duration::from_secs(2);

const SYNC: &str = r#"
[syncs.contacts]
left = { system = "crm", object = "Contact", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Individual", source = "Salesforce" }
match = []
fields = [{ left = "LastName", right = "LastName" }, { left = "Email", right = "Email" }, { left = "Title", right = "Title" }]
"#;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = USUAL_FAILURES)]
    failures: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (count, systems) = (Options::parse().failures, Sandboxes::start().await?);
    let Sandboxes { crm, mdm } = &systems;
    for number in 0..count {
        let mut mdm = mdm.lock();
        mdm.backdate = Duration::from_secs(86_400 + (count - number) / 100);
        mdm.add("Individual", &Person::numbered(number).as_individual());
    }
    mdm.lock().backdate = Duration::ZERO;
    // Each message is its own, which is the worst case for a search.
    let refusal =
        |row: &Fields| Some(("FIELD_CUSTOM_VALIDATION_EXCEPTION", format!("{:?} is not approved", row.get("Email"))));
    crm.lock().rule = Some(Box::new(refusal));

    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    std::fs::write(home.path().join("bench.toml"), systems.systems_toml(r#"poll = "1s""#) + SYNC)?;
    let tandem = |words: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tandem"));
        command
            .args(words)
            .args(["--profiles", "."])
            .env("RUST_LOG", "error")
            .current_dir(home.path())
            .kill_on_drop(true);
        command
    };
    let token = String::from_utf8(tandem(&["users", "add", "bench", "--role", "admin"]).output().await?.stdout)?;
    let _run = tandem(&["run"]).spawn()?;
    let status = async |key: &str| {
        let report: Json = serde_json::from_slice(&tandem(&["status", "--json"]).output().await?.stdout)?;
        report["tenants"][0]["syncs"][0][key].as_u64().context("a status")
    };
    while status("failed").await? < count {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let contact: Json = serde_json::from_slice(&std::fs::read(home.path().join("state/run.json"))?)?;
    let (api, client) = (
        format!("http://{}/api", contact["address"].as_str().context("an address")?),
        reqwest::Client::builder().no_proxy().build()?,
    );

    crm.lock().rule = None;
    mdm.set_latency(Duration::from_millis(50));
    (count..count + LOAD).for_each(|number| drop(crm.lock().add("Contact", &Person::numbered(number).as_contact())));
    while status("written").await? == 0 {}

    let mut slowest = Duration::ZERO;
    let last_page = format!("failures?after=bench-{}", count - 100);
    for path in [
        "status",
        "failures",
        &last_page,
        "failures?queue=default",
        "failures?search=nowhere",
        "causes",
        "failures/bench-7",
    ] {
        let get = async || {
            Ok(client
                .get(format!("{api}/{path}"))
                .bearer_auth(token.trim())
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await?)
        };
        slowest = slowest.max(time(&format!("GET {path}"), get).await?);
    }
    let list = async || Ok(tandem(&["failures", "list", "--limit", "100"]).stdout(Stdio::null()).status().await?);
    slowest = slowest.max(time("failures list --limit 100", list).await?);
    let loaded = status("written").await?;
    println!("{loaded} of the load's {LOAD} records had been written by then");

    let (began, replay) = (Instant::now(), client.post(format!("{api}/replay")).bearer_auth(token.trim()));
    let queued: Json = replay.json(&json!({ "selection": { "all": true } })).send().await?.json().await?;
    let accepted = began.elapsed();
    println!("a replay of {} was accepted in {accepted:.0?}", queued["queued"]);
    if count <= USUAL_FAILURES {
        while status("failed").await? > 0 {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        println!("and had succeeded after {:.1?}", began.elapsed());
        ensure!(slowest < PAGE_TARGET && accepted < REPLAY_TARGET, "a target was missed");
    }
    Ok(())
}

/// Gives the median.
async fn time<T>(name: &str, work: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let began = Instant::now();
        work().await?;
        times.push(began.elapsed());
    }
    times.sort();
    println!("{name}: median {:.0?}, slowest {:.0?}", times[RUNS / 2], times[RUNS - 1]);
    Ok(times[RUNS / 2])
}
