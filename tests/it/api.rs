//! The HTTP API: every route against every role, and against another tenant's ids.

use serde_json::{Value as Json, json};
use tokio::process::Child;

use crate::world::{World, client, eventually, terminate, text};

const TITLE: &str = "=1+1";

struct Served {
    world: World,
    _other: World,
    run: Child,
    base: String,
    record: String,
}

impl Served {
    /// The tenant acme has three failures, and the tenant other has none.
    async fn start() -> Self {
        let (world, other) = (World::new().await, World::new().await);
        std::fs::write(world.path("profiles/other.toml"), &other.profile).unwrap();
        world.refuse_title(TITLE);
        let ids = [0; 3].map(|_| world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", TITLE)]));
        let run = world.start().await;
        eventually("failures", async || world.failures().await.len() == 3).await;
        Self { base: world.address(), record: ids[0].clone(), world, _other: other, run }
    }

    async fn user(&self, words: &[&str]) -> String {
        self.world.succeed(&[&["users", "add"], words].concat()).await.trim().into()
    }

    /// A POST if there is a body.
    async fn call(&self, token: &str, path: &str, body: Option<Json>) -> (u16, String) {
        let (client, url) = (client(), format!("{}{path}", self.base));
        let request = body.map_or(client.get(&url), |body| client.post(&url).json(&body));
        let response = request.bearer_auth(token).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    async fn get(&self, token: &str, path: &str) -> Json {
        serde_json::from_str(&self.call(token, path, None).await.1).unwrap()
    }
}

#[tokio::test]
async fn every_route_answers_only_the_roles_and_tenants_that_it_should() {
    let served = Served::start().await;
    let admin = served.user(&["ada", "--role", "admin", "--tenants", "ACME"]).await;
    let viewer = served.user(&["vic"]).await;
    let outsider = served.user(&["oz", "--role", "admin", "--tenant", "other"]).await;
    let removed = served.user(&["rem", "--role", "admin"]).await;
    served.world.succeed(&["users", "remove", "rem"]).await;
    assert!(!served.world.state_holds(&admin));

    let document = served.get("", "/openapi.json").await;
    assert_eq!(document["paths"].as_object().unwrap().len(), 13);
    for route in document["paths"].as_object().unwrap().keys() {
        let selection = json!({ "ids": ["acme-1"] });
        let (query, body, is_for_admins) = match route.as_str() {
            "/api/amend" => (
                String::new(),
                Some(json!({ "selection": selection, "change": { "comment": "hello" }, "user": "eve" })),
                true,
            ),
            "/api/replay" => (String::new(), Some(json!({ "selection": selection })), true),
            "/api/explain" => (format!("?tenant=acme&sync=contacts&id={}", served.record), None, true),
            _ => (String::new(), None, false),
        };
        let path = route.replace("{id}", "acme-1") + &query;
        let call = async |token: &str| served.call(token, &path, body.clone()).await;
        let statuses = [call("").await.0, call(&removed).await.0, call(&viewer).await.0, call(&admin).await.0];
        assert_eq!(statuses, [401, 401, if is_for_admins { 403 } else { 200 }, 200], "{route}");

        let (status, answer) = call(&outsider).await;
        let names_acme = is_for_admins || path.contains("acme");
        assert!(if names_acme { [400, 404].contains(&status) } else { !answer.contains("acme") }, "{route}: {answer}");
    }
    assert_eq!(served.call(&outsider, "/api/failures?tenant=acme", None).await.0, 400);
    let everything = json!({ "selection": { "all": true }, "change": "complete" });
    assert!(served.call(&outsider, "/api/amend", Some(everything)).await.1.contains(r#""changed":0"#));
    assert_eq!(served.call(&admin, "/commands/status", Some(json!({}))).await.0, 401);

    let detail = served.get(&viewer, "/api/failures/acme-1").await;
    let users: Vec<&Json> = detail["history"].as_array().unwrap().iter().map(|it| &it["user"]).collect();
    assert_eq!(json!(users), json!([null, "ada", "ada"]));
    assert_eq!([&detail["object"], &detail["operation"]], ["Contact", "create"]);
    terminate(served.run).await;
}

#[tokio::test]
async fn lists_are_paged_and_filtered_and_a_wrong_request_changes_nothing() {
    let served = Served::start().await;
    let admin = served.user(&["ada", "--role", "admin"]).await;
    for filter in ["", "&queue=DEFAULT&search=no+title"] {
        let first = served.get(&admin, &format!("/api/failures?limit=2{filter}")).await;
        let last = served.get(&admin, &format!("/api/failures?limit=2&after={}{filter}", text(&first["next"]))).await;
        assert_eq!(
            json!([first["items"][1]["id"], last["items"][0]["id"], last["next"]]),
            json!(["acme-2", "acme-3", null])
        );
    }
    for path in ["/api/failures?limit=0", "/api/failures?limit=1001", "/api/failures?queu=x"] {
        assert_eq!(served.call(&admin, path, None).await.0, 400, "{path}");
    }
    for selection in
        [json!({}), json!({ "ids": [] }), json!({ "filter": { "search": " " } }), json!({ "filter": { "cod": "X" } })]
    {
        let (status, _) =
            served.call(&admin, "/api/amend", Some(json!({ "selection": selection, "change": "complete" }))).await;
        assert!([400, 422].contains(&status), "{selection}");
    }

    let (_, csv) = served.call(&admin, "/api/failures.csv", None).await;
    assert!(csv.lines().count() == 4 && csv.contains(r#","'=1+1 is no title","#), "{csv}");
    terminate(served.run).await;
}
