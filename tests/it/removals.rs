//! Deletes, undeletes, merges, splits and conversions.

use tandem_sync::sandbox::{Fields, Mishap};

use crate::world::{World, eventually, terminate};

async fn propagating() -> World {
    let mut world = World::new().await;
    world.set("deletes = \"propagate\"\nmerges = \"propagate\"");
    world
}

#[tokio::test]
async fn by_default_a_delete_waits_for_approval() {
    let world = World::new().await;
    let (_, right) = world.linked().await;
    world.mdm.lock().delete(&right);
    assert_eq!(world.sync_and_park().await, ["DELETED"]);
    world.succeed(&["replay", "--all"]).await;
    assert_eq!((world.sync_and_park().await.len(), world.counts()), (1, [1, 0]));
    world.replay(&right, &[]).await;
    world.sync().await;
    assert_eq!(world.counts(), [0, 0]);
}

#[tokio::test]
async fn a_delete_end_dates_our_crosswalk_and_an_undelete_restores_it() {
    let world = propagating().await;
    let pair = world.linked().await;
    world.crm.lock().delete(&pair.0);
    world.sync().await;
    assert_eq!(world.right(&pair.1)["Ended"], pair.0);
    world.crm.lock().undelete(&pair.0);
    world.crm.lock().edit(&pair.0, &[("Title", "Back")]);
    world.sync().await;
    assert_eq!((world.counts(), world.both(&pair, "Title")), ([1, 1], ["Back"; 2].map(Into::into)));
}

#[tokio::test]
async fn a_hard_delete_is_found_in_the_log_of_deletes() {
    let world = propagating().await;
    let (left, _) = world.linked().await;
    world.crm.lock().purge(&left);
    let run = world.start().await;
    eventually("the crosswalk to end", async || world.counts() == [0, 0]).await;
    terminate(run).await;
}

#[tokio::test]
async fn a_record_that_can_no_longer_be_seen_deletes_nothing() {
    let world = propagating().await;
    let (left, right) = world.linked().await;
    world.crm.lock().set_hidden(&left, true);
    world.mdm.lock().edit(&right, &[("Title", "Manager")]);
    assert_eq!((world.sync_and_park().await, world.counts()), (vec!["DELETED".into()], [1, 1]));
    world.crm.lock().set_hidden(&left, false);
    world.succeed(&["verify", "--repair"]).await;
    world.sync().await;
    assert_eq!(world.left(&left)["Title"], "Manager");
}

