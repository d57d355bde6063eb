//! The main job: changes cross once, exactly, and through trouble.

use std::time::Duration;

use serde_json::json;
use tandem_sync::sandbox::salesforce::Field;
use tandem_sync::sandbox::{Fields, Mishap, Person};

use crate::world::{World, eventually, terminate, text};

const LONG_AGO: Duration = Duration::from_secs(86_400 * 900);

#[tokio::test]
async fn a_first_load_goes_both_ways_and_leaves_each_side_holding_the_others_id() {
    let world = World::new().await;
    (world.crm.lock().backdate, world.mdm.lock().backdate, world.crm.lock().page_size) = (LONG_AGO, LONG_AGO, 300);
    for number in 0..700 {
        world.crm.lock().add("Contact", &Person::numbered(number).as_contact());
        world.mdm.lock().add("Individual", &Person::numbered(1000 + number).as_individual());
    }
    (world.crm.lock().backdate, world.mdm.lock().backdate) = Default::default();
    world.sync().await;

    assert_eq!((world.counts(), world.sent()), ([1400, 1400], [1400, 1400]));
    let contacts = world.crm.lock().all("Contact");
    for contact in contacts {
        let entity = world.right(&contact["Reltio_Id__c"]);
        assert_eq!([&entity["Live"], &entity["Email"]], [&contact["Id"], &contact["Email"]]);
    }
    world.sync().await;
    assert_eq!(world.sent(), [1400, 1400]);
}

#[tokio::test]
async fn an_edit_is_one_write_of_its_own_field_and_is_never_echoed() {
    let world = World::new().await;
    let pair = world.linked().await;
    let [crm, mdm] = world.sent();
    world.crm.set_weather(|request| {
        request.is_write.then(|| assert!(!String::from_utf8_lossy(&request.body).contains("Lee"))).and(None)
    });
    world.crm.lock().edit(&pair.0, &[("Title", "Manager")]);
    world.sync().await;
    assert_eq!((world.both(&pair, "Title"), world.sent()), (["Manager"; 2].map(Into::into), [crm, mdm + 1]));
    world.mdm.lock().edit(&pair.1, &[("Title", "Director")]);
    world.sync().await;
    assert_eq!((world.both(&pair, "Title"), world.sent()), (["Director"; 2].map(Into::into), [crm + 1, mdm + 1]));
}

