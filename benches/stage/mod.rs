//! What the benchmarks share: the real binary in a process of its own, and the sandboxes in this one.
//! CPU and memory are read from `/proc`, so they are Tandem's alone, and it runs on Linux only.
#![allow(dead_code, reason = "each benchmark uses some of it")]

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::Value as Json;
use tandem_sync::sandbox::{Person, Sandboxes};
use tokio::process::{Child, Command};

/// Linux reports CPU time in these units, whatever its own tick.
pub const TICKS_PER_SECOND: f64 = 100.0;

pub const CONTACTS: &str = r#"
[syncs.contacts]
left = { system = "crm", object = "Contact", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Individual", source = "Salesforce" }
match = []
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

pub struct Tandem {
    home: tempfile::TempDir,
    pub env: Vec<(&'static str, String)>,
}

pub struct Running(pub Child);

impl Tandem {
    /// Under `target`, since a temporary folder may be in memory, where an fsync costs nothing.
    pub fn new() -> anyhow::Result<Self> {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        std::fs::create_dir(home.path().join("profiles"))?;
        Ok(Self { home, env: Vec::new() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn profile(&self, tenant: &str, text: &str) -> anyhow::Result<()> {
        Ok(std::fs::write(self.path(&format!("profiles/{tenant}.toml")), text)?)
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(std::env::var("TANDEM_BINARY").unwrap_or(env!("CARGO_BIN_EXE_tandem").into()));
        command
            .args(words)
            .env("RUST_LOG", "error")
            .envs(self.env.clone())
            .current_dir(self.home.path())
            .kill_on_drop(true);
        command
    }

    pub fn start(&self) -> anyhow::Result<Running> {
        Ok(Running(self.command(&["run"]).spawn()?))
    }

    pub async fn report(&self, words: &[&str]) -> anyhow::Result<Json> {
        let output = self.command(words).arg("--json").stderr(Stdio::inherit()).output().await?;
        serde_json::from_slice(&output.stdout).with_context(|| format!("{words:?} printed no JSON"))
    }

    /// Of every sync.
    pub async fn total(&self, key: &str) -> anyhow::Result<i64> {
        let status = self.report(&["status"]).await?;
        let syncs = status["tenants"].as_array().into_iter().flatten().flat_map(|it| it["syncs"].as_array()).flatten();
        Ok(syncs.filter_map(|sync| sync[key].as_i64()).sum())
    }

    /// Until nothing has been pending for three seconds, which outlasts a poll of one.
    pub async fn settle(&self) -> anyhow::Result<()> {
        let mut calm = 0;
        while calm < 6 {
            tokio::time::sleep(Duration::from_millis(500)).await;
            calm = if self.total("pending").await? == 0 { calm + 1 } else { 0 };
        }
        Ok(())
    }

    pub async fn verify(&self) -> anyhow::Result<()> {
        let differences = self.report(&["verify"]).await?["differences"].as_array().context("a list")?.clone();
        ensure!(differences.is_empty(), "{} differences, such as {}", differences.len(), differences[0]);
        Ok(())
    }

    /// Of the running process.
    pub fn address(&self) -> anyhow::Result<String> {
        let contact: Json = serde_json::from_slice(&std::fs::read(self.path("state/run.json"))?)?;
        Ok(format!("http://{}", contact["address"].as_str().context("an address")?))
    }

    pub fn state_megabytes(&self) -> f64 {
        fn size(path: &Path) -> u64 {
            let own = || path.metadata().map_or(0, |it| it.len());
            path.read_dir().map_or_else(|_| own(), |entries| entries.flatten().map(|it| size(&it.path())).sum())
        }
        size(&self.path("state")) as f64 / 1e6
    }
}

impl Running {
    fn read(&self, name: &str) -> anyhow::Result<String> {
        Ok(std::fs::read_to_string(format!("/proc/{}/{name}", self.0.id().context("it has ended")?))?)
    }

    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        Ok(self.read("stat")?.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?
            / TICKS_PER_SECOND)
    }

    /// `VmHWM` is the peak, and `VmRSS` the present.
    pub fn megabytes(&self, which: &str) -> anyhow::Result<f64> {
        let status = self.read("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix(which)?.split_whitespace().nth(1));
        Ok(line.context("a figure")?.parse::<f64>()? * 1024.0 / 1e6)
    }

    pub fn open_files(&self) -> anyhow::Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.0.id().context("it has ended")?))?.count())
    }

    pub async fn kill(mut self) -> anyhow::Result<()> {
        Ok(self.0.kill().await?)
    }
}

/// Adds `count` people to Salesforce, to Reltio or to both, and gives their ids in the first of those.
pub fn populate(systems: &Sandboxes, count: u64, (in_crm, in_mdm): (bool, bool)) -> Vec<String> {
    let (mut crm, mut mdm) = (systems.crm.lock(), systems.mdm.lock());
    let add = |number: u64| {
        // A hundred records to the second, as an earlier import would have stamped them.
        let (person, age) = (Person::numbered(number), Duration::from_secs(86_400 + (count - number) / 100));
        (crm.backdate, mdm.backdate) = (age, age);
        let entity = in_mdm.then(|| mdm.add("Individual", &person.as_individual()));
        in_crm.then(|| crm.add("Contact", &person.as_contact())).or(entity)
    };
    let ids = (0..count).filter_map(add).collect();
    (crm.backdate, mdm.backdate) = Default::default();
    ids
}

pub fn set_latency(systems: &Sandboxes, millis: u64) {
    systems.crm.set_latency(Duration::from_millis(millis));
    systems.mdm.set_latency(Duration::from_millis(millis));
}

/// Gives the seconds that it took.
pub async fn until(mut holds: impl FnMut() -> bool) -> f64 {
    let began = Instant::now();
    while !holds() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    began.elapsed().as_secs_f64()
}

pub fn percentile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(((values.len() - 1) as f64 * share).round() as usize).copied().unwrap_or(f64::NAN)
}

/// Edits each of these linked contacts once, a hundred a second, and gives the 99th percentile of their delays in ms.
pub async fn edit_delay(systems: &Sandboxes, contacts: &[String], hook: Option<String>) -> anyhow::Result<f64> {
    let (title, client) = (format!("Title {}", fastrand::u32(..)), reqwest::Client::builder().no_proxy().build()?);
    let (began, mut delays, mut waiting, mut sent) = (Instant::now(), Vec::new(), Vec::new(), 0);
    while delays.len() < contacts.len() {
        while let Some(id) = contacts.get(sent).filter(|_| sent as f64 <= began.elapsed().as_secs_f64() * 100.0) {
            systems.crm.lock().edit(id, &[("Title", &title)]);
            let entity = systems.crm.lock().get(id).and_then(|mut it| it.remove("Reltio_Id__c")).context("a link")?;
            hook.iter().for_each(|url| drop(tokio::spawn(client.post(url).send())));
            waiting.push((entity, Instant::now()));
            sent += 1;
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
        let arrived = waiting
            .extract_if(.., |(id, _)| systems.mdm.lock().get(id).is_some_and(|it| it.get("Title") == Some(&title)));
        delays.extend(arrived.map(|(_, at)| at.elapsed().as_secs_f64() * 1000.0));
    }
    Ok(percentile(delays, 0.99))
}
