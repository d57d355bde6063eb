//! Each row of the retry table: one record goes from a sandbox to a mock that answers its write as told.

use std::time::Duration;

use wiremock::{MockServer, ResponseTemplate};

use crate::mock::{self, answer, reply, requests};
use crate::world::{CONTACTS, World, eventually, terminate, text};

struct Trial {
    world: World,
    server: MockServer,
    write_path: &'static str,
}

#[derive(Debug, PartialEq)]
enum Fate {
    Applied,
    Retrying(String),
    Parked(String),
    Paused,
}

use Fate::*;

impl Trial {
    async fn into_salesforce(replies: Vec<ResponseTemplate>) -> Self {
        let (mut world, server) = (World::new().await, mock::salesforce().await);
        world.mdm.lock().add("Individual", &[("LastName", "Lee")]);
        world.profile = world.profile.replace(&world.crm.url, &server.uri()).replace(CONTACTS, mock::SYNC);
        world.set(r#"direction = "to_left""#);
        answer(&server, "PATCH", "/composite/sobjects", replies).await;
        Self { world, server, write_path: "/Reltio_Id__c" }
    }

    async fn into_reltio(replies: Vec<ResponseTemplate>) -> Self {
        let (mut world, server) = (World::new().await, mock::reltio().await);
        world.crm.lock().add("Contact", &[("LastName", "Lee")]);
        world.profile = world.profile.replace(&world.mdm.url, &server.uri()).replace(CONTACTS, mock::SYNC);
        world.set(r#"direction = "to_right""#);
        answer(&server, "POST", "/entities$", replies).await;
        Self { world, server, write_path: "/entities" }
    }

    /// Sets a key of both systems.
    fn with(mut self, line: &str) -> Self {
        self.world.profile = self.world.profile.replace("retry.call.delay", &format!("{line}\nretry.call.delay"));
        self
    }

    async fn sends(&self) -> usize {
        requests(&self.server, self.write_path).await.len()
    }

    /// After one attempt: how often it was sent, and what became of it.
    async fn outcome(&self) -> (usize, Fate) {
        let status = self.world.report(&["run", "--once"]).await;
        let code = async |flags: &[&str]| {
            self.world.report(&[&["failures", "list"], flags].concat()).await[0].get("code").map(text)
        };
        let fate = match (code(&[]).await, code(&["--retrying"]).await) {
            (Some(code), _) => Parked(code),
            (_, Some(code)) => Retrying(code),
            _ if status["tenants"][0]["syncs"][0]["pending"] != 0 => Paused,
            _ => Applied,
        };
        (self.sends().await, fate)
    }
}

#[tokio::test]
async fn salesforce_replies_follow_the_table() {
    for (status, body, sends, fate) in [
        (200, "salesforce/saved.json", 1, Applied),
        (403, "<html>Forbidden</html>", 1, Parked("HTTP_403".into())),
        (404, "salesforce/error-locked.json", 1, Parked("UNABLE_TO_LOCK_ROW".into())),
        (200, "salesforce/row-locked.json", 5, Retrying("UNABLE_TO_LOCK_ROW".into())),
        (200, "salesforce/row-locked-in-trigger.json", 5, Retrying("CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY".into())),
        (400, "salesforce/error-locked.json", 5, Retrying("UNABLE_TO_LOCK_ROW".into())),
        (503, "salesforce/error-unavailable.json", 5, Retrying("SERVER_UNAVAILABLE".into())),
        (406, "", 5, Retrying("HTTP_406".into())),
        (408, "", 5, Retrying("HTTP_408".into())),
        (420, "", 5, Retrying("HTTP_420".into())),
        (429, "", 5, Retrying("HTTP_429".into())),
        (200, "<html>We are down for maintenance.</html>", 5, Retrying("MALFORMED_REPLY".into())),
        (400, "salesforce/error-parser.json", 1, Parked("JSON_PARSER_ERROR".into())),
        (409, "", 1, Parked("HTTP_409".into())),
        (302, "", 1, Parked("HTTP_302".into())),
        (200, "salesforce/row-rejected.json", 1, Parked("FIELD_CUSTOM_VALIDATION_EXCEPTION".into())),
    ] {
        assert_eq!(
            Trial::into_salesforce(vec![reply(status, body)]).await.outcome().await,
            (sends, fate),
            "{status} {body}"
        );
    }
}

#[tokio::test]
async fn reltio_replies_follow_the_table() {
    for (status, body, sends, fate) in [
        (200, "reltio/saved.json", 1, Applied),
        (403, "reltio/error-forbidden.json", 1, Parked("804".into())),
        (404, "reltio/error-not-found.json", 1, Parked("101".into())),
        (200, "reltio/item-not-found.json", 5, Retrying("101".into())),
        (400, "reltio/error-concurrent.json", 5, Retrying("2008".into())),
        (409, "", 5, Retrying("HTTP_409".into())),
        (500, "", 5, Retrying("HTTP_500".into())),
        (400, "", 1, Parked("HTTP_400".into())),
        (200, "reltio/item-too-large.json", 1, Parked("147".into())),
    ] {
        assert_eq!(
            Trial::into_reltio(vec![reply(status, body)]).await.outcome().await,
            (sends, fate),
            "{status} {body}"
        );
    }
}

#[tokio::test]
async fn a_dead_token_is_renewed_and_not_counted() {
    let mut replies: Vec<_> = (0..4).flat_map(|_| [reply(503, ""), reply(401, "reltio/error-token.json")]).collect();
    replies.push(reply(200, "reltio/saved.json"));
    let trial = Trial::into_reltio(replies).await;
    assert_eq!(trial.outcome().await, (9, Applied));
    assert_eq!(requests(&trial.server, "/token").await.len(), 5);
}

#[tokio::test]
async fn what_no_record_can_help_pauses_the_system() {
    for (status, body, sends) in
        [(401, "salesforce/error-session.json", 3), (403, "salesforce/error-daily-limit.json", 1)]
    {
        let mut trial = Trial::into_salesforce(vec![reply(status, body)]).await;
        trial.world.profile = trial.world.profile.replace("100ms", "1h");
        assert_eq!(trial.outcome().await, (sends, Paused), "{body}");
    }
}

#[tokio::test]
async fn a_refused_login_pauses_and_says_why() {
    let trial = Trial::into_salesforce(vec![reply(200, "salesforce/saved.json")]).await;
    answer(&trial.server, "POST", "/token$", vec![reply(400, "salesforce/error-login.json")]).await;
    let system = &trial.world.report(&["run", "--once"]).await["tenants"][0]["systems"][0];
    assert_eq!(
        [&system["state"], &system["reason"]],
        ["paused", "LOGIN_REFUSED: invalid_grant: expired access/refresh token"]
    );
}

#[tokio::test]
async fn the_concurrent_limit_is_waited_out_and_not_counted() {
    let replies = vec![reply(403, "salesforce/error-concurrent-limit.json"), reply(200, "salesforce/saved.json")];
    assert_eq!(Trial::into_salesforce(replies).await.with("retry.call.count = 0").outcome().await, (2, Applied));
}

#[tokio::test]
async fn locks_have_a_budget_of_their_own() {
    let trial = Trial::into_salesforce(vec![reply(503, ""), reply(200, "salesforce/row-locked.json")]).await;
    let outcome = trial.with("retry.call.count = 1\nretry.call.lock_row_count = 6").outcome().await;
    assert_eq!(outcome, (1 + 7, Retrying("UNABLE_TO_LOCK_ROW".into())));
}

#[tokio::test]
async fn a_create_with_no_key_is_never_resent_in_doubt() {
    for (status, sends, fate) in [(503, 1, Parked("OUTCOME_UNKNOWN".into())), (429, 5, Retrying("HTTP_429".into()))] {
        let mut trial = Trial::into_salesforce(vec![reply(500, "")]).await;
        trial.world.replace(r#", link_field = "Reltio_Id__c""#, "");
        trial.write_path = "/sobjects";
        answer(&trial.server, "POST", "/sobjects$", vec![reply(status, "")]).await;
        assert_eq!(trial.with(r#"retry.rules = [{ call = "retry" }]"#).outcome().await, (sends, fate));
    }
}

#[tokio::test]
async fn a_call_or_an_attempt_that_hangs_is_given_up() {
    let hang = || vec![reply(200, "reltio/saved.json").set_delay(Duration::from_secs(600))];
    let call = Trial::into_reltio(hang()).await.with("retry.call.timeout = \"3s\"\nretry.call.count = 1");
    let attempt = Trial::into_reltio(hang()).await.with("retry.transaction.timeout = \"3s\"");
    let outcomes = tokio::join!(call.outcome(), attempt.outcome());
    assert_eq!(outcomes, ((2, Retrying("TIMEOUT".into())), (1, Retrying("TIMEOUT".into()))));
}

#[tokio::test]
async fn profile_rules_come_before_the_table() {
    for (rules, status, sends, fate) in [
        (r#"{ status = [403], call = "never", then = "transaction" }"#, 403, 1, Retrying("804".into())),
        (r#"{ code = [804], method = ["post"], call = "retry" }"#, 403, 5, Parked("804".into())),
        (r#"{ method = ["GET"], call = "retry" }, { then = "park" }"#, 500, 5, Parked("804".into())),
    ] {
        let trial = Trial::into_reltio(vec![reply(status, "reltio/error-forbidden.json")]).await;
        assert_eq!(trial.with(&format!("retry.rules = [{rules}]")).outcome().await, (sends, fate), "{rules}");
    }
}

#[tokio::test]
async fn a_long_retry_after_goes_to_the_transaction_layer_as_a_floor() {
    let trial = Trial::into_reltio(vec![reply(429, "").insert_header("retry-after", "7200")]).await;
    assert_eq!(trial.outcome().await, (1, Retrying("HTTP_429".into())));
    let waiting = &trial.world.report(&["failures", "list", "--retrying"]).await[0];
    let [since, next] = ["since", "next_attempt"].map(|key| text(&waiting[key]).parse::<jiff::Timestamp>().unwrap());
    assert_eq!(next.duration_since(since).as_secs(), 7200);
}

#[tokio::test]
async fn a_sides_period_list_sets_the_attempts_and_each_gets_a_fresh_call_budget() {
    let mut trial = Trial::into_reltio(vec![reply(500, "")]).await;
    trial
        .world
        .replace(r#"source = "Salesforce""#, r#"source = "Salesforce", retry.transaction.period = ["1ms", "50ms"]"#);
    eventually("it to be parked", async || matches!(trial.outcome().await.1, Parked(_))).await;
    assert_eq!(trial.sends().await, 3 * 5);
}

#[tokio::test]
async fn an_endless_retry_opens_a_failure_and_a_success_closes_it() {
    let trial = Trial::into_salesforce(vec![reply(503, "")])
        .await
        .with(r#"retry.transaction = { period = "50ms", warn_after = "1ms" }"#);
    let run = trial.world.start().await;
    eventually("more attempts than any default count", async || trial.sends().await > 40).await;
    let id = text(&trial.world.failures().await[0]["id"]);
    let saved =
        wiremock::Mock::given(wiremock::matchers::method("PATCH")).respond_with(reply(200, "salesforce/saved.json"));
    trial.server.reset().await;
    saved.mount(&trial.server).await;
    answer(&trial.server, "GET", "/query", vec![reply(200, "salesforce/query-empty.json")]).await;
    eventually("the failure to close", async || {
        trial.world.report(&["failures", "show", &id]).await["state"] == "closed"
    })
    .await;
    terminate(run).await;
}
