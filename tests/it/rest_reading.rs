//! Each way that a REST API gives its records and their changes, and each way that a profile can be wrong about it.

use serde_json::json;
use wiremock::ResponseTemplate;

use crate::mock::param;
use crate::shop::{BY_STAMP, Shop, header, ok};
use crate::world::{World, text};

fn names(world: &World) -> Vec<String> {
    let mut names: Vec<String> = world.crm.lock().all("Contact").into_iter().map(|it| it["LastName"].clone()).collect();
    names.sort();
    names
}

fn stock(shop: &Shop, count: usize) {
    (0..count).for_each(|n| drop(shop.lock().put(json!({ "name": format!("n{n}"), "job": { "title": null } }))));
}

async fn trouble(world: &World) -> String {
    let report = world.report(&["run", "--once"]).await;
    let tenant = &report["tenants"][0];
    format!("{} {}", tenant["syncs"][0]["reason"], tenant["systems"][1]["reason"])
}

#[tokio::test]
async fn every_style_of_feed_and_paging_gives_all_records_and_then_each_change() {
    let styles = [
        BY_STAMP,
        r#"list = { query = { since = "{since}", links = "yes" }, items = "data" }"#,
        r#"list = { query = { since = "{since}", after = "{cursor}", limit = "{limit}" }, items = "data", next = "meta.cursor" }"#,
        r#"list = { query = { since = "{since}", after = "{after}" }, items = "data", after = "seq" }"#,
        r#"list = { path = "/items?since={since}&offset={offset}&limit={limit}", items = "data" }"#,
        r#"list = { query = { page = "{page}", limit = "{limit}" }, items = "data" }"#,
        r#"list = { query = { since = "{since}" }, items = "data", format = "unix_ms" }"#,
        r#"list = { query = { after = "{since}" }, items = "data", sequence = "seq", start = 0 }"#,
        r#"list = { items = "data", next = "/meta/then" }
changes = { path = "/events?since={since}", items = "events", id = "of", ids_only = true, sync_token = "token" }"#,
    ];
    let tries = styles.map(async |style| {
        let (world, shop) = Shop::beside_crm(style).await;
        stock(&shop, 8);
        world.sync().await;
        assert_eq!(names(&world), ["n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7"], "{style}");
        shop.lock().edit("2", json!({ "name": "edited" }));
        stock(&shop, 1);
        world.sync().await;
        assert_eq!(names(&world), ["edited", "n0", "n0", "n2", "n3", "n4", "n5", "n6", "n7"], "{style}");
        assert_eq!(world.sent()[0], 10, "{style}");
        world.succeed(&["verify"]).await;
    });
    futures_util::future::join_all(tries).await;
}

