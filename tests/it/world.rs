//! One test's surroundings: both sandboxes, a profile, and the binary.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value as Json;
use tandem_sync::sandbox::{
    CLIENT_ID, CLIENT_SECRET, Fields, Mishap, Sandbox, Sandboxes, reltio::Hub, salesforce::Org, systems_toml,
};
use tokio::process::{Child, Command};

use crate::servers::postgres::Postgres;

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub const FAST: &str = r#"poll = "100ms"
look_back = "2s"
retry.call.delay = "1ms""#;

pub const CONTACTS: &str = r#"
[syncs.contacts]
left = { system = "crm", object = "Contact", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Individual", source = "Salesforce" }
match = []
fields = [
  { left = "LastName", right = "LastName" },
  { left = "Email", right = "Email" },
  { left = "Title", right = "Title" },
  { left = "Department", right = "Department" },
]
"#;

pub struct World {
    pub crm: Sandbox<Org>,
    pub mdm: Sandbox<Hub>,
    pub profile: String,
    pub env: Vec<(&'static str, String)>,
    home: Home,
}

/// A test that fails shows what `run` had logged, since the folder goes with it.
struct Home(tempfile::TempDir);

impl Drop for Home {
    fn drop(&mut self) {
        if let Some(log) = std::thread::panicking().then(|| std::fs::read(self.0.path().join("log")).ok()).flatten() {
            eprintln!("the end of the log:\n{}", String::from_utf8_lossy(&log[log.len().saturating_sub(6000)..]));
        }
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub async fn new() -> Self {
        let Sandboxes { crm, mdm } = Sandboxes::start().await.unwrap();
        let profile = systems_toml(&crm.url, &mdm.url, FAST) + CONTACTS;
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join("profiles")).unwrap();
        let env =
            vec![("SF_URL", crm.url.clone()), ("SF_CLIENT_ID", CLIENT_ID.into()), ("SF_SECRET", CLIENT_SECRET.into())];
        Self { crm, mdm, profile, env, home: Home(home) }
    }

    /// With one person, "Lee", who began in Salesforce and is in sync. Gives both ids.
    pub async fn linked(&self) -> (String, String) {
        let left = self.crm.lock().add("Contact", &[("LastName", "Lee"), ("Title", "Clerk"), ("Department", "Sales")]);
        self.sync().await;
        let right = self.left(&left)["Reltio_Id__c"].clone();
        (left, right)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.0.path().join(name)
    }

    pub fn replace(&mut self, old: &str, new: &str) {
        assert!(self.profile.contains(old), "{old}");
        self.profile = self.profile.replacen(old, new, 1);
    }

    /// Adds a line to the first sync.
    pub fn set(&mut self, line: &str) {
        self.replace("fields = [", &format!("{line}\nfields = ["));
    }

    pub fn map(&mut self, field: &str) {
        self.replace("fields = [", &format!("fields = [\n  {field},"));
    }

    pub fn save(&self) {
        if std::fs::read_to_string(self.path("profiles/acme.toml")).ok().as_ref() != Some(&self.profile) {
            std::fs::write(self.path("profiles/acme.toml"), &self.profile).unwrap();
        }
    }

    pub fn command(&self, program: &str, words: &[&str]) -> Command {
        self.save();
        let mut command = Command::new(program);
        command.args(words).current_dir(self.home.0.path()).kill_on_drop(true).stdin(Stdio::null());
        command.env_clear().env("USER", "steward").env("TZ", "Asia/Kolkata").env("RUST_LOG", "trace");
        command.envs(self.env.iter().cloned());
        command
    }

    pub async fn cli(&self, words: &[&str]) -> Ran {
        let output = self.command(env!("CARGO_BIN_EXE_tandem"), words).output();
        let output = tokio::time::timeout(PATIENCE, output).await.expect("the command to end").unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub async fn succeed(&self, words: &[&str]) -> String {
        let ran = self.cli(words).await;
        assert_eq!(ran.code, 0, "{words:?}\n{}\n{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    pub async fn report(&self, words: &[&str]) -> Json {
        let ran = self.cli(&[words, &["--json"]].concat()).await;
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// Runs until nothing is due, and expects that nothing is left over.
    pub async fn sync(&self) {
        self.succeed(&["run", "--once"]).await;
    }

    /// Runs until nothing is due, and gives the codes of the open failures.
    pub async fn sync_and_park(&self) -> Vec<String> {
        assert_eq!(self.cli(&["run", "--once"]).await.code, 1);
        self.failures().await.iter().map(|failure| text(&failure["code"])).collect()
    }

    /// Stores Salesforce's changes, which then wait because Reltio's history cannot be read.
    pub async fn queue_without_sending(&self) {
        self.mdm.set_weather(|request| request.path.ends_with("/_scan").then_some(Mishap::Stall(PATIENCE)));
        let run = self.start().await;
        eventually("a queue", async || self.report(&["status"]).await["tenants"][0]["syncs"][0]["pending"] != 0).await;
        terminate(run).await;
        self.mdm.set_weather(|_| None);
    }

    pub async fn failures(&self) -> Vec<Json> {
        self.report(&["failures", "list"]).await.as_array().unwrap().clone()
    }

    /// Replays the failure of this record.
    pub async fn replay(&self, record: &str, answer: &[&str]) {
        let failures = self.failures().await;
        let failure =
            failures.iter().find(|failure| failure["record"] == record).unwrap_or_else(|| panic!("{failures:?}"));
        self.succeed(&[&["replay", &text(&failure["id"])], answer].concat()).await;
    }

    /// Each as `[kept, lost]`.
    pub async fn conflicts(&self) -> Json {
        let conflicts = self.report(&["conflicts", "list"]).await;
        conflicts.as_array().unwrap().iter().map(|it| serde_json::json!([it["kept"], it["lost"]])).collect()
    }

    /// From now on the state is in this database.
    pub async fn use_postgres(&mut self) -> Postgres {
        let postgres = Postgres::start().await;
        self.env.push(("TANDEM_STORE", postgres.url()));
        postgres
    }

    /// Returns once it is listening.
    pub async fn start(&self) -> Child {
        self.start_at("127.0.0.1:0").await
    }

    pub async fn start_at(&self, address: &str) -> Child {
        let log = std::fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let starts = || String::from_utf8_lossy(&std::fs::read(self.path("log")).unwrap()).matches("listening").count();
        let before = starts();
        let child =
            self.command(env!("CARGO_BIN_EXE_tandem"), &["run", "--listen", address]).stderr(log).spawn().unwrap();
        eventually("it to listen", async || starts() > before).await;
        child
    }

    /// Of the running process.
    pub fn address(&self) -> String {
        let contact: Json = serde_json::from_slice(&std::fs::read(self.path("state/run.json")).unwrap()).unwrap();
        format!("http://{}", text(&contact["address"]))
    }

    pub fn left(&self, id: &str) -> Fields {
        self.crm.lock().get(id).unwrap()
    }

    pub fn right(&self, id: &str) -> Fields {
        self.mdm.lock().get(id).unwrap()
    }

    /// The field of this name on each side, with a blank as an empty text.
    pub fn both(&self, (left, right): &(String, String), field: &str) -> [String; 2] {
        [self.left(left), self.right(right)].map(|fields| fields.get(field).cloned().unwrap_or_default())
    }

    /// Contacts and individuals.
    pub fn counts(&self) -> [usize; 2] {
        [self.crm.lock().count("Contact"), self.mdm.lock().count("Individual")]
    }

    /// Records sent to Salesforce and to Reltio.
    pub fn sent(&self) -> [u64; 2] {
        [self.crm.lock().rows_sent, self.mdm.lock().items_sent]
    }

    pub fn refuse_title(&self, title: &'static str) {
        self.crm.lock().rule = Some(Box::new(move |row: &Fields| {
            let is_refused = row.get("Title").is_some_and(|given| given == title);
            is_refused.then(|| ("FIELD_CUSTOM_VALIDATION_EXCEPTION", format!("{title} is no title")))
        }));
    }

    /// Whether any file in the state folder holds these bytes.
    pub fn state_holds(&self, needle: &str) -> bool {
        let mut paths = vec![self.path("state")];
        while let Some(path) = paths.pop() {
            match path.read_dir() {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) if String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(needle) => return true,
                Err(_) => {}
            }
        }
        false
    }
}

/// For plain http on loopback.
pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub fn text(value: &Json) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
}

/// Stamps are whole seconds. Within one, a restored state rightly cannot tell which side changed last, and asks.
pub async fn next_second() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

pub async fn signal(child: &Child, name: &str) {
    let id = child.id().unwrap().to_string();
    assert!(Command::new("sh").args(["-c", "kill -$0 $1", name, &id]).status().await.unwrap().success());
}

pub async fn terminate(mut child: Child) {
    signal(&child, "TERM").await;
    assert_eq!(child.wait().await.unwrap().code(), Some(0));
}
