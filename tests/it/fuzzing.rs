//! Seeded damage to real profiles, values, backups and replies. `FUZZ_CASES=1000000` makes a long run.

use std::io::{Read, Write as _};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tandem_sync::profile::Profile;
use tandem_sync::record::{Id, Kind, Millis, Operation, Side, StampFormat, Value, Write, read_stamp};
use tandem_sync::systems::{Feed, Object, Window};
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::mock::*;

const SNIPPETS: [&str; 16] = [
    "{",
    "}",
    "[",
    "]",
    "\"",
    "\\",
    "\\ud800",
    "{{",
    "/~",
    "=",
    ".",
    "é",
    "1e999999999",
    "-",
    "99999999999999999999",
    "\0",
];

fn seeds() -> impl Iterator<Item = Rng> {
    (0..std::env::var("FUZZ_CASES").map_or(300, |count| count.parse().unwrap())).map(Rng::with_seed)
}

fn damage_text(text: &str, dice: &mut Rng) -> String {
    let mut letters: Vec<char> = text.chars().collect();
    for _ in 0..dice.usize(1..4) {
        let (at, from) = (dice.usize(..=letters.len()), dice.usize(..=letters.len()));
        let copied: Vec<char> = letters[from..].iter().take(dice.usize(..30)).copied().collect();
        let new = if dice.bool() { SNIPPETS[dice.usize(..SNIPPETS.len())].chars().collect() } else { copied };
        letters.splice(at..letters.len().min(at + dice.usize(..6)), new);
    }
    letters.into_iter().collect()
}

/// Changes one node, and leaves it valid JSON.
fn damage_node(node: &mut Json, dice: &mut Rng) {
    let mut inner: Vec<&mut Json> = match node {
        Json::Array(items) => items.iter_mut().collect(),
        Json::Object(members) => members.values_mut().collect(),
        _ => Vec::new(),
    };
    if !inner.is_empty() && dice.u8(..8) > 0 {
        return damage_node(inner.swap_remove(dice.usize(..inner.len())), dice);
    }
    let text = damage_text(node.as_str().unwrap_or_default(), dice);
    let odd = json!([null, [], {}, "", -1, i64::MAX, i64::MIN, 1e308, true, [node, node], text, text, text]);
    *node = odd[dice.usize(..13)].clone();
}

