//! Fault handlers: which one takes a fault, each step, and a kill between steps.

use std::time::Duration;

use serde_json::{Value as Json, json};
use tandem_sync::sandbox::Fields;
use wiremock::MockServer;

use crate::mock::{answer, reply, requests};
use crate::world::{World, eventually, terminate, text};

async fn world_with(handlers: &str) -> World {
    let mut world = World::new().await;
    world.profile += handlers;
    world.refuse_title("Bad");
    world.mdm.lock().rule = Some(Box::new(|row: &Fields| {
        row.get("Title").filter(|it| *it == "Bad").map(|_| ("147", "<b> & no title".into()))
    }));
    world
}

fn refused_contact(world: &World) -> String {
    world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Title", "Bad"), ("FirstName", "ann")])
}

async fn history(world: &World, id: &str) -> Vec<String> {
    let detail = world.report(&["failures", "show", id]).await;
    detail["history"].as_array().unwrap().iter().map(|it| text(&it["message"])).collect()
}

async fn webhook(replies: Vec<wiremock::ResponseTemplate>) -> MockServer {
    let server = MockServer::start().await;
    answer(&server, "POST", "/hook", replies).await;
    server
}

#[tokio::test]
async fn the_innermost_scope_with_a_handler_decides_and_raise_goes_outward() {
    let world = world_with(
        r#"
        [[syncs.contacts.on_fault]]
        code = "field_custom_validation_exception"
        steps = [{ retry = { count = 2, period = "10ms" } }, "raise"]
        [[syncs.contacts.on_fault]]
        direction = "to_left"
        steps = [{ park = "never" }]
        [[systems.crm.on_fault]]
        steps = [{ park = "admins" }]
        [[on_fault]]
        steps = [{ park = "operators" }]"#,
    )
    .await;
    world.mdm.lock().rule = None;
    world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", "Bad")]);
    let run = world.start().await;
    eventually("a failure", async || !world.failures().await.is_empty()).await;
    terminate(run).await;
    assert_eq!((&world.failures().await[0]["queue"], world.sent()[0]), (&json!("admins"), 3));

    // A replay runs no handlers.
    world.succeed(&["replay", "--all"]).await;
    world.sync_and_park().await;
    assert_eq!((world.sent()[0], world.report(&["failures", "list", "--retrying"]).await), (4, json!([])));
}

#[tokio::test]
async fn a_catch_all_never_takes_a_decision() {
    let world = world_with("[[on_fault]]\nsteps = [\"complete\"]").await;
    let (left, _) = world.linked().await;
    refused_contact(&world);
    world.sync().await;
    assert_eq!(history(&world, "acme-1").await[1], "completed by a handler");
    world.crm.lock().delete(&left);
    assert_eq!(world.sync_and_park().await, ["DELETED"]);
}

#[tokio::test]
async fn a_write_back_is_no_change_and_is_cleared_by_a_success() {
    let world = world_with(
        r#"[[on_fault]]
        steps = [
          { write_back = { Description = "{{ failure.id }} {{ fault.code }} {{ record.LastName }}" } },
          { write_back = { Nowhere__c = "x" } },
          { park = { queue = "owners", assignee = "{{ record.FirstName }}" } },
        ]"#,
    )
    .await;
    world.crm.lock().rule = None;
    let left = refused_contact(&world);
    world.sync_and_park().await;
    world.sync_and_park().await;
    let failure = world.failures().await.remove(0);
    assert_eq!([&failure["queue"], &failure["assignee"]], ["owners", "ann"]);
    assert_eq!((world.left(&left)["Description"].as_str(), world.sent()), ("acme-1 147 Lee", [1, 1]));
    assert!(history(&world, "acme-1").await[2].starts_with("write_back was skipped: SCHEMA_MISMATCH"));

    world.crm.lock().edit(&left, &[("Title", "Good")]);
    world.sync().await;
    assert_eq!(world.left(&left).get("Description"), None);
    world.succeed(&["verify"]).await;
}

#[tokio::test]
async fn a_write_back_to_an_entity_keeps_its_other_values() {
    let world =
        world_with("[[systems.crm.on_fault]]\nsteps = [{ write_back = { Notes = \"{{ fault.message }}\" } }]").await;
    world.mdm.lock().rule = None;
    let pair = world.linked().await;
    world.mdm.lock().edit(&pair.1, &[("Title", "Bad")]);
    world.sync_and_park().await;
    assert_eq!(world.right(&pair.1)["Notes"], "Bad is no title");
    world.mdm.lock().edit(&pair.1, &[("Title", "Good")]);
    world.sync().await;
    assert_eq!(world.right(&pair.1).get("Notes"), None);
    assert_eq!([world.both(&pair, "Title"), world.both(&pair, "Department")], [["Good"; 2], ["Sales"; 2]]);
}

