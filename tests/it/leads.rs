//! Leads and Contacts that share one entity type.

use crate::world::{World, eventually, terminate};

const LEADS: &str = r#"
[syncs.leads]
left = { system = "crm", object = "Lead", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Individual", source = "Salesforce" }
match = [["Email"]]
deletes = "propagate"
fields = [
  { left = "LastName", right = "LastName" },
  { left = "Email", right = "Email" },
  { left = "Title", right = "Title" },
]
"#;

async fn with_leads() -> World {
    let mut world = World::new().await;
    world.replace("match = []", r#"match = [["Email"]]"#);
    world.profile += LEADS;
    world
}

fn person(email: &str) -> [(&str, &str); 3] {
    [("LastName", "Lee"), ("Email", email), ("Title", "Clerk")]
}

/// Leads, Contacts and entities.
fn counts(world: &World) -> [usize; 3] {
    let leads = world.crm.lock().count("Lead");
    [leads, world.counts()[0], world.counts()[1]]
}

/// Gives the Lead, and its Contact with their entity.
async fn converted(world: &World) -> (String, (String, String)) {
    let lead = world.crm.lock().add("Lead", &person("lee@example.com"));
    world.sync().await;
    let contact = world.crm.lock().convert(&lead);
    world.sync().await;
    let entity = world.left(&lead)["Reltio_Id__c"].clone();
    (lead, (contact, entity))
}

#[tokio::test]
async fn nobody_becomes_a_lead_and_only_a_stranger_becomes_a_contact() {
    let world = with_leads().await;
    for (email, object, has_entity) in
        [("a", "Lead", true), ("b", "Lead", false), ("c", "Contact", true), ("d", "Contact", false), ("e", "", true)]
    {
        let email = format!("{email}@example.com");
        (!object.is_empty()).then(|| world.crm.lock().add(object, &person(&email)));
        has_entity.then(|| world.mdm.lock().add("Individual", &person(&email)));
    }
    let plan = world.report(&["plan"]).await;
    let actions = plan["syncs"].as_array().unwrap().iter().flat_map(|sync| sync["actions"].as_array().unwrap());
    let creates = actions.filter(|it| it["action"] == "create" && it["system"] == "crm");
    assert_eq!(creates.map(|it| format!("{} {}", it["object"], it["count"])).collect::<Vec<_>>(), [r#""Contact" 1"#]);

    for _ in 0..2 {
        world.sync().await;
        world.succeed(&["verify"]).await;
        assert_eq!(counts(&world), [2, 3, 5]);
        std::fs::remove_dir_all(world.path("state")).unwrap();
    }
}

#[tokio::test]
async fn a_lead_and_a_contact_that_arrive_together_share_one_entity() {
    let world = with_leads().await;
    world.mdm.lock().index_lag = std::time::Duration::from_secs(3600);
    for number in 0..30 {
        let email = format!("{number}@example.com");
        for object in ["Lead", "Contact"] {
            world.crm.lock().add(object, &person(&email));
        }
    }
    world.sync().await;
    assert_eq!(counts(&world), [30, 30, 30]);
}

#[tokio::test]
async fn a_converted_leads_link_moves_to_its_contact_and_its_values_undo_no_clear() {
    let world = with_leads().await;
    let (lead, pair) = converted(&world).await;
    world.crm.lock().edit(&pair.0, &[("Title", "")]);
    world.sync().await;
    assert_eq!((world.both(&pair, "Title"), world.conflicts().await), ([""; 2].map(Into::into), serde_json::json!([])));
    world.mdm.lock().edit(&pair.1, &[("Title", "Manager")]);
    world.sync().await;
    assert_eq!((counts(&world), world.both(&pair, "Title")), ([1, 1, 1], ["Manager"; 2].map(Into::into)));
    assert_eq!(world.left(&lead)["Title"], "Clerk");
}

#[tokio::test]
async fn a_conversion_closes_the_failure_of_a_change_to_the_lead() {
    let world = with_leads().await;
    let lead = world.crm.lock().add("Lead", &person("lee@example.com"));
    world.sync().await;
    world.refuse_title("Boss");
    world.mdm.lock().edit(&world.left(&lead)["Reltio_Id__c"], &[("Title", "Boss")]);
    assert_eq!(world.sync_and_park().await, ["FIELD_CUSTOM_VALIDATION_EXCEPTION"]);
    world.crm.lock().convert(&lead);
    world.cli(&["run", "--once"]).await;
    assert!(world.failures().await.iter().all(|failure| failure["sync"] != "leads"));
}

#[tokio::test]
async fn a_returning_lead_follows_an_entity_whose_link_field_a_converted_one_holds() {
    let world = with_leads().await;
    let (_, (_, entity)) = converted(&world).await;
    let again = world.crm.lock().add("Lead", &[("LastName", "Lee"), ("Email", "lee@example.com")]);
    world.sync().await;
    world.mdm.lock().merge(&entity, &world.left(&again)["Reltio_Id__c"]);
    world.sync().await;
    assert_eq!(world.left(&again)["Title"], "Clerk");
    world.succeed(&["verify"]).await;
}

#[tokio::test]
async fn while_the_leads_cannot_run_a_new_entity_waits_and_contacts_still_sync() {
    let mut world = with_leads().await;
    world.replace("retry.call.delay", "retry.transaction.period = \"200ms\"\nretry.call.delay");
    let sound = world.profile.clone();
    world.replace(r#"object = "Lead""#, r#"object = "Lead", only = { Staus = ["Open"] }"#);
    world.crm.lock().add("Lead", &person("lead@example.com"));
    world.crm.lock().add("Contact", &person("contact@example.com"));
    for email in ["lead@example.com", "stranger@example.com"] {
        world.mdm.lock().add("Individual", &person(email));
    }
    let waiting = async |world: &World| world.report(&["failures", "list", "--retrying"]).await.to_string();
    let run = world.start().await;
    let is_at_rest =
        async || waiting(&world).await.matches("WAITING_FOR_SYNC").count() == 2 && counts(&world) == [1, 1, 3];
    eventually("two to wait", is_at_rest).await;
    assert!(world.failures().await.is_empty());
    world.profile = sound;
    eventually("them to follow", async || world.cli(&["verify"]).await.code == 0 && waiting(&world).await == "[]")
        .await;
    terminate(run).await;
    assert_eq!(counts(&world), [1, 2, 3]);
}

#[tokio::test]
async fn the_people_of_two_lead_syncs_become_no_contacts() {
    let mut world = with_leads().await;
    let only = |title: &str| format!(r#"object = "Lead", only = {{ Title = ["{title}"] }}"#);
    world.replace(r#"object = "Lead""#, &only("Clerk"));
    world.profile += &LEADS.replace("syncs.leads", "syncs.bosses").replace(r#"object = "Lead""#, &only("Boss"));
    world.crm.lock().add("Lead", &person("clerk@example.com"));
    world.crm.lock().add("Lead", &[("LastName", "Kim"), ("Email", "boss@example.com"), ("Title", "Boss")]);
    for _ in 0..2 {
        world.sync().await;
    }
    assert_eq!(counts(&world), [2, 0, 2]);
}

#[tokio::test]
async fn an_entity_that_a_lead_passes_over_for_a_better_match_becomes_a_contact() {
    let mut world = with_leads().await;
    world.profile = world.profile.replace(r#"[["Email"]]"#, r#"[["Email"], ["LastName"]]"#);
    world.crm.lock().add("Lead", &person("lee@example.com"));
    for email in ["lee@example.com", "another.lee@example.com"] {
        world.mdm.lock().add("Individual", &person(email));
    }
    world.sync().await;
    assert_eq!(counts(&world), [1, 1, 2]);
}

#[tokio::test]
async fn entities_wait_for_a_lead_that_could_be_either_and_the_one_not_chosen_becomes_a_contact() {
    let world = with_leads().await;
    let lead = world.crm.lock().add("Lead", &person("lee@example.com"));
    let [chosen, other] = [(); 2].map(|()| world.mdm.lock().add("Individual", &person("lee@example.com")));
    world.sync_and_park().await;
    let waiting = world.report(&["failures", "list", "--retrying"]).await.to_string();
    assert_eq!((waiting.matches(&format!("waits for {lead} to")).count(), counts(&world)), (2, [1, 0, 2]));

    world.replay(&lead, &["--link", &chosen]).await;
    world.sync().await;
    assert_eq!(counts(&world), [1, 1, 2]);
    assert_eq!(world.crm.lock().all("Contact")[0]["Reltio_Id__c"], other);
}

#[tokio::test]
async fn entities_that_wait_for_a_lead_become_contacts_once_it_is_deleted() {
    let world = with_leads().await;
    let lead = world.crm.lock().add("Lead", &person("lee@example.com"));
    (0..2).for_each(|_| drop(world.mdm.lock().add("Individual", &person("lee@example.com"))));
    world.sync_and_park().await;
    world.crm.lock().delete(&lead);
    world.sync().await;
    assert_eq!(counts(&world), [0, 2, 2]);
}

#[tokio::test]
async fn a_clear_of_a_one_way_field_leaves_another_records_value() {
    let mut world = with_leads().await;
    world.profile = world.profile.replace(r#"right = "Title" }"#, r#"right = "Title", direction = "to_right" }"#);
    world.crm.lock().add("Lead", &person("lee@example.com"));
    world.sync().await;
    let contact =
        world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Email", "lee@example.com"), ("Title", "Boss")]);
    world.sync().await;
    world.crm.lock().edit(&contact, &[("Title", "")]);
    world.sync().await;
    assert_eq!(world.right(&world.left(&contact)["Reltio_Id__c"])["Title"], "Clerk");
}
