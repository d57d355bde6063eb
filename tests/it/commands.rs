//! The commands, with `run` running and without.

use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::world::{World, eventually, terminate, text};

fn replays(detail: &Json) -> Vec<&Json> {
    detail["history"].as_array().unwrap().iter().filter(|it| it["user"] == "steward").map(|it| &it["status"]).collect()
}

#[tokio::test]
async fn the_demo_ends_in_agreement_after_every_kind_of_fault() {
    let summary = World::new().await.report(&["demo"]).await;
    assert_eq!([&summary["differences"], &summary["open_failures"]], [0, 0], "{summary}");
    assert_eq!([&summary["rejected"], &summary["conflicts"], &summary["matched"]], [1, 1, 700], "{summary}");
    assert_eq!(summary["records"], json!({ "salesforce": 3501, "reltio": 3501 }));
    assert!(summary["faults"]["expired_tokens"] != 0 && summary["faults"]["locked_rows"] != 0, "{summary}");
}

#[tokio::test]
async fn a_rejected_record_is_parked_alone_and_its_replays_are_its_history() {
    let world = World::new().await;
    world.refuse_title("Bad");
    let rejected = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", "Bad")]);
    world.mdm.lock().add("Individual", &[("LastName", "Roe")]);
    world.sync_and_park().await;
    let failure = world.failures().await.remove(0);
    let facts = ["id", "tenant", "sync", "direction", "record", "message", "queue"].map(|key| text(&failure[key]));
    assert_eq!(facts, ["acme-1", "acme", "contacts", "to_left", &rejected, "Bad is no title", "default"]);

    world.succeed(&["replay", "acme-1"]).await;
    assert!(world.succeed(&["replay", "--queue", "default"]).await.contains("pending already"));
    assert_eq!(replays(&world.report(&["failures", "show", "acme-1"]).await), ["pending"]);
    assert_eq!((world.sync_and_park().await.len(), world.sent()[0]), (1, 3));

    let run = world.start().await;
    world.crm.lock().rule = None;
    world.succeed(&["replay", "acme-1"]).await;
    eventually("the failure to close", async || world.cli(&["status"]).await.code == 0).await;
    let detail = world.report(&["failures", "show", "acme-1"]).await;
    assert_eq!((replays(&detail), &detail["state"]), (vec![&json!("failed"), &json!("success")], &json!("closed")));
    assert_eq!(
        [world.cli(&["replay", "acme-1"]).await.code, world.cli(&["failures", "show", "acme-9"]).await.code],
        [1, 1]
    );
    terminate(run).await;
}

#[tokio::test]
async fn a_parked_record_is_tried_again_only_when_a_mapped_value_changes() {
    let world = World::new().await;
    world.refuse_title("Bad");
    let entity = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", "Bad")]);
    world.sync_and_park().await;
    world.mdm.lock().edit(&entity, &[("Notes", "not mapped")]);
    assert_eq!((world.sync_and_park().await.len(), world.sent()[0]), (1, 1));
    world.mdm.lock().edit(&entity, &[("Title", "Good")]);
    world.sync().await;
    assert_eq!(world.report(&["failures", "show", "1"]).await["state"], "closed");
}

#[tokio::test]
async fn a_state_that_is_in_use_foreign_or_of_another_format_is_refused() {
    let world = World::new().await;
    let refusal = async |words: &[&str], reason: &str| {
        let ran = world.cli(words).await;
        assert!(ran.code == 1 && ran.stderr.contains(reason), "{ran:?}");
    };
    let run = world.start().await;
    refusal(&["run"], "in use by another `tandem run`").await;
    terminate(run).await;
    refusal(&["status", "--state", "profiles"], "holds other files").await;
    std::fs::write(world.path("state/format"), "99\n").unwrap();
    refusal(&["run"], r#"has format "99""#).await;
    refusal(&["status"], r#"has format "99""#).await;
}

#[tokio::test]
async fn verify_finds_what_no_poll_shows_and_repair_lets_the_side_that_moved_win() {
    let world = World::new().await;
    let (edited, purged) = (world.linked().await, world.linked().await);
    world.succeed(&["verify"]).await;
    world.crm.lock().edit_silently(&edited.0, &[("Title", "Silent")]);
    world.crm.lock().set_hidden(&purged.0, true);
    world.mdm.lock().backdate = Duration::from_secs(3600);
    let missed = world.mdm.lock().add("Individual", &[("LastName", "Missed")]);
    world.mdm.lock().backdate = Duration::ZERO;

    let report = world.report(&["verify"]).await;
    let found: Json = report["differences"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["record"], it["kind"], it["fields"]]))
        .collect();
    assert_eq!(
        found,
        json!([[edited.0, "different", ["Title"]], [purged.0, "unreadable_left", []], [missed, "missing_left", []]])
    );
    assert_eq!(world.cli(&["verify"]).await.code, 1);
    world.succeed(&["verify", "--repair"]).await;
    assert_eq!(world.sync_and_park().await, ["DELETED"]);
    assert_eq!((world.both(&edited, "Title"), world.counts()), (["Silent"; 2].map(Into::into), [3, 3]));
}

