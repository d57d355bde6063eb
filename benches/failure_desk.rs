//! The API and the CLI with very many open failures, while a load is running: the real binary, against the sandboxes.
//!
//!     cargo bench --bench failure_desk -- [--failures N]

mod stage;

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::Parser;
use serde_json::{Value as Json, json};
use stage::{Tandem, populate};
use tandem_sync::sandbox::{Fields, Person, Sandboxes};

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
    populate(&systems, count, (false, true));
    // Each message is its own, which is the worst case for a search.
    let refusal =
        |row: &Fields| Some(("FIELD_CUSTOM_VALIDATION_EXCEPTION", format!("{:?} is not approved", row.get("Email"))));
    crm.lock().rule = Some(Box::new(refusal));

    let tandem = Tandem::new()?;
    tandem.profile("bench", &(systems.systems_toml(r#"poll = "1s""#) + SYNC))?;
    let token =
        String::from_utf8(tandem.command(&["users", "add", "bench", "--role", "admin"]).output().await?.stdout)?;
    let _run = tandem.start()?;
    let status = async |key: &str| tandem.total(key).await.map(|total| total as u64);
    while status("failed").await? < count {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let (api, client) = (format!("{}/api", tandem.address()?), reqwest::Client::builder().no_proxy().build()?);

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
    let list =
        async || Ok(tandem.command(&["failures", "list", "--limit", "100"]).stdout(Stdio::null()).status().await?);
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
