//! Working through failures: filters, assignment, edits, comments, and completing.

use serde_json::{Value as Json, json};

use tandem_sync::sandbox::Mishap;

use crate::world::{World, text};

/// Reltio holds this many people whom Salesforce refuses, and they are parked.
async fn refused(count: usize, profile: &str) -> (World, Vec<String>) {
    let mut world = World::new().await;
    world.profile += profile;
    world.refuse_title("Bad");
    // Old, so that no poll reads them again and takes places in the batches.
    world.mdm.lock().backdate = std::time::Duration::from_secs(3600);
    let ids = (0..count).map(|_| add_refused(&world)).collect();
    world.mdm.lock().backdate = Default::default();
    assert_eq!(world.sync_and_park().await.len(), count);
    (world, ids)
}

fn add_refused(world: &World) -> String {
    world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", "Bad")])
}

async fn listed(world: &World, filter: &[&str], key: &str) -> Json {
    let failures = world.report(&[&["failures", "list"], filter].concat()).await;
    failures.as_array().unwrap().iter().map(|it| it[key].clone()).collect()
}

#[tokio::test]
async fn each_act_works_on_ids_or_a_filter_and_is_in_the_history() {
    let (world, _) = refused(3, "").await;
    world.succeed(&["failures", "assign", "acme-1"]).await;
    world.succeed(&["failures", "move", "acme-2", "acme-3", "--to", "legal"]).await;
    world.succeed(&["failures", "assign", "--queue", "Legal", "--search", "NO TITLE", "--to", "ann"]).await;
    world.succeed(&["failures", "assign", "acme-3", "--nobody"]).await;
    world.succeed(&["failures", "comment", "--assignee", "ann", "-m", "asked sales"]).await;
    assert_eq!(listed(&world, &[], "assignee").await, json!(["steward", "ann", null]));
    assert_eq!(listed(&world, &["--queue", "legal", "--limit", "1"], "id").await, json!(["acme-2"]));

    // A replay that fails leaves it with its queue and its assignee.
    world.succeed(&["replay", "--assignee", "ann"]).await;
    assert_eq!(world.cli(&["failures", "complete", "acme-2"]).await.code, 1);
    world.sync_and_park().await;
    let detail = world.report(&["failures", "show", "acme-2"]).await;
    let acts = detail["history"].as_array().unwrap().iter().filter(|it| it["user"] == "steward");
    let acts: Vec<String> = acts.map(|it| text(&it["message"])).collect();
    assert_eq!(acts[..3], ["moved to legal", "assigned to ann", "asked sales"]);
    assert_eq!([&detail["queue"], &detail["assignee"]], ["legal", "ann"]);

    let causes = world.report(&["failures", "causes"]).await;
    let counts: Json = causes.as_array().unwrap().iter().map(|it| json!([it["queue"], it["count"]])).collect();
    assert_eq!(counts, json!([["legal", 2], ["default", 1]]));
    assert!(text(&causes[0]["advice"]).contains("validation rule"));
}

#[tokio::test]
async fn a_wrong_request_changes_nothing() {
    let (world, _) = refused(1, "").await;
    let requests: [(&[&str], i32); 6] = [
        (&["complete", "acme-1", "acme-9"], 1),
        (&["complete"], 2),
        (&["complete", "acme-1", "--queue", "other"], 2),
        (&["edit", "acme-1", "--set", "Title=Fine", "--set", "Titel=Fine"], 2),
        (&["comment", "acme-1", "-m", " "], 2),
        (&["move", "acme-1", "--to", "../up"], 2),
    ];
    for (words, code) in requests {
        assert_eq!(world.cli(&[&["failures"], words].concat()).await.code, code, "{words:?}");
    }
    let detail = world.report(&["failures", "show", "acme-1"]).await;
    assert_eq!((&detail["state"], detail["history"].as_array().unwrap().len()), (&json!("open"), 1));
}

#[tokio::test]
async fn a_completed_difference_is_left_until_the_record_changes() {
    let (world, ids) = refused(1, "").await;
    world.succeed(&["failures", "complete", "--all"]).await;
    assert_eq!(world.report(&["failures", "show", "acme-1"]).await["state"], "closed");
    world.cli(&["verify", "--repair"]).await;
    world.sync().await;
    assert_eq!(world.sent()[0], 1);
    assert_eq!(world.report(&["verify"]).await["differences"][0]["kind"], "missing_left");

    world.mdm.lock().edit(&ids[0], &[("Department", "Sales")]);
    world.sync_and_park().await;
    assert_eq!(listed(&world, &[], "id").await, json!(["acme-2"]));
    world.succeed(&["failures", "complete", "acme-2"]).await;
    world.mdm.lock().edit(&ids[0], &[("Title", "Good")]);
    world.sync().await;
    assert_eq!(world.counts(), [1, 1]);
}

#[tokio::test]
async fn only_an_id_or_a_code_completes_a_decision_and_nothing_is_deleted_or_made_again() {
    let world = World::new().await;
    let (left, right) = world.linked().await;
    world.crm.lock().delete(&left);
    assert_eq!(world.sync_and_park().await, ["DELETED"]);
    assert_eq!(world.report(&["failures", "complete", "--all"]).await["decisions_skipped"], 1);
    world.succeed(&["failures", "complete", "--code", "deleted"]).await;
    world.cli(&["verify", "--repair"]).await;
    world.mdm.lock().edit(&right, &[("Title", "Chief")]);
    world.sync().await;
    assert_eq!(world.counts(), [0, 1]);
}

