//! Several workers on one PostgreSQL, under edits on both sides.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tandem_sync::sandbox::{Mishap, Person};
use tokio::process::Child;

use super::free_port;
use super::postgres::Postgres;
use crate::world::{World, client, eventually, next_second, signal, terminate, text};

const TENANTS: usize = 4;
const RECORDS: u64 = 20;

/// The first tenant's world holds every profile, and runs the binary.
struct Cluster {
    tenants: Vec<World>,
    postgres: Postgres,
}

struct Worker {
    child: Child,
    url: String,
}

impl Cluster {
    async fn new() -> Self {
        let mut tenants = Vec::new();
        for number in 0..TENANTS {
            let mut world = World::new().await;
            world.replace("poll =", "webhook = { token = \"hook\" }\npoll =");
            (0..RECORDS).for_each(|n| drop(world.crm.lock().add("Contact", &Person::numbered(n).as_contact())));
            tenants.push(world);
            if number > 0 {
                std::fs::write(tenants[0].path(&format!("profiles/t{number}.toml")), &tenants[number].profile).unwrap();
            }
        }
        let postgres = tenants[0].use_postgres().await;
        Self { tenants, postgres }
    }

    fn home(&self) -> &World {
        &self.tenants[0]
    }

    async fn worker(&self) -> Worker {
        let address = format!("127.0.0.1:{}", free_port());
        Worker { child: self.home().start_at(&address).await, url: format!("http://{address}") }
    }

    /// Until these are the workers that hold the tenants, in equal shares.
    async fn shared_by(&self, workers: &[&Worker]) {
        let share = |worker: &&Worker| (worker.child.id().unwrap().to_string(), TENANTS / workers.len());
        let wanted: BTreeMap<String, usize> = workers.iter().map(share).collect();
        eventually("even shares", async || {
            let (ran, mut shares) = (self.home().cli(&["status", "--json"]).await, BTreeMap::new());
            let status: Json = serde_json::from_str(&ran.stdout).unwrap_or_default();
            for name in status["tenants"].as_array().into_iter().flatten().filter_map(|it| it["worker"].as_str()) {
                *shares.entry(name.split('/').nth(1).unwrap().to_owned()).or_default() += 1;
            }
            shares == wanted
        })
        .await;
    }

    async fn loaded(&self) {
        let is_linked =
            |world: &World| world.crm.lock().all("Contact").iter().all(|it| it.contains_key("Reltio_Id__c"));
        eventually("the loads", async || self.tenants.iter().all(is_linked)).await;
    }

    fn pairs(&self) -> impl Iterator<Item = (&World, (String, String))> {
        self.tenants.iter().flat_map(|world| {
            let contacts = world.crm.lock().all("Contact");
            contacts.into_iter().map(move |it| (world, (it["Id"].clone(), it["Reltio_Id__c"].clone())))
        })
    }

