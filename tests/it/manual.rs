//! The shell examples of the README and the docs, run as they are written. `servers/manual.rs` has the rest.

use std::path::Path;

use tandem_sync::sandbox::systems_toml;
use tokio::process::Command;

use crate::world::{World, eventually, terminate};

/// Prints each command that fails, and goes on.
const WATCH: &str = "trap 'echo \"failed: $BASH_COMMAND\"' ERR\n";

pub fn examples(page: impl AsRef<Path>, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    text.split(&format!("```{language}\n")).skip(1).map(|block| block.split("```").next().unwrap().into()).collect()
}

/// The lines before a plain `tandem run`, that line, and those after it.
pub fn around_run(script: &str) -> [String; 3] {
    let lines: Vec<&str> = script.lines().collect();
    let at = lines.iter().position(|line| line.starts_with("tandem run")).unwrap();
    [lines[..at].join("\n"), format!("exec {}", lines[at]), lines[at + 1..].join("\n")]
}

impl World {
    pub fn shell(&self, script: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_tandem")).parent().unwrap().display();
        let mut shell = self.command("bash", &["-c", &format!("{WATCH}{script}")]);
        shell.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap())).env("HOME", self.path(""));
        shell.env("RUST_LOG", "error");
        shell
    }

    /// Gives what it printed. Only the commands that start with `unclean` may fail, in that order.
    pub async fn follow(&self, script: &str, unclean: &[&str]) -> String {
        let output = self.shell(script).output().await.unwrap();
        let (said, logged) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        let failed: Vec<&str> = said.lines().filter_map(|line| line.strip_prefix("failed: ")).collect();
        let is_expected = failed.len() == unclean.len() && failed.iter().zip(unclean).all(|(a, b)| a.starts_with(b));
        assert!(is_expected && !logged.contains("error"), "{script}\n{said}\n{logged}");
        said
    }

    /// With the failures acme-1 to acme-17, of which the first says "test record".
    pub async fn with_failures() -> Self {
        let world = World::new().await;
        world.crm.lock().rule = Some(Box::new(|row| {
            let title = row.get("Title").filter(|title| *title != "Manager")?;
            Some(("FIELD_CUSTOM_VALIDATION_EXCEPTION", format!("{title} is no title")))
        }));
        for titles in [&["A test record"][..], &["Boss"; 16]] {
            for title in titles {
                world.mdm.lock().add("Individual", &[("LastName", "Lee"), ("Title", title)]);
            }
            world.sync_and_park().await;
        }
        world
    }
}

fn without_cargo(script: &str) -> String {
    script.lines().filter(|line| !line.starts_with("cargo ")).map(|line| format!("{line}\n")).collect()
}

#[tokio::test]
async fn the_readme_leads_from_a_draft_to_a_verified_sync() {
    let world = World::new().await;
    // A wholly new profile would log in at Reltio's own address, so the sandboxes' `systems` are written first.
    std::fs::create_dir_all(world.path("tandem/profiles")).unwrap();
    std::fs::write(world.path("tandem/profiles/acme.toml"), systems_toml(&world.crm.url, &world.mdm.url, "")).unwrap();
    world.crm.lock().add("Contact", &[("LastName", "Lee")]);
    let [before, run, after] = around_run(&without_cargo(&examples("README.md", "sh")[1]));
    let exports = before.lines().next().unwrap();
    world.follow(&before, &[]).await;
    let run = world.shell(&format!("{exports}\n{run}")).spawn().unwrap();
    let is_linked = async || world.crm.lock().rows_sent == 1;
    eventually("the id to be written back", is_linked).await;
    world.follow(&format!("{exports}\n{after}"), &[]).await;
    terminate(run).await;
    assert_eq!(world.counts(), [1, 1]);
}

#[tokio::test]
async fn the_install_page_runs_the_demo_and_stores_completions() {
    let world = World::new().await;
    world.follow(&without_cargo(&examples("docs/install.md", "sh")[0]), &[]).await;
    let script = std::fs::read_to_string(world.path(".local/share/bash-completion/completions/tandem")).unwrap();
    assert!(script.contains("--keep-running"));
}

#[tokio::test]
async fn the_failures_page_mends_one_failure_and_completes_another() {
    let world = World::with_failures().await;
    let said = world.follow(&examples("docs/failures.md", "sh")[0], &["tandem failures causes"]).await;
    assert!(said.contains("Boss is no title"), "{said}");
    assert_eq!((world.sync_and_park().await.len(), world.counts()[0]), (15, 1));
}

#[tokio::test]
async fn the_status_example_has_only_keys_that_status_prints() {
    fn keys(json: &serde_json::Value, path: String) -> Vec<String> {
        let members = json.as_object().into_iter().flatten().map(|(key, it)| (it, format!("{path}/{key}")));
        let items = json.as_array().into_iter().flatten().map(|it| (it, format!("{path}/0")));
        members.chain(items).flat_map(|(it, path)| keys(it, path)).chain([path.clone()]).collect()
    }
    let world = World::new().await;
    let status = world.report(&["run", "--once"]).await;
    let example = serde_json::from_str(&examples("docs/commands.md", "json")[0]).unwrap();
    let missing: Vec<String> =
        keys(&example, String::new()).into_iter().filter(|it| status.pointer(it).is_none()).collect();
    assert_eq!(missing, [""; 0], "{status}");
}
