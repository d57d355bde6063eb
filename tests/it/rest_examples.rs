//! Each rule of the example profiles, and with them webhooks and delayed answers.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tandem_sync::profile::Profile;
use tandem_sync::retry::{CallBudget, Cause, Fault, Step, Then};
use tandem_sync::sandbox::salesforce::Field;
use tandem_sync::systems::call_policy;
use wiremock::ResponseTemplate;

use crate::shop::{BY_STAMP, Shop, body, header, ok};
use crate::world::{World, client, eventually, terminate, text};

const CALLBACK_TOKEN: &str = "from-the-target";

fn source(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("profiles/examples/{name}.toml")))
        .unwrap()
}

async fn example(name: &str) -> (World, Shop) {
    let (mut world, shop) = (World::new().await, Shop::start().await);
    world.profile = source(name).replace("\nauth =", "\npoll = \"100ms\"\nauth =");
    world.env.extend([
        ("API_URL", shop.server.uri()),
        ("API_TOKEN", "our-key".into()),
        ("CALLBACK_TOKEN", CALLBACK_TOKEN.into()),
    ]);
    let fields = |names: &[(&str, &'static str)]| names.iter().map(|(name, kind)| Field::new(name, kind)).collect();
    let mut org = world.crm.lock();
    org.add_object("Order", "801", fields(&[("OrderNumber", "string"), ("TotalAmount", "currency")]));
    let order = [("Name", "string"), ("Amount__c", "currency"), ("Status__c", "int"), ("Buyer__c", "string")];
    org.add_object(
        "Purchase_Order__c",
        "a01",
        fields(&[&order[..], &[("Message__c", "string"), ("Portal_Number__c", "string")]].concat()),
    );
    org.add_object("Confirmation__c", "a02", vec![Field { required: true, ..Field::new("Name", "string") }]);
    drop(org);
    world.profile = world.profile.replace("Portal_Id__c", "Reltio_Id__c");
    (world, shop)
}

async fn post(world: &World, path: &str, headers: &[(&str, &str)], body: &Json) -> u16 {
    let request = client().post(format!("{}{path}", world.address())).json(body);
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

async fn answer(world: &World, system: &str, body: Json) {
    assert_eq!(post(world, &format!("/answers/acme/{system}?token={CALLBACK_TOKEN}"), &[], &body).await, 200);
}

async fn waiting(world: &World) -> Vec<String> {
    world
        .report(&["failures", "list", "--retrying"])
        .await
        .as_array()
        .unwrap()
        .iter()
        .map(|it| text(&it["code"]))
        .collect()
}

/// The waits of the call layer, and what follows them, for a call to the example's REST API.
fn decision(name: &str, method: &str, fault: Fault) -> (Vec<u64>, Then) {
    let profile = Profile::parse(Path::new("acme.toml"), source(name)).unwrap();
    let (policy, fault) = (call_policy(&profile.systems[1]), Fault { method: Some(method.into()), ..fault });
    let (mut budget, mut waits) = (CallBudget::default(), Vec::new());
    loop {
        match policy.after(&fault, true, &mut budget, 0.5) {
            Step::Again(wait) => waits.push(wait.as_secs()),
            Step::GiveUp(then) => return (waits, then),
            Step::InDoubt => unreachable!(),
        }
    }
}

fn status(status: u16) -> Fault {
    Fault { status: Some(status), ..Fault::new(Cause::Refused, format!("HTTP_{status}"), "") }
}

#[tokio::test]
async fn order_fulfilment_accepts_retries_or_queues_by_status() {
    let (world, shop) = example("order-fulfilment").await;
    let accepted = [200, 201, 202, 203, 204, 205, 206, 302];
    let retried = [408, 426, 440, 444, 500, 502, 503, 504, 520, 522, 523, 524, 525];
    let queued = [207, 301, 400, 401, 403, 404, 409, 422, 429, 501, 521];
    shop.intercept(|_, request| Some(ResponseTemplate::new(body(request)["number"].as_str()?.parse::<u16>().unwrap())));
    let all = accepted.iter().chain(&retried).chain(&queued);
    all.for_each(|status| drop(world.crm.lock().add("Order", &[("OrderNumber", &status.to_string())])));
    let sorted = |mut codes: Vec<String>| {
        codes.sort();
        codes
    };
    let codes = |statuses: &[u16]| statuses.iter().map(|status| format!("HTTP_{status}")).collect::<Vec<_>>();
    assert_eq!(sorted(world.sync_and_park().await), codes(&queued));
    assert!(world.failures().await.iter().all(|failure| failure["queue"] == "order-fallout"));
    assert_eq!(
        sorted(waiting(&world).await),
        [vec!["AWAITING_ANSWER".into(); accepted.len()], codes(&retried)].concat()
    );
}

#[test]
fn order_fulfilment_offers_four_policies() {
    let text = source("order-fulfilment").replace("\ntransaction =", "\n# transaction =");
    let waits = text.lines().filter(|line| line.starts_with("# transaction")).map(|line| {
        let profile = Profile::parse(Path::new("acme.toml"), text.replace(line, &line[2..])).unwrap();
        [1, 2, 5, 1000].map(|failed| {
            profile.syncs[0].sides.right.schedule.wait_after(failed).map_or(0, |wait| wait.as_secs() / 60)
        })
    });
    assert_eq!(waits.collect::<Vec<_>>(), [[5, 5, 5, 0], [1, 10, 0, 0], [5, 5, 5, 5], [0, 0, 0, 0]]);
}

#[tokio::test]
async fn an_order_waits_through_a_restart_and_a_late_answer_closes_its_failure() {
    let (mut world, shop) = example("order-fulfilment").await;
    world.replace("answers = {", r#"answers = { timeout = "3s","#);
    world.crm.lock().add("Order", &[("OrderNumber", "7"), ("TotalAmount", "12.50")]);
    world.cli(&["run", "--once"]).await;
    let token = body(&shop.calls("POST").await[0])["requestId"].clone();
    let run = world.start().await;
    answer(&world, "fulfilment", json!({ "requestId": token, "state": "RUNNING" })).await;
    answer(&world, "fulfilment", json!({ "requestId": "nobody's", "state": "COMPLETED" })).await;
    let done = json!({ "requestId": token, "state": "COMPLETED" });
    assert_eq!(post(&world, "/answers/acme/fulfilment", &[("Authorization", "Bearer wrong")], &done).await, 401);
    eventually("the timeout", async || world.failures().await.first().is_some_and(|it| it["code"] == "ANSWER_TIMEOUT"))
        .await;
    for _ in 0..2 {
        answer(&world, "fulfilment", done.clone()).await;
    }
    eventually("it to close", async || world.failures().await.is_empty()).await;
    terminate(run).await;
    world.sync().await;
    assert_eq!(shop.values("total"), [12.5]);
    assert!(std::fs::read_to_string(world.path("log")).unwrap().contains("no write is waiting for"));
}

#[test]
fn the_supplier_portal_resends_a_read_for_three_causes_and_a_write_for_one() {
    let (thrice, never) = ((vec![10; 3], Then::Park), (Vec::new(), Then::Park));
    let unconnected = || Fault::new(Cause::NotSent, "NOT_CONNECTED", "");
    for fault in [status(408), status(429), unconnected()] {
        assert_eq!(decision("supplier-portal", "GET", fault), thrice);
    }
    assert_eq!(decision("supplier-portal", "GET", status(503)), never);
    assert_eq!(decision("supplier-portal", "POST", unconnected()), thrice);
    for fault in [status(408), status(429), status(503), Fault::new(Cause::NoAnswer, "TIMEOUT", "")] {
        assert_eq!(decision("supplier-portal", "POST", fault), never);
    }
}

#[tokio::test]
async fn the_supplier_portal_tells_the_source_and_the_buyer_how_each_order_ended() {
    let (world, shop) = example("supplier-portal").await;
    shop.intercept(|_, request| match request.url.path() {
        "/confirmations" => Some(ok(json!([{ "id": 1, "changedAt": "2027-01-01T00:00:00Z", "text": "" }]))),
        "/confirmations/1" => Some(ok(json!({ "id": 1, "changedAt": "2027-01-01T00:00:00Z", "text": "" }))),
        _ => Some(ResponseTemplate::new(if body(request)["title"] == "Down" { 500 } else { 202 })),
    });
    let order = |name| world.crm.lock().add("Purchase_Order__c", &[("Name", name), ("Buyer__c", "ann")]);
    let (bolts, down) = (order("Bolts"), order("Down"));
    let run = world.start().await;
    let shown = |id: &str| {
        ["Status__c", "Message__c", "Portal_Number__c"].map(|it| world.left(id).remove(it).unwrap_or_default())
    };
    let tokens = async || {
        let sent = [shop.calls("POST").await, shop.calls("PUT").await].concat();
        sent.iter().map(body).filter(|it| it["title"] == "Bolts").map(|it| it["uuid"].clone()).collect::<Vec<_>>()
    };
    eventually("both to be sent", async || tokens().await.len() == 1 && shown(&down)[0] == "40").await;
    answer(
        &world,
        "portal",
        json!({ "uuid": tokens().await[0], "status": "ERROR", "Errors": [{ "message": "No such part" }] }),
    )
    .await;
    eventually("three failures", async || world.failures().await.len() == 3).await;
    assert_eq!(shown(&bolts), ["40", "No such part", ""]);
    let mut places: Vec<_> =
        world.failures().await.iter().map(|it| format!("{} {} {}", it["code"], it["queue"], it["assignee"])).collect();
    places.sort();
    let expected = [
        r#""ANSWER_ERROR" "buyers" "ann""#,
        r#""HTTP_500" "buyers" "ann""#,
        r#""REQUIRED_FIELD_MISSING" "purchasing" null"#,
    ];
    assert_eq!(places, expected);

    world.crm.lock().edit(&bolts, &[("Amount__c", "5")]);
    eventually("it to be sent again", async || tokens().await.len() == 2).await;
    world.crm.lock().edit(&bolts, &[("Amount__c", "6")]);
    answer(&world, "portal", json!({ "uuid": tokens().await[1], "status": "OK", "orderNumber": "PO-17" })).await;
    eventually("the number", async || shown(&bolts) == ["30", "", "PO-17"]).await;
    eventually("the edit that waited", async || tokens().await.len() == 3).await;
    assert_eq!(body(&shop.calls("PUT").await[0])["amount"], 6);
    assert_eq!(shop.calls("POST").await.len(), 3);
    terminate(run).await;
}

#[tokio::test]
async fn answers_can_be_pulled_under_the_targets_own_token_and_may_come_before_its_reply() {
    let object = r#"create = { token = "/job" }
[systems.shop.objects.items.answers]
token = "/job"
status = "/done"
ok = true
pull = { path = "/jobs?since={since}", stamp = "/at" }"#;
    let (mut world, shop) = Shop::beside_crm(object).await;
    world.set(r#"direction = "to_right""#);
    shop.intercept(|_, request| match request.url.path() {
        "/jobs" => {
            let at = jiff::Timestamp::now().to_string();
            Some(ok(json!([{ "job": "A", "done": true, "at": at }, { "job": "B", "done": false, "at": at }])))
        }
        _ => Some(ok(json!({ "job": body(request)["name"] })).set_delay(Duration::from_millis(400))),
    });
    ["A", "B"].iter().for_each(|name| drop(world.crm.lock().add("Contact", &[("LastName", name)])));
    let run = world.start().await;
    eventually("both answers", async || world.failures().await.len() == 1 && waiting(&world).await.is_empty()).await;
    assert_eq!((text(&world.failures().await[0]["code"]), shop.calls("POST").await.len()), ("ANSWER_ERROR".into(), 2));
    terminate(run).await;
}

#[test]
fn onboarding_takes_only_429_5xx_and_timeouts_for_transient() {
    for code in 300..600 {
        let then = if code == 429 || code >= 500 { Then::Transaction } else { Then::Park };
        assert_eq!(decision("onboarding", "POST", status(code)), (Vec::new(), then));
    }
    assert_eq!(decision("onboarding", "POST", Fault::new(Cause::NoAnswer, "TIMEOUT", "")).1, Then::Transaction);
    assert_eq!(decision("onboarding", "POST", Fault::new(Cause::NoAnswer, "REPLY_LOST", "")).1, Then::Park);
    let profile = Profile::parse(Path::new("acme.toml"), source("onboarding")).unwrap();
    let waits =
        [1, 2, 3, 4].map(|failed| profile.syncs[0].sides.right.schedule.wait_after(failed).map(|it| it.as_secs() / 60));
    assert_eq!((waits, profile.replay.period.as_secs()), ([Some(15), Some(30), Some(60), None], 60));
}

#[tokio::test]
async fn onboarding_sends_four_times_and_a_replay_three_more_all_under_one_key() {
    let (mut world, shop) = example("onboarding").await;
    world.profile = world.profile.replace("m\"", "ms\"").replace("\"crms\"", "\"crm\"").replace("100mss", "100ms");
    shop.intercept(|_, request| (request.method == "POST").then(|| ResponseTemplate::new(503)));
    let id = world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    let run = world.start().await;
    eventually("it to park", async || world.failures().await.len() == 1).await;
    assert_eq!(shop.calls("POST").await.len(), 4);
    world.replay(&id, &[]).await;
    eventually("the replay to fail", async || waiting(&world).await.is_empty()).await;
    let keys: Vec<String> = shop.calls("POST").await.iter().map(|call| header(call, "idempotency-key")).collect();
    assert_eq!(keys, vec![keys[0].clone(); 7]);
    terminate(run).await;
}

#[tokio::test]
async fn a_webhook_makes_any_system_be_read_now_if_it_proves_itself() {
    let (mut world, shop) = Shop::beside_crm(BY_STAMP).await;
    world.profile = world.profile.replace("100ms", "1h").replace("\"2s\"", "\"2h\"");
    world.replace(
        "kind = \"rest\"",
        "kind = \"rest\"\nwebhook = { secret = \"key\", header = \"X-Sig\", signs = \"{X-Time}.{body}\" }",
    );
    world
        .replace("kind = \"salesforce\"", "kind = \"salesforce\"\nwebhook = { token = \"tok\", header = \"X-Token\" }");
    shop.lock().put(json!({ "name": "First" }));
    let run = world.start().await;
    eventually("the first load", async || world.counts()[0] == 1).await;
    shop.lock().put(json!({ "name": "Second" }));
    let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, b"key");
    let signature = format!("sha256={}", hex::encode(aws_lc_rs::hmac::sign(&key, b"17.{}")));
    for (path, time, expected) in
        [("acme/shop", "18", 401), ("nobody/shop", "17", 401), ("acme/shop/x", "17", 404), ("acme/shop", "17", 200)]
    {
        assert_eq!(
            post(&world, &format!("/hooks/{path}"), &[("X-Sig", &signature), ("X-Time", time)], &json!({})).await,
            expected
        );
    }
    eventually("the second", async || world.counts()[0] == 2).await;
    world.crm.lock().add("Contact", &[("LastName", "Third")]);
    assert_eq!(post(&world, "/hooks/acme/crm/Contact", &[("X-Token", "tok")], &json!({})).await, 200);
    eventually("the third", async || shop.values("name").len() == 3).await;
    assert!(world.report(&["status"]).await["tenants"][0]["systems"][1]["last_notice"].is_string());
    terminate(run).await;
}