#[tokio::test]
async fn a_profile_that_misreads_its_api_is_named_with_the_shape_and_syncs_nothing_in_silence() {
    let cases = [
        (
            r#"list = { items = "/records" }"#,
            "POINTER_NOT_FOUND: `items` finds nothing usable at /records in {data: [{",
        ),
        (
            "id = \"/uuid\"\nlist = { items = \"data\" }",
            "`id` finds nothing usable at /uuid of an item in {data: [{at: number, id: number",
        ),
        (r#"list = { query = { s = "{since}" }, items = "data", sequence = "/n" }"#, "`sequence` finds nothing"),
        (r#"list = { query = { limit = "{limit}" }, items = "data", next = "/meta/nxt" }"#, "`next` finds nothing"),
        (r#"list = { query = { p = "{page}" }, items = "data" }"#, "PAGE_LOOP: page 2 repeats an earlier one"),
        (
            r#"list = { query = { ignored = "{since}", limit = "{limit}" }, items = "data", page_size = 3 }"#,
            "CURSOR_STUCK",
        ),
        (r#"list = { query = { limit = "{limit}" }, items = "data", page_size = 3 }"#, "CURSOR_STUCK: there is more"),
        (r#"list = { items = "data", next = "/meta/cursor" }"#, "the call needs {cursor}"),
        ("list = { items = \"data\" }\nread = { path = \"/items/x{id}\" }", "but `read` does not find it"),
    ];
    let tries = cases.map(async |(object, expected)| {
        let (world, shop) = Shop::beside_crm(object).await;
        stock(&shop, 8);
        let reason = trouble(&world).await;
        assert!(reason.contains(expected) && !reason.contains("n0"), "{object}: {reason}");
    });
    futures_util::future::join_all(tries).await;
}

#[tokio::test]
async fn a_next_page_on_another_origin_is_not_asked_for() {
    let ((world, shop), other) = (Shop::beside_crm(BY_STAMP).await, Shop::start().await);
    let elsewhere = other.server.uri() + "/items";
    shop.intercept(move |_, _| Some(ok(json!({ "data": [], "meta": { "then": elsewhere } }))));
    assert!(trouble(&world).await.contains("FOREIGN_URL"));
    assert_eq!(other.calls("GET").await.len(), 0);
}

#[tokio::test]
async fn a_record_that_shows_up_behind_the_mark_is_found_by_the_sweep() {
    let (mut world, shop) = Shop::beside_crm(&BY_STAMP.replace("items =", "overlap = \"0s\", items =")).await;
    world.profile = world.profile.replace(r#"look_back = "2s""#, r#"look_back = "1s""#);
    stock(&shop, 1);
    world.sync().await;
    stock(&shop, 2);
    let late = shop.lock().records.remove("2").unwrap();
    let run = world.start().await;
    crate::world::eventually("the later one", async || names(&world).len() == 2).await;
    shop.lock().records.insert("2".into(), late);
    crate::world::eventually("the late one", async || names(&world).len() == 3).await;
    crate::world::terminate(run).await;
}

#[tokio::test]
async fn a_delete_is_a_flag_or_an_absence_that_a_direct_read_confirms() {
    let (mut world, shop) =
        Shop::beside_crm("deleted = \"/gone\"\nlist = { items = \"data\", next = \"/meta/then\" }").await;
    world.set(r#"deletes = "propagate""#);
    stock(&shop, 3);
    world.sync().await;
    shop.intercept(|_, request| (request.url.path() == "/items").then(|| ok(json!({ "data": [] }))));
    world.sync().await;
    assert_eq!(names(&world).len(), 3, "a list that hides records deletes nothing");
    shop.intercept(|_, _| None);
    shop.lock().remove("1");
    shop.lock().edit("2", json!({ "gone": "2027-01-01" }));
    world.sync().await;
    assert_eq!(names(&world), ["n2"]);
}

#[tokio::test]
async fn a_field_that_a_record_no_longer_has_clears_nothing_until_the_profile_says_so() {
    let (mut world, shop) = Shop::beside_crm(BY_STAMP).await;
    shop.lock().put(json!({ "name": "Lee", "job": { "title": "Clerk" } }));
    world.sync().await;
    shop.lock().put(json!({ "id": 1, "name": "Li" }));
    assert_eq!(world.sync_and_park().await, ["FIELD_ABSENT"]);
    let contact = || world.crm.lock().all("Contact").remove(0);
    assert_eq!([&contact()["LastName"], &contact()["Title"]], ["Li", "Clerk"]);
    world.replace("stamp =", "absent = \"blank\"\nstamp =");
    world.replay("1", &[]).await;
    world.sync().await;
    assert_eq!(world.crm.lock().all("Contact")[0].get("Title"), None);
}

#[tokio::test]
async fn a_source_with_no_read_is_retried_from_its_last_poll_and_a_mistyped_field_is_named() {
    let (mut world, shop) = Shop::beside_crm(&format!("{BY_STAMP}\nread = false")).await;
    world.set(r#"direction = "to_left""#);
    shop.lock().put(json!({ "name": "Lee", "job": { "title": "Boss" } }));
    world.replace("job.title", "job.titel");
    assert!(trouble(&world).await.contains("no record of items has job.titel"));
    world.replace("job.titel", "job.title");
    world.refuse_title("Boss");
    assert_eq!(world.sync_and_park().await.len(), 1);
    world.crm.lock().rule = None;
    world.replay("1", &[]).await;
    world.sync().await;
    shop.lock().edit("1", json!({ "name": "Li" }));
    world.sync().await;
    assert_eq!(names(&world), ["Li"]);
    assert!(shop.calls("GET").await.iter().all(|call| call.url.path() == "/items"));
}

#[tokio::test]
async fn each_kind_of_login_is_sent_renewed_and_kept_out_of_the_state() {
    let logins = [
        (r#"kind = "basic", username = "ann", password = "pa55-word""#, "Basic YW5uOnBhNTUtd29yZA=="),
        (r#"kind = "bearer", token = "pa55-word""#, "Bearer pa55-word"),
        (r#"kind = "key", header = "Authorization", prefix = "token", key = "pa55-word""#, "token pa55-word"),
        (r#"kind = "key", query = "key", key = "pa55-word""#, "pa55-word"),
        (
            r#"kind = "client_credentials", token_url = "URL/login", client_id = "a", client_secret = "pa55-word""#,
            "Bearer session-2",
        ),
        (
            r#"kind = "login", path = "/login", body = { p = "{password}" }, password = "pa55-word", token_at = "/a/b""#,
            "Bearer session-2",
        ),
    ];
    let tries = logins.map(async |(auth, expected)| {
        let (mut world, shop) = Shop::beside_crm(BY_STAMP).await;
        world.replace(
            "kind = \"rest\"",
            &format!("kind = \"rest\"\nauth = {{ {} }}", auth.replace("URL", &shop.server.uri())),
        );
        stock(&shop, 5);
        world.crm.lock().add("Contact", &[("LastName", "Refused")]);
        let mut sessions = 0;
        shop.intercept(move |_, request| match header(request, "authorization") + &param(request, "key") {
            _ if request.url.path() == "/login" => {
                sessions += 1;
                let token = format!("session-{sessions}");
                Some(ok(json!({ "access_token": token, "a": { "b": token } })))
            }
            given if given != expected => Some(ResponseTemplate::new(401)),
            given => (request.method == "POST")
                .then(|| ResponseTemplate::new(422).set_body_json(json!({ "message": given }))),
        });
        assert_eq!(world.sync_and_park().await, ["HTTP_422"], "{auth}");
        assert!(text(&world.failures().await[0]["message"]).ends_with("[secret]"), "{auth}");
        assert_eq!(names(&world).len(), 6);
        assert!(!world.state_holds("pa55-word") && !world.state_holds("session-2"), "{auth}");
    });
    futures_util::future::join_all(tries).await;
}

#[tokio::test]
async fn a_list_of_summaries_is_noticed_late_and_a_record_that_cannot_be_read_holds_up_no_other() {
    let (world, shop) = Shop::beside_crm(BY_STAMP).await;
    shop.intercept(|stock, request| match request.url.path() {
        "/items" => Some(ok(json!({ "data": stock.records.values().map(|it| json!({ "id": it["id"], "at": it["at"] })).collect::<Vec<_>>() }))),
        path => (path == "/items/1").then(|| ResponseTemplate::new(403)),
    });
    let run = world.start().await;
    crate::world::eventually("a poll", async || shop.calls("GET").await.len() > 2).await;
    stock(&shop, 3);
    crate::world::eventually("the others", async || names(&world) == ["n1", "n2"]).await;
    crate::world::terminate(run).await;
    assert_eq!(world.sync_and_park().await, ["HTTP_403"]);
}

#[tokio::test]
async fn neither_a_shrinking_total_nor_a_refused_last_page_nor_a_moving_record_loses_one() {
    let by_keyset = r#"list = { query = { after = "{after}" }, items = "data", after = "seq", total = "left" }"#;
    let by_page = r#"list = { query = { since = "{since}", page = "{page}" }, items = "data", overlap = "0s" }"#;
    for object in [by_keyset, by_page] {
        let (world, shop) = Shop::beside_crm(object).await;
        stock(&shop, if object == by_page { 5 } else { 8 });
        let mut has_moved = false;
        shop.intercept(move |stock, request| {
            match (param(request, "after").parse::<usize>(), &*param(request, "page")) {
                (_, "2") if !std::mem::replace(&mut has_moved, true) => {
                    stock.edit("1", json!({}));
                    None
                }
                (_, "3") => Some(ResponseTemplate::new(404)),
                (after, "") if request.url.path() == "/items" => {
                    let rest: Vec<_> = stock.records.values().skip(after.unwrap_or(0)).collect();
                    Some(ok(json!({ "left": rest.len(), "data": rest[..rest.len().min(3)] })))
                }
                _ => None,
            }
        });
        world.sync().await;
        assert_eq!(names(&world).len(), shop.values("id").len(), "{object}");
    }
}
