//! Leaving it running: pauses, reloads, alerts, metrics and logs.

use std::time::Duration;

use serde_json::Value as Json;
use tandem_sync::sandbox::Mishap;
use wiremock::ResponseTemplate;

use crate::shop::{BY_STAMP, Shop, body, header};
use crate::world::{World, client, eventually, signal, terminate, text};

async fn state_of(world: &World, system: usize) -> Json {
    world.report(&["status"]).await["tenants"][0]["systems"][system].clone()
}

async fn pending(world: &World) -> u64 {
    world.report(&["status"]).await["tenants"][0]["syncs"][0]["pending"].as_u64().unwrap()
}

#[tokio::test]
async fn a_start_during_an_outage_of_either_system_stores_the_other_sides_changes() {
    let world = World::new().await;
    let pair = world.linked().await;
    for (down, title) in [(1, "Boss"), (0, "Chef")] {
        let weather = move |system: usize| move |_: &_| (system == down).then_some(Mishap::Refuse(503));
        world.crm.set_weather(weather(0));
        world.mdm.set_weather(weather(1));
        let run = world.start().await;
        eventually("the pause", async || state_of(&world, down).await["state"] == "paused").await;
        match down {
            1 => world.crm.lock().edit(&pair.0, &[("Title", title)]),
            _ => world.mdm.lock().edit(&pair.1, &[("Title", title)]),
        };
        eventually("the edit to be stored", async || pending(&world).await > 0).await;
        world.crm.set_weather(|_| None);
        world.mdm.set_weather(|_| None);
        eventually("the edit", async || world.both(&pair, "Title") == [title; 2] && pending(&world).await == 0).await;
        terminate(run).await;
    }
    assert_eq!((world.failures().await.len(), world.conflicts().await), (0, serde_json::json!([])));
}

