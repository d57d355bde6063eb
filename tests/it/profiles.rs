//! Profiles that must load, and what is said about those that must not.

use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use tandem_sync::profile::{self, Profile};
use tandem_sync::sandbox::{CLIENT_ID, CLIENT_SECRET, reltio::TENANT_PATH, systems_toml};

use crate::world::{CONTACTS, World};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn plain() -> String {
    systems_toml("https://crm.example", "https://mdm.example", r#"poll = "30s""#) + CONTACTS
}

fn parse(text: String) -> Result<Profile, String> {
    Profile::parse(Path::new("acme.toml"), text).map_err(|error| error.to_string())
}

#[test]
fn every_example_loads() {
    let tenants: Vec<String> =
        profile::load_all(&Path::new(ROOT).join("profiles")).unwrap().into_iter().map(|it| it.tenant).collect();
    assert_eq!(tenants, ["acme", "globex"]);
}

#[tokio::test]
async fn the_first_example_syncs_the_sandboxes() {
    let mut world = World::new().await;
    let example = std::fs::read_to_string(Path::new(ROOT).join("profiles/acme.toml")).unwrap();
    world.profile = example.replace("https://auth.reltio.com", &world.mdm.url);
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    let mut run = world.command(env!("CARGO_BIN_EXE_tandem"), &["run", "--once"]);
    let unset = run.output().await.unwrap();
    let message = String::from_utf8(unset.stderr).unwrap();
    assert!(
        unset.status.code() == Some(2)
            && message.contains("acme.toml:6: systems.crm.url: the environment variable ACME_SF_URL is not set"),
        "{message}"
    );

    run.env("ACME_SF_URL", &world.crm.url).env("ACME_RELTIO_URL", world.mdm.url.clone() + TENANT_PATH);
    for vendor in ["SF", "RELTIO"] {
        run.env(format!("ACME_{vendor}_CLIENT_ID"), CLIENT_ID).env(format!("ACME_{vendor}_SECRET"), CLIENT_SECRET);
    }
    assert!(run.output().await.unwrap().status.success());
    assert_eq!(world.counts(), [1, 1]);
}

/// A block that shows part of a profile is laid over the first example.
/// What the pages about REST APIs take as given.
const REST_PARTS: &str = r#"
systems.shop = { kind = "rest", url = "https://shop.example", objects.customers.list = {} }
systems.git = { kind = "rest", url = "https://git.example", objects.issues = {} }
systems.portal = { kind = "rest", url = "https://portal.example", objects.orders = {} }

[syncs.orders]
left = { system = "crm", object = "Order" }
right = { system = "portal", object = "orders" }
direction = "to_right"
match = []
fields = [{ left = "Name", right = "name" }]
"#;

#[test]
fn every_profile_in_the_docs_loads() {
    use figment::providers::{Format, Toml};

    let pages = Path::new(ROOT).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut loaded = 0;
    for page in
        pages.chain([Path::new(ROOT).join("README.md")]).filter(|path| path.extension().is_some_and(|it| it == "md"))
    {
        for block in crate::manual::examples(&page, "toml") {
            let mut whole: toml::Table =
                figment::Figment::from(Toml::file(Path::new(ROOT).join("profiles/acme.toml"))).extract().unwrap();
            lay_over(&mut whole, REST_PARTS.parse().unwrap());
            lay_over(&mut whole, block.parse().unwrap());
            parse(whole.to_string()).unwrap_or_else(|error| panic!("{}: {error}\n{block}", page.display()));
            loaded += 1;
        }
    }
    assert!(loaded >= 5, "{loaded}");
}

fn lay_over(whole: &mut toml::Table, part: toml::Table) {
    for (key, value) in part {
        match (whole.get_mut(&key), value) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(part)) if key != "auth" => lay_over(inner, part),
            (_, value) => drop(whole.insert(key, value)),
        }
    }
}