#[tokio::test]
async fn values_arrive_as_they_left() {
    let mut world = World::new().await;
    for (left, right) in
        [("Description", "Notes"), ("Birthdate", "DoB"), ("Score__c", "Score"), ("Last_Seen__c", "LastSeen")]
    {
        world.map(&format!(r#"{{ left = "{left}", right = "{right}" }}"#));
    }
    let long = "long ".repeat(20_000) + "text";
    for notes in
        ["null", "007", "O'Neil \\ \"x\"", "Köln € 東京 🙂", "two\r\nlines", "{{ 1 + 1 }}", "<b>&amp;", "=1+1", &long]
    {
        let contact = [
            ("Description", notes),
            ("Birthdate", "1969-12-31"),
            ("Score__c", "1.23456789012E10"),
            ("Last_Seen__c", "2026-01-01T01:00:00+05:30"),
        ];
        world.crm.lock().add("Contact", &[&contact[..], &[("LastName", "left")]].concat());
        world
            .mdm
            .lock()
            .add("Individual", &[("LastName", "right"), ("Notes", notes), ("DoB", "2000-02-29"), ("Score", "0.10")]);
    }
    world.sync().await;

    let contacts = world.crm.lock().all("Contact");
    assert_eq!(contacts.len(), 18);
    for contact in contacts {
        let entity = world.right(&contact["Reltio_Id__c"]);
        assert_eq!([&entity["Notes"], &entity["DoB"]], [&contact["Description"], &contact["Birthdate"]]);
        match contact["LastName"].as_str() {
            "left" => {
                assert_eq!([&entity["Score"], &entity["LastSeen"]], ["12345678901.2", "2025-12-31T19:30:00.000Z"])
            }
            _ => assert_eq!([&entity["Score"], &contact["Score__c"]], ["0.10", "0.1"]),
        }
    }
}

#[tokio::test]
async fn what_a_system_normalises_does_not_flow_back_but_a_triggers_edit_does() {
    let world = World::new().await;
    world.crm.lock().trigger =
        Some(Box::new(|row: &Fields| [("Department".into(), format!("Office of the {}", row["Title"]))].into()));
    let id =
        world.mdm.lock().add("Individual", &[("LastName", " Lee "), ("Email", "Ann@Example.COM"), ("Title", "Clerk")]);
    world.sync().await;
    let entity = world.right(&id);
    assert_eq!(
        [&entity["LastName"], &entity["Email"], &entity["Department"]],
        [" Lee ", "Ann@Example.COM", "Office of the Clerk"]
    );
}

#[tokio::test]
async fn a_clear_that_uncovers_another_sources_value_is_recorded_and_undone() {
    let world = World::new().await;
    let pair = world.linked().await;
    world.mdm.lock().edit(&pair.1, &[("Title", "Manager")]);
    world.sync().await;
    world.crm.lock().edit(&pair.0, &[("Title", "")]);
    world.sync().await;
    assert_eq!(world.both(&pair, "Title"), ["Manager"; 2]);
    assert_eq!(world.conflicts().await, json!([["Manager", null]]));
}

#[tokio::test]
async fn a_value_can_go_back_to_one_that_our_crosswalk_still_holds() {
    let world = World::new().await;
    let pair = world.linked().await;
    world.mdm.lock().edit(&pair.1, &[("Title", "Manager")]);
    world.sync().await;
    world.crm.lock().edit(&pair.0, &[("Title", "Clerk")]);
    world.sync().await;
    assert_eq!(world.both(&pair, "Title"), ["Clerk"; 2]);
}

#[tokio::test]
async fn a_change_that_shows_up_behind_the_checkpoint_is_found() {
    let mut world = World::new().await;
    world.profile = world.profile.replace(r#"look_back = "2s""#, r#"look_back = "6s""#);
    let run = world.start().await;
    // So many changes at once that polls stop overlapping, and only the sweep can find it.
    (0..150).for_each(|number| drop(world.crm.lock().add("Contact", &Person::numbered(number).as_contact())));
    eventually("the first changes", async || world.counts() == [150, 150]).await;
    {
        let mut crm = world.crm.lock();
        crm.backdate = Duration::from_secs(4);
        crm.add("Contact", &[("LastName", "Late")]);
        crm.backdate = Duration::ZERO;
    }
    eventually("the late one", async || world.counts() == [151, 151]).await;
    terminate(run).await;
}

#[tokio::test]
async fn a_value_that_the_target_cannot_hold_parks_and_names_the_field() {
    let mut world = World::new().await;
    world.map(r#"{ left = "Birthdate", right = "Notes" }"#);
    let pair = world.linked().await;
    world.mdm.lock().edit(&pair.1, &[("Notes", "01/02/2024"), ("Title", "Manager")]);
    assert_eq!(world.sync_and_park().await, ["INVALID_VALUE"]);
    assert!(text(&world.failures().await[0]["message"]).starts_with("Birthdate takes a date"));
    assert_eq!(world.both(&pair, "Title"), ["Manager"; 2], "the other field is not held up");
    world.mdm.lock().edit(&pair.1, &[("Notes", "2024-01-02")]);
    world.sync().await;
    assert_eq!(world.left(&pair.0)["Birthdate"], "2024-01-02");
}

#[tokio::test]
async fn a_batch_that_one_record_spoils_is_split_until_that_record_is_alone() {
    for (status, is_parked) in [(400, true), (500, false)] {
        let world = World::new().await;
        for number in 0..100 {
            world.crm.lock().add("Contact", &[("LastName", if number == 37 { "poison" } else { "Lee" })]);
        }
        let is_spoilt = |body: &[u8]| String::from_utf8_lossy(body).contains("poison");
        world.mdm.set_weather(move |request| is_spoilt(&request.body).then_some(Mishap::Refuse(status)));
        assert_eq!(world.sync_and_park().await.len(), usize::from(is_parked));
        assert_eq!(world.counts(), [100, 99]);
        assert_eq!(
            world.report(&["failures", "list", "--retrying"]).await.as_array().unwrap().len(),
            usize::from(!is_parked)
        );
        assert!(world.mdm.traffic().write_calls < 25, "{:?}", world.mdm.traffic());
    }
}

#[tokio::test]
async fn an_outage_pauses_counts_nothing_and_keeps_reading_the_other_side() {
    let mut world = World::new().await;
    world.profile = world.profile.replace("retry.call.delay", "retry.transaction.count = 0\nretry.call.delay");
    let run = world.start().await;
    world.crm.lock().add("Contact", &[("LastName", "First")]);
    eventually("a first record", async || world.counts() == [1, 1]).await;
    world.mdm.set_weather(|_| Some(Mishap::Refuse(503)));
    (0..20).for_each(|_| drop(world.crm.lock().add("Contact", &[("LastName", "Lee")])));
    eventually("a pause, with the changes stored", async || {
        let tenant = &world.report(&["status"]).await["tenants"][0];
        tenant["systems"][1]["state"] == "paused" && tenant["syncs"][0]["pending"].as_u64() >= Some(20)
    })
    .await;
    world.mdm.set_weather(|_| None);
    eventually("the changes", async || world.counts() == [21, 21]).await;
    assert_eq!(world.failures().await.len(), 0);
    terminate(run).await;
}

#[tokio::test]
async fn the_quota_reserve_is_left_for_others() {
    let world = World::new().await;
    world.mdm.lock().add("Individual", &[("LastName", "Lee")]);
    (world.crm.lock().daily_limit, world.crm.lock().calls_used) = (1000, 850);
    let reason = text(&world.report(&["run", "--once"]).await["tenants"][0]["systems"][0]["reason"]);
    assert!(reason.starts_with("QUOTA_RESERVE"), "{reason}");
    assert_eq!(world.counts(), [0, 1]);
}

#[tokio::test]
async fn a_scan_that_keeps_losing_pages_still_reads_everything() {
    let world = World::new().await;
    for number in 0..2000 {
        let mut mdm = world.mdm.lock();
        mdm.backdate = LONG_AGO + Duration::from_secs(number);
        mdm.add("Individual", &[("LastName", "Lee")]);
        mdm.backdate = Duration::ZERO;
    }
    // Every fifth later page is lost, and the whole takes ten.
    let mut page = 0;
    world.mdm.set_weather(move |request| {
        let is_scan = request.path.ends_with("entities/_scan");
        page += u32::from(is_scan && !request.body.is_empty());
        (is_scan && !request.body.is_empty() && page % 5 == 0).then_some(Mishap::LoseReply)
    });
    eventually("the load", async || world.cli(&["run", "--once"]).await.code == 0).await;
    assert_eq!(world.counts(), [2000, 2000]);
}

#[tokio::test]
async fn six_hundred_fields_overflow_no_url() {
    let mut world = World::new().await;
    for name in (0..600).map(|number| format!("A_Rather_Long_Custom_Field_Name_{number}__c")) {
        world.crm.lock().add_field("Contact", Field::new(&name, "string"));
        world.mdm.lock().add_attribute("Individual", &name, "String");
        world.map(&format!(r#"{{ left = "{name}", right = "{name}" }}"#));
    }
    let pair = world.linked().await;
    world.crm.lock().edit(&pair.0, &[("A_Rather_Long_Custom_Field_Name_599__c", "last")]);
    world.sync().await;
    assert_eq!(world.both(&pair, "A_Rather_Long_Custom_Field_Name_599__c"), ["last"; 2]);
}

#[tokio::test]
async fn a_tenant_that_hangs_holds_up_no_other() {
    let (world, hung) = (World::new().await, World::new().await);
    hung.crm.set_weather(|_| Some(Mishap::Stall(Duration::from_secs(3600))));
    std::fs::write(world.path("profiles/aardvark.toml"), &hung.profile).unwrap();
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    let run = world.start().await;
    eventually("the healthy tenant", async || world.counts() == [1, 1]).await;
    terminate(run).await;
}

#[tokio::test]
async fn rows_that_overload_a_trigger_together_pass_in_smaller_batches() {
    for message in ["System.LimitException: Too many SOQL queries: 101", "System.NullPointerException"] {
        let world = World::new().await;
        (0..8).for_each(|_| drop(world.mdm.lock().add("Individual", &[("LastName", "Lee")])));
        let mut refusals = 0..8;
        world.crm.lock().rule =
            Some(Box::new(move |_| refusals.next().map(|_| ("CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY", message.into()))));
        world.sync().await;
        assert_eq!(world.counts(), [8, 8]);
    }
}

#[tokio::test]
async fn one_forbidden_entity_type_stops_no_other_sync() {
    let mut world = World::new().await;
    world.profile += &crate::world::CONTACTS
        .replace("contacts", "leads")
        .replace("Contact", "Lead")
        .replace("Individual", "Organization");
    world.profile.truncate(world.profile.rfind("fields = [").unwrap());
    world.profile += r#"fields = [{ left = "LastName", right = "Name" }]"#;
    world.mdm.set_weather(|request| {
        let asked = format!("{} {}", request.param("filter"), String::from_utf8_lossy(&request.body));
        asked.contains("Organization").then_some(Mishap::Refuse(403))
    });
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    assert_eq!(world.report(&["run", "--once"]).await["tenants"][0]["systems"][1]["state"], "ok");
    assert_eq!(world.counts(), [1, 1]);
}
