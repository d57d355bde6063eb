//! Two-way sync with Kinto on PostgreSQL, while people edit both sides and Tandem is killed.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value as Json, json};
use tokio::process::Child;

use super::postgres::Postgres;
use super::{Home, PASSWORD, Person, finish, free_port, installed, shipped_profile};
use crate::world::{World, eventually, terminate, text};

const RECORDS: usize = 30;
const ROUNDS: usize = 4;

struct Kinto {
    person: Person,
    _running: (Child, Postgres, Home),
}

impl Kinto {
    async fn start(world: &mut World) -> Self {
        let (home, postgres, port) = (Home::new(false), Postgres::start().await, free_port().to_string());
        let kinto = |words: &[&str]| {
            let mut command = home.command(&installed("kinto"), &[words, &["--ini", "kinto.ini"]].concat());
            for part in ["STORAGE", "PERMISSION"] {
                command.env(format!("KINTO_{part}_BACKEND"), format!("kinto.core.{}.postgresql", part.to_lowercase()));
                command.env(format!("KINTO_{part}_URL"), postgres.url());
            }
            command
        };
        finish(&mut kinto(&["init", "--backend", "memory", "--cache-backend", "memory", "--host", "127.0.0.1"])).await;
        finish(&mut kinto(&["migrate"])).await;
        let server = kinto(&["start", "--port", &port]).spawn().unwrap();
        let person = Person::at(format!("http://127.0.0.1:{port}/v1"), "/").await;
        let account = person.client.put(format!("{}/accounts/admin", person.url));
        account.json(&json!({ "data": { "password": PASSWORD } })).send().await.unwrap().error_for_status().unwrap();
        for path in ["", "/collections/people", "/collections/customers"] {
            person.ask(Method::PUT, &format!("/buckets/demo{path}"), Json::Null).await;
        }
        world.env.extend([("KINTO_URL", person.url.clone()), ("KINTO_PASSWORD", PASSWORD.into())]);
        world.profile =
            shipped_profile("kinto").replace(r#"poll = "1s""#, "poll = \"200ms\"\nretry.call.delay = \"20ms\"");
        Self { person, _running: (server, postgres, home) }
    }

    async fn write(&self, method: Method, collection: &str, id: &str, data: Json) {
        let path = format!("/buckets/demo/collections/{collection}/records/{id}");
        self.person.ask(method, &path, if data.is_null() { data } else { json!({ "data": data }) }).await;
    }

    async fn all(&self, collection: &str) -> BTreeMap<String, Json> {
        let list =
            self.person.ask(Method::GET, &format!("/buckets/demo/collections/{collection}/records"), Json::Null).await;
        list["data"].as_array().unwrap().iter().map(|record| (text(&record["id"]), record.clone())).collect()
    }
}

/// Kills Tandem again and again until `work` is done, and leaves it running.
async fn under_kills(world: &World, work: impl Future<Output = ()>) -> Child {
    let kills = async {
        let mut waits = fastrand::Rng::with_seed(1);
        loop {
            let mut run = world.start().await;
            tokio::time::sleep(Duration::from_millis(waits.u64(200..1200))).await;
            run.kill().await.unwrap();
        }
    };
    tokio::select! { () = work => {}, () = kills => {} }
    tokio::time::sleep(Duration::from_millis(200)).await;
    world.start().await
}

async fn settle(world: &World, run: Child) {
    eventually("both sides to agree", async || world.cli(&["verify"]).await.code == 0).await;
    terminate(run).await;
    world.sync().await;
}

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn two_collections_agree_after_edits_on_both_sides_and_kills() {
    let mut world = World::new().await;
    let kinto = Kinto::start(&mut world).await;
    world.profile = world.profile.replace("tombstone =", "page_size = 7, tombstone =");
    world.set(r#"deletes = "propagate""#);
    let each = async |collection: &str, method: Method, prefix: &str, data: &dyn Fn(usize) -> Json| {
        for n in 0..RECORDS {
            kinto.write(method.clone(), collection, &format!("{prefix}{n}"), data(n)).await;
        }
    };
    let creates = async {
        let left = each("people", Method::PUT, "p", &|n| json!({ "name": format!("P{n}"), "deleted": n == 3 }));
        tokio::join!(
            left,
            each("customers", Method::PUT, "c", &|n| json!({ "full_name": format!("C{n}"), "address": { "zip": n } }))
        );
    };
    settle(&world, under_kills(&world, creates).await).await;

    // Kinto checks a version and writes in two steps, so a person and Tandem take turns at any one record.
    let edits = async {
        for round in 1..=ROUNDS {
            let (city, email) =
                (|_| json!({ "city": format!("City {round}") }), |_| json!({ "email": format!("{round}@x.example") }));
            tokio::join!(each("people", Method::PATCH, "c", &city), each("customers", Method::PATCH, "p", &email));
        }
        kinto.write(Method::DELETE, "people", "p0", Json::Null).await;
    };
    settle(&world, under_kills(&world, edits).await).await;

    let (people, customers) = (kinto.all("people").await, kinto.all("customers").await);
    assert_eq!((people.len(), customers.len()), (2 * RECORDS - 1, 2 * RECORDS - 1));
    for n in 1..RECORDS {
        assert_eq!(people[&format!("p{n}")]["email"], format!("{ROUNDS}@x.example"));
        assert_eq!(customers[&format!("c{n}")]["address"], json!({ "zip": n, "city": format!("City {ROUNDS}") }));
    }
    std::fs::remove_dir_all(world.path("state")).unwrap();
    world.sync().await;
    assert_eq!(
        (kinto.all("people").await, kinto.all("customers").await),
        (people, customers),
        "a lost state writes nothing"
    );
}

const BATCHES: &str = r#"
[systems.kinto.objects.batched]
path = "/buckets/demo/collections/people/records"
envelope = "data"
stamp = "/last_modified"
version = "/last_modified"
absent = "blank"
list = { query = { _since = "{since}", _sort = "last_modified", _limit = "{limit}" }, next = { header = "Next-Page" }, tombstone = "/deleted" }
read = { query = { in_id = "{ids}" } }

[systems.kinto.objects.batched.create]
by = "id"
item = { method = "PUT", path = "/buckets/demo/collections/people/records/{key}", headers = { If-None-Match = "*" }, body = { data = "{record}" } }
BATCH

[systems.kinto.objects.batched.update]
item = { method = "PATCH", path = "/buckets/demo/collections/people/records/{id}", headers = { If-Match = '"{version}"' }, body = { data = "{record}" } }
BATCH

[syncs.contacts]
left = { system = "crm", object = "Contact", link_field = "Reltio_Id__c" }
right = { system = "kinto", object = "batched" }
match = []
fields = [{ left = "LastName", right = "name" }, { left = "Title", right = "title" }, { left = "Score__c", right = "score" }]
"#;

const BATCH: &str = r#"path = "/batch"
body = { requests = "{records}" }
results = "/responses"
status = "/status"
reply = "/body/data"
error = { message = "/body/message" }
rolls_back = 409"#;

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn salesforce_and_kinto_agree_through_batches_edits_and_kills() {
    let mut world = World::new().await;
    let crm = world.profile[..world.profile.find("[systems.mdm]").unwrap()].to_owned();
    let kinto = Kinto::start(&mut world).await;
    world.profile.truncate(world.profile.find("[systems.kinto.objects").unwrap());
    world.profile = format!("{crm}{}batch_size = 25\n{}", world.profile, BATCHES.replace("BATCH", BATCH));
    let contacts: Vec<String> =
        (0..4 * RECORDS).map(|n| world.crm.lock().add("Contact", &[("LastName", &format!("S{n}"))])).collect();
    let creates = async {
        for n in 0..RECORDS {
            kinto
                .write(Method::PUT, "people", &format!("k{n}"), json!({ "name": format!("K{n}"), "score": 1.25 }))
                .await;
        }
    };
    settle(&world, under_kills(&world, creates).await).await;

    let edits = async {
        for round in 1..=ROUNDS {
            contacts.iter().for_each(|id| world.crm.lock().edit(id, &[("Score__c", &round.to_string())]));
            for n in 0..RECORDS {
                kinto.write(Method::PATCH, "people", &format!("k{n}"), json!({ "title": format!("T{round}") })).await;
            }
        }
    };
    settle(&world, under_kills(&world, edits).await).await;

    let (people, rows) = (kinto.all("people").await, world.crm.lock().all("Contact"));
    assert_eq!((people.len(), rows.len()), (5 * RECORDS, 5 * RECORDS));
    assert!(contacts.iter().all(|id| people[id]["score"] == ROUNDS));
    let born_in_kinto = rows.iter().filter(|row| row["LastName"].starts_with('K'));
    assert!(born_in_kinto.map(|row| [&row["Title"], &row["Score__c"]]).all(|it| it == [&format!("T{ROUNDS}"), "1.25"]));
}
