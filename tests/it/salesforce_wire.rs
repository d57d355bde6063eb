//! What the Salesforce client sends, and what it makes of each reply.

use std::collections::HashMap;
use std::io::Read;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::KeyPair;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;
use tandem_sync::record::{Millis, Operation, Presence, Side, Value, Write};
use tandem_sync::sandbox::{CLIENT_ID, CLIENT_SECRET};
use tandem_sync::systems::{Feed, Window};
use wiremock::MockServer;

use crate::mock::*;

const WINDOW: Window = Window { from: Millis(1_794_000_000_500), to: Some(Millis(1_795_000_000_001)) };
const FIELDS: &str = "Id,SystemModstamp,IsDeleted,MasterRecordId,Reltio_Id__c,LastName,Score__c,DoNotCall";

async fn login_form(server: &MockServer) -> HashMap<String, String> {
    url::form_urlencoded::parse(&requests(server, "/token").await[0].body).into_owned().collect()
}

#[tokio::test]
async fn client_credentials_go_in_a_form_and_the_token_in_a_header() {
    let server = salesforce().await;
    open(&server, Side::Left, |text| text).await;
    let form = [("grant_type", "client_credentials"), ("client_id", CLIENT_ID), ("client_secret", CLIENT_SECRET)];
    assert_eq!(login_form(&server).await, form.map(|(name, value)| (name.into(), value.into())).into());
    let headers = &requests(&server, "/describe").await[0].headers;
    assert_eq!(headers["authorization"], "Bearer 00DFx0000000001!fixture-access-token");
    assert_eq!(headers["accept-encoding"], "gzip");
}

