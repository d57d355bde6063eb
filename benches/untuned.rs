//! Shapes of work that nothing was tuned for: each a first load from Salesforce into Reltio, with no added latency.
//!
//!     cargo bench --bench untuned -- [PART…]

mod stage;

use std::time::Instant;

use clap::{Parser, ValueEnum};
use stage::*;
use tandem_sync::sandbox::{Sandboxes, salesforce::Field};

const WIDE_EDITS: usize = 2000;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// 600 fields
    Wide,
    /// 100 KB texts
    Long,
    /// Batches of one
    Single,
    /// A fifth of the rows are locked, in a load into Salesforce
    Locked,
    /// A million waiting retries, and then an edit
    Waiting,
    /// Fifty syncs in one tenant
    Fifty,
}

#[derive(Parser)]
struct Options {
    parts: Vec<Part>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    for &part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        let (systems, tandem) = (Sandboxes::start().await?, Tandem::new()?);
        let (count, settings, sync) = set(part, &systems);
        tandem.profile("bench", &(systems.systems_toml(&format!("poll = \"1s\"\n{settings}")) + &sync))?;
        let (run, began) = (tandem.start()?, Instant::now());
        match part {
            Part::Waiting => {
                while tandem.total("retrying").await? < count as i64 {
                    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                }
            }
            _ => {
                until(|| systems.crm.lock().rows_created() + systems.mdm.lock().entities_created() >= 2 * count).await;
            }
        }
        let (seconds, cpu) = (began.elapsed().as_secs_f64(), 1e6 * run.cpu_seconds()? / count as f64);
        println!(
            "{part:?}: {count} in {seconds:.1} s, {:.0}/s; {cpu:.0} µs of CPU a record; peak {:.0} MB",
            count as f64 / seconds,
            run.megabytes("VmHWM")?
        );
        if let Part::Wide = part {
            tandem.settle().await?;
            let (rows, cpu, before) =
                (systems.crm.lock().all("Contact"), run.cpu_seconds()?, systems.mdm.lock().items_sent);
            let names = wide_names();
            let values: Vec<(&str, &str)> = names.iter().map(|name| (name.as_str(), "other words")).collect();
            rows.iter().take(WIDE_EDITS).for_each(|row| systems.crm.lock().edit(&row["Id"], &values));
            until(|| systems.mdm.lock().items_sent >= before + WIDE_EDITS as u64).await;
            tandem.settle().await?;
            let cpu = 1e6 * (run.cpu_seconds()? - cpu) / WIDE_EDITS as f64;
            println!("  an edit of every field: {cpu:.0} µs of CPU a record; peak {:.0} MB", run.megabytes("VmHWM")?);
        }
        if let Part::Waiting = part {
            systems.crm.lock().rule = None;
            let (before, cpu) = (systems.crm.lock().rows_created(), run.cpu_seconds()?);
            systems.mdm.lock().add("Individual", &[("LastName", "New")]);
            let delay = until(|| systems.crm.lock().rows_created() > before).await;
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;
            println!(
                "  a new record then arrived in {delay:.1} s, and it idled at {:.1}% of a core",
                (run.cpu_seconds()? - cpu) * 10.0
            );
        }
    }
    Ok(())
}

fn wide_names() -> Vec<String> {
    (0..600).map(|number| format!("Field{number}__c")).collect()
}

/// Gives the count of records, each system's settings, and the syncs.
fn set(part: Part, systems: &Sandboxes) -> (u64, &'static str, String) {
    let lock_rows = |share: f64| {
        systems.crm.lock().rule =
            Some(Box::new(move |_| (fastrand::f64() < share).then(|| ("UNABLE_TO_LOCK_ROW", "locked".into()))));
    };
    let people = |count: u64, from_crm: bool| populate(systems, count, (from_crm, !from_crm)).len() as u64;
    match part {
        Part::Wide => {
            let names = wide_names();
            for name in &names {
                systems.crm.lock().add_field("Contact", Field::new(name, "string"));
                systems.mdm.lock().add_attribute("Individual", name, "String");
            }
            let values: Vec<(&str, &str)> =
                names.iter().map(|name| (name.as_str(), "some words")).chain([("LastName", "Lee")]).collect();
            (0..10_000).for_each(|_| drop(systems.crm.lock().add("Contact", &values)));
            let fields: String =
                names.iter().map(|name| format!("{{ left = \"{name}\", right = \"{name}\" }},\n")).collect();
            (10_000, "", CONTACTS.replace("fields = [", &format!("fields = [{fields}")))
        }
        Part::Long => {
            let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect();
            (0..5000)
                .for_each(|_| drop(systems.crm.lock().add("Contact", &[("LastName", "Lee"), ("Description", &text)])));
            (5000, "", CONTACTS.into())
        }
        Part::Single => (people(20_000, true), "batch_size = 1", CONTACTS.into()),
        Part::Locked => {
            lock_rows(0.2);
            (people(100_000, false), "retry.transaction.period = \"1s\"", CONTACTS.into())
        }
        Part::Waiting => {
            lock_rows(1.0);
            (
                people(1_000_000, false),
                "retry.call.lock_row_count = 0\nretry.transaction.period = \"1h\"",
                CONTACTS.into(),
            )
        }
        Part::Fifty => {
            let sync = |number: usize| {
                let (object, prefix): (&str, &str) = (format!("Thing{number}").leak(), format!("b{number:02}").leak());
                systems.crm.lock().add_object(object, prefix, vec![Field::new("Name", "string")]);
                systems.mdm.lock().add_type(object, &["Name"]);
                (0..4000).for_each(|row| drop(systems.crm.lock().add(object, &[("Name", &format!("Row {row}"))])));
                format!(
                    "[syncs.{object}]\nleft = {{ system = \"crm\", object = \"{object}\", link_field = \"Reltio_Id__c\" }}\n\
                     right = {{ system = \"mdm\", object = \"{object}\", source = \"Salesforce\" }}\n\
                     match = []\nfields = [{{ left = \"Name\", right = \"Name\" }}]\n"
                )
            };
            (200_000, "", (0..50).map(sync).collect())
        }
    }
}
