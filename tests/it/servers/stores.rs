//! What the engine relies on in a store, asked of both.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use tandem_sync::store::postgres::Database;
use tandem_sync::store::{Backend, Key, Op, Scan, SledBackend, StoreError};

use super::postgres::Postgres;

fn count_up(key: &[u8]) -> Op {
    Op::Update(key.into(), Box::new(|old| Ok(Some(vec![old.map_or(0, |it| it[0]) + 1]))))
}

/// Seeded commits, with every read compared to a map's.
async fn behaves_as_an_ordered_map(store: &Arc<dyn Backend>) {
    let (mut dice, mut model) = (fastrand::Rng::with_seed(1), BTreeMap::<Key, Vec<u8>>::new());
    let key = |dice: &mut fastrand::Rng| -> Key {
        [b'k'].into_iter().chain((0..dice.usize(..4)).map(|_| [0, 1, b'\\', 255][dice.usize(..4)])).collect()
    };
    for _ in 0..150 {
        let mut ops = Vec::new();
        for _ in 0..dice.usize(..8) {
            let key = key(&mut dice);
            ops.push(match dice.u8(..3) {
                0 => {
                    model.remove(&key);
                    Op::Delete(key)
                }
                1 => {
                    model.insert(key.clone(), vec![model.get(&key).map_or(0, |it| it[0]) + 1]);
                    count_up(&key)
                }
                _ => {
                    let value = vec![dice.u8(..9); [1, 300, 70_000][dice.usize(..3)]];
                    model.insert(key.clone(), value.clone());
                    Op::Put(key, value)
                }
            });
        }
        store.commit(ops, dice.bool()).await.unwrap();
        let keys = vec![key(&mut dice), key(&mut dice), b"k".into(), b"k".into()];
        let expected: Vec<_> = keys.iter().map(|key| model.get(key).cloned()).collect();
        assert!(store.get(keys).await.unwrap() == expected);

        let scans = [0; 3].map(|_| {
            let from = key(&mut dice);
            Scan { prefix: from[..dice.usize(..=from.len())].into(), from, limit: [1, 3, usize::MAX][dice.usize(..3)] }
        });
        let within = |scan: &Scan| -> Vec<_> {
            let rows = model.range(scan.from.clone()..).take_while(|(key, _)| key.starts_with(&scan.prefix));
            rows.take(scan.limit).map(|(key, value)| (key.clone(), value.clone())).collect()
        };
        let expected: Vec<_> = scans.iter().map(within).collect();
        assert!(store.scan(scans.into()).await.unwrap() == expected);
    }
    store.scrub().await.unwrap();
    let (mut snapshot, mut rows) = (store.clone().snapshot().await.unwrap(), Vec::new());
    while let Some(more) = snapshot.next_rows().await.unwrap() {
        rows.extend(more);
    }
    assert!(rows == Vec::from_iter(model));
}

async fn commits_whole_and_one_at_a_time(store: &Arc<dyn Backend>) {
    let commit = |number: u8| {
        let refusal = Op::Update(b"b".into(), Box::new(|_| Err(StoreError::new("no"))));
        store.commit([count_up(b"a")].into_iter().chain(number.is_multiple_of(4).then_some(refusal)).collect(), true)
    };
    let outcomes = join_all((0..100).map(commit)).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 75);
    assert_eq!(store.get(vec![b"a".into(), b"b".into()]).await.unwrap(), [Some(vec![75]), None]);
}

async fn conforms(store: Arc<dyn Backend>) {
    behaves_as_an_ordered_map(&store).await;
    commits_whole_and_one_at_a_time(&store).await;
}

#[tokio::test]
async fn sled_conforms() {
    let folder = tempfile::tempdir().unwrap();
    conforms(Arc::new(SledBackend::new(folder.path().join("acme")))).await;
}

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn postgres_conforms_and_keeps_tenants_apart() {
    let server = Postgres::start().await;
    let database = Database::open(&server.url()).await.unwrap();
    database.claim(&["acme", "other"], 2).await.unwrap();
    let checks = async { join_all(["acme", "other"].map(|tenant| conforms(database.backend(tenant)))).await };
    tokio::select! { _ = checks => {}, never = database.keep_renewing(|| false) => never }
}

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn workers_that_start_together_migrate_once_and_one_gets_the_lease() {
    let server = Postgres::start().await;
    let url = server.url();
    let workers = try_join_all((0..6).map(|_| Database::open(&url))).await.unwrap();
    let claims = try_join_all(workers.iter().map(|worker| worker.claim(&["acme"], 1))).await.unwrap();
    assert_eq!(claims.concat(), ["acme"]);

    server.execute("INSERT INTO tandem_migrations VALUES (1000)").await;
    assert!(Database::open(&url).await.err().unwrap().to_string().contains("a later release"));
}

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn a_holder_that_still_trusts_a_lost_lease_commits_nothing() {
    let server = Postgres::start().await;
    let (old, new) = (Database::open(&server.url()).await.unwrap(), Database::open(&server.url()).await.unwrap());
    old.claim(&["acme"], 1).await.unwrap();
    let stale = old.backend("acme");
    stale.commit(vec![count_up(b"a")], true).await.unwrap();
    server.execute("UPDATE tandem_tenants SET expires_at = now()").await;
    assert_eq!(new.claim(&["acme"], 1).await.unwrap(), ["acme"]);

    assert!(stale.commit(vec![Op::Delete(b"a".into()), count_up(b"b")], true).await.is_err());
    assert!(!stale.is_held());
    assert_eq!(new.backend("acme").get(vec![b"a".into(), b"b".into()]).await.unwrap(), [Some(vec![1]), None]);
}

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn tls_is_never_dropped_and_trusts_only_the_given_roots() {
    let (server, folder) = (Postgres::start().await, tempfile::tempdir().unwrap());
    let open = async |roots: &str| {
        std::fs::write(folder.path().join("ca.pem"), roots).unwrap();
        Database::open(&format!("{}?sslrootcert={}/ca.pem", server.url(), folder.path().display())).await.is_ok()
    };
    let [own, other] = [0; 2].map(|_| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    assert!(!open(&own.cert.pem()).await);
    server.serve_tls(&own.cert.pem(), &own.signing_key.serialize_pem()).await;
    assert!(open(&own.cert.pem()).await);
    assert!(!open(&other.cert.pem()).await);
}