#[tokio::test]
async fn a_field_that_is_mapped_during_a_pause_is_filled_in_after_it() {
    let mut world = World::new().await;
    let pair = world.linked().await;
    world.crm.lock().edit(&pair.0, &[("FirstName", "Ann"), ("Title", "Boss")]);
    world.succeed(&["pause", "mdm"]).await;
    world.map(r#"{ left = "FirstName", right = "FirstName" }"#);
    let run = world.start().await;
    world.succeed(&["resume"]).await;
    let arrived = async || ["FirstName", "Title"].map(|it| world.both(&pair, it)) == [["Ann"; 2], ["Boss"; 2]];
    eventually("both fields", arrived).await;
    terminate(run).await;
}

#[tokio::test]
async fn a_pause_by_hand_makes_no_call_outlasts_a_restart_and_ends_only_with_resume() {
    let world = World::new().await;
    let pair = world.linked().await;
    let run = world.start().await;
    // It is paused while it runs, with nothing else queued.
    world.crm.lock().edit(&pair.0, &[("Title", "Chef")]);
    eventually("it to be running", async || world.both(&pair, "Title") == ["Chef"; 2]).await;
    eventually("it to rest", async || pending(&world).await == 0).await;
    world.succeed(&["pause", "mdm", "--reason", "an upgrade"]).await;
    world.crm.lock().edit(&pair.0, &[("Title", "Boss")]);
    eventually("the edit to be stored", async || pending(&world).await == 1).await;
    terminate(run).await;
    let calls = world.mdm.traffic().calls;
    assert_eq!(world.cli(&["run", "--once"]).await.code, 1);
    let run = world.start().await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert!(text(&state_of(&world, 1).await["reason"]).starts_with("PAUSED_BY_HAND: by steward: an upgrade"));
    assert_eq!((world.mdm.traffic().calls, world.failures().await.len()), (calls, 0));
    assert_eq!(world.cli(&["resume", "mdn"]).await.code, 2);
    world.succeed(&["resume"]).await;
    eventually("the edit", async || world.both(&pair, "Title") == ["Boss"; 2]).await;
    terminate(run).await;
}

#[tokio::test]
async fn tenants_are_added_changed_and_removed_and_a_broken_edit_changes_nothing() {
    let (mut world, other) = (World::new().await, World::new().await);
    let pair = world.linked().await;
    world.crm.lock().edit(&pair.0, &[("FirstName", "Ann")]);
    let run = world.start().await;
    let good = std::mem::replace(&mut world.profile, "[systems.crm\n".into());
    eventually("the error", async || {
        world.report(&["status"]).await["profile_errors"][0]["error"].to_string().contains("acme.toml:1")
    })
    .await;
    assert_eq!(world.cli(&["check"]).await.code, 2);
    world.crm.lock().edit(&pair.0, &[("Title", "Boss")]);
    eventually("the last good profile", async || world.both(&pair, "Title") == ["Boss"; 2]).await;

    world.profile = good;
    world.map(r#"{ left = "FirstName", right = "FirstName" }"#);
    world.save();
    other.crm.lock().add("Contact", &[("LastName", "Kim")]);
    std::fs::write(world.path("profiles/globex.toml"), &other.profile).unwrap();
    eventually("both changes", async || world.both(&pair, "FirstName") == ["Ann"; 2] && other.counts() == [1, 1]).await;

    std::fs::remove_file(world.path("profiles/globex.toml")).unwrap();
    signal(&run, "HUP").await;
    eventually("its removal", async || world.report(&["status"]).await["removed"][0] == "globex").await;
    std::fs::write(world.path("profiles/globex.toml"), &other.profile).unwrap();
    other.crm.lock().add("Contact", &[("LastName", "Lim")]);
    eventually("its return", async || other.counts() == [2, 2]).await;
    assert_eq!(other.sent()[1], 2, "its state was kept");
    terminate(run).await;
}

#[tokio::test]
async fn tenants_share_a_base_and_each_has_its_own_secret_which_rotates() {
    let (mut world, shop) = Shop::beside_crm(BY_STAMP).await;
    world.replace(
        "kind = \"rest\"",
        "kind = \"rest\"\nauth = { kind = \"bearer\", token = { file = \"base/{tenant}.key\" } }",
    );
    std::fs::create_dir(world.path("profiles/base")).unwrap();
    let write = |name: &str, text: &str| std::fs::write(world.path("profiles/base").join(name), text).unwrap();
    let base = world.profile.clone();
    write("all.toml", &base.replace("match = []", "match = []\ncolor = 1"));
    write("acme.key", "first-key\n");
    let folder = world.path("profiles/base");
    world.profile = "extends = \"base/all.toml\"\n[syncs.items]\ndirection = \"to_right\"\n".into();
    let refusal = world.cli(&["check"]).await.stderr;
    assert!(refusal.contains("base/all.toml:") && refusal.contains("syncs.items.color: unknown key"), "{refusal}");

    std::fs::write(folder.join("all.toml"), base).unwrap();
    let run = world.start().await;
    let last_key =
        async || shop.calls("GET").await.last().map(|call| header(call, "authorization")).unwrap_or_default();
    eventually("the first key", async || last_key().await == "Bearer first-key").await;
    std::fs::write(folder.join("acme.key"), "second-key").unwrap();
    eventually("the second key", async || last_key().await == "Bearer second-key").await;
    terminate(run).await;
}

#[tokio::test]
async fn people_are_told_once_of_a_pause_and_of_lag_and_then_of_the_recovery() {
    let (mut world, chat) = (World::new().await, Shop::start().await);
    world.profile += &format!("[alerts]\nnotify = \"{}/chat\"\nlag = \"1s\"\n", chat.server.uri());
    let told =
        async || chat.calls("POST").await.iter().map(|call| text(&body(call)["text"]) + "\n").collect::<String>();
    world.linked().await;
    let run = world.start().await;
    world.mdm.set_weather(|_| Some(Mishap::Refuse(503)));
    eventually("both alerts", async || {
        told().await.contains("acme: the system mdm is paused: HTTP_503") && told().await.contains("lag")
    })
    .await;
    world.mdm.set_weather(|_| None);
    eventually("the all-clear", async || {
        told().await.contains("mdm has recovered") && told().await.contains("contacts has recovered")
    })
    .await;
    assert_eq!(told().await.matches("mdm is paused").count(), 1);
    terminate(run).await;
}

#[tokio::test]
async fn a_monitor_sees_health_and_retries_and_every_log_line_is_json() {
    let (mut world, shop) = Shop::beside_crm(BY_STAMP).await;
    world.env.push(("TANDEM_LOG_FORMAT", "json".into()));
    world.replace(r#"match = []"#, "match = []\ndirection = \"to_right\"");
    world.replace("stamp =", "create = { method = \"PUT\", by = \"id\" }\nstamp =");
    shop.intercept(|_, request| (request.method == "PUT").then(|| ResponseTemplate::new(503)));
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    let token = world.succeed(&["users", "add", "prometheus"]).await;
    let (run, client) = (world.start().await, client());
    let get = async |path: &str, token: &str| {
        client.get(world.address() + path).bearer_auth(token.trim()).send().await.unwrap()
    };
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/metrics", 401)] {
        assert_eq!(get(path, "none").await.status(), status);
    }
    let metrics = async || get("/metrics", &token).await.text().await.unwrap();
    eventually("the retry", async || {
        metrics().await.contains(r#"tandem_backlog{tenant="acme",sync="items",state="retrying"} 1"#)
    })
    .await;
    let shown = metrics().await;
    for (layer, count) in [("call", 4), ("transaction", 1)] {
        assert!(
            shown.contains(&format!(
                r#"tandem_retries_total{{tenant="acme",system="shop",layer="{layer}",cause="server_error"}} {count}"#
            )),
            "{shown}"
        );
    }
    let rules = include_str!("../../profiles/prometheus/alerts.yml");
    let names = rules.split(|c: char| !(c.is_alphanumeric() || c == '_')).filter(|word| word.starts_with("tandem_"));
    names
        .filter(|name| *name != "tandem_profile_broken")
        .for_each(|name| assert!(shown.contains(&format!("{name}{{")), "{name}"));
    terminate(run).await;
    let log = std::fs::read_to_string(world.path("log")).unwrap();
    let lines: Vec<Json> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "will be retried" && line["spans"][0]["tenant"] == "acme"));
}

#[tokio::test]
async fn a_server_that_wants_no_calls_for_long_is_paused() {
    let (world, shop) = Shop::beside_crm(BY_STAMP).await;
    shop.intercept(|_, _| Some(ResponseTemplate::new(429).insert_header("retry-after", "3600")));
    let report = world.report(&["run", "--once"]).await;
    assert_eq!((&report["tenants"][0]["systems"][1]["state"], shop.calls("GET").await.len()), (&"paused".into(), 1));
}
