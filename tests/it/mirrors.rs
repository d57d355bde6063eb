//! One-way syncs that keep no links.

use std::time::Duration;

use serde_json::json;
use tandem_sync::sandbox::{Mishap, Person};
use wiremock::ResponseTemplate;

use crate::shop::{BY_STAMP, Shop};
use crate::world::{World, client, eventually, terminate};

fn mirror(world: &mut World, direction: &str) {
    world.replace("match = []", &format!("mode = \"mirror\"\ndirection = \"{direction}\""));
}

#[tokio::test]
async fn into_reltio_it_sends_an_edit_and_a_clear_and_nothing_comes_back() {
    let mut world = World::new().await;
    mirror(&mut world, "to_right");
    let contact = world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Title", "Clerk"), ("Department", "Sales")]);
    world.mdm.lock().add("Individual", &[("LastName", "Kim")]);
    world.sync().await;
    assert_eq!((world.counts(), world.sent()), ([1, 2], [0, 1]));

    world.crm.lock().edit(&contact, &[("Title", "Boss"), ("Department", "")]);
    world.sync().await;
    let copy = world.mdm.lock().all("Individual").into_iter().find(|it| it["LastName"] == "Lee").unwrap();
    assert_eq!((&*copy["Title"], copy.get("Department")), ("Boss", None));
    assert_eq!(world.counts(), [1, 2]);
    world.succeed(&["verify"]).await;
    assert_eq!(world.report(&["explain", "contacts", &contact]).await["pairs"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn into_salesforce_verify_finds_what_strayed_and_a_repair_restores_it() {
    let mut world = World::new().await;
    mirror(&mut world, "to_left");
    for name in ["Lee", "Kim", "Roy"] {
        world.mdm.lock().add("Individual", &[("LastName", name), ("Title", "Clerk")]);
    }
    world.sync().await;
    let copies = world.crm.lock().all("Contact");
    world.crm.lock().edit(&copies[0]["Id"], &[("Title", "Strayed")]);
    world.crm.lock().purge(&copies[1]["Id"]);
    assert_eq!(world.report(&["verify"]).await["differences"].as_array().unwrap().len(), 2);

    world.cli(&["verify", "--repair"]).await;
    world.sync().await;
    let titles: Vec<String> = world.crm.lock().all("Contact").iter().map(|it| it["Title"].clone()).collect();
    assert_eq!(titles, ["Clerk"; 3]);
    world.succeed(&["verify"]).await;
}

#[tokio::test]
async fn a_refusal_and_a_delete_wait_for_a_person() {
    let mut world = World::new().await;
    mirror(&mut world, "to_left");
    world.refuse_title("Bad");
    let entity = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", "Bad")]);
    assert_eq!(world.sync_and_park().await, ["FIELD_CUSTOM_VALIDATION_EXCEPTION"]);
    world.mdm.lock().edit(&entity, &[("Title", "Good")]);
    world.sync().await;
    assert_eq!(world.counts(), [1, 1]);

    world.mdm.lock().delete(&entity);
    assert_eq!(world.sync_and_park().await, ["DELETED"]);
    assert_eq!(world.counts(), [1, 0]);
    world.replay(&entity, &[]).await;
    world.sync().await;
    assert_eq!(world.counts(), [0, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_and_lost_replies_lose_and_double_nothing() {
    let mut world = World::new().await;
    mirror(&mut world, "to_right");
    world.profile = world.profile.replace("retry.call.delay", "batch_size = 20\nretry.call.delay");
    let add = |number| world.crm.lock().add("Contact", &Person::numbered(number).as_contact());
    let contacts: Vec<String> = (0..1500).map(add).collect();
    world.mdm.set_latency(Duration::from_millis(10));
    let calls = std::sync::atomic::AtomicU32::new(0);
    world.mdm.set_weather(move |request| {
        let is_due = request.is_write && calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed).is_multiple_of(20);
        is_due.then_some(Mishap::LoseReply)
    });
    for round in 0..6 {
        let (mut run, sent) = (world.start().await, world.sent());
        contacts.iter().step_by(7).for_each(|id| world.crm.lock().edit(id, &[("Title", &format!("Round {round}"))]));
        eventually("some writes", async || world.sent()[1] > sent[1] + 100).await;
        run.kill().await.unwrap();
    }
    world.mdm.set_weather(|_| None);
    world.sync().await;
    assert_eq!(world.counts(), [1500, 1500]);
    world.succeed(&["verify"]).await;
}

#[tokio::test]
async fn a_record_that_cannot_be_read_by_id_is_retried_after_a_restart() {
    let (mut world, shop) = Shop::beside_crm(&format!("{BY_STAMP}\nread = false")).await;
    mirror(&mut world, "to_left");
    world.replace(r#"object = "Contact""#, r#"object = "Contact", link_field = "Reltio_Id__c""#);
    world.refuse_title("Bad");
    shop.lock().put(json!({ "id": "a", "name": "Lee", "job": { "title": "Bad" } }));
    world.sync_and_park().await;
    world.crm.lock().rule = None;
    shop.intercept(|_, _| {
        Some(ResponseTemplate::new(200).set_body_json(json!({ "data": [], "meta": { "then": null } })))
    });
    world.replay("a", &[]).await;
    world.sync().await;
    assert_eq!(world.crm.lock().all("Contact")[0]["Title"], "Bad");
    assert_eq!(shop.calls("GET").await.iter().filter(|it| it.url.path() != "/items").count(), 0);
}

#[tokio::test]
async fn into_a_rest_api_a_change_that_is_polled_again_is_sent_once() {
    let (mut world, shop) = Shop::beside_crm(&format!("{BY_STAMP}\ncreate = {{ by = \"id\" }}")).await;
    mirror(&mut world, "to_right");
    let (run, contact) = (world.start().await, world.crm.lock().add("Contact", &[("LastName", "Lee")]));
    for (count, name) in [(1, "Lee"), (2, "Kim"), (3, "Lee")] {
        world.crm.lock().edit(&contact, &[("LastName", name)]);
        eventually("the copy", async || shop.values("name") == [name]).await;
        let polls = world.crm.traffic().calls;
        eventually("more polls", async || world.crm.traffic().calls > polls + 4).await;
        assert_eq!(shop.calls("POST").await.len(), count);
    }
    terminate(run).await;
}

#[tokio::test]
async fn what_a_mirror_cannot_do_is_refused_by_name() {
    let cases = [
        ("direction = \"to_left\"", "", "goes one way"),
        ("fields = [", "match = []\nfields = [", "match"),
        ("fields = [", "conflict = \"left\"\nfields = [", "conflict"),
        (", link_field = \"Reltio_Id__c\"", "", "upserts by a key"),
    ];
    for (old, new, message) in cases {
        let mut world = World::new().await;
        mirror(&mut world, "to_left");
        world.replace(old, new);
        let ran = world.cli(&["run", "--once"]).await;
        assert!(ran.code == 2 && ran.stderr.contains(message), "{ran:?}");
    }
}

#[tokio::test]
async fn a_notice_from_the_target_and_a_resync_write_nothing_to_the_source() {
    let (mut world, shop) = Shop::beside_crm(&format!("{BY_STAMP}\ncreate = {{ by = \"id\" }}")).await;
    mirror(&mut world, "to_right");
    let contact = world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    world.sync().await;
    shop.lock().edit(&contact, json!({ "name": "Strayed" }));
    world.succeed(&["resync", "items", &contact]).await;
    world.sync().await;
    assert_eq!((shop.values("name"), world.sent()[0]), (vec![json!("Lee")], 0));
}

#[tokio::test]
async fn a_record_that_was_purged_before_it_was_read_counts_as_deleted() {
    let mut world = World::new().await;
    mirror(&mut world, "to_right");
    let contact = world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    world.sync().await;
    world.crm.lock().delete(&contact);
    world.crm.lock().purge(&contact);
    let _run = world.start().await;
    eventually("the question", async || world.failures().await.iter().any(|it| it["code"] == "DELETED")).await;
}

#[tokio::test]
async fn a_write_that_is_answered_later_is_sent_again_only_if_its_record_has_changed() {
    let answers = r#"answers = { token = "/uuid", status = "/status", ok = "OK" }"#;
    let create = r#"create = { by = "id", with = { uuid = "{token}" } }"#;
    let (mut world, shop) = Shop::beside_crm(&format!("{BY_STAMP}\n{create}\n{answers}")).await;
    mirror(&mut world, "to_right");
    world.replace("kind = \"rest\"", "kind = \"rest\"\nwebhook = { token = \"hook\" }");
    let (run, contact) = (world.start().await, world.crm.lock().add("Contact", &[("LastName", "Lee")]));
    let polled = async || {
        let polls = world.crm.traffic().calls;
        eventually("more polls", async || world.crm.traffic().calls > polls + 8).await;
    };
    for name in ["Lee", "Kim"] {
        eventually("the write", async || shop.values("name") == [name]).await;
        world.crm.lock().edit(&contact, &[("LastName", "Kim")]);
        polled().await;
        let client = client();
        let answer = client.post(format!("{}/answers/acme/shop/items?token=hook", world.address()));
        let reply = answer.json(&json!({ "uuid": shop.values("uuid")[0], "status": "OK" })).send().await;
        assert_eq!(reply.unwrap().status(), 200);
    }
    polled().await;
    terminate(run).await;
    assert_eq!(shop.calls("POST").await.len(), 2);
}
