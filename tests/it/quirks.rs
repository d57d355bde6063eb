//! One tour of everything that the clients do, under each reading of what the vendors leave unsaid.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tandem_sync::sandbox::{HubQuirk, HubQuirk::*, Mishap, OrgQuirk, OrgQuirk::*};

use crate::world::{World, eventually, terminate};

const ACCOUNTS: &str = r#"
[syncs.accounts]
left = { system = "crm", object = "Account", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Organization", source = "Salesforce" }
match = []
merges = "propagate"
fields = [{ left = "Name", right = "Name" }, { left = "NumberOfEmployees", right = "Employees" }]
"#;
/// More than a small page, or a small bulk read, holds.
const CROWD: usize = 130;

struct Tour {
    world: World,
    /// Some removal shows in no poll, so it is left to a repair.
    needs_repairs: bool,
}

impl Tour {
    async fn new(hub: &[HubQuirk], org: &[OrgQuirk]) -> Self {
        let mut world = World::new().await;
        (world.mdm.lock().quirks, world.crm.lock().quirks) = (hub.into(), org.into());
        world.replace("\"client_credentials\"", "\"refresh_token\", refresh_token = \"first-refresh-token\"");
        world.set("deletes = \"propagate\"\nmerges = \"propagate\"");
        world.map(r#"{ left = "Score__c", right = "Score" }, { left = "Last_Seen__c", right = "LastSeen" }"#);
        world.map(
            r#"{ left = "DoNotCall", right = "DoNotCall" }, { left = "Phone", right = "Phone[Type=Work].Number" }"#,
        );
        world.map(r#"{ left = "Regions__c", right = "Regions", list = true }"#);
        world.map(r#"{ left = "AccountId", right = "EmployerId", references = "accounts" }"#);
        world.profile += ACCOUNTS;
        let needs_repairs =
            hub.contains(&HidesEvents) || org.contains(&RemovalsKeepStamp) || org.contains(&ReparentingKeepsStamp);
        Self { world, needs_repairs }
    }

    async fn settle_removals(&self) {
        if self.needs_repairs {
            self.world.cli(&["verify", "--repair"]).await;
        }
        self.world.sync().await;
    }

    async fn expect_level_and_quiet(&self) {
        let sent = self.world.sent();
        self.world.sync().await;
        self.world.succeed(&["verify"]).await;
        assert_eq!(self.world.sent(), sent);
    }

    async fn loads_and_edits_a_crowd(&self) {
        let world = &self.world;
        let shared = [("LastName", " Roe "), ("Title", "Clerk"), ("Score", "12345678.50"), ("Regions", "South;North")];
        let entities: Vec<String> = (0..CROWD).map(|_| world.mdm.lock().add("Individual", &shared)).collect();
        world.sync().await;
        entities.iter().for_each(|id| world.mdm.lock().edit(id, &[("Title", "Manager")]));
        world.sync().await;
        let contacts = world.crm.lock().all("Contact");
        assert_eq!(
            contacts
                .iter()
                .filter(|contact| contact["LastName"].trim() == "Roe" && contact["Title"] == "Manager")
                .count(),
            CROWD
        );
        self.expect_level_and_quiet().await;
    }

    async fn edits_and_clears(&self) {
        let (world, pair) = (&self.world, self.world.linked().await);
        let seen = ("Last_Seen__c", "2026-03-01T10:00:00Z");
        world.crm.lock().edit(&pair.0, &[("Score__c", "0.10"), seen, ("Phone", "1"), ("DoNotCall", "true")]);
        world.sync().await;
        world.crm.lock().edit(&pair.0, &[("Title", ""), ("Phone", ""), ("Department", "Legal")]);
        world.sync().await;
        assert_eq!([world.both(&pair, "Title"), world.both(&pair, "Department")], [[""; 2], ["Legal"; 2]]);
        assert_eq!(world.right(&pair.1).get("Phone[Work]"), None);
        world.mdm.lock().edit(&pair.1, &[("Department", ""), ("DoNotCall", "")]);
        world.sync().await;
        assert_eq!(
            (world.both(&pair, "Department"), &*world.left(&pair.0)["DoNotCall"]),
            ([""; 2].map(Into::into), "false")
        );
        self.expect_level_and_quiet().await;
        assert_eq!(world.conflicts().await, serde_json::json!([]));
    }

    /// If Reltio cannot be made to prefer the old value again, its own flows back, and the loss is on record.
    async fn puts_an_old_value_back(&self, can_win: bool) {
        let (world, pair) = (&self.world, self.world.linked().await);
        world.mdm.lock().edit(&pair.1, &[("Title", "Manager")]);
        world.sync().await;
        world.crm.lock().edit(&pair.0, &[("Title", "Clerk")]);
        world.sync().await;
        let (title, lost) = if can_win { ("Clerk", vec![]) } else { ("Manager", vec![["Manager", "Clerk"]]) };
        assert_eq!(
            (world.both(&pair, "Title"), world.conflicts().await),
            ([title; 2].map(Into::into), serde_json::json!(lost))
        );
    }

    async fn parks_one_bad_value(&self) {
        let world = &self.world;
        let [_, bad, _] = ["1", "99999999999", "3"]
            .map(|count| world.mdm.lock().add("Organization", &[("Name", "Halden"), ("Employees", count)]));
        assert_eq!((world.sync_and_park().await.len(), world.crm.lock().count("Account")), (1, 2));
        world.mdm.lock().edit(&bad, &[("Employees", "2")]);
        world.sync().await;
    }

    async fn looks_up_a_create_in_doubt(&self) {
        let (world, before) = (&self.world, self.world.counts()[1]);
        let mut mishaps = vec![Mishap::LoseReply, Mishap::Refuse(504)];
        world.mdm.set_weather(move |request| request.is_write.then(|| mishaps.pop()).flatten());
        world.linked().await;
        assert_eq!(world.counts()[1], before + 1);
    }

    async fn deletes_and_undeletes(&self) {
        let (world, before) = (&self.world, self.world.counts());
        let (first, second) = (world.linked().await, world.linked().await);
        world.crm.lock().delete(&first.0);

        world.mdm.lock().delete(&second.1);
        // With no log of events, an entity that is gone reads like one that is hidden.
        if world.mdm.lock().quirks.contains(&HidesEvents) {
            world.cli(&["verify", "--repair"]).await;
            assert_eq!(world.sync_and_park().await, ["DELETED"]);
            world.replay(&second.1, &[]).await;
        }
        self.settle_removals().await;
        assert_eq!((world.counts(), &world.right(&first.1)["Ended"]), (before, &first.0));
        world.crm.lock().undelete(&first.0);
        self.settle_removals().await;
        assert_eq!(world.right(&first.1)["Live"], first.0);
    }

    async fn merges(&self) {
        let (world, before) = (&self.world, self.world.counts());
        let (winner, loser) = (world.linked().await, world.linked().await);
        world.mdm.lock().merge(&winner.1, &loser.1);
        self.settle_removals().await;
        assert_eq!((world.counts(), &world.left(&loser.0)["MasterRecordId"]), (before.map(|it| it + 1), &winner.0));

        let [kept, lost] = ["Kept", "Lost"].map(|name| world.crm.lock().add("Account", &[("Name", name)]));
        world.crm.lock().edit(&winner.0, &[("AccountId", &lost)]);
        world.sync().await;
        world.crm.lock().merge(&kept, &lost);
        self.settle_removals().await;
        let entity = world.left(&kept)["Reltio_Id__c"].clone();
        assert_eq!([&world.right(&winner.1)["EmployerId"], &world.right(&entity)["Ended"]], [&entity, &lost]);
    }

    async fn loses_its_state(&self) {
        let (world, counts) = (&self.world, self.world.counts());
        std::fs::remove_dir_all(world.path("state")).unwrap();
        world.crm.lock().refresh_token = "first-refresh-token".into();
        world.cli(&["run", "--once"]).await;
        assert_eq!(world.counts(), counts);
    }
}

async fn tour(hub: &[HubQuirk], org: &[OrgQuirk]) {
    let tour = Tour::new(hub, org).await;
    tour.edits_and_clears().await;
    tour.puts_an_old_value_back(!hub.contains(&KeepsDateOnReinsert)).await;
    tour.parks_one_bad_value().await;
    tour.looks_up_a_create_in_doubt().await;
    tour.deletes_and_undeletes().await;
    tour.merges().await;
    tour.loads_and_edits_a_crowd().await;
    tour.loses_its_state().await;
}

#[tokio::test]
async fn the_likeliest_reading() {
    tour(&[], &[]).await;
}

#[tokio::test]
async fn servers_that_refuse_much() {
    let hub = [RefusesNull, RefusesSecondItem, RefusesSecondAttach, BulkReadRefusesMany, ScanRefusesLargePages];
    tour(&hub, &[RefusesNullCheckbox, DeletedIsUnknown, IdsDescend]).await;
}

#[tokio::test]
async fn servers_that_ignore_much() {
    let hub =
        [IgnoresNull, KeepsDateOnReinsert, KeepsStampOnNoChange, BulkReadTruncates, MissIsEmpty, ScanIgnoresParameters];
    tour(&hub, &[KeepsSpelling, KeepsRefreshToken, UpdatesConvertedLeads]).await;
}

#[tokio::test]
async fn servers_that_answer_in_other_shapes() {
    let hub = [OldResults, NestsUri, LoserKeepsUri, BulkReadListsErrors, MissIsErrorItem, RespellsValues, ScanIsLive];
    tour(&hub, &[BadValueFailsRow, RetrievesDeleted]).await;
}

#[tokio::test]
async fn servers_that_hide_much() {
    let hub = [RefusesCallWithNull, BulkReadFailsWhole, HidesEvents, HidesConfiguration, AppendsRows];
    tour(&hub, &[RemovalsKeepStamp, ReparentingKeepsStamp, LosesDeleteLog]).await;
}

#[tokio::test]
async fn a_tenant_that_gives_no_events_is_named_by_check_and_among_the_faults() {
    let world = World::new().await;
    world.mdm.lock().quirks = vec![HidesEvents];
    assert!(world.succeed(&["check"]).await.contains("deletes and merges of Individual cannot be listed"));
    world.sync().await;
    assert_eq!(world.report(&["failures", "faults"]).await[0]["about"], "listing removals for contacts");
}

#[tokio::test]
async fn a_purged_log_of_deletes_brings_the_next_reconcile_forward() {
    let world = World::new().await;
    let (left, _) = world.linked().await;
    world.crm.lock().quirks = vec![LosesDeleteLog];
    world.crm.lock().purge(&left);
    let run = world.start().await;
    eventually("the question", async || world.failures().await.iter().any(|it| it["code"] == "DELETED")).await;
    terminate(run).await;
}

#[tokio::test]
async fn a_tenant_that_has_refused_a_null_is_sent_no_more() {
    for quirk in [RefusesNull, RefusesCallWithNull] {
        let world = World::new().await;
        let (pair, nulls) = (world.linked().await, Arc::new(AtomicUsize::new(0)));
        world.mdm.lock().quirks = vec![quirk];
        let counted = nulls.clone();
        world.mdm.set_weather(move |request| {
            counted.fetch_add(String::from_utf8_lossy(&request.body).matches(":null").count(), Ordering::SeqCst);
            None
        });
        let run = world.start().await;
        for field in ["Title", "Department"] {
            world.crm.lock().edit(&pair.0, &[(field, "")]);
            eventually("the clear", async || world.both(&pair, field) == [""; 2]).await;
        }
        terminate(run).await;
        assert_eq!(nulls.load(Ordering::SeqCst), 1, "{quirk:?}");
    }
}