#[tokio::test]
async fn a_deleted_record_is_not_created_again_even_after_the_state_is_lost() {
    for policy in ["propagate", "ignore"] {
        let mut world = World::new().await;
        world.set(&format!(r#"deletes = "{policy}""#));
        let entity = world.mdm.lock().add("Individual", &[("LastName", "Lee")]);
        world.sync().await;
        let contact = world.right(&entity)["Live"].clone();
        world.crm.lock().delete(&contact);
        world.sync().await;
        world.mdm.lock().edit(&entity, &[("Title", "Manager")]);
        world.sync().await;
        std::fs::remove_dir_all(world.path("state")).unwrap();
        world.sync().await;
        assert_eq!(world.counts(), [0, 1], "{policy}");
    }
}

#[tokio::test]
async fn an_undelete_whose_entity_is_gone_asks_before_creating_another() {
    let world = propagating().await;
    let (left, right) = world.linked().await;
    world.mdm.lock().delete(&right);
    world.sync().await;
    world.crm.lock().undelete(&left);
    assert_eq!(world.sync_and_park().await, ["COUNTERPART_DELETED"]);
    world.replay(&left, &[]).await;
    world.sync().await;
    assert_eq!(world.right(&world.left(&left)["Reltio_Id__c"])["Live"], left);
}

#[tokio::test]
async fn deletes_and_clears_past_the_limit_park() {
    let mut world = propagating().await;
    world.set("max_destructive = 3");
    let ids: Vec<String> =
        (0..10).map(|_| world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Title", "Clerk")])).collect();
    world.sync().await;
    ids[..5].iter().for_each(|id| world.crm.lock().delete(id));
    ids[5..9].iter().for_each(|id| world.crm.lock().edit(id, &[("Title", "")]));
    assert_eq!(world.sync_and_park().await, ["MASS_CHANGE"; 3]);
    world.crm.lock().delete(&ids[9]);
    assert_eq!((world.sync_and_park().await.len(), world.counts()), (4, [4, 7]), "the count survives a restart");
    world.succeed(&["replay", "--code", "mass_change"]).await;
    world.sync().await;
    assert!(world.mdm.lock().all("Individual").iter().all(|entity| !entity.contains_key("Title")));
    assert_eq!(world.counts(), [4, 4]);
}

#[tokio::test]
async fn a_chain_of_salesforce_merges_ends_in_one_entity_with_the_winners_values() {
    let world = propagating().await;
    let (first, second, third) = (world.linked().await, world.linked().await, world.linked().await);
    world.crm.lock().edit(&first.0, &[("Title", "Lost")]);
    world.sync().await;
    world.crm.lock().merge(&second.0, &first.0);
    world.crm.lock().merge(&third.0, &second.0);
    world.sync().await;
    assert_eq!((world.counts(), &world.right(&first.1)["Id"]), ([1, 1], &third.1));
    assert_eq!(world.both(&third, "Title"), ["Clerk"; 2]);
}

#[tokio::test]
async fn a_chain_of_reltio_merges_merges_the_contacts_past_locks() {
    let world = propagating().await;
    let (first, second, third) = (world.linked().await, world.linked().await, world.linked().await);
    let mut locks = 0..3;
    world.crm.lock().rule =
        Some(Box::new(move |_: &Fields| locks.next().map(|_| ("UNABLE_TO_LOCK_ROW", "locked".into()))));
    world.mdm.lock().merge(&second.1, &first.1);
    world.mdm.lock().merge(&third.1, &second.1);
    world.sync().await;
    assert_eq!(world.counts(), [1, 1]);
    assert_eq!([&world.left(&first.0)["MasterRecordId"], &world.left(&third.0)["Reltio_Id__c"]], [&third.0, &third.1]);
}

#[tokio::test]
async fn until_a_merge_is_approved_both_contacts_follow_the_entity_and_a_split_parts_them() {
    let world = World::new().await;
    let (winner, loser) = (world.linked().await, world.linked().await);
    world.mdm.lock().merge(&winner.1, &loser.1);
    assert_eq!(world.sync_and_park().await, ["MERGED"]);
    world.crm.lock().edit(&loser.0, &[("Title", "Shared")]);
    world.sync_and_park().await;
    assert_eq!(world.both(&winner, "Title"), ["Shared"; 2]);

    world.mdm.lock().split(&loser.1);
    world.crm.lock().edit(&loser.0, &[("Department", "Own")]);
    world.sync().await;
    assert_eq!((world.counts(), world.both(&loser, "Department")), ([2, 2], ["Own"; 2].map(Into::into)));
    assert_eq!(world.both(&winner, "Department"), ["Sales"; 2]);
}

#[tokio::test]
async fn an_object_that_salesforce_cannot_merge_goes_to_the_merge_service() {
    let mut world = propagating().await;
    world.profile.truncate(world.profile.find("fields = [").unwrap());
    world.profile =
        world.profile.replace("Contact", "Supplier__c") + r#"fields = [{ left = "Name", right = "LastName" }]"#;
    let [winner, loser] = ["Lee", "Lea"].map(|name| world.mdm.lock().add("Individual", &[("LastName", name)]));
    world.sync().await;
    world.mdm.lock().merge(&winner, &loser);
    assert_eq!(world.sync_and_park().await, ["NOT_MERGEABLE"]);
    world.replace("link_field", r#"merge_service = "/services/apexrest/merge", link_field"#);
    world.succeed(&["replay", "--all"]).await;
    world.sync().await;
    assert_eq!(world.crm.lock().count("Supplier__c"), 1);
}

#[tokio::test]
async fn a_record_that_goes_while_its_create_is_queued_is_not_created() {
    let mut world = World::new().await;
    world.replace("link_field", r#"only = { Title = [""] }, link_field"#);
    let [deleted, excluded] = [0; 2].map(|_| world.crm.lock().add("Contact", &[("LastName", "Lee")]));
    world.queue_without_sending().await;
    world.crm.lock().delete(&deleted);
    world.crm.lock().edit(&excluded, &[("Title", "Private")]);
    world.queue_without_sending().await;
    world.mdm.set_latency(std::time::Duration::from_millis(500));
    world.sync().await;
    assert_eq!(world.sent(), [0, 0]);
}

#[tokio::test]
async fn a_feed_of_removals_that_fails_holds_up_no_change() {
    let mut world = World::new().await;
    world.replace("match = []", r#"match = [["Email"]]"#);
    world.mdm.set_weather(|request| request.path.contains("_events").then_some(Mishap::Refuse(500)));
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    world.mdm.lock().add("Individual", &[("LastName", "Roe")]);
    assert!(world.cli(&["run", "--once"]).await.stdout.contains("reading the right side failed: HTTP_500"));
    assert_eq!(world.counts(), [2, 2]);
}

#[tokio::test]
async fn a_clear_in_one_of_an_entitys_contacts_reaches_the_other() {
    let mut world = World::new().await;
    world.set(r#"merges = "ignore""#);
    world.map(r#"{ left = "Phone", right = "Phone[Type=Work].Number" }"#);
    let (first, second) = (world.linked().await, world.linked().await);
    for pair in [&first, &second] {
        world.crm.lock().edit(&pair.0, &[("Phone", "555")]);
    }
    world.sync().await;
    world.mdm.lock().merge(&first.1, &second.1);
    world.sync().await;
    world.crm.lock().edit(&first.0, &[("Title", ""), ("Phone", "")]);
    world.sync().await;
    assert_eq!([world.both(&first, "Title"), world.both(&second, "Title"), world.both(&second, "Phone")], [[""; 2]; 3]);
}
