//! `resync`, `backup` and `restore`, and riding out a real org's troubles.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use tandem_sync::engine::Engine;
use tandem_sync::profile::{Profile, SideProfile};
use tandem_sync::record::{Clock, Millis, Side};
use tandem_sync::retry::{CallPolicy, Cause, Fault};
use tandem_sync::sandbox::CLIENT_SECRET;
use tandem_sync::store::{SledBackend, Store};
use tandem_sync::systems::{Feed, Object, Spelling, System, Window};
use wiremock::matchers::path_regex;
use wiremock::{Mock, Request};

use crate::mock::{self, answer, json_fixture, param, reply, requests};
use crate::world::{World, eventually, next_second, terminate};

#[tokio::test]
async fn a_resync_finds_what_no_poll_shows_by_id_by_time_or_in_all() {
    let mut world = World::new().await;
    world.profile = world.profile.replace("\"2s\"", "\"1s\"");
    let ids = [1, 5, 30].map(|days| {
        world.crm.lock().backdate = Duration::from_secs(days * 86_400);
        world.crm.lock().add("Contact", &[("LastName", "Lee")])
    });
    world.set(r#"direction = "to_right""#);
    world.sync().await;
    ids.iter().for_each(|id| world.crm.lock().edit_silently(id, &[("Title", "Boss")]));
    for (words, expected) in
        [(&["resync", "contacts", &ids[1]][..], 1), (&["resync", "--since", "2d"], 2), (&["resync"], 3)]
    {
        world.succeed(words).await;
        world.sync().await;
        assert_eq!(world.mdm.lock().all("Individual").iter().filter(|it| it.contains_key("Title")).count(), expected);
    }
    assert_eq!(world.cli(&["resync", "--since", "01/02/2027"]).await.code, 2);
}

#[tokio::test]
async fn a_backup_made_while_running_restores_with_no_edit_lost_and_no_duplicate() {
    let world = World::new().await;
    let pairs = [world.linked().await, world.linked().await, world.linked().await];
    next_second().await;
    let run = world.start().await;
    world.succeed(&["backup", "copy.gz"]).await;
    assert_eq!(world.cli(&["restore", "copy.gz", "--replace"]).await.code, 1, "not while it runs");
    terminate(run).await;
    world.crm.lock().edit(&pairs[0].0, &[("Title", "Boss")]);
    world.crm.lock().add("Contact", &[("LastName", "Kim")]);
    world.mdm.lock().add("Individual", &[("LastName", "Lim")]);
    world.sync().await;
    // The backup's base makes the first look like no edit, and Reltio's value like a new one.
    world.crm.lock().edit(&pairs[0].0, &[("Title", "Clerk")]);
    world.mdm.lock().edit(&pairs[1].1, &[("Title", "Chief")]);
    world.crm.lock().edit(&pairs[2].0, &[("Department", "")]);

    assert!(world.cli(&["restore", "copy.gz"]).await.stderr.contains("add --replace"));
    world.succeed(&["restore", "copy.gz", "--replace"]).await;
    assert_eq!(world.sync_and_park().await, ["CONFLICT"]);
    assert_eq!((world.counts(), world.both(&pairs[0], "Title")), ([5, 5], ["Clerk".into(), "Boss".into()]));
    assert_eq!([world.both(&pairs[1], "Title"), world.both(&pairs[2], "Department")], [["Chief"; 2], ["Sales"; 2]]);
    world.replay(&pairs[0].0, &["--keep", "left"]).await;
    world.crm.lock().edit(&pairs[2].0, &[("Department", "")]);
    world.sync().await;
    assert_eq!([world.both(&pairs[0], "Title"), world.both(&pairs[2], "Department")], [["Clerk"; 2], [""; 2]]);
}

#[tokio::test]
async fn after_a_restore_a_create_that_nothing_could_recognise_asks_first() {
    let (mut world, shop) = crate::shop::Shop::beside_crm("").await;
    world.set(r#"direction = "to_right""#);
    world.sync().await;
    world.succeed(&["backup", "copy.gz"]).await;
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    world.sync().await;
    world.succeed(&["restore", "copy.gz", "--replace"]).await;
    assert_eq!((world.sync_and_park().await, shop.values("name").len()), (vec!["OUTCOME_UNKNOWN".into()], 1));
}

#[tokio::test]
async fn a_damaged_or_cut_backup_is_refused_and_a_backup_replaces_no_other_file() {
    let world = World::new().await;
    world.linked().await;
    assert_eq!(world.cli(&["backup", "profiles/acme.toml"]).await.code, 1);
    world.succeed(&["backup", "copy.gz"]).await;
    let whole = std::fs::read(world.path("copy.gz")).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 4], &whole[at + 1..]].concat();
    let end = whole.len();
    for bytes in [
        Vec::new(),
        whole[..end / 2].into(),
        whole[..end - 1].into(),
        flipped(end / 2),
        flipped(end - 6),
        whole.repeat(2),
    ] {
        std::fs::write(world.path("bad.gz"), bytes).unwrap();
        let ran = world.cli(&["restore", "bad.gz", "--replace"]).await;
        assert!(ran.code == 1 && ran.stderr.contains("not a whole Tandem backup"), "{ran:?}");
    }
    let sent = world.sent();
    world.sync().await;
    assert_eq!(world.sent(), sent);
}

