//! A PostgreSQL server of a test's own.

use std::path::PathBuf;

use super::programs::{Home, finish, free_port};

pub struct Postgres {
    home: Home,
    port: u16,
}

fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions.map(|version| version.path()).max().unwrap_or_default().join("bin").join(name)
}

impl Postgres {
    pub async fn start() -> Self {
        let server = Self { home: Home::new(true), port: free_port() };
        let words = ["--pgdata=data", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync"];
        finish(&mut server.home.command(&program("initdb"), &words)).await;
        server.control("start").await;
        server
    }

    pub fn url(&self) -> String {
        format!("postgresql://postgres@127.0.0.1:{}/postgres", self.port)
    }

    pub async fn execute(&self, sql: &str) -> String {
        finish(&mut self.home.command(&program("psql"), &[&self.url(), "--tuples-only", "--command", sql])).await
    }

    /// Both are in PEM form.
    pub async fn serve_tls(&self, certificate: &str, key: &str) {
        for (name, text) in [("data/server.crt", certificate), ("data/server.key", key)] {
            let path = self.home.path(name);
            std::fs::write(&path, text).unwrap();
            std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
            std::os::unix::fs::chown(path, self.home.owner, self.home.owner).unwrap();
        }
        self.execute("ALTER SYSTEM SET ssl = on").await;
        self.control("restart").await;
    }

    /// `start`, `stop` or `restart`. A stop is as abrupt as a crash.
    pub async fn control(&self, action: &str) {
        finish(&mut self.pg_ctl(action)).await;
    }

    fn pg_ctl(&self, action: &str) -> tokio::process::Command {
        let options = format!("--options=-p {} -h 127.0.0.1 -k ''", self.port);
        self.home.command(
            &program("pg_ctl"),
            &[action, "--pgdata=data", "--log=log", "--mode=immediate", "--wait", &options],
        )
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.pg_ctl("stop").as_std_mut().status();
    }
}
