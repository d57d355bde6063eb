//! Running other people's programs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::Command;

const NOBODY: u32 = 65534;

/// A server's folder. Some servers refuse to run as root, so under root it belongs to nobody.
pub struct Home {
    folder: TempDir,
    pub owner: Option<u32>,
}

impl Home {
    pub fn new(avoid_root: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let owner = (avoid_root && folder.path().metadata().unwrap().uid() == 0).then_some(NOBODY);
        std::os::unix::fs::chown(folder.path(), owner, owner).unwrap();
        Self { folder, owner }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: &Path, words: &[&str]) -> Command {
        assert!(program.exists(), "{} is missing; tests/with-servers installs it", program.display());
        let mut command = Command::new(program);
        command.args(words).current_dir(self.folder.path()).env("HOME", self.folder.path()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if let Some(owner) = self.owner {
            command.uid(owner).gid(owner);
        }
        command
    }
}

pub async fn finish(command: &mut Command) -> String {
    let output = command.stdout(Stdio::piped()).stderr(Stdio::piped()).output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