#[tokio::test]
async fn a_restore_keeps_the_newer_refresh_token() {
    let mut world = World::new().await;
    world.replace("\"client_credentials\"", "\"refresh_token\", refresh_token = \"first-refresh-token\"");
    world.linked().await;
    world.succeed(&["backup", "copy.gz"]).await;
    world.sync().await;
    world.succeed(&["restore", "copy.gz", "--replace"]).await;
    world.sync().await;
    assert!(!world.state_holds(CLIENT_SECRET));
}

#[tokio::test]
async fn a_query_that_times_out_is_narrowed_until_it_passes() {
    let (mut world, crm) = (World::new().await, mock::salesforce().await);
    let row = json_fixture("salesforce/query-short-page.json")["records"][0].clone();
    let stamp = Millis::parse(row["SystemModstamp"].as_str().unwrap()).unwrap();
    let respond = move |request: &Request| {
        let query = param(request, "q");
        let bound = |sign: &str| Millis::parse(query.split(sign).nth(1)?.split(' ').next()?);
        let (from, to) = (bound(" >= ").unwrap(), bound(" < ").unwrap_or(Clock::Wall.now()));
        match (from..to).contains(&stamp) {
            true if to.since(from).as_secs() > 30 * 86_400 => {
                reply(400, r#"[{"errorCode":"QUERY_TIMEOUT","message":"too long"}]"#)
            }
            true => reply(200, &json!({ "done": true, "records": [row] }).to_string()),
            false => reply(200, "salesforce/query-empty.json"),
        }
    };
    Mock::given(path_regex("queryAll")).respond_with(respond).with_priority(1).mount(&crm).await;
    world.profile = tandem_sync::sandbox::systems_toml(&crm.uri(), &world.mdm.url, "") + mock::SYNC;
    world.replace(r#", link_field = "Reltio_Id__c""#, "");
    world.sync().await;
    assert_eq!(world.counts()[1], 1);
    assert!(requests(&crm, "/queryAll").await.len() < 40);
}

#[tokio::test]
async fn an_expired_locator_starts_its_page_again() {
    let crm = mock::salesforce().await;
    let begun = reply(200, r#"{"done":false,"nextRecordsUrl":"/services/data/v68.0/query/01g-2000","records":[]}"#);
    let rows = json!({ "done": true, "records": json_fixture("salesforce/query-short-page.json")["records"] });
    answer(&crm, "GET", "queryAll", vec![begun]).await;
    answer(
        &crm,
        "GET",
        "01g",
        vec![reply(400, r#"[{"errorCode":"INVALID_QUERY_LOCATOR"}]"#), reply(200, &rows.to_string())],
    )
    .await;
    let contacts = mock::open(&crm, Side::Left, |text| text).await;
    let page = contacts.object.page(Feed::Changes, Window { from: Millis(0), to: None }, None).await.unwrap();
    assert_eq!((page.records.len(), requests(&crm, "/queryAll").await.len()), (2, 2));
}

/// It is down, and panics whenever it is probed.
struct Fragile(CallPolicy, Arc<AtomicUsize>);

#[async_trait::async_trait]
impl System for Fragile {
    fn policy(&self) -> &CallPolicy {
        &self.0
    }

    fn time(&self) -> Millis {
        Clock::Wall.now()
    }

    async fn open(&self, _: &SideProfile, _: Spelling) -> Result<Arc<dyn Object>, Fault> {
        Err(Fault::new(Cause::Unavailable, "DOWN", ""))
    }

    async fn probe(&self, _: &str) -> Result<(), Fault> {
        panic!("probe number {}", self.1.fetch_add(1, Ordering::SeqCst));
    }
}

#[tokio::test]
async fn a_panic_restarts_its_own_tenant_and_ends_nothing_else() {
    let (world, probes) = (World::new().await, Arc::new(AtomicUsize::new(0)));
    let profile = Arc::new(Profile::parse("acme.toml".as_ref(), world.profile.clone()).unwrap());
    let systems = profile
        .systems
        .iter()
        .map(|it| Arc::new(Fragile(tandem_sync::systems::call_policy(it), probes.clone())) as _)
        .collect();
    let engine = Engine::new(profile, Store::new(Arc::new(SledBackend::new(world.path("db")))), systems, Clock::Wall);
    let stop = tokio_util::sync::CancellationToken::new();
    let running = tokio::spawn(engine.clone().run(stop.clone()));
    eventually("a second panic", async || probes.load(Ordering::SeqCst) >= 2).await;
    stop.cancel();
    running.await.unwrap();
    assert!(engine.syncs[0].trouble().unwrap().contains("internal error"));
}
