//! Ids that point at other records.

use crate::world::World;

const ACCOUNTS: &str = r#"
[syncs.accounts]
left = { system = "crm", object = "Account", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Organization", source = "Salesforce" }
match = []
merges = "propagate"
fields = [{ left = "Name", right = "Name" }, { left = "ParentId", right = "ParentId", references = "accounts" }]
"#;

async fn with_accounts() -> World {
    let mut world = World::new().await;
    world.map(r#"{ left = "AccountId", right = "EmployerId", references = "accounts" }"#);
    world.profile += ACCOUNTS;
    world
}

#[tokio::test]
async fn a_child_waits_for_its_parent_and_follows_by_itself() {
    let world = with_accounts().await;
    let parent = world.mdm.lock().add("Organization", &[("Website", "nameless.example")]);
    let child = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("EmployerId", &parent)]);
    assert_eq!(world.sync_and_park().await, ["REQUIRED_FIELD_MISSING"]);
    assert_eq!(world.report(&["failures", "list", "--retrying"]).await[0]["code"], "WAITING_FOR_LINK");
    assert_eq!(world.counts(), [0, 1]);
    world.mdm.lock().edit(&parent, &[("Name", "Halden Marine")]);
    world.sync().await;
    assert_eq!(world.left(&world.right(&child)["Live"])["AccountId"], world.right(&parent)["Live"]);
}

#[tokio::test]
async fn a_reference_that_waits_is_not_written_as_null() {
    let world = with_accounts().await;
    let account = world.crm.lock().add("Account", &[("Name", "Halden Marine")]);
    let pair = world.linked().await;
    world.crm.lock().edit(&pair.0, &[("AccountId", &account)]);
    world.sync().await;
    world.mdm.lock().edit(&pair.1, &[("EmployerId", "unknown"), ("Title", "Manager")]);
    world.sync_and_park().await;
    assert_eq!([&world.left(&pair.0)["AccountId"], &world.left(&pair.0)["Title"]], [&account, "Manager"]);
}

#[tokio::test]
async fn cycles_and_long_chains_resolve() {
    let world = with_accounts().await;
    let ids: Vec<String> = (0..12).map(|_| world.crm.lock().add("Account", &[("Name", "Ring")])).collect();
    // A ring of three, one that is its own parent, and a chain that hangs from it.
    for (child, parent) in [1, 2, 0, 3, 3, 4, 5, 6, 7, 8, 9, 10].into_iter().enumerate() {
        world.crm.lock().edit(&ids[child], &[("ParentId", &ids[parent])]);
    }
    world.sync().await;
    for account in ids.iter().map(|id| world.left(id)) {
        assert_eq!(world.right(&account["Reltio_Id__c"])["ParentId"], world.left(&account["ParentId"])["Reltio_Id__c"]);
    }
}

#[tokio::test]
async fn a_reference_to_a_merged_parent_leads_to_the_winner() {
    let world = with_accounts().await;
    let [winner, loser] = ["Halden", "Halden AS"].map(|name| world.mdm.lock().add("Organization", &[("Name", name)]));
    world.sync().await;
    let account = world.right(&winner)["Live"].clone();
    world.mdm.lock().merge(&winner, &loser);
    world.sync().await;
    let child = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("EmployerId", &loser)]);
    world.sync().await;
    assert_eq!(world.left(&world.right(&child)["Live"])["AccountId"], account);
}

#[tokio::test]
async fn references_to_records_that_are_yet_to_be_matched_are_no_conflict() {
    let mut world = with_accounts().await;
    world.replace("match = []", r#"match = [["LastName"]]"#);
    world.replace("match = []", r#"match = [["Name"]]"#);
    let [entity, _] = [0; 2].map(|_| world.mdm.lock().add("Organization", &[("Name", "Twin")]));
    let halden = world.mdm.lock().add("Organization", &[("Name", "Halden")]);
    for (name, company, employer) in [("Lee", "Twin", &*entity), ("Roe", "Halden", &halden), ("Kay", "New", "")] {
        let account = world.crm.lock().add("Account", &[("Name", company)]);
        world.crm.lock().add("Contact", &[("LastName", name), ("AccountId", &account)]);
        world.mdm.lock().add("Individual", &[("LastName", name), ("EmployerId", employer)]);
    }
    let planned = world.report(&["plan"]).await["syncs"][1]["actions"].clone();
    let counts =
        planned.as_array().unwrap().iter().map(|it| format!("{} {}", it["action"].as_str().unwrap(), it["count"]));
    assert_eq!(counts.collect::<Vec<_>>(), ["link 3", "update 1", "write_id 3", "write_id 2"]);

    assert_eq!(world.sync_and_park().await, ["AMBIGUOUS_MATCH"; 3]);
    let twin = world.crm.lock().all("Account")[0]["Id"].clone();
    world.replay(&twin, &["--link", &entity]).await;
    world.sync().await;
    assert_eq!(world.conflicts().await, serde_json::json!([]));
}
