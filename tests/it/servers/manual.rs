//! The shell examples of the docs that need curl or a server.

use super::postgres::Postgres;
use super::{Person, free_port, installed};
use crate::manual::{around_run, examples};
use crate::world::{World, terminate};

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn the_kinto_walk_through_ends_with_both_sides_agreed() {
    let (world, port) = (World::new().await, free_port().to_string());
    let here = |script: &str| {
        let script = script.replace("/tmp/kinto/bin/kinto", installed("kinto").to_str().unwrap());
        let profiles = concat!("=", env!("CARGO_MANIFEST_DIR"), "/profiles/");
        script.replace("/tmp/kinto/", "./").replace("8888", &port).replace("=profiles/", profiles)
    };
    let blocks = examples("docs/kinto.md", "sh");
    let [_install, init, start] = blocks[0].lines().collect::<Vec<_>>()[..] else { panic!("{}", blocks[0]) };
    let _kinto = world.shell(&here(&format!("{init}\nexec {start}"))).spawn().unwrap();
    Person::at(format!("http://127.0.0.1:{port}/v1"), "/").await;
    let listing =
        "tandem verify\ncurl -s -u admin:$KINTO_PASSWORD $KINTO_URL/buckets/demo/collections/customers/records";
    let said = world.follow(&here(&(blocks[1..].concat() + listing)), &["tandem run --once"]).await;
    let customers: serde_json::Value = serde_json::from_str(said.lines().last().unwrap()).unwrap();
    let [bo] = &customers["data"].as_array().unwrap()[..] else { panic!("{customers}") };
    assert_eq!([&bo["address"]["city"], &bo["email"]], ["Malmö", "bo@example.com"]);
}

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn the_console_page_adds_users_and_calls_the_api() {
    let (mut world, port) = (World::with_failures().await, free_port().to_string());
    let blocks: Vec<String> = examples("docs/console.md", "sh").iter().map(|it| it.replace("8080", &port)).collect();
    let [before, run, after] = around_run(&blocks[0]);
    let token = world.follow(&before, &[]).await.lines().next().unwrap().into();
    world.env.push(("TOKEN", token));
    let run = world.shell(&run).spawn().unwrap();
    Person::at(format!("http://127.0.0.1:{port}"), "/").await;
    let said = world.follow(&format!("{after}\n{}", blocks[1]), &[]).await;
    assert!(said.contains(r#""items":[{"id":"acme-1""#) && said.contains(r#""queued":1"#), "{said}");
    assert!(world.failures().await.iter().all(|failure| failure["assignee"] == "ann"));
    terminate(run).await;
}

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn the_workers_page_moves_a_state_and_starts_a_worker_on_it() {
    let (mut world, postgres, port) = (World::new().await, Postgres::start().await, free_port());
    let (pair, blocks) = (world.linked().await, examples("docs/workers.md", "sh"));
    world.env.push(("DATABASE_URL", postgres.url()));
    world.follow(&blocks[1], &[]).await;
    let script = blocks[0].replace("postgres://tandem@db.example.com/tandem", "\"$DATABASE_URL\"");
    let [exports, run, after] = around_run(&script.replace("8080", &port.to_string()));
    let run = world.shell(&format!("{exports}\n{run}")).spawn().unwrap();
    Person::at(format!("http://127.0.0.1:{port}"), "/").await;
    let said = world.follow(&format!("{exports}\n{after}\ntandem explain contacts {}", pair.0), &[]).await;
    assert!(said.contains(&run.id().unwrap().to_string()) && said.contains(&pair.1), "{said}");
    terminate(run).await;
}
