//! Input past each stated limit, given to a binary that has little memory to take it in with.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::process::Command;
use wiremock::ResponseTemplate;

use crate::shop::{BY_STAMP, Shop};
use crate::world::{World, client, eventually, terminate};

const DEEP: usize = 200_000;

/// In 512 MiB.
fn capped(world: &World, words: &[&str]) -> Command {
    let script = ["-c", "ulimit -d 524288; RUST_LOG=error exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_tandem")];
    world.command("sh", &[&script, words].concat())
}

async fn refusal(world: &World, words: &[&str]) -> (Option<i32>, String) {
    let output = capped(world, words).output().await.unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

#[tokio::test]
async fn a_profile_that_is_too_large_or_too_deep_is_refused() {
    let mut world = World::new().await;
    std::fs::File::create(world.path("profiles/huge.toml")).unwrap().set_len(4 << 30).unwrap();
    let (code, said) = refusal(&world, &["status"]).await;
    assert!(code == Some(2) && said.contains("huge.toml") && said.contains("4 MiB"), "{said}");

    std::fs::remove_file(world.path("profiles/huge.toml")).unwrap();
    let (plain, template) = (world.profile.clone(), format!("{}1{}", "(".repeat(DEEP), ")".repeat(DEEP)));
    for text in [
        format!("a = {}\n{plain}", "[".repeat(DEEP)),
        format!("a = {}\n{plain}", "{a=".repeat(DEEP)),
        format!("{}a = 1\n{plain}", "a.".repeat(DEEP)),
        plain.replace("left = \"Title\"", &format!("template = \"{{{{ {template} }}}}\"")),
    ] {
        world.profile = text;
        let (code, said) = refusal(&world, &["status"]).await;
        assert!(code == Some(2) && said.contains("acme.toml") && said.len() < 1000, "{code:?} {said:.300}");
    }
}

#[tokio::test]
async fn a_reply_that_unpacks_to_a_gigabyte_or_nests_without_end_is_a_named_fault() {
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    (0..1024).for_each(|_| bomb.write_all(&[b' '; 1 << 20]).unwrap());
    let bomb = ResponseTemplate::new(200).set_body_bytes(bomb.finish().unwrap());
    let deep = format!(r#"{{"data":{}{}}}"#, "[".repeat(DEEP), "]".repeat(DEEP));
    for (reply, code) in [
        (bomb.insert_header("content-encoding", "gzip"), "REPLY_TOO_LARGE"),
        (ResponseTemplate::new(200).set_body_string(deep), "POINTER_NOT_FOUND"),
    ] {
        let (world, shop) = Shop::beside_crm(BY_STAMP).await;
        shop.intercept(move |_, _| Some(reply.clone()));
        let (exit, said) = refusal(&world, &["run", "--once"]).await;
        assert!(exit == Some(1) && said.contains(code), "{exit:?} {said:.900}");
    }
}

#[tokio::test]
async fn a_request_that_is_too_large_or_too_deep_is_refused() {
    let world = World::new().await;
    let token = world.succeed(&["users", "add", "ada", "--role", "admin"]).await;
    let run = capped(&world, &["run"]).spawn().unwrap();
    eventually("it to listen", async || world.path("state/run.json").exists()).await;
    let client = client();
    let deep = format!(r#"{{"selection":{{"ids":{}"#, "[".repeat(DEEP));
    for (body, status) in [(" ".repeat((8 << 20) + 1), 413), (deep, 422)] {
        let request = client.post(format!("{}/api/replay", world.address())).bearer_auth(token.trim());
        assert_eq!(
            request.header("content-type", "application/json").body(body).send().await.unwrap().status(),
            status
        );
    }
    terminate(run).await;
}

#[tokio::test]
async fn long_texts_are_read_and_sent_a_few_megabytes_at_a_time() {
    let (mut world, text) = (World::new().await, "Words without end. ".repeat(5000));
    world.map(r#"{ left = "Description", right = "Notes" }"#);
    world.crm.lock().backdate = std::time::Duration::from_secs(86_400);
    (0..800).for_each(|_| drop(world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Description", &text)])));
    let (largest_page, largest_write) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (page, write) = (largest_page.clone(), largest_write.clone());
    world.crm.set_weather(move |request| {
        let limit = request.query.get("q").and_then(|query| query.rsplit_once(" LIMIT ")?.1.parse().ok());
        page.fetch_max(limit.unwrap_or(0), Ordering::SeqCst);
        None
    });
    world.mdm.set_weather(move |request| {
        write.fetch_max(request.body.len(), Ordering::SeqCst);
        None
    });
    world.sync().await;
    assert_eq!((world.counts(), largest_page.load(Ordering::SeqCst)), ([800; 2], 250));
    assert!((1 << 20..5 << 20).contains(&largest_write.load(Ordering::SeqCst)), "{largest_write:?}");
}
