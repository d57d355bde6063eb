//! What the Reltio client sends, and what it makes of each reply.

use serde_json::{Value as Json, json};
use tandem_sync::record::{Id, Millis, Operation, Presence, Side, Value, Write};
use tandem_sync::systems::{Feed, Window};
use wiremock::MockServer;

use crate::mock::*;

const WINDOW: Window = Window { from: Millis(1_794_000_000_500), to: Some(Millis(1_795_000_000_000)) };
const CONTACT: &str = "003Fx0000000001IAA";

async fn individuals(server: &MockServer) -> Opened {
    let more = r#"right = "Phone[Type=Work].Number" }, { left = "Country", right = "Country" }"#;
    open(server, Side::Right, |text| text.replace(r#"right = "DoNotCall" }"#, more)).await
}

fn scan_page() -> String {
    json!({ "cursor": { "value": "cXVlcnk" }, "objects": [json_fixture("reltio/entity.json")] }).to_string()
}

#[tokio::test]
async fn a_scan_gives_surviving_values_and_ends_only_on_an_empty_page() {
    let server = reltio().await;
    answer(&server, "POST", "/entities/_scan$", vec![reply(200, &scan_page()), reply(200, "reltio/scan-end.json")])
        .await;
    let individuals = individuals(&server).await;
    let page = individuals.object.page(Feed::Changes, WINDOW, None).await.unwrap();
    assert_eq!(individuals.object.page(Feed::Changes, WINDOW, page.next.as_deref()).await.unwrap().next, None);

    let record = &page.records[0];
    assert_eq!(record.values, ["O'Neil", "0.10", "555 0102", "NO"].map(Value::text));
    assert_eq!((&*record.id, record.stamp), ("7Kq2xB1", Millis(1_794_437_979_123)));
    assert_eq!([&record.keys[..], &record.ended_keys[..]], [[CONTACT], ["003Fx0000000002IAA"]]);

    let login = &requests(&server, "/token").await[0];
    assert_eq!(login.body, b"grant_type=client_credentials");
    assert!(login.headers["authorization"].to_str().unwrap().starts_with("Basic "));
    let scans = requests(&server, "/entities/_scan").await;
    let filter = "(equals(type,'configuration/entityTypes/Individual') and gt(updatedTime,1794000000499) and lt(updatedTime,1795000000000))";
    assert_eq!([param(&scans[0], "filter"), param(&scans[0], "activeness")], [filter, "all"]);
    assert_eq!(scans[1].body_json::<Json>().unwrap(), json!({ "cursor": { "value": "cXVlcnk" } }));
}

#[tokio::test]
async fn a_later_page_of_a_scan_is_not_asked_for_twice() {
    let server = reltio().await;
    answer(&server, "POST", "/entities/_scan$", vec![reply(503, "")]).await;
    let individuals = individuals(&server).await;
    assert!(individuals.object.page(Feed::Changes, WINDOW, Some("cXVlcnk")).await.is_err());
    assert_eq!(requests(&server, "/entities/_scan").await.len(), 1);
    assert!(individuals.object.page(Feed::Changes, WINDOW, None).await.is_err());
    assert_eq!(requests(&server, "/entities/_scan").await.len(), 1 + 5, "a first page follows the call rules");
}

#[tokio::test]
async fn a_malformed_page_is_a_fault_and_never_an_empty_one() {
    let no_cursor = json!({ "objects": [json_fixture("reltio/entity.json")] }).to_string();
    for body in ["", "{}", "[]", "null", &no_cursor, r#"{"cursor":{"value":"c"},"objects":[{"uri":"entities/a"}]}"#] {
        let server = reltio().await;
        answer(&server, "POST", "/entities/_scan$", vec![reply(200, body)]).await;
        let page = individuals(&server).await.object.page(Feed::Changes, WINDOW, None).await;
        assert_eq!(page.unwrap_err().code, "MALFORMED_REPLY", "{body:.80}");
    }
}

#[tokio::test]
async fn bulk_reads_that_were_halved_grow_again() {
    let server = reltio().await;
    let ids: Vec<Id> = (0..100).map(|number| format!("e{number}").into()).collect();
    let entity = |id: &Id| {
        let mut entity = json_fixture("reltio/entity.json");
        entity["uri"] = format!("entities/{id}").into();
        entity
    };
    let all = Json::from_iter(ids.iter().map(entity)).to_string();
    answer(&server, "POST", "/_byUris$", vec![reply(400, r#"{"errorCode":145}"#), reply(200, &all)]).await;
    let individuals = individuals(&server).await;
    for _ in 0..15 {
        individuals.object.read(&ids).await.unwrap();
    }
    let size = |call: &wiremock::Request| call.body_json::<Json>().unwrap()["uris"].as_array().unwrap().len();
    let mut sizes: Vec<usize> = requests(&server, "/_byUris").await.iter().map(size).collect();
    sizes.dedup();
    assert_eq!(sizes, [100, 50, 100]);
}

#[tokio::test]
async fn what_a_bulk_read_leaves_out_is_read_singly() {
    let server = reltio().await;
    answer(&server, "POST", "/_byUris$", vec![reply(200, &json!([json_fixture("reltio/entity.json")]).to_string())])
        .await;
    answer(&server, "GET", "/entities/loser$", vec![reply(200, "reltio/entity.json")]).await;
    answer(&server, "GET", "/entities/hidden$", vec![reply(404, "reltio/error-not-found.json")]).await;
    let ids = ["hidden", "loser", "7Kq2xB1", "../configuration"].map(Into::into);
    let records = individuals(&server).await.object.read(&ids).await.unwrap();
    let presences: Vec<Presence> = records.into_iter().map(|record| record.presence).collect();
    assert_eq!(presences, [Presence::Unseen, Presence::MergedInto("7Kq2xB1".into()), Presence::Live, Presence::Unseen]);
    assert_eq!(requests(&server, "/configuration").await.len(), 1, "an id is never a path");
}

#[tokio::test]
async fn a_create_and_an_attach_are_partial_posts_under_our_crosswalk() {
    let server = reltio().await;
    answer(&server, "POST", "/entities$", vec![reply(200, "reltio/saved.json")]).await;
    let individuals = individuals(&server).await;
    let values = ["O'Neil", "1234567890.12", "555 0102"].map(Value::text).into_iter().enumerate().collect();
    let create = Write { store_key: true, values, ..Write::new(Operation::Create, "".into(), CONTACT.into()) };
    let id = individuals.object.write(&[create]).await.unwrap().remove(0).unwrap().id;
    individuals
        .object
        .write(&[Write { store_key: true, ..Write::new(Operation::Update, id, CONTACT.into()) }])
        .await
        .unwrap();

    let posts = requests(&server, "/entities").await;
    let sent = [0, 1].map(|index| (param(&posts[index], "options"), posts[index].body_json::<Json>().unwrap()));
    assert_eq!(sent[0], ("partialOverride".into(), json_fixture("reltio/create-request.json")));
    assert_eq!(sent[1], ("partialOverride,preserveURIs,sendHidden".into(), json_fixture("reltio/attach-request.json")));
}

#[tokio::test]
async fn results_are_paired_by_index_and_a_missing_one_has_failed() {
    let server = reltio().await;
    answer(&server, "POST", "/entities$", vec![reply(200, "reltio/saved-out-of-order.json")]).await;
    let create = Write { store_key: true, ..Write::new(Operation::Create, "".into(), CONTACT.into()) };
    let results = individuals(&server).await.object.write(&vec![create; 3]).await.unwrap();
    let outcomes: Vec<String> =
        results.into_iter().map(|it| it.map_or_else(|fault| fault.code, |it| it.id.into())).collect();
    assert_eq!(outcomes, ["7Kq2xB1", "147", "MALFORMED_REPLY"]);
}

#[tokio::test]
async fn a_value_that_our_crosswalk_holds_already_is_deleted_and_inserted_again() {
    let server = reltio().await;
    let replies = vec![reply(200, "reltio/entity.json"), reply(200, r#"{"uri":"changeRequests/9zZ"}"#)];
    answer(&server, "POST", "/entities/7Kq2xB1/_update$", replies).await;
    let (values, original) = (vec![(0, Value::text("Oneil"))], Some(fixture("reltio/entity.json").into()));
    let update = [Write { values, original, ..Write::new(Operation::Update, "7Kq2xB1".into(), CONTACT.into()) }];
    let individuals = individuals(&server).await;
    individuals.object.write(&update).await.unwrap().remove(0).unwrap();

    assert_eq!(
        requests(&server, "/_update").await[0].body_json::<Json>().unwrap(),
        json_fixture("reltio/renew-request.json")
    );
    assert!(requests(&server, "/entities").await.is_empty());
    let suggested = individuals.object.write(&update).await.unwrap().remove(0);
    assert_eq!(suggested.unwrap_err().code, "CHANGE_REQUEST");
}

#[tokio::test]
async fn a_key_with_special_characters_is_looked_up_in_a_body() {
    let server = reltio().await;
    assert!(individuals(&server).await.object.find(&["a/..".into()]).await.unwrap()[0].is_none());
    let lookup = &requests(&server, "/_byCrosswalk").await[0];
    assert_eq!(lookup.body_json::<Json>().unwrap(), json!({ "crosswalkValue": "a/.." }));
}
