//! wiremock servers that answer as Salesforce and Reltio do, from `fixtures/`.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value as Json;
use tandem_sync::profile::Profile;
use tandem_sync::record::Side;
use tandem_sync::sandbox::{reltio::TENANT_PATH, systems_toml};
use tandem_sync::store::{SledBackend, Store};
use tandem_sync::systems::{self, Object, Vault};
use wiremock::matchers::{method, path, path_regex};
use wiremock::{Mock, MockServer, Request, Respond, ResponseTemplate};

use crate::world::FAST;

pub const SYNC: &str = r#"
[syncs.contacts]
left = { system = "crm", object = "Contact", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Individual", source = "Salesforce" }
match = []
fields = [
  { left = "LastName", right = "LastName" },
  { left = "Score__c", right = "Score" },
  { left = "DoNotCall", right = "DoNotCall" },
]
"#;

pub fn fixture(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)).unwrap()
}

pub fn json_fixture(name: &str) -> Json {
    serde_json::from_str(&fixture(name)).unwrap()
}

/// `body` names a fixture, or else is the body.
pub fn reply(status: u16, body: &str) -> ResponseTemplate {
    let is_fixture = body.starts_with("salesforce/") || body.starts_with("reltio/");
    ResponseTemplate::new(status).set_body_string(if is_fixture { fixture(body) } else { body.into() })
}

/// Gives its replies in turn, and then the last one for ever.
pub struct InTurn(Vec<ResponseTemplate>, AtomicUsize);

impl Respond for InTurn {
    fn respond(&self, _: &Request) -> ResponseTemplate {
        self.0[self.1.fetch_add(1, Ordering::SeqCst).min(self.0.len() - 1)].clone()
    }
}

/// Ahead of whatever the server answers by default.
pub async fn answer(server: &MockServer, verb: &str, pattern: &str, replies: Vec<ResponseTemplate>) {
    let mock = Mock::given(method(verb)).and(path_regex(pattern)).respond_with(InTurn(replies, AtomicUsize::new(0)));
    mock.with_priority(1).mount(server).await;
}

/// The requests whose paths end so.
pub async fn requests(server: &MockServer, ending: &str) -> Vec<Request> {
    server.received_requests().await.unwrap().into_iter().filter(|it| it.url.path().ends_with(ending)).collect()
}

pub fn param(request: &Request, name: &str) -> String {
    request.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into()).unwrap_or_default()
}

async fn serving(routes: &[(&str, ResponseTemplate)]) -> MockServer {
    let server = MockServer::builder().start().await;
    for (route, reply) in routes {
        Mock::given(path(*route)).respond_with(reply.clone()).mount(&server).await;
    }
    server
}

/// An org with no rows.
pub async fn salesforce() -> MockServer {
    serving(&[
        ("/services/oauth2/token", reply(200, "salesforce/token.json")),
        ("/services/data/v68.0/sobjects/Contact/describe", reply(200, "salesforce/describe-contact.json")),
        ("/services/data/v68.0/sobjects/Contact/deleted/", reply(200, r#"{"deletedRecords":[]}"#)),
        ("/services/data/v68.0/query", reply(200, "salesforce/query-empty.json")),
        ("/services/data/v68.0/queryAll", reply(200, "salesforce/query-empty.json")),
    ])
    .await
}

/// A tenant with no entities, whose configuration this client may not read.
pub async fn reltio() -> MockServer {
    serving(&[
        ("/oauth/token", reply(200, "reltio/token.json")),
        (&format!("{TENANT_PATH}/configuration"), reply(403, "reltio/error-forbidden.json")),
        (&format!("{TENANT_PATH}/entities/_search"), reply(200, "[]")),
        (&format!("{TENANT_PATH}/entities/_scan"), reply(200, "reltio/scan-end.json")),
        (&format!("{TENANT_PATH}/entities/_events/_scan"), reply(200, "reltio/scan-end.json")),
    ])
    .await
}

/// One side of a sync, through the real client.
pub struct Opened {
    pub object: Arc<dyn Object>,
    _state: tempfile::TempDir,
}

pub async fn open(server: &MockServer, side: Side, edit: impl Fn(String) -> String) -> Opened {
    let text = edit(systems_toml(&server.uri(), &server.uri(), FAST) + SYNC);
    let profile = Profile::parse(Path::new("acme.toml"), text).unwrap();
    let (state, sides) = (tempfile::tempdir().unwrap(), &profile.syncs[0].sides);
    let (own, other) = (&profile.systems[sides[side].system], &profile.systems[sides[side.other()].system]);
    let vault = Vault::new(Store::new(Arc::new(SledBackend::new(state.path().join("acme")))), &own.name, true);
    let system = systems::connect(own, vault, Arc::default()).unwrap();
    Opened { object: system.open(&sides[side], systems::id_spelling(&other.kind)).await.unwrap(), _state: state }
}