#[tokio::test]
async fn an_edited_value_is_sent_in_a_create_or_an_update_and_never_reaches_the_source() {
    let (world, ids) = refused(1, "").await;
    let said = world.succeed(&["failures", "edit", "acme-1", "--set", "title=Fine = good"]).await;
    assert!(said.contains("does not change the source"));
    world.succeed(&["replay", "acme-1"]).await;
    world.sync().await;
    let pair = (world.crm.lock().all("Contact")[0]["Id"].clone(), ids[0].clone());
    assert_eq!(world.both(&pair, "Title"), ["Fine = good", "Bad"]);

    world.refuse_title("Worse");
    world.mdm.lock().edit(&pair.1, &[("Title", "Worse")]);
    world.sync_and_park().await;
    world.succeed(&["failures", "edit", "acme-2", "--set", "Title=Better", "--set", "Department=Legal"]).await;
    world.succeed(&["replay", "acme-2"]).await;
    world.sync().await;
    world.cli(&["verify", "--repair"]).await;
    world.sync().await;
    assert_eq!([world.both(&pair, "Title"), world.both(&pair, "Department")], [["Better", "Worse"], ["Legal", ""]]);
}

#[tokio::test]
async fn an_edited_value_gives_way_to_a_later_change_of_the_record() {
    let (world, ids) = refused(1, "").await;
    world.succeed(&["failures", "edit", "acme-1", "--set", "Title=Older"]).await;
    world.succeed(&["replay", "acme-1"]).await;
    world.mdm.lock().edit(&ids[0], &[("Title", "Newer")]);
    world.sync().await;
    assert_eq!(world.crm.lock().all("Contact")[0]["Title"], "Newer");
}

#[tokio::test]
async fn forgetting_a_person_erases_the_values_edited_for_them() {
    let (world, ids) = refused(1, "").await;
    world.succeed(&["failures", "edit", "acme-1", "--set", "Title=Xylographer"]).await;
    world.succeed(&["replay", "acme-1"]).await;
    assert!(world.state_holds("Xylographer"));
    world.succeed(&["forget", "contacts", &ids[0]]).await;
    assert!(!world.state_holds("Xylographer"));
}

#[tokio::test]
async fn a_queue_shares_its_failures_in_turn_across_restarts() {
    let (world, _) = refused(3, "[queues.default]\nmembers = [\"ann\", \"bob\"]").await;
    add_refused(&world);
    world.sync_and_park().await;
    assert_eq!(listed(&world, &[], "assignee").await, json!(["ann", "bob", "ann", "bob"]));
}

#[tokio::test]
async fn the_least_loaded_member_gets_the_next_failure() {
    let (world, _) = refused(4, "[queues.default]\nmembers = [\"ann\", \"bob\"]\nassign = \"least_loaded\"").await;
    world.succeed(&["failures", "complete", "--assignee", "bob"]).await;
    (0..3).for_each(|_| drop(add_refused(&world)));
    world.sync_and_park().await;
    assert_eq!(listed(&world, &[], "assignee").await, json!(["ann", "ann", "bob", "bob", "ann"]));
}

#[tokio::test]
async fn a_large_replay_is_durable_at_once_and_made_once_in_full_batches() {
    let (world, _) = refused(2400, "").await;
    let before = world.crm.traffic().write_calls;
    world.crm.lock().rule = None;
    assert_eq!(world.report(&["replay", "--all"]).await["queued"], 2400);
    world.succeed(&["replay", "--all"]).await;
    world.sync().await;
    assert_eq!((world.counts(), world.sent()[0]), ([2400, 2400], 4800));
    assert_eq!(world.crm.traffic().write_calls - before, 12);
}

#[tokio::test]
async fn a_poll_that_keeps_failing_is_one_entry_with_a_count() {
    let world = World::new().await;
    world.mdm.set_weather(|request| request.path.ends_with("/entities/_scan").then_some(Mishap::Refuse(403)));
    world.cli(&["run", "--once"]).await;
    world.cli(&["run", "--once"]).await;
    let faults = world.report(&["failures", "faults"]).await;
    let [fault] = &faults.as_array().unwrap()[..] else { panic!("{faults}") };
    assert!(fault["about"] == "polling mdm for contacts" && fault["count"].as_u64() >= Some(2), "{fault}");
}

#[tokio::test]
async fn an_edited_value_gives_way_to_a_later_change_of_the_counterpart() {
    let world = World::new().await;
    let pair = world.linked().await;
    world.refuse_title("Bad");
    world.mdm.lock().edit(&pair.1, &[("Title", "Bad")]);
    world.sync_and_park().await;
    world.succeed(&["failures", "edit", "acme-1", "--set", "Title=Fine", "--set", "Department=Older"]).await;
    world.crm.lock().edit(&pair.0, &[("Department", "Newer")]);
    world.sync_and_park().await;
    world.succeed(&["replay", "acme-1"]).await;
    world.sync().await;
    assert_eq!([world.both(&pair, "Title"), world.both(&pair, "Department")], [["Fine", "Bad"], ["Newer", "Newer"]]);
}

#[tokio::test]
async fn a_change_to_a_completed_record_is_kept_when_it_cannot_be_read() {
    let (world, ids) = refused(1, "").await;
    world.succeed(&["failures", "complete", "acme-1"]).await;
    world.mdm.lock().edit(&ids[0], &[("Title", "Good")]);
    world.mdm.set_weather(|request| request.path.contains("_byUris").then_some(Mishap::Refuse(503)));
    world.cli(&["run", "--once"]).await;
    assert_eq!(listed(&world, &["--retrying"], "record").await, json!(ids));
}
