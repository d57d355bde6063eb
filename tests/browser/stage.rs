//! Sandboxes that hold one of each kind of failure, with markup in their values, for the browser tests.
//! It prints a profile as a JSON string, and then serves until its input ends.

use tandem_sync::sandbox::{Fields, Sandboxes};

const SYNC: &str = r#"
[syncs.contacts]
left = { system = "crm", object = "Contact", link_field = "Reltio_Id__c" }
right = { system = "mdm", object = "Individual", source = "Salesforce" }
match = [["Email"]]
fields = [
  { left = "LastName", right = "LastName" },
  { left = "Email", right = "Email" },
  { left = "Title", right = "Title" },
  { left = "Department", right = "Department" },
]
"#;
const MARKUP: &str = r#"<img src=x onerror="document.title='run'">"#;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let systems = Sandboxes::start().await?;
    let leaver = {
        let (mut crm, mut mdm) = (systems.crm.lock(), systems.mdm.lock());
        for name in ["Lee", "Roe", "Kay"] {
            mdm.add("Individual", &[("LastName", name), ("Title", MARKUP)]);
        }
        crm.add("Contact", &[("LastName", "Poe"), ("Email", "poe@example.com"), ("Department", "Legal")]);
        mdm.add("Individual", &[("LastName", "Poe"), ("Email", "poe@example.com"), ("Department", MARKUP)]);
        crm.add("Contact", &[("LastName", "Twin"), ("Email", "twin@example.com")]);
        for _ in 0..2 {
            mdm.add("Individual", &[("LastName", "Twin"), ("Email", "twin@example.com")]);
        }
        let title = |row: &Fields| row.get("Title").filter(|title| title.contains('<')).cloned();
        crm.rule = Some(Box::new(move |row| {
            Some(("FIELD_CUSTOM_VALIDATION_EXCEPTION", format!("Title cannot be {}", title(row)?)))
        }));
        crm.add("Contact", &[("LastName", "Leaver")])
    };
    println!("{}", serde_json::json!(systems.systems_toml(r#"poll = "500ms""#) + SYNC));
    // Any line deletes one contact.
    std::io::stdin().lines().for_each(|_| systems.crm.lock().delete(&leaver));
    Ok(())
}
