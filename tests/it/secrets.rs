//! Secrets stay out of logs, failures and the state, and so do field values out of logs.

use std::os::unix::fs::PermissionsExt;

use tandem_sync::sandbox::CLIENT_SECRET;

use crate::mock::{self, answer, reply};
use crate::world::{CONTACTS, World, client, eventually, terminate};

#[tokio::test]
async fn a_token_that_the_vendor_echoes_is_shown_and_stored_nowhere() {
    let (mut world, server) = (World::new().await, mock::reltio().await);
    world.profile = world.profile.replace(&world.mdm.url, &server.uri()).replace(CONTACTS, mock::SYNC);
    world.crm.lock().add("Contact", &[("LastName", "Private-Name")]);
    answer(&server, "POST", "/entities$", vec![reply(403, "reltio/error-token.json")]).await;
    let log = world.cli(&["run", "--once"]).await.stderr;
    let shown = world.succeed(&["failures", "show", "acme-1"]).await;

    assert!(shown.contains("Token is invalid: [secret]"), "{shown}");
    for secret in ["fixture-access-token", CLIENT_SECRET, "token-0"] {
        assert!(!log.contains(secret) && !shown.contains(secret) && !world.state_holds(secret), "{secret}");
    }
    assert!(!log.contains("Private-Name"));
    let parked = log.lines().find(|line| line.contains("parked")).unwrap();
    assert!([r#"tenant="acme""#, r#"sync="contacts""#, "003Sb"].iter().all(|part| parked.contains(part)), "{parked}");
    assert_eq!(std::fs::metadata(world.path("state")).unwrap().permissions().mode() & 0o077, 0);
}

#[tokio::test]
async fn a_rotated_refresh_token_passes_from_command_to_command_and_through_a_kill() {
    let mut world = World::new().await;
    world.replace(r#"kind = "client_credentials""#, r#"kind = "refresh_token", refresh_token = { file = "token" }"#);
    std::fs::write(world.path("token"), "first-refresh-token\r\n").unwrap();
    world.succeed(&["plan"]).await;
    let pair = world.linked().await;

    let mut run = world.start().await;
    world.succeed(&["verify"]).await;
    world.crm.expire_tokens();
    world.mdm.lock().edit(&pair.1, &[("Title", "Manager")]);
    eventually("the edit", async || world.left(&pair.0)["Title"] == "Manager").await;
    run.kill().await.unwrap();
    world.sync().await;

    // After a person has logged in again, the profile's token is the newer one.
    world.crm.lock().refresh_token = "second-chain".into();
    std::fs::write(world.path("token"), "second-chain").unwrap();
    world.sync().await;
}

#[tokio::test]
async fn the_running_process_answers_only_to_the_state_folders_token() {
    let world = World::new().await;
    let run = world.start().await;
    let contact: serde_json::Value =
        serde_json::from_slice(&std::fs::read(world.path("state/run.json")).unwrap()).unwrap();
    let url = format!("http://{}/commands/status", contact["address"].as_str().unwrap());
    let client = client();
    for (token, status) in [("", 401), ("wrong", 401), (contact["token"].as_str().unwrap(), 200)] {
        let response = client.post(&url).bearer_auth(token).json(&serde_json::json!({})).send().await.unwrap();
        assert_eq!(response.status(), status);
    }
    terminate(run).await;
    assert!(!world.path("state/run.json").exists());
}