#[tokio::test]
async fn reconcile_repairs_by_itself() {
    let mut world = World::new().await;
    world.set(r#"reconcile = "300ms""#);
    world.crm.lock().backdate = Duration::from_secs(3600);
    let pair = world.linked().await;
    world.crm.lock().edit_silently(&pair.0, &[("Title", "Silent")]);
    let run = world.start().await;
    eventually("the repair", async || world.both(&pair, "Title") == ["Silent"; 2]).await;
    terminate(run).await;
}

#[tokio::test]
async fn plan_counts_what_a_run_then_does_and_stores_nothing() {
    let mut world = World::new().await;
    world.replace("match = []", r#"match = [["Email"]]"#);
    for (email, left_title, right_title) in
        [("a@example.com", "Same", "Same"), ("b@example.com", "", "Only"), ("c@example.com", "One", "Other")]
    {
        world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Email", email), ("Title", left_title)]);
        world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Email", email), ("Title", right_title)]);
    }
    (0..5).for_each(|_| drop(world.crm.lock().add("Contact", &[("LastName", "Unplanned")])));
    let plan = &world.report(&["plan"]).await["syncs"][0];
    let counts: Json =
        plan["actions"].as_array().unwrap().iter().map(|it| json!([it["action"], it["system"], it["count"]])).collect();
    let expected = json!([
        ["create", "mdm", 5],
        ["link", null, 3],
        ["park", null, 1],
        ["update", "crm", 1],
        ["write_id", "crm", 7],
        ["write_id", "mdm", 3]
    ]);
    assert_eq!(counts, expected);
    assert!(world.sent() == [0, 0] && !world.state_holds("Unplanned") && !world.state_holds("org 00D"));
    assert_eq!((world.sync_and_park().await, world.sent()), (vec!["CONFLICT".into()], [8, 8]));
}

#[tokio::test]
async fn explain_gives_the_link_both_values_the_failure_and_the_conflict() {
    let world = World::new().await;
    let (left, right) = world.linked().await;
    world.refuse_title("Bad\u{1b}[2J");
    world.crm.lock().edit(&left, &[("Title", "Earlier")]);
    world.mdm.lock().edit(&right, &[("Title", "Bad\u{1b}[2J")]);
    world.sync_and_park().await;
    for id in [&left[..15], &format!("entities/{right}")] {
        let told = world.report(&["explain", "contacts", id]).await;
        assert_eq!(told["pairs"][0]["ids"], json!({ "left": left, "right": right }));
        let title = json!({ "field": "Title", "names": { "left": "Title", "right": "Title" }, "left": "Earlier", "right": "Bad\u{1b}[2J", "references": null, "note": "changed on the right" });
        assert_eq!(told["pairs"][0]["fields"][2], title);
        assert_eq!([&told["failures"][0]["record"], &told["conflicts"][0]["lost"]], [&right, "Earlier"]);
    }
    assert!(!world.succeed(&["explain", "contacts", &left]).await.contains('\u{1b}'));
    assert_eq!(
        [
            world.cli(&["explain", "contacts", "nobody"]).await.code,
            world.cli(&["explain", "contact", &left]).await.code
        ],
        [1, 2]
    );
}

#[tokio::test]
async fn another_org_is_paused_until_it_is_rebound() {
    let world = World::new().await;
    let pair = world.linked().await;
    world.crm.lock().id = "00DSb0000000002MAA".into();
    world.mdm.lock().edit(&pair.1, &[("Title", "Manager")]);
    let run = world.start().await;
    let reason = async || world.report(&["status"]).await["tenants"][0]["systems"][0]["reason"].to_string();
    eventually("the guard", async || reason().await.contains("IDENTITY_CHANGED")).await;
    assert_eq!(world.left(&pair.0)["Title"], "Clerk");
    world.succeed(&["rebind", "--keep-links"]).await;
    eventually("the edit", async || world.left(&pair.0)["Title"] == "Manager").await;
    assert_eq!(world.cli(&["rebind", "--fresh"]).await.code, 1, "with nothing changed, nothing is dropped");
    terminate(run).await;
}

#[tokio::test]
async fn a_sync_pointed_at_another_object_starts_afresh_only_when_told() {
    let mut world = World::new().await;
    world.linked().await;
    world.replace(r#""Contact""#, r#""Lead""#);
    world.replace(r#"{ left = "Department", right = "Department" },"#, "");
    assert!(world.cli(&["run", "--once"]).await.stdout.contains("IDENTITY_CHANGED"));
    world.succeed(&["rebind", "--fresh"]).await;
    world.sync().await;
    assert_eq!(world.crm.lock().count("Lead"), 1);
}

#[tokio::test]
async fn forget_leaves_no_value_in_any_file_and_keeps_the_failure_open() {
    let world = World::new().await;
    let (left, right) = world.linked().await;
    world.refuse_title("Refused-Value");
    world.crm.lock().edit(&left, &[("Title", "Lost-Value")]);
    world.mdm.lock().edit(&right, &[("Title", "Refused-Value")]);
    world.sync_and_park().await;
    assert!(world.state_holds("Refused-Value") && world.state_holds("Lost-Value"));
    world.succeed(&["forget", "contacts", &left]).await;
    assert!(!world.state_holds("Refused-Value") && !world.state_holds("Lost-Value") && !world.state_holds("Clerk"));
    assert_eq!((world.failures().await.len(), world.conflicts().await), (1, json!([])));
}

#[tokio::test]
async fn closed_failures_are_dropped_after_the_retention() {
    let mut world = World::new().await;
    world.profile.insert_str(0, "retention = \"1ms\"\n");
    world.refuse_title("Bad");
    let entity = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", "Bad")]);
    world.sync_and_park().await;
    world.mdm.lock().edit(&entity, &[("Title", "Good")]);
    let run = world.start().await;
    eventually("it to be dropped", async || world.cli(&["failures", "show", "acme-1"]).await.code == 1).await;
    terminate(run).await;
}

#[tokio::test]
async fn after_a_fresh_rebind_the_old_orgs_crosswalks_are_no_links_and_no_deletes() {
    let mut world = World::new().await;
    world.replace("match = []", "match = [[\"LastName\"]]\ndeletes = \"propagate\"");
    let old = ["Lee", "Roe"].map(|name| world.crm.lock().add("Contact", &[("LastName", name)]));
    world.sync().await;
    old.iter().for_each(|id| world.crm.lock().set_hidden(id, true));
    world.crm.lock().id = "00DSb0000000002MAA".into();
    let entity = world.left(&old[0])["Reltio_Id__c"].clone();
    old.iter().for_each(|id| world.crm.lock().edit(id, &[("Reltio_Id__c", "")]));
    let twin = world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    world.succeed(&["rebind", "--fresh"]).await;
    world.sync().await;
    assert_eq!((world.counts(), &world.left(&twin)["Reltio_Id__c"]), ([2 + 2, 2], &entity));
}

#[tokio::test]
async fn bash_completes_a_command() {
    let world = World::new().await;
    let script = world.succeed(&["completions", "Bash"]).await
        + "COMP_WORDS=(tandem veri); COMP_CWORD=1; _tandem tandem veri tandem; echo $COMPREPLY";
    std::fs::write(world.path("try.sh"), script).unwrap();
    assert_eq!(world.command("bash", &["try.sh"]).output().await.unwrap().stdout, b"verify\n");
}