#[tokio::test]
async fn a_burst_is_one_digest_in_which_text_stays_text() {
    let hook = webhook(vec![reply(503, ""), reply(200, "ok")]).await;
    let world = world_with(&format!("[[on_fault]]\nsteps = [{{ notify = \"{}/hook\" }}]", hook.uri())).await;
    (0..450).for_each(|_| drop(refused_contact(&world)));
    assert_eq!(world.sync_and_park().await.len(), 450);
    let bodies: Vec<Json> = requests(&hook, "/hook").await.iter().map(|it| it.body_json().unwrap()).collect();
    let [refused, accepted] = &bodies[..] else { panic!("{bodies:?}") };
    let digest = text(&accepted["text"]);
    assert!(refused == accepted && digest.contains("450 records") && digest.contains("&lt;b&gt; &amp;"), "{digest}");
}

#[tokio::test]
async fn a_webhook_that_fails_is_noted_and_skipped_without_showing_its_url() {
    let hook = webhook(vec![reply(404, "no /hook?key=hush here")]).await;
    let steps = format!("[{{ notify = \"{}/hook?key=hush\" }}, {{ park = \"stewards\" }}]", hook.uri());
    let world = world_with(&format!("[[on_fault]]\nsteps = {steps}")).await;
    refused_contact(&world);
    assert!(!world.cli(&["run", "--once"]).await.stderr.contains("hush"));
    assert!(history(&world, "acme-1").await[1].starts_with("notify was skipped: HTTP_404"));
    assert!(world.failures().await[0]["queue"] == "stewards" && !world.state_holds("hush"));
}

#[tokio::test]
async fn a_kill_repeats_only_the_step_that_was_under_way() {
    let hook = webhook(vec![reply(200, "").set_delay(Duration::from_secs(60)), reply(200, "")]).await;
    let steps = format!(
        r#"[{{ retry = {{ count = 1, period = "10ms" }} }}, {{ write_back = {{ Description = "Failed" }} }},
            {{ notify = "{}/hook" }}, {{ park = "stewards" }}]"#,
        hook.uri()
    );
    let world = world_with(&format!("[[on_fault]]\nsteps = {steps}")).await;
    world.crm.lock().rule = None;
    refused_contact(&world);
    let mut run = world.start().await;
    eventually("the webhook's call", async || !requests(&hook, "/hook").await.is_empty()).await;
    run.kill().await.unwrap();
    assert_eq!(world.report(&["failures", "list", "--retrying"]).await[0]["id"], "acme-1");

    world.sync_and_park().await;
    assert_eq!((world.sent(), requests(&hook, "/hook").await.len()), ([1, 2], 2));
    assert_eq!(world.failures().await[0]["queue"], "stewards");
}

#[tokio::test]
async fn a_wrong_handler_is_refused_with_its_place() {
    let cases = [
        ("steps = []", "on_fault.0.steps: a handler needs a step"),
        ("steps = [\"complete\"]\n[[on_fault]]\nsteps = [\"raise\"]", "on_fault.1: an earlier handler"),
        ("code = 1\nsteps = [\"raise\"]\n[[on_fault]]\ncode = \"1\"\nsteps = [\"raise\"]", "already takes 1"),
        ("steps = [{ notfy = \"x\" }]", "did you mean `notify`"),
        ("steps = [{ retry = { count = 1, perod = \"1s\" } }]", "steps.0.retry.perod: unknown key"),
        ("steps = [\"complete\", { park = \"x\" }]", "steps.1: this step would never run"),
        ("steps = [{ write_back = { title = \"x\" } }]", "`contacts` uses this field"),
        ("steps = [{ write_back = { Description = \"{{ fault.mesage }}\" } }]", "did you mean `fault.message`"),
        ("steps = [{ notify = \"http://chat.example/hook\" }]", "loopback only"),
        ("steps = [{ notify = { env = \"TANDEM_TEST_UNSET\" } }]", "TANDEM_TEST_UNSET is not set"),
    ];
    for (handler, message) in cases {
        let ran = world_with(&format!("[[on_fault]]\n{handler}")).await.cli(&["run", "--once"]).await;
        assert!(ran.code == 2 && ran.stderr.contains("acme.toml:") && ran.stderr.contains(message), "{ran:?}");
    }
}

#[tokio::test]
async fn a_handler_does_not_complete_a_fault_that_it_was_not_written_for() {
    let handler = "code = \"FIRST\"\nsteps = [{ retry = { count = 1, period = \"10ms\" } }, \"complete\"]";
    let world = world_with(&format!("[[on_fault]]\n{handler}")).await;
    let mut codes = ["FIRST", "SECOND"].into_iter();
    world.crm.lock().rule = Some(Box::new(move |_| Some((codes.next()?, String::new()))));
    world.mdm.lock().add("Individual", &[("LastName", "Lee")]);
    let run = world.start().await;
    eventually("a failure", async || world.failures().await.iter().any(|it| it["code"] == "SECOND")).await;
    terminate(run).await;
}
