//! Tests against real servers, which `tests/with-servers` installs. Each test starts its own, on loopback.

mod gitea;
mod kinto;
mod manual;
pub mod postgres;
mod programs;
mod stores;
mod workers;

use std::path::{Path, PathBuf};

pub use programs::{Home, finish, free_port};
use reqwest::Method;
use serde_json::Value as Json;

use crate::world::{client, eventually};

fn installed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("target/servers/{name}/bin/{name}"))
}

fn shipped_profile(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("profiles/{name}/{name}.toml"))).unwrap()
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
        let client = client();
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
