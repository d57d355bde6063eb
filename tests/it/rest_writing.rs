//! Each way that a REST API takes writes, and what keeps each from losing an edit or making a duplicate.

use serde_json::{Value as Json, json};
use wiremock::ResponseTemplate;

use crate::shop::{BY_STAMP, Shop, body, header, ok};
use crate::world::{World, text};

fn add(world: &World, name: &str) -> String {
    world.crm.lock().add("Contact", &[("LastName", name)])
}

/// The first write is carried out, and answered with a 502.
fn lose_first_reply(shop: &Shop) {
    let mut is_first = true;
    shop.intercept(move |stock, request| {
        (request.method != "GET" && std::mem::take(&mut is_first)).then(|| {
            stock.serve(request);
            ResponseTemplate::new(502)
        })
    });
}

#[tokio::test]
async fn a_patch_and_a_replace_both_keep_what_is_not_mapped_to_the_digit() {
    for update in ["", r#"update = { method = "PUT" }"#] {
        let (mut world, shop) = Shop::beside_crm(&format!("{BY_STAMP}\n{update}")).await;
        world.map(r#"{ left = "Score__c", right = "score" }, { left = "DoNotCall", right = "quiet" }"#);
        world.map(r#"{ left = "Regions__c", right = "regions", list = true }"#);
        shop.lock().put(json!({ "id": "a/b ?é", "name": "Lee", "big": 9007199254740993u64, "job": { "title": "Clerk", "floor": 3 } }));
        world.sync().await;
        let id = world.crm.lock().all("Contact")[0]["Id"].clone();
        world
            .crm
            .lock()
            .edit(&id, &[("Title", "Boss"), ("Score__c", "1.50"), ("DoNotCall", "true"), ("Regions__c", "N;S")]);
        world.sync().await;
        let mut record = shop.lock().records["a/b ?é"].clone();
        record.as_object_mut().unwrap().retain(|name, _| !["at", "seq", "id"].contains(&name.as_str()));
        let job = json!({ "title": "Boss", "floor": 3 });
        assert_eq!(
            record,
            json!({ "name": "Lee", "big": 9007199254740993u64, "job": job, "score": 1.5, "quiet": true, "regions": ["N", "S"] })
        );
        let writes = [shop.calls("PUT").await, shop.calls("PATCH").await].concat();
        assert_eq!((writes.len(), body(&writes[0]).get("at")), (1, None), "one write, with no stamp in it");
    }
}

#[tokio::test]
async fn a_stale_version_is_planned_again_and_the_edit_that_caused_it_survives() {
    let (world, shop) =
        Shop::beside_crm(&format!("{BY_STAMP}\nversion = {{ header = \"ETag\" }}\nupdate = {{ method = \"PUT\" }}"))
            .await;
    let id = add(&world, "Lee");
    world.sync().await;
    let mut is_first = true;
    shop.intercept(move |stock, request| {
        if request.method == "PUT" && std::mem::take(&mut is_first) {
            stock.edit("1", json!({ "name": "Li" }));
        }
        None
    });
    world.crm.lock().edit(&id, &[("Title", "Boss")]);
    world.sync().await;
    assert_eq!((shop.values("name"), shop.values("job")), (vec![json!("Li")], vec![json!({ "title": "Boss" })]));
    assert_eq!((world.left(&id)["LastName"].as_str(), shop.calls("PUT").await.len()), ("Li", 2));
}

#[tokio::test]
async fn a_create_whose_reply_is_lost_is_made_once_or_parked() {
    let cases = [
        (r#"create = { method = "PUT", by = "id" }"#, "", &[][..]),
        (r#"create = { headers = { Idempotency-Key = "{idempotency_key}" } }"#, "", &[]),
        (r#"find = { query = { crm = "{key}" }, reply = "data" }"#, r#", link_field = "crm""#, &[]),
        ("", "", &["OUTCOME_UNKNOWN"]),
    ];
    let tries = cases.map(async |(object, link_field, parked)| {
        let (mut world, shop) = Shop::beside_crm(&format!("read = true\n{object}")).await;
        world.replace(r#"object = "items""#, &format!(r#"object = "items"{link_field}"#));
        world.set(r#"direction = "to_right""#);
        lose_first_reply(&shop);
        let id = add(&world, "Lee");
        world.cli(&["run", "--once"]).await;
        let failures = world.failures().await;
        assert_eq!(failures.iter().map(|it| text(&it["code"])).collect::<Vec<_>>(), parked, "{object}");
        assert!(failures.iter().all(|it| text(&it["message"]).contains("HTTP_502")));
        world.crm.lock().edit(&id, &[("LastName", "Li")]);
        world.cli(&["run", "--once"]).await;
        assert_eq!(shop.values("name"), [if parked.is_empty() { "Li" } else { "Lee" }], "{object}");
    });
    futures_util::future::join_all(tries).await;
}

#[tokio::test]
async fn an_idempotency_key_outlasts_a_restart_and_an_edit_but_never_serves_two_writes() {
    let keyed = r#"{ headers = { Idempotency-Key = "{idempotency_key}" } }"#;
    let (mut world, shop) = Shop::beside_crm(&format!("create = {keyed}\nupdate = {keyed}")).await;
    world.replace("kind = \"rest\"", "kind = \"rest\"\nretry.call.count = 0");
    world.set(r#"direction = "to_right""#);
    lose_first_reply(&shop);
    let id = add(&world, "Lee");
    assert_eq!(world.cli(&["run", "--once"]).await.code, 1);
    for name in ["Li", "Lee", "Li", "Lee", "Li"] {
        world.crm.lock().edit(&id, &[("LastName", name)]);
        world.sync().await;
        assert_eq!(shop.values("name"), [name]);
    }
    let keys: Vec<String> = shop.calls("POST").await.iter().map(|call| header(call, "idempotency-key")).collect();
    assert!(keys.len() == 2 && keys[0] == keys[1], "{keys:?}");
}

#[tokio::test]
async fn records_that_share_ids_are_linked_again_after_the_state_is_lost() {
    let (mut world, shop) =
        Shop::beside_crm(&format!("{BY_STAMP}\ncreate = {{ method = \"PUT\", by = \"id\" }}")).await;
    world.replace(r#"object = "Contact""#, r#"object = "Contact", link_field = "Reltio_Id__c""#);
    add(&world, "Lee");
    shop.lock().put(json!({ "name": "Born here" }));
    world.sync().await;
    std::fs::remove_dir_all(world.path("state")).unwrap();
    world.sync().await;
    assert_eq!((world.counts()[0], shop.values("name").len(), shop.calls("PUT").await.len()), (2, 2, 1));
}

#[tokio::test]
async fn a_batch_parks_only_the_refused_record_whether_it_answers_for_each_or_for_all() {
    let each = r#"create = { path = "/bulk", body = { all = "{records}" }, results = "/out", ok = "/ok", reply = "/doc", error = { code = "/why" } }"#;
    let whole = r#"create = { path = "/bulk", body = { all = "{records}" }, by = "id" }"#;
    for (object, code) in [(each, "TOO_RUDE"), (whole, "HTTP_422")] {
        let (world, shop) = Shop::beside_crm(&format!("{BY_STAMP}\n{object}")).await;
        shop.intercept(move |stock, request| {
            let all = body(request)["all"].as_array()?.clone();
            let is_rude = |it: &Json| it["name"] == "Rude";
            if object == whole && all.iter().any(is_rude) {
                return Some(ResponseTemplate::new(422));
            }
            let result = |it: Json| {
                if is_rude(&it) { json!({ "why": "TOO_RUDE" }) } else { json!({ "ok": true, "doc": stock.put(it) }) }
            };
            Some(ok(json!({ "out": all.into_iter().map(result).collect::<Vec<_>>() })))
        });
        ["A", "B", "Rude", "C", "D"].iter().for_each(|name| drop(add(&world, name)));
        assert_eq!(world.sync_and_park().await, [code]);
        assert_eq!((shop.values("name").len(), world.counts()[0]), (4, 5));
        assert!(object == whole || shop.calls("POST").await.len() == 1);
    }
}

#[tokio::test]
async fn items_that_a_later_one_has_undone_are_sent_again() {
    let create = r#"create = { path = "/bulk", body = "{records}", by = "id", results = "", status = "/status", rolls_back = 409 }"#;
    let (world, shop) = Shop::beside_crm(&format!("{BY_STAMP}\n{create}")).await;
    let mut is_first = true;
    shop.intercept(move |stock, request| {
        let all = body(request).as_array()?.clone();
        if all.len() > 1 && std::mem::take(&mut is_first) {
            return Some(ok((1..=all.len())
                .map(|n| json!({ "status": if n < all.len() { 201 } else { 409 } }))
                .collect()));
        }
        Some(ok(all.into_iter().map(|it| json!({ "status": 201, "body": stock.put(it) })).collect()))
    });
    ["A", "B", "C"].iter().for_each(|name| drop(add(&world, name)));
    world.sync().await;
    assert_eq!(shop.values("name"), ["A", "B", "C"]);
}

#[tokio::test]
async fn a_target_that_cannot_be_read_is_sent_whole_records_and_never_an_id_that_it_did_not_give() {
    let (mut world, shop) = Shop::beside_crm(r#"update = { method = "PUT" }"#).await;
    world.set(r#"direction = "to_right""#);
    let named = world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Title", "Clerk")]);
    world.sync().await;
    shop.intercept(|_, request| (request.method == "POST").then(|| ResponseTemplate::new(204)));
    let unnamed = add(&world, "Kim");
    world.sync().await;
    [&named, &unnamed].iter().for_each(|id| world.crm.lock().edit(id, &[("LastName", "Li")]));
    assert_eq!(world.sync_and_park().await, ["POINTER_NOT_FOUND"]);
    let sent: Vec<Json> = shop.calls("PUT").await.iter().map(body).collect();
    assert_eq!(sent, [json!({ "name": "Li", "job": { "title": "Clerk" } })]);
}

#[tokio::test]
async fn a_field_that_the_target_drops_or_respells_never_erases_or_rewrites_the_source() {
    let (mut world, shop) = Shop::beside_crm(&format!("{BY_STAMP}\nabsent = \"blank\"")).await;
    world.map(r#"{ left = "Score__c", right = "score" }"#);
    shop.intercept(|stock, request| {
        (request.method == "POST").then(|| ok(stock.put(json!({ "name": body(request)["name"], "score": "1.50" }))))
    });
    let id = world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Title", "Clerk"), ("Score__c", "1.5")]);
    assert_eq!(world.sync_and_park().await, ["FIELD_NOT_KEPT"]);
    world.cli(&["verify", "--repair"]).await;
    assert_eq!(world.sync_and_park().await, ["FIELD_NOT_KEPT"]);
    assert_eq!((world.left(&id)["Title"].as_str(), world.sent()[0], shop.values("name").len()), ("Clerk", 0, 1));
}

#[tokio::test]
async fn a_kill_leaves_no_more_keyless_creates_in_doubt_than_can_be_in_flight() {
    let (mut world, shop) = Shop::beside_crm("").await;
    world.set(r#"direction = "to_right""#);
    (0..60).for_each(|n| drop(add(&world, &format!("n{n}"))));
    shop.intercept(|stock, request| Some(stock.serve(request).set_delay(std::time::Duration::from_secs(60))));
    let mut run = world.start().await;
    crate::world::eventually("a create", async || !shop.values("name").is_empty()).await;
    run.kill().await.unwrap();
    shop.intercept(|_, _| None);
    let parked = world.sync_and_park().await.len();
    assert!(parked <= 8 && (60 - parked..=60).contains(&shop.values("name").len()), "{parked}");
}

#[tokio::test]
async fn a_create_in_doubt_keeps_its_key_while_its_record_is_outside_the_sync() {
    let (mut world, shop) =
        Shop::beside_crm(r#"create = { headers = { Idempotency-Key = "{idempotency_key}" } }"#).await;
    world.replace("kind = \"rest\"", "kind = \"rest\"\nretry.call.count = 0");
    world.replace(r#"object = "Contact""#, r#"object = "Contact", only = { Department = "" }"#);
    world.set(r#"direction = "to_right""#);
    lose_first_reply(&shop);
    let id = add(&world, "Lee");
    for department in ["", "Elsewhere", ""] {
        world.crm.lock().edit(&id, &[("Department", department)]);
        world.cli(&["run", "--once"]).await;
    }
    assert_eq!((shop.calls("POST").await.len(), shop.values("name").len()), (2, 1));
}
