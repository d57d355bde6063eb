//! Two-way sync with Gitea's issues, woken by its own signed webhooks.

use reqwest::Method;
use serde_json::{Value as Json, json};

use super::{Home, PASSWORD, Person, USER, finish, free_port, installed, shipped_profile};
use crate::world::{World, eventually, terminate, text};

const ISSUES: &str = "/repos/support/callbacks/issues";

#[tokio::test]
#[ignore = "needs tests/with-servers"]
async fn contacts_and_issues_agree_and_a_webhook_brings_an_edit_between_polls() {
    let (mut world, home, port) = (World::new().await, Home::new(true), free_port());
    let settings = format!(
        "[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
         [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[api]\nMAX_RESPONSE_ITEMS = 5\n\
         [webhook]\nALLOWED_HOST_LIST = loopback\n[cron.update_checker]\nENABLED = false\n"
    );
    std::fs::write(home.path("app.ini"), settings).unwrap();
    std::os::unix::fs::chown(home.path("app.ini"), home.owner, home.owner).unwrap();
    // Its owner may not be able to reach the checkout.
    std::fs::copy(installed("gitea"), home.path("gitea")).expect("tests/with-servers installs Gitea");
    let gitea = |words: &[&str]| home.command(&home.path("gitea"), &[words, &["--config", "app.ini"]].concat());
    finish(&mut gitea(&["migrate"])).await;
    let account =
        ["admin", "user", "create", "--admin", "--username", USER, "--password", PASSWORD, "--email", "a@x.example"];
    finish(&mut gitea(&account)).await;
    let _server = gitea(&["web"]).spawn().unwrap();
    let person = Person::at(format!("http://127.0.0.1:{port}/api/v1"), "/version").await;
    person.ask(Method::POST, "/orgs", json!({ "username": "support" })).await;
    person.ask(Method::POST, "/orgs/support/repos", json!({ "name": "callbacks" })).await;
    let token =
        person.ask(Method::POST, &format!("/users/{USER}/tokens"), json!({ "name": "t", "scopes": ["all"] })).await;
    world.env.extend([
        ("GITEA_URL", person.url.clone()),
        ("GITEA_TOKEN", text(&token["sha1"])),
        ("GITEA_HOOK_SECRET", "signs".into()),
    ]);
    world.profile = shipped_profile("gitea")
        .replace("kind = \"rest\"", "kind = \"rest\"\npoll = \"1h\"\nlook_back = \"2h\"\nconcurrency = 1");

    for n in 0..12 {
        person.ask(Method::POST, ISSUES, json!({ "title": format!("Issue {n}"), "body": "Call back" })).await;
    }
    let lee = world.crm.lock().add("Contact", &[("LastName", "Lee"), ("Title", "Clerk")]);
    world.sync().await;
    world.crm.lock().edit(&lee, &[("Title", "")]);
    world.sync().await;
    let issue = format!("{ISSUES}/{}", world.left(&lee)["Reltio_Id__c"]);
    let shown = person.ask(Method::GET, &issue, Json::Null).await;
    assert_eq!((world.counts()[0], &shown["title"], &shown["body"]), (13, &json!("Lee"), &json!("")));

    let run = world.start().await;
    let config =
        json!({ "url": format!("{}/hooks/acme/gitea", world.address()), "content_type": "json", "secret": "signs" });
    let hook = json!({ "type": "gitea", "active": true, "events": ["issues"], "config": config });
    person.ask(Method::POST, "/repos/support/callbacks/hooks", hook).await;
    for name in ["Li", "Lim"] {
        person.ask(Method::PATCH, &issue, json!({ "title": name })).await;
        eventually("the edit", async || world.left(&lee)["LastName"] == name).await;
    }
    person.ask(Method::DELETE, &issue, Json::Null).await;
    world.cli(&["verify", "--repair"]).await;
    eventually("the question", async || world.failures().await.first().is_some_and(|it| it["code"] == "DELETED")).await;
    terminate(run).await;
}