    /// Edits every record on both sides until `trouble` is over, and expects the last edits on both.
    async fn survives(&self, name: &str, trouble: impl Future<Output = ()>) {
        let mut value = String::new();
        let edits = async {
            for round in 0.. {
                value = format!("{name} {round}");
                for (world, (contact, entity)) in self.pairs() {
                    world.crm.lock().edit(&contact, &[("Title", &value)]);
                    world.mdm.lock().edit(&entity, &[("Department", &value)]);
                }
                tokio::time::sleep(Duration::from_millis(1200)).await;
            }
        };
        tokio::select! { biased; () = edits => {}, () = trouble => {} }
        let holds =
            |(world, pair): (&World, _)| ["Title", "Department"].map(|it| world.both(&pair, it)) == [[&*value; 2]; 2];
        eventually(&format!("the edits of {name}"), async || self.pairs().all(holds)).await;
        assert!(self.tenants.iter().all(|world| world.counts() == [RECORDS as usize; 2]));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/with-servers"]
async fn a_kill_a_freeze_a_handover_and_a_database_crash_lose_nothing() {
    let cluster = Cluster::new().await;
    let (mut first, second) = tokio::join!(cluster.worker(), cluster.worker());
    cluster.shared_by(&[&first, &second]).await;
    cluster.loaded().await;
    cluster.tenants.iter().for_each(|world| world.mdm.set_latency(Duration::from_millis(50)));
    let mid_write = async || {
        let sent = || cluster.tenants.iter().map(|world| world.mdm.traffic().write_calls).sum::<u64>();
        let before = sent();
        eventually("a write", async || sent() > before).await;
    };

    let kill = async {
        mid_write().await;
        first.child.kill().await.unwrap();
        cluster.shared_by(&[&second]).await;
    };
    cluster.survives("kill", kill).await;

    let third = cluster.worker().await;
    let freeze = async {
        cluster.shared_by(&[&second, &third]).await;
        mid_write().await;
        signal(&second.child, "STOP").await;
        cluster.shared_by(&[&third]).await;
    };
    cluster.survives("freeze", freeze).await;
    // With no edit after it, an old value from the thawed worker would stay.
    signal(&second.child, "CONT").await;
    cluster.shared_by(&[&second, &third]).await;
    assert!(cluster.pairs().all(|(world, pair)| world.both(&pair, "Title")[0] == world.both(&pair, "Department")[0]));
    eventually("agreement", async || cluster.home().cli(&["verify"]).await.code == 0).await;

    let crash = async {
        mid_write().await;
        cluster.postgres.control("restart").await;
        cluster.shared_by(&[&second, &third]).await;
    };
    cluster.survives("crash", crash).await;
    let handover = async {
        terminate(second.child).await;
        cluster.shared_by(&[&third]).await;
    };
    cluster.survives("handover", handover).await;
    cluster.home().succeed(&["verify"]).await;
    assert_eq!(cluster.home().failures().await, [] as [Json; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/with-servers"]
async fn every_worker_answers_for_every_tenant() {
    let cluster = Cluster::new().await;
    for world in &cluster.tenants {
        world.refuse_title("Bad");
        world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", "Bad")]);
    }
    let (home, workers) = (cluster.home(), [cluster.worker().await, cluster.worker().await]);
    cluster.shared_by(&[&workers[0], &workers[1]]).await;
    eventually("failures", async || home.failures().await.len() == TENANTS).await;
    let admin = home.succeed(&["users", "add", "ada", "--role", "admin"]).await;
    let local = home.succeed(&["users", "add", "lou", "--role", "admin", "--tenants", "t2"]).await;

    for Worker { url, .. } in &workers {
        let get = async |token: &str, path: &str| {
            client().get(format!("{url}{path}")).bearer_auth(token.trim()).send().await.unwrap()
        };
        let listed = async |token: &str| get(token, "/api/failures").await.text().await.unwrap();
        let (all, own) = (listed(&admin).await, listed(&local).await);
        for tenant in ["acme", "t1", "t2", "t3"] {
            let id = format!("{tenant}-1");
            assert!(all.contains(&id) && own.contains(&id) == (tenant == "t2"), "{all}\n{own}");
            assert_eq!(get(&admin, &format!("/api/failures/{id}")).await.status(), 200);
            assert_eq!(get(&local, &format!("/api/failures/{id}")).await.status() == 200, tenant == "t2");
            for (token, status) in [("hook", 200), ("wrong", 401)] {
                let notice = client().post(format!("{url}/hooks/{tenant}/crm?token={token}")).send().await;
                assert_eq!(notice.unwrap().status(), status);
            }
        }
    }
    let causes = home.report(&["failures", "causes"]).await;
    assert_eq!(causes.as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 4, "{causes}");

    assert_ne!(home.cli(&["replay", "acme-1", "t1-1", "t2-1", "t3-9"]).await.code, 0);
    assert!(home.failures().await.iter().all(|it| it["attempts"] == 1), "a refusal changes nothing");
    cluster.tenants.iter().for_each(|world| world.crm.lock().rule = None);
    let replay = client().post(format!("{}/api/replay", workers[0].url)).bearer_auth(admin.trim());
    assert_eq!(
        replay.json(&json!({ "selection": { "ids": ["acme-1", "t1-1", "t2-1"] } })).send().await.unwrap().status(),
        200
    );
    home.succeed(&["replay", "t3-1"]).await;
    eventually("the replays", async || home.failures().await.is_empty()).await;
    eventually("agreement", async || home.cli(&["verify"]).await.code == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/with-servers"]
async fn a_backup_moves_a_deployment_to_postgres_and_back() {
    let mut world = World::new().await;
    let pair = world.linked().await;
    next_second().await;
    world.refuse_title("Bad");
    world.mdm.lock().add("Individual", &[("LastName", "Kim"), ("Title", "Bad")]);
    world.sync_and_park().await;
    world.succeed(&["users", "add", "ada"]).await;
    let whole = async |world: &World| (world.failures().await, world.report(&["users", "list"]).await);
    let (before, sent) = (whole(&world).await, world.sent());
    world.succeed(&["backup", "from-sled"]).await;

    let _postgres = world.use_postgres().await;
    world.succeed(&["restore", "from-sled"]).await;
    assert_eq!(world.cli(&["restore", "from-sled"]).await.code, 1);
    assert_eq!(whole(&world).await, before);
    let run = world.start().await;
    world.crm.lock().edit(&pair.0, &[("Title", "Moved")]);
    eventually("the edit", async || world.right(&pair.1)["Title"] == "Moved").await;
    assert_eq!(world.cli(&["restore", "from-sled", "--replace"]).await.code, 1);
    world.succeed(&["backup", "from-postgres"]).await;
    terminate(run).await;

    world.env.retain(|(name, _)| *name != "TANDEM_STORE");
    std::fs::remove_dir_all(world.path("state")).unwrap();
    world.succeed(&["restore", "from-postgres"]).await;
    assert_eq!(whole(&world).await, before);
    world.sync_and_park().await;
    assert_eq!(world.sent(), [sent[0], sent[1] + 1]);
    assert_eq!(text(&world.failures().await[0]["id"]), "acme-1");
}

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn users_from_the_first_tables_are_kept_and_a_restore_revives_none() {
    let mut world = World::new().await;
    let postgres = world.use_postgres().await;
    world.succeed(&["users", "add", "ada"]).await;
    world.succeed(&["backup", "with-ada"]).await;
    world.succeed(&["users", "add", "bo"]).await;
    let undo = "ALTER TABLE tandem_users DROP COLUMN has_changed; DELETE FROM tandem_migrations WHERE version > 1";
    postgres.execute(undo).await;
    for (leavers, left) in [(&[][..], 2), (&["ada", "bo"], 0)] {
        for name in leavers {
            world.succeed(&["users", "remove", name]).await;
        }
        world.succeed(&["restore", "with-ada", "--replace"]).await;
        assert_eq!(world.report(&["users", "list"]).await.as_array().unwrap().len(), left);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs tests/with-servers"]
async fn a_worker_that_cannot_renew_stops_calling() {
    let mut world = World::new().await;
    let postgres = world.use_postgres().await;
    let pair = world.linked().await;
    let _run = world.start().await;
    world.mdm.set_weather(|request| request.is_write.then_some(Mishap::Refuse(503)));
    world.crm.lock().edit(&pair.0, &[("Title", "Late")]);
    postgres.control("stop").await;
    let log = || std::fs::read_to_string(world.path("log")).unwrap();
    eventually("the lease to lapse", async || log().contains("its lease has lapsed")).await;
    world.mdm.set_weather(|_| None);
    let calls = world.mdm.traffic().write_calls;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(world.mdm.traffic().write_calls, calls);

    postgres.control("start").await;
    eventually("the edit", async || world.right(&pair.1)["Title"] == "Late").await;
}

#[tokio::test]
async fn a_database_that_is_not_there_is_named_without_its_password() {
    let url = format!("postgres://tandem:hunter2@127.0.0.1:{}/tandem", free_port());
    let mut world = World::new().await;
    world.env.push(("TANDEM_STORE", url));
    world.succeed(&["status", "--state", "state"]).await;
    let ran = world.cli(&["status"]).await;
    assert!(ran.code == 1 && ran.stderr.contains("connect") && !ran.stderr.contains("hunter2"), "{ran:?}");
}
