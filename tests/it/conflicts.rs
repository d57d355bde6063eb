//! Edits on both sides.

use std::time::Duration;

use serde_json::json;
use tandem_sync::sandbox::{Fields, Mishap};

use crate::world::{World, eventually, terminate};

/// Both titles change, the one in Salesforce an hour ago, and so does one other field on each side.
async fn rival_titles(policy: &str) -> (World, (String, String)) {
    let mut world = World::new().await;
    world.set(policy);
    let pair = world.linked().await;
    world.crm.lock().backdate = Duration::from_secs(3600);
    world.crm.lock().edit(&pair.0, &[("Title", "Left"), ("Email", "lee@example.com")]);
    world.crm.lock().backdate = Duration::ZERO;
    world.mdm.lock().edit(&pair.1, &[("Title", "Right"), ("Department", "Legal")]);
    (world, pair)
}

#[tokio::test]
async fn the_policy_picks_a_value_and_the_loser_is_recorded_once() {
    for (policy, kept, lost) in [("latest", "Right", "Left"), ("left", "Left", "Right"), ("right", "Right", "Left")] {
        let (world, pair) = rival_titles(&format!(r#"conflict = "{policy}""#)).await;
        world.sync().await;
        let fields = ["Title", "Email", "Department"].map(|field| world.both(&pair, field));
        assert_eq!(fields, [[kept; 2], ["lee@example.com"; 2], ["Legal"; 2]], "{policy}");
        assert_eq!(world.conflicts().await, json!([[kept, lost]]), "{policy}");
    }
}

#[tokio::test]
async fn ask_parks_the_one_field_until_a_person_picks_a_side() {
    for (keep, kept) in [("left", "Left"), ("right", "Right")] {
        let (world, pair) = rival_titles(r#"conflict = "ask""#).await;
        assert_eq!(world.sync_and_park().await, ["CONFLICT"]);
        let fields = ["Title", "Email", "Department"].map(|field| world.both(&pair, field));
        assert_eq!(fields, [["Left", "Right"], ["lee@example.com"; 2], ["Legal"; 2]]);
        assert_eq!(world.cli(&["replay", "--code", "CONFLICT"]).await.code, 2);
        assert!(world.succeed(&["replay", "--all"]).await.contains("Skipped 1 decision"));
        world.replay(&pair.0, &["--keep", keep]).await;
        world.sync().await;
        assert_eq!(world.both(&pair, "Title"), [kept; 2]);
    }
}

#[tokio::test]
async fn a_conflict_that_people_settle_themselves_closes() {
    let (world, pair) = rival_titles(r#"conflict = "ask""#).await;
    world.sync_and_park().await;
    world.mdm.lock().edit(&pair.1, &[("Title", "Left")]);
    world.sync().await;
}

#[tokio::test]
async fn a_write_that_has_waited_reads_its_target_again() {
    let mut world = World::new().await;
    world.set(r#"conflict = "right""#);
    let pair = world.linked().await;
    world.mdm.set_weather(|request| request.is_write.then_some(Mishap::Refuse(503)));
    world.profile = world
        .profile
        .replace(r#"delay = "1ms""#, "delay = \"200ms\"\nretry.call.count = 1000\nretry.call.backoff = \"fixed\"");
    world.crm.lock().edit(&pair.0, &[("Title", "Stale")]);
    let run = world.start().await;
    eventually("a refused write", async || world.mdm.traffic().refused > 0).await;
    // No poll will show the edit, so only the retry's own read can.
    world.mdm.lock().index_lag = Duration::from_secs(3600);
    world.mdm.lock().edit(&pair.1, &[("Title", "Fresh")]);
    eventually("the newer value", async || world.both(&pair, "Title") == ["Fresh"; 2]).await;
    terminate(run).await;
}

#[tokio::test]
async fn a_lagging_index_does_not_undo_our_write() {
    let world = World::new().await;
    let pair = world.linked().await;
    world.mdm.lock().edit(&pair.1, &[("Department", "Legal")]);
    world.mdm.lock().index_lag = Duration::from_secs(3600);
    world.crm.lock().edit(&pair.0, &[("Title", "Manager")]);
    world.sync().await;
    world.sync().await;
    assert_eq!([world.both(&pair, "Title"), world.both(&pair, "Department")], [["Manager"; 2], ["Legal"; 2]]);
}

#[tokio::test]
async fn two_systems_that_keep_undoing_each_other_park_as_a_loop() {
    let world = World::new().await;
    let pair = world.linked().await;
    world.crm.lock().trigger = Some(Box::new(|_: &Fields| [("Title".into(), "Clerk".into())].into()));
    let run = world.start().await;
    let insist = async || {
        if world.right(&pair.1)["Title"] == "Clerk" {
            world.mdm.lock().edit(&pair.1, &[("Title", "Manager")]);
        }
        !world.failures().await.is_empty()
    };
    eventually("a failure", insist).await;
    assert_eq!(world.failures().await[0]["code"], "LOOP");
    terminate(run).await;
}

#[tokio::test]
async fn a_parked_conflict_is_shown_with_both_values_and_its_history_says_which_was_kept() {
    let mut world = World::new().await;
    world.set(r#"conflict = "ask""#);
    let pair = world.linked().await;
    world.crm.lock().edit(&pair.0, &[("Title", "Baker")]);
    world.mdm.lock().edit(&pair.1, &[("Title", "Chef")]);
    assert_eq!(world.sync_and_park().await, ["CONFLICT"]);
    let shown = world.succeed(&["failures", "show", "acme-1"]).await;
    assert!(shown.contains("Baker") && shown.contains("Chef"), "{shown}");
    world.replay(&pair.0, &["--keep", "left"]).await;
    world.sync().await;
    assert!(world.succeed(&["failures", "show", "acme-1"]).await.contains("replayed to keep the left values"));
}
