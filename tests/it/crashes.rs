//! The real process, killed and starved of disk.

use std::time::Duration;

use tandem_sync::sandbox::{Mishap, Person};

use crate::world::{World, eventually, terminate};

fn populate(world: &World, each_side: u64) {
    for number in 0..each_side {
        world.crm.lock().add("Contact", &Person::numbered(number).as_contact());
        world.mdm.lock().add("Individual", &Person::numbered(each_side + number).as_individual());
    }
}

macro_rules! on_both_stores {
    ($($name:ident),*) => {$(
        mod $name {
            #[tokio::test(flavor = "multi_thread")]
            async fn on_sled() {
                super::$name(super::World::new().await).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs tests/with-servers"]
            async fn on_postgres() {
                let mut world = super::World::new().await;
                let _postgres = world.use_postgres().await;
                super::$name(world).await;
            }
        }
    )*};
}

on_both_stores!(
    kills_during_a_load_and_under_edits_lose_and_double_nothing,
    a_write_that_lands_after_a_kill_is_not_taken_for_an_edit
);

async fn kills_during_a_load_and_under_edits_lose_and_double_nothing(mut world: World) {
    world.profile = world.profile.replace("retry.call.delay", "batch_size = 20\nretry.call.delay");
    populate(&world, 600);
    world.crm.set_latency(Duration::from_millis(10));
    world.mdm.set_latency(Duration::from_millis(10));
    let contacts = world.crm.lock().all("Contact");
    for round in 0..8 {
        let (mut run, sent) = (world.start().await, world.sent());
        contacts
            .iter()
            .step_by(7)
            .for_each(|it| world.crm.lock().edit(&it["Id"], &[("Title", &format!("Round {round}"))]));
        eventually("a write", async || world.sent() != sent).await;
        run.kill().await.unwrap();
    }
    world.sync().await;
    assert_eq!(world.counts(), [1200, 1200]);
    assert!(
        contacts.iter().step_by(7).all(|it| world.right(&world.left(&it["Id"])["Reltio_Id__c"])["Title"] == "Round 7")
    );
    world.succeed(&["verify"]).await;
    assert_eq!(world.conflicts().await, serde_json::json!([]));
}

async fn a_write_that_lands_after_a_kill_is_not_taken_for_an_edit(mut world: World) {
    world.set(r#"conflict = "right""#);
    let pair = world.linked().await;
    let (calls, items) = (world.mdm.traffic().write_calls, world.sent()[1]);
    world.mdm.set_weather(|request| request.is_write.then_some(Mishap::Stall(Duration::from_secs(2))));
    world.crm.lock().edit(&pair.0, &[("Title", "Older")]);
    let mut run = world.start().await;
    eventually("the write to leave", async || world.mdm.traffic().write_calls > calls).await;
    run.kill().await.unwrap();
    world.mdm.set_weather(|_| None);
    eventually("the write to land", async || world.sent()[1] > items).await;
    world.crm.lock().edit(&pair.0, &[("Title", "Newer")]);
    world.sync().await;
    assert_eq!(world.both(&pair, "Title"), ["Newer"; 2]);
}

/// A limit on file size fails writes as a full disk does, and needs no privilege.
#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_stops_the_sync_and_loses_nothing() {
    let world = World::new().await;
    populate(&world, 4000);
    let limited = "trap '' XFSZ; ulimit -f 3000; exec \"$0\" run 2>/dev/null";
    let run = world.command("sh", &["-c", limited, env!("CARGO_BIN_EXE_tandem")]).spawn().unwrap();
    eventually("it to listen", async || world.path("state/run.json").exists()).await;
    eventually("the disk to fill", async || world.cli(&["status"]).await.stdout.contains("the state cannot be")).await;
    assert_ne!(world.counts(), [8000, 8000]);
    terminate(run).await;

    world.sync().await;
    assert_eq!(world.counts(), [8000, 8000]);
    world.succeed(&["verify"]).await;
}
