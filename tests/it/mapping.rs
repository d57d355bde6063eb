//! Each way of mapping a field, and what the schemas rule out.

use tandem_sync::sandbox::{HubQuirk, salesforce::Field};

use crate::world::{World, eventually, terminate, text};

#[tokio::test]
async fn value_maps_lists_constants_and_templates_cross() {
    let mut world = World::new().await;
    world.map(r#"{ left = "LeadSource", right = "Origin", values = { Web = "WEB", Referral = "REF" } }"#);
    world.map(r#"{ left = "Regions__c", right = "Regions", list = true }"#);
    world.map(r#"{ left = "MobilePhone", value = "unknown", on = "create" }"#);
    world.map(r#"{ right = "Label", template = "{{ FirstName }} {{ LastName | upper }}" }"#);
    let contact = world
        .crm
        .lock()
        .add("Contact", &[("LastName", "{{ x }}"), ("LeadSource", "Web"), ("Regions__c", "North;East")]);
    let entity =
        world.mdm.lock().add("Individual", &[("LastName", "Roe"), ("Origin", "ref"), ("Regions", "West;South")]);
    world.sync().await;

    let (made_right, made_left) =
        (world.right(&world.left(&contact)["Reltio_Id__c"]), world.left(&world.right(&entity)["Live"]));
    assert_eq!([&made_right["Origin"], &made_right["Regions"], &made_right["Label"]], ["WEB", "East;North", "{{ X }}"]);
    assert_eq!(
        [&made_left["LeadSource"], &made_left["Regions__c"], &made_left["MobilePhone"]],
        ["Referral", "South;West", "unknown"]
    );
    assert_eq!(world.right(&entity)["Label"], "ROE");

    world.crm.lock().edit(&made_left["Id"], &[("MobilePhone", "555"), ("FirstName", "Jo"), ("LeadSource", "Fax")]);
    assert_eq!(world.sync_and_park().await, ["UNMAPPED_VALUE"]);
    assert_eq!([&world.right(&entity)["Label"], &world.left(&made_left["Id"])["MobilePhone"]], ["Jo ROE", "555"]);
}

#[tokio::test]
async fn editing_one_nested_row_keeps_the_others_however_the_tenant_overrides() {
    for quirks in [vec![], vec![HubQuirk::AppendsRows], vec![HubQuirk::MergesRows]] {
        let mut world = World::new().await;
        world.mdm.lock().quirks = quirks;
        world.map(r#"{ left = "FirstName", right = "Phone[Type=Work].Extension" }"#);
        world.map(r#"{ left = "Phone", right = "Phone[Type=Work].Number" }"#);
        world.map(r#"{ left = "MobilePhone", right = "Phone[Type=Mobile].Number" }"#);
        let (left, right) = world.linked().await;
        let phones = || {
            ["Work", "Mobile", "Home"]
                .map(|row| world.right(&right).remove(&format!("Phone[{row}]")).unwrap_or_default())
        };
        world.crm.lock().edit(&left, &[("Phone", "1"), ("MobilePhone", "2"), ("FirstName", "9")]);
        world.sync().await;
        world.crm.lock().edit(&left, &[("FirstName", "")]);
        world.sync().await;
        assert_eq!(world.left(&left).get("FirstName"), None);
        world.succeed(&["verify"]).await;
        world.mdm.lock().edit(&right, &[("Phone[Work]", "3"), ("Phone[Home]", "4")]);
        world.sync().await;
        world.crm.lock().edit(&left, &[("MobilePhone", "5")]);
        world.sync().await;
        assert_eq!(phones(), ["3", "5", "4"]);
        world.crm.lock().edit(&left, &[("MobilePhone", "")]);
        world.sync().await;
        assert_eq!((phones(), &*world.left(&left)["Phone"]), (["3", "", "4"].map(Into::into), "3"));
    }
}

#[tokio::test]
async fn a_lookup_syncs_by_its_code_even_without_the_configuration() {
    let mut world = World::new().await;
    world.mdm.lock().quirks = vec![HubQuirk::HidesConfiguration];
    world.mdm.lock().add_attribute("Individual", "Country", "String");
    world.map(r#"{ left = "FirstName", right = "Country" }"#);
    let entity = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Country", "NO")]);
    world.sync().await;
    assert_eq!(world.left(&world.right(&entity)["Live"])["FirstName"], "NO");
}

#[tokio::test]
async fn a_later_edit_of_a_create_only_field_holds_up_no_other() {
    let mut world = World::new().await;
    world.crm.lock().add_field("Contact", Field { updateable: false, ..Field::new("Role", "string") });
    world.map(r#"{ left = "Role", right = "Role" }"#);
    let entity = world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Role", "Buyer")]);
    world.sync().await;
    world.mdm.lock().edit(&entity, &[("Role", "Seller"), ("Title", "Manager")]);
    assert_eq!(world.sync_and_park().await, ["CREATE_ONLY_FIELD"]);
    let pair = (world.right(&entity)["Live"].clone(), entity);
    assert_eq!([world.both(&pair, "Role"), world.both(&pair, "Title")], [["Buyer", "Seller"], ["Manager"; 2]]);
}

#[tokio::test]
async fn a_newly_mapped_field_is_filled_in_and_a_dropped_one_edits_nothing() {
    let mut world = World::new().await;
    world.crm.lock().backdate = std::time::Duration::from_secs(3600);
    let other = world.crm.lock().add("Contact", &[("LastName", "Roe"), ("FirstName", "Jo")]);
    world.linked().await;
    let [crm, mdm] = world.sent();
    world.replace(r#"{ left = "Title", right = "Title" },"#, "");
    world.map(r#"{ left = "firstname", right = "FirstName" }"#);
    world.sync().await;
    assert_eq!((&*world.right(&world.left(&other)["Reltio_Id__c"])["FirstName"], world.sent()), ("Jo", [crm, mdm + 1]));
}

#[tokio::test]
async fn what_cannot_be_mapped_is_refused_by_name_before_any_write() {
    for (field, reason) in [
        (
            r#"{ left = "Nmae", right = "Website" }"#,
            "Account has no field Nmae that this user can see; did you mean `Name`?",
        ),
        (
            r#"{ left = "Website", right = "Webiste" }"#,
            "Organization has no attribute Webiste; did you mean `Website`?",
        ),
        (r#"{ left = "Website", right = "Address" }"#, "Address is a reference attribute"),
        (r#"{ left = "BillingAddress", right = "Website" }"#, "BillingAddress is a compound field"),
        (r#"{ left = "MasterRecordId", right = "Website" }"#, "MasterRecordId is read-only"),
        (r#"{ left = "OwnerId", right = "ParentId", references = "contacts" }"#, "OwnerId is a polymorphic lookup"),
    ] {
        let mut world = World::new().await;
        world.profile.truncate(world.profile.find("fields = [").unwrap());
        world.profile = world.profile.replace("Contact", "Account").replace("Individual", "Organization")
            + &format!("fields = [{field}]");
        world.crm.lock().add("Account", &[("Name", "Halden")]);
        let status = world.report(&["run", "--once"]).await;
        let given = text(&status["tenants"][0]["syncs"][0]["reason"]);
        assert!(given.contains(reason), "{given}");
        assert_eq!(world.sent(), [0, 0]);
    }
}

#[tokio::test]
async fn changes_that_were_queued_under_another_mapping_go_to_the_right_fields() {
    let mut world = World::new().await;
    let contact = world.crm.lock().add("Contact", &[("LastName", "Lee"), ("FirstName", "Jo"), ("Title", "Clerk")]);
    world.queue_without_sending().await;
    world.map(r#"{ left = "FirstName", right = "FirstName" }"#);
    world.sync().await;
    let entity = world.right(&world.left(&contact)["Reltio_Id__c"]);
    assert_eq!([&entity["FirstName"], &entity["LastName"], &entity["Title"]], ["Jo", "Lee", "Clerk"]);
    assert_eq!(world.sent(), [1, 1]);
}

#[tokio::test]
async fn a_hidden_field_is_named_is_not_cleared_and_catches_up() {
    let world = World::new().await;
    let pair = world.linked().await;
    let run = world.start().await;
    let reason = async || world.report(&["status"]).await["tenants"][0]["syncs"][0]["reason"].to_string();
    world.crm.lock().rename_field("Contact", "Title", "Hidden");
    world.crm.lock().edit(&pair.0, &[("Department", "Legal")]);
    world.mdm.lock().edit(&pair.1, &[("Title", "Manager"), ("Email", "lee@example.com")]);
    let others_agree =
        || [world.both(&pair, "Department"), world.both(&pair, "Email")] == [["Legal"; 2], ["lee@example.com"; 2]];
    eventually("the other fields", async || others_agree() && reason().await.contains("Contact has no field Title"))
        .await;
    world.crm.lock().rename_field("Contact", "Hidden", "Title");
    eventually("the field", async || world.both(&pair, "Title") == ["Manager"; 2] && reason().await == "null").await;
    assert_eq!(world.failures().await.len(), 0);
    terminate(run).await;
}

#[tokio::test]
async fn an_update_refused_for_one_field_is_sent_again_without_it() {
    let world = World::new().await;
    let pair = world.linked().await;
    world.mdm.lock().edit(&pair.1, &[("Title", &"long ".repeat(50)), ("Department", "Legal")]);
    assert_eq!(world.sync_and_park().await, ["STRING_TOO_LONG"]);
    assert_eq!(world.both(&pair, "Department"), ["Legal"; 2]);
    let [sent, _] = world.sent();
    world.crm.lock().edit(&pair.0, &[("Email", "lee@example.com")]);
    world.sync_and_park().await;
    assert_eq!(world.sent()[0], sent, "our own write to a parked record is no reason to try it again");
}