#[test]
fn a_mistake_is_named_with_its_file_line_and_key() {
    for (old, new, message) in [
        ("poll =", "pol =", "acme.toml:5: systems.crm.pol: unknown key; did you mean `poll`?"),
        (
            r#""30s""#,
            "30",
            r#"acme.toml:5: systems.crm.poll: expected a duration such as "500ms", "30s", "5m" or "90d""#,
        ),
        (r#""30s""#, r#""0s""#, "acme.toml:5: systems.crm.poll: expected a duration of at least 1ms"),
        (
            r#"poll = "30s""#,
            "concurrency = 0",
            "acme.toml:5: systems.crm.concurrency: expected a whole number, 1 or more, found 0",
        ),
        (r#"poll = "30s""#, "batch_size = 201", "acme.toml:5: systems.crm.batch_size: the most allowed is 200"),
        (
            r#"poll = "30s""#,
            "retry.call.count = -1",
            "acme.toml:5: systems.crm.retry.call.count: expected a whole number, 0 or more, found -1",
        ),
        (
            r#"poll = "30s""#,
            "retry.rules = [{ status = 99, call = 'retry' }]",
            "acme.toml:5: systems.crm.retry.rules.0.status: `99` is not an HTTP status, nor a range such as \"500-504\" or \"5xx\"",
        ),
        (
            "salesforce",
            "salesfroce",
            "acme.toml:2: systems.crm.kind: `salesfroce` is not one of salesforce, reltio, rest; did you mean `salesforce`?",
        ),
        (
            "https://crm",
            "http://crm",
            "acme.toml:3: systems.crm.url: plain http is accepted for loopback only; use https",
        ),
        (
            "client_secret =",
            "client_secret = 1, x =",
            "acme.toml:4: systems.crm.auth.client_secret: expected a string, { env = \"NAME\" } or { file = \"PATH\" }",
        ),
        (
            r#"system = "mdm""#,
            r#"system = "mdn""#,
            "acme.toml:15: syncs.contacts.right.system: no system is named `mdn`; did you mean `mdm`?",
        ),
        ("match = []", "", "acme.toml:13: syncs.contacts: the key `match` is missing"),
        ("match = []", r#"match = ["Email"]"#, "acme.toml:16: syncs.contacts.match.0: expected a list, found a string"),
        (
            r#"right = "Title""#,
            r#"rihgt = "Title""#,
            "acme.toml:20: syncs.contacts.fields.2.rihgt: unknown key; did you mean `right`?",
        ),
        (
            r#"right = "Title""#,
            r#"right = "Email""#,
            "acme.toml:20: syncs.contacts.fields.2.right: an earlier field already writes to this one",
        ),
        (
            r#"left = "Title""#,
            r#"left = "Id FROM User""#,
            "acme.toml:20: syncs.contacts.fields.2.left: `Id FROM User` is not an API name, which has letters, digits, `_` and `-` only",
        ),
        (
            r#""Individual""#,
            r#""configuration/relationTypes/Knows""#,
            "acme.toml:15: syncs.contacts.right.object: `configuration/relationTypes/Knows` is a relation, which cannot be synced",
        ),
    ] {
        assert_eq!(parse(plain().replacen(old, new, 1)).unwrap_err(), message);
    }
}

#[test]
fn a_syntax_error_beside_a_secret_does_not_quote_it() {
    let message = parse(plain().replacen(&format!("{CLIENT_SECRET}\""), CLIENT_SECRET, 1)).unwrap_err();
    assert!(message.starts_with("acme.toml:4: ") && !message.contains(CLIENT_SECRET), "{message}");
}

#[test]
fn a_profile_as_people_save_and_type_it_means_the_same() {
    let typed = plain().replace("salesforce", "Salesforce").replace("30s", " 30 Seconds").replace('\n', "\r\n\r\n");
    let profile = parse(format!("\u{feff}{typed}")).unwrap();
    assert_eq!((profile.systems[0].poll, profile.syncs[0].fields.len()), (Duration::from_secs(30), 4));
}

#[test]
fn a_list_of_periods_sets_the_count_unless_one_is_given() {
    let schedule = |system: &str, side: &str| {
        let text = plain().replace(r#"poll = "30s""#, system).replace("link_field", &format!("{side} link_field"));
        let schedule = parse(text).unwrap().syncs.remove(0).sides.left.schedule;
        (schedule.count, schedule.periods.len())
    };
    assert_eq!(schedule("", ""), (None, 1));
    assert_eq!(schedule(r#"retry.transaction.period = ["10s", "1h"]"#, ""), (Some(2), 2));
    assert_eq!(schedule(r#"retry.transaction.period = ["10s", "1h"]"#, "retry.transaction.count = 9,"), (Some(9), 2));
    assert_eq!(schedule("retry.transaction.count = 3", r#"retry.transaction.period = "1s","#), (Some(3), 1));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_damage_gives_a_profile_or_a_located_error(at in 0.0..1.0, cut in 0..12usize, junk in "[\\PC\n]{0,4}|[\\[\\]{}\"=.,0-9]{1,4}") {
        let mut text = std::fs::read_to_string(Path::new(ROOT).join("profiles/globex.toml")).unwrap();
        let at = (at * text.len() as f64) as usize;
        text.replace_range(at..(at + cut).min(text.len()), &junk);
        if let Err(message) = parse(text) {
            prop_assert!(message.starts_with("acme.toml:") && message.as_bytes()[10].is_ascii_digit(), "{}", message);
        }
    }
}
