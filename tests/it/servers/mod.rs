//! Tests against real servers, which `tests/with-servers` installs. Each test starts its own, on loopback.

mod gitea;
mod kinto;
pub mod postgres;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use reqwest::Method;
use serde_json::Value as Json;
use tempfile::TempDir;
use tokio::process::Command;

use crate::world::eventually;

const NOBODY: u32 = 65534;

/// A server's folder. Some servers refuse to run as root, so under root it belongs to nobody.
pub struct Home {
    folder: TempDir,
    owner: Option<u32>,
}

impl Home {
    fn new(avoid_root: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let owner = (avoid_root && folder.path().metadata().unwrap().uid() == 0).then_some(NOBODY);
        std::os::unix::fs::chown(folder.path(), owner, owner).unwrap();
        Self { folder, owner }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: &Path, words: &[&str]) -> Command {
        assert!(program.exists(), "{} is missing; tests/with-servers installs it", program.display());
        let mut command = Command::new(program);
        command.args(words).current_dir(self.folder.path()).env("HOME", self.folder.path()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if let Some(owner) = self.owner {
            command.uid(owner).gid(owner);
        }
        command
    }
}

async fn finish(command: &mut Command) -> String {
    let output = command.stdout(Stdio::piped()).stderr(Stdio::piped()).output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn installed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("target/servers/{name}/bin/{name}"))
}

fn shipped_profile(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("profiles/{name}/{name}.toml"))).unwrap()
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A person at a server's API.
#[derive(Clone)]
struct Person {
    url: String,
    client: reqwest::Client,
}

const USER: &str = "admin";
const PASSWORD: &str = "only-for-this-test";

impl Person {
    async fn at(url: String, health: &str) -> Self {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let is_up =
            async || client.get(format!("{url}{health}")).send().await.is_ok_and(|reply| reply.status().is_success());
        eventually("the server", is_up).await;
        Self { url, client }
    }

    /// It asks again after a 409, as anyone would.
    async fn ask(&self, method: Method, path: &str, body: Json) -> Json {
        loop {
            let request =
                self.client.request(method.clone(), format!("{}{path}", self.url)).basic_auth(USER, Some(PASSWORD));
            let reply = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
            let (status, text) = (reply.status(), reply.text().await.unwrap());
            if status != 409 {
                assert!(status.is_success(), "{method} {path}: {status} {text}");
                return serde_json::from_str(&text).unwrap_or_default();
            }
        }
    }
}
