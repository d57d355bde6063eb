//! The state folder and the backup in `fixtures/format-1`, which every later release must open whole.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::world::{World, text};

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1").join(name)
}

async fn copy(world: &World, from: &Path, to: &Path) {
    assert!(world.command("cp", &["-R"]).arg(from).arg(to).status().await.unwrap().success());
}

/// Lee is linked and has a conflict. Kim is parked, with a history. Roy waits for a retry.
async fn is_whole(world: &World) {
    let sync = world.report(&["status"]).await["tenants"][0]["syncs"][0].clone();
    assert_eq!([&sync["failed"], &sync["retrying"], &sync["pending"]], [1, 1, 0]);
    assert_eq!(world.conflicts().await, json!([["Right", "Left"]]));
    assert_eq!(world.report(&["users", "list"]).await[0]["name"], "ada");
    let failure = world.succeed(&["failures", "show", "acme-1"]).await;
    assert!(["Bad is no title", "Asked the owner", "steward"].iter().all(|it| failure.contains(it)), "{failure}");

    let conflict = &world.report(&["conflicts", "list"]).await[0];
    let explained = world.report(&["explain", "contacts", &text(&conflict["record"])]).await;
    assert!(explained["pairs"].to_string().contains(&text(&conflict["counterpart"])), "{explained}");
}

#[tokio::test]
async fn the_state_folder_opens_whole() {
    let world = World::new().await;
    copy(&world, &kept("state"), &world.path("state")).await;
    is_whole(&world).await;
}

#[tokio::test]
async fn the_backup_opens_whole() {
    let world = World::new().await;
    world.succeed(&["restore", kept("backup.gz").to_str().unwrap()]).await;
    is_whole(&world).await;
}

/// With `KEEP_STATE_IN` set to a new folder, this makes the fixtures of a new format. Its ballast and locks can go.
#[tokio::test]
async fn what_this_release_writes_opens_whole() {
    let mut world = World::new().await;
    world.set(r#"conflict = "right""#);
    world.replace("retry.call.delay", "retry.transaction.period = \"9000d\"\nretry.call.delay");
    let pair = world.linked().await;
    world.crm.lock().edit(&pair.0, &[("Title", "Left")]);
    world.mdm.lock().edit(&pair.1, &[("Title", "Right")]);
    world.refuse_title("Bad");
    world.mdm.lock().add("Individual", &[("LastName", "Kim"), ("Title", "Bad")]);
    world.sync_and_park().await;
    world.succeed(&["failures", "comment", "acme-1", "-m", "Asked the owner"]).await;
    world.crm.lock().rule = Some(Box::new(|_| Some(("UNABLE_TO_LOCK_ROW", "locked".into()))));
    world.mdm.lock().add("Individual", &[("LastName", "Roy")]);
    world.sync_and_park().await;
    world.succeed(&["users", "add", "ada"]).await;
    world.succeed(&["backup", "backup.gz"]).await;

    let reader = World::new().await;
    copy(&reader, &world.path("state"), &reader.path("state")).await;
    is_whole(&reader).await;
    if let Some(folder) = std::env::var_os("KEEP_STATE_IN") {
        std::fs::create_dir(&folder).unwrap();
        for name in ["state", "backup.gz"] {
            copy(&world, &world.path(name), Path::new(&folder)).await;
        }
    }
}

#[tokio::test]
async fn a_restore_revives_no_withdrawn_token() {
    let world = World::new().await;
    copy(&world, &kept("state"), &world.path("state")).await;
    world.succeed(&["users", "add", "bo"]).await;
    world.succeed(&["users", "remove", "ada"]).await;
    world.succeed(&["restore", "--replace", kept("backup.gz").to_str().unwrap()]).await;
    let users = world.report(&["users", "list"]).await;
    assert_eq!((&users[0]["name"], &users[1]), (&json!("bo"), &json!(null)));

    world.succeed(&["users", "remove", "bo"]).await;
    world.succeed(&["restore", "--replace", kept("backup.gz").to_str().unwrap()]).await;
    assert_eq!(world.report(&["users", "list"]).await, json!([]));
}
