//! Stand-ins for a Salesforce org and a Reltio tenant, served over real HTTP for the demo, the tests and
//! the benchmarks. They keep state, and are strict where the real services are known to be.

mod people;
mod quirk;
pub mod reltio;
pub mod salesforce;
mod server;

use std::collections::BTreeMap;

pub use people::{Company, Person};
pub use quirk::{HubQuirk, OrgQuirk};
pub use server::{Mishap, Request, Sandbox, Traffic};

pub const CLIENT_ID: &str = "sandbox-client";
pub const CLIENT_SECRET: &str = "sandbox-secret-not-a-real-one";

/// A record as a person sees it: its fields that are not blank.
pub type Fields = BTreeMap<String, String>;

/// Refuses a record with an error code and a message.
pub type Rule = Box<dyn FnMut(&Fields) -> Option<(&'static str, String)> + Send>;

/// Both sandboxes.
pub struct Sandboxes {
    pub crm: Sandbox<salesforce::Org>,
    pub mdm: Sandbox<reltio::Hub>,
}

impl Sandboxes {
    pub async fn start() -> std::io::Result<Self> {
        Ok(Self { crm: Sandbox::start(Default::default()).await?, mdm: Sandbox::start(Default::default()).await? })
    }

    /// The `systems` tables of a profile, named `crm` and `mdm`, each with the `settings` lines.
    pub fn systems_toml(&self, settings: &str) -> String {
        systems_toml(&self.crm.url, &self.mdm.url, settings)
    }
}

pub fn systems_toml(crm_url: &str, mdm_url: &str, settings: &str) -> String {
    let credentials =
        format!(r#"kind = "client_credentials", client_id = "{CLIENT_ID}", client_secret = "{CLIENT_SECRET}""#);
    format!(
        r#"[systems.crm]
kind = "salesforce"
url = "{crm_url}"
auth = {{ {credentials} }}
{settings}

[systems.mdm]
kind = "reltio"
url = "{mdm_url}{}"
auth = {{ {credentials}, token_url = "{mdm_url}/oauth/token" }}
{settings}
"#,
        reltio::TENANT_PATH
    )
}
