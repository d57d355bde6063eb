//! Records that both sides already hold, and which ones belong to a sync at all.

use tandem_sync::sandbox::Mishap;

use crate::world::World;

async fn matching(keys: &str) -> World {
    let mut world = World::new().await;
    world.replace("match = []", &format!("match = {keys}"));
    world
}

fn on_both(world: &World, left: &[(&str, &str)], right: &[(&str, &str)]) -> (String, String) {
    let shared = [("LastName", "Lee"), ("Email", "lee@example.com")];
    (
        world.crm.lock().add("Contact", &[&shared, left].concat()),
        world.mdm.lock().add("Individual", &[&shared, right].concat()),
    )
}

#[tokio::test]
async fn keys_are_tried_in_order_and_ignore_case_and_outer_spaces() {
    let mut world = matching(r#"[["Email"], ["LastName", "Title"]]"#).await;
    world.set(r#"first_conflict = "left""#);
    // By the second key this contact fits the first entity, which the first key gives to another.
    let rival = world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Title", "Clerk")]);
    let by_email = on_both(&world, &[], &[("Email", " LEE@Example.com "), ("Title", "Clerk")]);
    let by_name =
        on_both(&world, &[("Email", ""), ("Title", "Chef")], &[("Email", ""), ("LastName", "LEE "), ("Title", "chef")]);
    let blanks = on_both(&world, &[("Email", "")], &[("Email", "")]);
    world.sync().await;

    let entity_of = |contact: &str| world.left(contact)["Reltio_Id__c"].clone();
    assert_eq!([entity_of(&by_email.0), entity_of(&by_name.0)], [by_email.1.clone(), by_name.1]);
    assert!(entity_of(&rival) != by_email.1 && entity_of(&blanks.0) != blanks.1);
    assert_eq!(world.counts(), [5, 5]);
}

#[tokio::test]
async fn a_first_link_fills_blanks_and_asks_about_rival_values() {
    let world = matching(r#"[["Email"]]"#).await;
    let pair = on_both(&world, &[("Title", "Clerk")], &[("Title", "Manager"), ("Department", "Sales")]);
    assert_eq!(world.sync_and_park().await, ["CONFLICT"]);
    assert_eq!([world.both(&pair, "Title"), world.both(&pair, "Department")], [["Clerk", "Manager"], ["Sales"; 2]]);
}

#[tokio::test]
async fn several_candidates_park_until_a_person_chooses() {
    let world = matching(r#"[["Email"]]"#).await;
    let (contact, _) = on_both(&world, &[], &[]);
    let chosen = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Email", "lee@example.com")]);
    assert_eq!(world.sync_and_park().await, ["AMBIGUOUS_MATCH"; 3]);
    assert_eq!(world.sent(), [0, 0]);
    world.replay(&contact, &["--link", &chosen]).await;
    world.sync().await;
    assert_eq!((&world.left(&contact)["Reltio_Id__c"], world.counts()), (&chosen, [2, 2]));
}

#[tokio::test]
async fn a_strangers_entity_cannot_be_chosen() {
    let world = matching(r#"[["Email"]]"#).await;
    let (_, stranger) = world.linked().await;
    let (contact, _) = on_both(&world, &[], &[]);
    world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Email", "lee@example.com")]);
    world.sync_and_park().await;
    let sent = world.sent();
    world.replay(&contact, &["--link", &stranger]).await;
    assert_eq!(world.sync_and_park().await, ["AMBIGUOUS_MATCH"; 3]);
    assert_eq!(world.sent(), sent);
}

#[tokio::test]
async fn merging_the_candidates_settles_an_ambiguous_match() {
    let world = matching(r#"[["Email"]]"#).await;
    let (contact, winner) = on_both(&world, &[], &[]);
    let loser = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Email", "lee@example.com")]);
    world.sync_and_park().await;
    world.mdm.lock().merge(&winner, &loser);
    world.sync().await;
    assert_eq!((&world.left(&contact)["Reltio_Id__c"], world.counts()), (&winner, [1, 1]));
}

#[tokio::test]
async fn an_existing_crosswalk_or_link_field_comes_before_a_match() {
    let world = matching(r#"[["Email"]]"#).await;
    let (contact, lookalike) = on_both(&world, &[], &[]);
    let entity = world.mdm.lock().add("Individual", &[("LastName", "Lee")]);
    world.mdm.lock().add_crosswalk(&entity, "Contact", &contact[..15]);
    let named = world.mdm.lock().add("Individual", &[("LastName", "Roe")]);
    let naming = world.crm.lock().add("Contact", &[("LastName", "Roe"), ("Reltio_Id__c", &named)]);
    world.sync().await;
    assert_eq!([&world.left(&contact)["Reltio_Id__c"], &world.right(&named)["Live"]], [&entity, &naming]);
    assert_ne!(world.right(&lookalike)["Live"], contact);
    assert_eq!(world.counts(), [3, 3]);
}

#[tokio::test]
async fn losing_the_state_makes_no_duplicate_and_blanks_nothing() {
    let world = World::new().await;
    world.mdm.lock().add("Individual", &[("LastName", "Roe")]);
    let pair = world.linked().await;
    std::fs::remove_dir_all(world.path("state")).unwrap();
    world.mdm.lock().edit(&pair.1, &[("Email", "lee@example.com")]);
    world.sync().await;
    assert_eq!((world.counts(), world.both(&pair, "Email")), ([2, 2], ["lee@example.com"; 2].map(Into::into)));
}

#[tokio::test]
async fn with_no_link_field_a_create_whose_reply_is_lost_is_known_by_its_values() {
    let mut world = World::new().await;
    world.replace(r#", link_field = "Reltio_Id__c""#, "");
    let entity = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", "Clerk")]);
    world.crm.set_weather(|request| request.is_write.then_some(Mishap::LoseReply));
    world.cli(&["run", "--once"]).await;
    world.sync().await;
    let contact = world.crm.lock().all("Contact").remove(0);
    assert_eq!((world.counts(), &world.right(&entity)["Live"]), ([1, 1], &contact["Id"]));
}

#[tokio::test]
async fn leaving_only_is_no_delete_and_coming_back_catches_up() {
    let mut world = World::new().await;
    world
        .replace(r#"link_field = "Reltio_Id__c""#, r#"link_field = "Reltio_Id__c", only = { Department = ["sales"] }"#);
    world.set(r#"deletes = "propagate""#);
    world.crm.lock().add("Contact", &[("LastName", "Outsider")]);
    let pair = world.linked().await;
    world.crm.lock().edit(&pair.0, &[("Department", "Private")]);
    world.mdm.lock().edit(&pair.1, &[("Title", "Manager")]);
    world.sync().await;
    assert_eq!((world.counts(), world.both(&pair, "Title")), ([2, 1], ["Clerk", "Manager"].map(Into::into)));
    world.crm.lock().edit(&pair.0, &[("Department", "Sales")]);
    world.sync().await;
    assert_eq!(world.both(&pair, "Title"), ["Manager"; 2]);
}

#[tokio::test]
async fn create_limits_creates_and_a_later_record_is_still_matched() {
    let mut world = matching(r#"[["Email"]]"#).await;
    world.set(r#"create = "none""#);
    let entity =
        world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Email", "lee@example.com"), ("Title", "Clerk")]);
    world.sync().await;
    let contact = world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Email", "lee@example.com")]);
    world.sync().await;
    assert_eq!((world.counts(), world.both(&(contact, entity), "Title")), ([1, 1], ["Clerk"; 2].map(Into::into)));
}

#[tokio::test]
async fn a_one_way_sync_writes_nothing_to_its_source() {
    let mut world = World::new().await;
    world.set("direction = \"to_right\"\ndeletes = \"propagate\"");
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    world.sync().await;
    let entity = world.mdm.lock().all("Individual").remove(0)["Id"].clone();
    world.mdm.lock().edit(&entity, &[("Title", "Manager")]);
    world.mdm.lock().add("Individual", &[("LastName", "Roe")]);
    world.sync().await;
    world.mdm.lock().delete(&entity);
    world.sync().await;
    assert_eq!(world.sent(), [0, 1]);
}

#[tokio::test]
async fn two_refused_id_writes_do_not_keep_retrying_each_other() {
    let world = matching(r#"[["Email"]]"#).await;
    on_both(&world, &[("Title", "Bad")], &[("Title", "Bad")]);
    world.refuse_title("Bad");
    world.mdm.lock().rule = Some(Box::new(|_| Some(("147", "refused".into()))));
    assert_eq!(world.sync_and_park().await.len(), 2);
    world.succeed(&["replay", "--all"]).await;
    assert_eq!((world.sync_and_park().await.len(), world.sent()), (2, [2, 2]));
}

#[tokio::test]
async fn hundreds_with_one_placeholder_key_all_park() {
    let world = matching(r#"[["Email"]]"#).await;
    on_both(&world, &[], &[]);
    (0..500).for_each(|_| drop(world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Email", "lee@example.com")])));
    assert_eq!(world.sync_and_park().await.len(), 502);
    assert_eq!(world.sent(), [0, 0]);
}

#[tokio::test]
async fn a_link_field_that_names_a_merges_loser_leads_to_the_winner() {
    let world = World::new().await;
    let [winner, loser] = [0; 2].map(|_| world.mdm.lock().add("Individual", &[("LastName", "Lee")]));
    world.mdm.lock().merge(&winner, &loser);
    let contact = world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Reltio_Id__c", &loser)]);
    world.sync().await;
    assert_eq!((world.counts(), &world.left(&contact)["Reltio_Id__c"]), ([1, 1], &winner));
}

#[tokio::test]
async fn a_matched_pair_is_read_once() {
    let mut world = matching(r#"[["Email"]]"#).await;
    // A poll or a sweep beside the load would add reads of its own.
    world.profile = world.profile.replace(crate::world::FAST, "");
    let day = std::time::Duration::from_secs(86_400);
    (world.crm.lock().backdate, world.mdm.lock().backdate) = (day, day);
    for email in (0..4000).map(|number| format!("{number}@example.com")) {
        on_both(&world, &[("Email", &email)], &[("Email", &email)]);
    }
    let reads = std::sync::Arc::new(parking_lot::Mutex::new(0));
    let counted = reads.clone();
    world.crm.set_weather(move |request| {
        let ids = serde_json::from_slice::<serde_json::Value>(&request.body)
            .ok()
            .and_then(|it| it["ids"].as_array().map(Vec::len));
        *counted.lock() += ids.unwrap_or(0);
        None
    });
    world.sync().await;
    assert_eq!((world.counts(), world.sent()), ([4000; 2], [4000; 2]));
    assert!((4000..5000).contains(&*reads.lock()), "{reads:?}");
}

#[tokio::test]
async fn a_link_field_that_is_cleared_is_written_again() {
    let world = World::new().await;
    let pair = world.linked().await;
    world.crm.lock().edit(&pair.0, &[("Reltio_Id__c", "")]);
    world.sync().await;
    assert_eq!((world.left(&pair.0)["Reltio_Id__c"].clone(), world.counts()), (pair.1, [1, 1]));
}