#[tokio::test]
async fn a_jwt_login_is_signed_with_the_private_key() {
    let pair = aws_lc_rs::rsa::KeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
    let pem = format!(
        "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----",
        BASE64_STANDARD.encode(pair.as_der().unwrap().as_ref())
    );
    let old = format!(r#""client_credentials", client_id = "{CLIENT_ID}", client_secret = "{CLIENT_SECRET}""#);
    let new = format!(r#""jwt", client_id = "app", username = "ann@example.com", private_key = {pem:?}"#);
    let server = salesforce().await;
    open(&server, Side::Left, |text| text.replacen(&old, &new, 1)).await;

    let form = login_form(&server).await;
    assert_eq!((form.len(), &*form["grant_type"]), (2, "urn:ietf:params:oauth:grant-type:jwt-bearer"));
    let mut validation = jsonwebtoken::Validation::new(jsonwebtoken::Algorithm::RS256);
    validation.set_audience(&["https://login.salesforce.com"]);
    let key = jsonwebtoken::DecodingKey::from_rsa_der(pair.public_key().as_ref());
    let claims: Json = jsonwebtoken::decode(&form["assertion"], &key, &validation).unwrap().claims;
    assert_eq!([&claims["iss"], &claims["sub"]], ["app", "ann@example.com"]);
}

#[tokio::test]
async fn a_short_page_leads_on_from_its_last_stamp_and_id() {
    let server = salesforce().await;
    let pages = vec![reply(200, "salesforce/query-short-page.json"), reply(200, "salesforce/query-empty.json")];
    answer(&server, "GET", "/queryAll$", pages).await;
    let contacts = open(&server, Side::Left, |text| text).await;
    let page = contacts.object.page(Feed::Changes, WINDOW, None).await.unwrap();
    assert_eq!(contacts.object.page(Feed::Changes, WINDOW, page.next.as_deref()).await.unwrap().next, None);

    let [live, merged] = &page.records[..] else { panic!("{page:?}") };
    assert_eq!(live.values, ["O'Neil", "12345678.901234567", "true"].map(Value::text));
    assert_eq!((&merged.presence, &merged.keys[..]), (&Presence::MergedInto(live.id.clone()), &["7Kq2xB1".into()][..]));
    assert_eq!(merged.values[1..], [Value::Null, Value::Unread], "a field that the reply left out is not a blank");

    let queries: Vec<String> = requests(&server, "/queryAll").await.iter().map(|it| param(it, "q")).collect();
    let query = |from: &str, limit: usize| {
        format!(
            "SELECT {FIELDS} FROM Contact WHERE {from} AND SystemModstamp < 2026-11-18T11:06:41Z ORDER BY SystemModstamp, Id LIMIT {limit}"
        )
    };
    let after = "SystemModstamp >= 2026-11-11T22:59:39Z AND (SystemModstamp > 2026-11-11T22:59:39Z OR Id > '003Fx0000000002IAA')";
    assert_eq!(queries, [query("SystemModstamp >= 2026-11-06T21:20:00Z", 250), query(after, 2000)]);
}

#[tokio::test]
async fn a_malformed_page_is_a_fault_and_never_an_empty_one() {
    let deep = format!(r#"{{"done":true,"records":[{}"#, "[".repeat(100_000));
    for body in [
        "",
        "<html>We are down for maintenance.</html>",
        "[]",
        r#"{"done":true}"#,
        r#"{"done":false,"records":[]}"#,
        r#"{"done":false,"records":[],"nextRecordsUrl":"@elsewhere.invalid/"}"#,
        r#"{"done":true,"records":[{"Id":"003Fx0000000001IAA"}]}"#,
        r#"{"done":true,"records":[{"Id":"' OR '","SystemModstamp":"2026-11-11T22:59:39.000+0000"}]}"#,
        &deep,
    ] {
        let server = salesforce().await;
        answer(&server, "GET", "/queryAll$", vec![reply(200, body)]).await;
        let page = open(&server, Side::Left, |text| text).await.object.page(Feed::Changes, WINDOW, None).await;
        assert_eq!(page.unwrap_err().code, "MALFORMED_REPLY", "{body:.80}");
    }
}

#[tokio::test]
async fn a_reply_that_inflates_past_the_limit_is_refused_and_the_next_page_is_smaller() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut std::io::repeat(b' ').take(65 << 20), &mut encoder).unwrap();
    let bomb = reply(200, "").set_body_bytes(encoder.finish().unwrap()).insert_header("content-encoding", "gzip");
    let server = salesforce().await;
    answer(&server, "GET", "/queryAll$", vec![bomb]).await;
    let contacts = open(&server, Side::Left, |text| text).await;
    for limit in ["LIMIT 250", "LIMIT 125"] {
        assert_eq!(contacts.object.page(Feed::Changes, WINDOW, None).await.unwrap_err().code, "REPLY_TOO_LARGE");
        assert!(param(requests(&server, "/queryAll").await.last().unwrap(), "q").ends_with(limit));
    }
}

#[tokio::test]
async fn a_create_is_an_upsert_and_an_update_goes_by_id() {
    let server = salesforce().await;
    answer(&server, "PATCH", "/composite/sobjects", vec![reply(200, "salesforce/saved.json")]).await;
    let contacts = open(&server, Side::Left, |text| text).await;
    let values = ["Köln \"€\"", "1234567890.12", "true"].map(Value::text).into_iter().enumerate().collect();
    let create = Write { store_key: true, values, ..Write::new(Operation::Create, "".into(), "7Kq2xB1".into()) };
    let id = contacts.object.write(&[create]).await.unwrap().remove(0).unwrap().id;
    let update = Write { values: vec![(1, Value::Null)], ..Write::new(Operation::Update, id, "7Kq2xB1".into()) };
    contacts.object.write(&[update]).await.unwrap();

    for (ending, expected) in [("/sobjects/Contact/Reltio_Id__c", "upsert-request"), ("/sobjects", "update-request")] {
        let request = &requests(&server, ending).await[0];
        assert_eq!(request.body_json::<Json>().unwrap(), json_fixture(&format!("salesforce/{expected}.json")));
        assert_eq!(request.headers["sforce-auto-assign"], "FALSE");
    }
}

#[tokio::test]
async fn a_large_write_is_gzipped_and_a_result_short_of_it_is_a_fault() {
    let server = salesforce().await;
    answer(&server, "PATCH", "/composite/sobjects", vec![reply(200, "salesforce/saved.json")]).await;
    let write = Write { store_key: true, ..Write::new(Operation::Create, "".into(), "7Kq2xB1".into()) };
    let outcome = open(&server, Side::Left, |text| text).await.object.write(&vec![write; 200]).await;
    assert_eq!(outcome.unwrap_err().code, "MALFORMED_REPLY");

    let request = &requests(&server, "/Reltio_Id__c").await[0];
    assert_eq!(request.headers["content-encoding"], "gzip");
    let body: Json = serde_json::from_reader(flate2::read::GzDecoder::new(&request.body[..])).unwrap();
    assert_eq!(body["records"].as_array().unwrap().len(), 200);
}

#[tokio::test]
async fn a_key_stays_text_inside_a_query() {
    let server = salesforce().await;
    open(&server, Side::Left, |text| text).await.object.find(&[r"x\') OR (Id != '".into()]).await.unwrap();
    let query = param(&requests(&server, "/queryAll").await[0], "q");
    assert!(query.ends_with(r"WHERE Reltio_Id__c IN ('x\\\') OR (Id != \'')"), "{query}");
}

#[tokio::test]
async fn a_merge_renews_a_session_that_soap_calls_dead() {
    let server = salesforce().await;
    let replies = vec![reply(500, "salesforce/merge-dead-session.xml"), reply(200, "salesforce/merge-done.xml")];
    answer(&server, "POST", "/services/Soap/u/68.0", replies).await;
    let merge = Write {
        into: "003Fx0000000001IAA".into(),
        ..Write::new(Operation::Merge, "003Fx0000000002IAA".into(), "".into())
    };
    open(&server, Side::Left, |text| text).await.object.write(&[merge]).await.unwrap().remove(0).unwrap();

    assert_eq!(requests(&server, "/token").await.len(), 2);
    let body = String::from_utf8(requests(&server, "/68.0").await.remove(1).body).unwrap();
    let request = "<r:type>Contact</r:type><r:Id>003Fx0000000001IAA</r:Id></m:masterRecord><m:recordToMergeIds>003Fx0000000002IAA<";
    assert!(body.contains(request) && body.contains("<m:sessionId>00DFx0000000001!fixture-access-token<"), "{body}");
}

#[tokio::test]
async fn long_keys_overflow_no_url_and_too_many_deletes_are_never_none() {
    let server = salesforce().await;
    answer(&server, "GET", "/deleted/$", vec![reply(400, r#"[{"errorCode":"EXCEEDED_ID_LIMIT"}]"#)]).await;
    let contacts = open(&server, Side::Left, |text| text).await;
    let keys: Vec<_> = (0..200).map(|number| format!("{number}{}", "é/".repeat(60)).into()).collect();
    assert_eq!(contacts.object.find(&keys).await.unwrap().len(), 200);
    assert!(server.received_requests().await.unwrap().iter().all(|it| it.url.as_str().len() < 16_000));
    assert_eq!(contacts.object.page(Feed::Removals, WINDOW, None).await.unwrap_err().code, "EXCEEDED_ID_LIMIT");
}

#[tokio::test]
async fn a_retired_version_of_the_api_is_named_with_its_fix() {
    let server = salesforce().await;
    answer(&server, "GET", "/queryAll$", vec![reply(410, "")]).await;
    let page = open(&server, Side::Left, |text| text).await.object.page(Feed::Changes, WINDOW, None).await;
    assert!(page.unwrap_err().message.contains("set a later `api_version`"));
}