#[test]
fn a_damaged_profile_loads_or_gives_a_located_error() {
    let names = ["globex", "kinto/kinto", "gitea/gitea", "examples/order-fulfilment", "examples/supplier-portal"];
    let read = |name| std::fs::read_to_string(format!("{}/profiles/{name}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let texts = names.map(read);
    for mut dice in seeds() {
        let text = damage_text(&texts[dice.usize(..texts.len())], &mut dice);
        if let Err(error) = Profile::parse(Path::new("acme.toml"), text) {
            assert!(error.to_string().starts_with("acme.toml:"), "{error}");
        }
    }
}

/// What a field accepts, it must accept again unchanged, or the two sides would never agree on it.
#[test]
fn a_damaged_value_is_refused_or_keeps_its_meaning() {
    let samples = [
        (Kind::Integer, "-1200.0"),
        (Kind::Decimal, "+0012.3400e-3"),
        (Kind::Double(18), "123456789.12345678"),
        (Kind::Date, "2027-01-31"),
        (Kind::Time, "09:30:15.250Z"),
        (Kind::DateTime, "2027-01-31T09:30:15.250+0530"),
        (Kind::WholeSeconds, "1798859045000"),
        (Kind::Checkbox, "TRUE"),
        (Kind::Choices, "Red; Blue;Red"),
        (Kind::CaseSafeId, "003Fx0000000001"),
        (Kind::Email, "Ann.Lee@Example.com"),
        (Kind::Text, "Sat, 02 Jan 2027 03:04:05 GMT"),
    ];
    for mut dice in seeds() {
        let (kind, sample) = samples[dice.usize(..samples.len())];
        let given = damage_text(sample, &mut dice);
        if let Ok(taken) = kind.accept(&Value::text(&given)) {
            assert_eq!(kind.accept(&taken).as_ref(), Ok(&taken), "{kind:?} {given:?}");
            assert_eq!(kind.print(&taken), kind.print(&Value::text(&given)), "{kind:?} {given:?} {taken:?}");
        }
        if let Some(micros) = read_stamp(&given, &TimeZone::UTC) {
            assert!(!StampFormat::of(&given).spell(micros, &TimeZone::UTC).is_empty(), "{given:?}");
        }
    }
}

#[test]
fn a_backup_is_taken_only_if_nothing_in_it_has_changed() {
    let packed = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1/backup.gz")).unwrap();
    let unpack = |bytes: &[u8]| {
        let mut text = String::new();
        GzDecoder::new(bytes).read_to_string(&mut text).map(|_| text)
    };
    let contents = |text: &str| text.trim_end().rsplit_once('\n').map(|(lines, _sum)| lines.to_owned());
    let (text, file) = (unpack(&packed).unwrap(), tempfile::NamedTempFile::new().unwrap());
    for mut dice in seeds() {
        let mut bytes = packed.clone();
        match dice.u8(..4) {
            0 => bytes.truncate(dice.usize(..packed.len())),
            1 => bytes[dice.usize(..packed.len())] ^= dice.u8(1..),
            _ => {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(damage_text(&text, &mut dice).as_bytes()).unwrap();
                bytes = encoder.finish().unwrap();
            }
        }
        std::fs::write(file.path(), &bytes).unwrap();
        match tandem_sync::store::inspect(file.path(), None) {
            Ok(_) => assert_eq!(contents(&unpack(&bytes).unwrap()), contents(&text)),
            Err(error) => assert!(error.to_string().starts_with(file.path().to_str().unwrap()), "{error}"),
        }
    }
}

/// Each call gets a damaged copy of its reply: a page's, a read's or a write's. It must fail or answer for every record.
async fn survives(server: &MockServer, object: &dyn Object, replies: [Json; 3]) {
    let (body, ids) = (Arc::new(Mutex::new((200, String::new()))), [Id::from("003Fx0000000001IAA")]);
    let mut write = Write::new(Operation::Create, Id::default(), ids[0].clone());
    (write.store_key, write.values) = (true, vec![(0, Value::text("Lee"))]);
    for (number, mut dice) in seeds().enumerate() {
        // The server remembers every request.
        if number % 1000 == 0 {
            let shared = body.clone();
            let respond = move |request: &Request| {
                let (status, body) = shared.lock().clone();
                let login = json!({ "access_token": "t", "instance_url": request.url.origin().ascii_serialization() });
                let is_login = request.url.path().ends_with("/token");
                if is_login {
                    reply(200, &login.to_string())
                } else {
                    ResponseTemplate::new(status).set_body_string(body)
                }
            };
            server.reset().await;
            Mock::given(any()).respond_with(respond).mount(server).await;
        }
        let mut json = replies[number % 3].clone();
        damage_node(&mut json, &mut dice);
        let text = if dice.u8(..4) == 0 { damage_text(&json.to_string(), &mut dice) } else { json.to_string() };
        *body.lock() = (if dice.u8(..8) == 0 { 400 } else { 200 }, text.clone());
        let is_whole = match number % 3 {
            0 => {
                let page = object.page(Feed::Changes, Window { from: Millis(0), to: None }, None).await;
                page.ok().is_none_or(|page| page.records.iter().all(|record| !record.id.is_empty()))
            }
            1 => object.read(&ids).await.ok().is_none_or(|records| records.len() == 1),
            _ => object.write(std::slice::from_ref(&write)).await.ok().is_none_or(|results| {
                results.len() == 1 && results.iter().flatten().all(|written| !written.id.is_empty())
            }),
        };
        assert!(is_whole, "{text}");
    }
}

fn no_retries(profile: String) -> String {
    profile.replace("retry.call.delay", "retry.call.count = 0\nretry.call.delay")
}

#[tokio::test]
async fn salesforce_survives_damaged_replies() {
    let (server, page) = (salesforce().await, json_fixture("salesforce/query-short-page.json"));
    let replies = [page.clone(), json!([page["records"][0]]), json!([json_fixture("salesforce/saved.json")[0]])];
    survives(&server, &*open(&server, Side::Left, no_retries).await.object, replies).await;
}

#[tokio::test]
async fn reltio_survives_damaged_replies() {
    let (server, entity) = (reltio().await, json_fixture("reltio/entity.json"));
    let page = json!({ "cursor": { "value": "c" }, "objects": [entity] });
    let replies = [page, json!([entity]), json!([json_fixture("reltio/saved.json")[0]])];
    survives(&server, &*open(&server, Side::Right, no_retries).await.object, replies).await;
}

#[tokio::test]
async fn a_rest_api_survives_damaged_replies() {
    let server = MockServer::builder().start().await;
    answer(&server, "GET", "/items", vec![reply(200, r#"{"data":[],"next":null}"#)]).await;

    let shop = format!(
        r#"[systems.shop]
kind = "rest"
url = "{}"
retry.call.count = 0
objects.items.stamp = "/at"
objects.items.list = {{ query = {{ since = "{{since}}" }}, items = "/data", next = "/next", tombstone = "/gone" }}
objects.items.create = {{ body = "{{records}}", results = "", ok = "/ok", error = {{ code = "/code" }} }}
[syncs.contacts]"#,
        server.uri()
    );
    let edit = |text: String| {
        let side = r#""mdm", object = "Individual", source = "Salesforce""#;
        text.replace("[syncs.contacts]", &shop)
            .replace(side, r#""shop", object = "items""#)
            .replace("\"Score\"", "\"job.score\"")
    };
    let item = json!({ "id": "003Fx0000000001IAA", "at": "2027-01-01T00:00:00Z", "LastName": "Lee", "job": { "score": 1.5 }, "gone": false });
    let replies =
        [json!({ "data": [item], "next": "/items?page=2" }), item, json!([{ "id": 1, "ok": true, "code": "X" }])];
    survives(&server, &*open(&server, Side::Right, edit).await.object, replies).await;
}
