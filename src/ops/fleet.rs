//! The tenants of a running process, kept in step with the profiles folder. A broken edit changes nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Tenant, Tenants, alerts};
use crate::http::Connections;
use crate::profile::{self, Profile, ProfileError};
use crate::record::Print;
use crate::store::Home;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// An editor may save a file in several steps.
const SETTLING: Duration = Duration::from_millis(200);

pub struct Fleet {
    folder: PathBuf,
    pub home: Arc<dyn Home>,
    connections: Arc<Connections>,
    /// By tenant. One that has lost its file stays until it has drained.
    members: tokio::sync::Mutex<BTreeMap<String, Member>>,
    shown: parking_lot::RwLock<Arc<Tenants>>,
    stop: CancellationToken,
}

#[derive(Default)]
struct Member {
    /// Under its last good profile.
    tenant: Option<Arc<Tenant>>,
    error: Option<String>,
    /// Of its profile's files, and of its secrets' files, when it was last loaded.
    stamps: (Print, Print),
    running: Option<(CancellationToken, JoinHandle<()>)>,
}

fn stamp<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Print {
    use std::os::unix::fs::MetadataExt;
    let facts =
        |path: &PathBuf| path.metadata().map(|it| [it.ino() as i64, it.size() as i64, it.ctime(), it.ctime_nsec()]);
    Print::of_all(paths.into_iter().flat_map(|path| facts(path).unwrap_or_default()).map(|fact| Print(fact as u64)))
}

impl Member {
    fn stamps_now(&self, path: &PathBuf) -> (Print, Print) {
        let Some(tenant) = &self.tenant else { return (stamp([path]), Print::BLANK) };
        (stamp(&tenant.profile.files), stamp(&tenant.secret_files))
    }

    /// The new engine waits for the old one to drain, and nothing else does.
    fn switch_to(&mut self, tenant: Option<Arc<Tenant>>, stop: &CancellationToken) {
        let (earlier, own) = (self.running.take().map(|(stop, task)| (stop.cancel(), task).1), stop.child_token());
        let (engine, alerted) = (tenant.as_ref().and_then(|it| it.running_engine()), tenant.clone());
        let stopped = own.clone();
        let task = tokio::spawn(async move {
            let drained = futures_util::future::OptionFuture::from(earlier);
            let Some((engine, tenant)) = engine.zip(alerted) else { return drop(drained.await) };
            engine.hold_back(drained).await;
            tokio::join!(engine.clone().run(stopped.clone()), stopped.run_until_cancelled(alerts::watch(&tenant)));
            engine.close().await;
        });
        (self.tenant, self.running) = (tenant, Some((own, task)));
    }
}

impl Fleet {
    /// Every tenant's secrets are looked up before any of them starts.
    pub async fn start(
        folder: PathBuf,
        profiles: Vec<Profile>,
        home: Arc<dyn Home>,
    ) -> Result<Arc<Self>, ProfileError> {
        let (connections, members, stop) = Default::default();
        let shown = Arc::new(Tenants::stopped(Vec::new(), home.clone())).into();
        let fleet = Self { folder, home, connections, members, shown, stop };
        let tenants = profiles.into_iter().map(|profile| fleet.connect(profile)).collect::<Result<Vec<_>, _>>()?;
        let mut members = fleet.members.lock().await;
        for tenant in tenants {
            let member = members.entry(tenant.name().into()).or_default();
            member.stamps.1 = stamp(&tenant.secret_files);
            member.switch_to(Some(tenant), &fleet.stop);
        }
        fleet.show(&members, None);
        drop(members);
        Ok(Arc::new(fleet))
    }

    pub fn tenants(&self) -> Arc<Tenants> {
        self.shown.read().clone()
    }

    fn connect(&self, profile: Profile) -> Result<Arc<Tenant>, ProfileError> {
        Tenant::running(self.home.store(&profile.tenant), profile, self.connections.clone())
    }

    pub async fn keep_reloading(&self) {
        loop {
            sleep(BETWEEN_LOOKS).await;
            self.reload(false).await;
        }
    }

    /// With `at_once`, every file is read and every login renewed, whether or not anything seems to have changed.
    pub async fn reload(&self, at_once: bool) {
        let mut members = self.members.lock().await;
        let look = |members: &BTreeMap<String, Member>| {
            let stamped = |(name, path): (String, PathBuf)| {
                let stamps =
                    members.get(&name).map_or_else(|| Member::default().stamps_now(&path), |it| it.stamps_now(&path));
                (name, (path, stamps))
            };
            profile::tenant_files(&self.folder).map(|files| files.into_iter().map(stamped).collect::<BTreeMap<_, _>>())
        };
        let files = match look(&members) {
            Ok(files) => files,
            Err(error) => return self.show(&members, Some(error.to_string())),
        };
        let is_gone = |name: &String, member: &Member| {
            !files.contains_key(name) && (member.tenant.is_some() || member.error.is_some())
        };
        let has_changed =
            files.iter().any(|(name, (_, stamps))| members.get(name).is_none_or(|it| it.stamps != *stamps))
                || members.iter().any(|(name, member)| is_gone(name, member));
        if has_changed && !at_once {
            sleep(SETTLING).await;
            if look(&members).ok().as_ref() != Some(&files) {
                return;
            }
        }
        for (name, member) in members.iter_mut().filter(|(name, member)| is_gone(name, member)) {
            tracing::warn!(tenant = name, "its profile is gone, so it stops; its state is kept");
            member.error = None;
            member.switch_to(None, &self.stop);
        }
        members.retain(|name, it| {
            files.contains_key(name) || it.running.as_ref().is_some_and(|(_, task)| !task.is_finished())
        });
        for (name, (path, stamps)) in files.into_iter().filter(|_| !self.stop.is_cancelled()) {
            let member = members.entry(name.clone()).or_default();
            // What mends a broken one may be a file that it has never read.
            if at_once || member.stamps != stamps || member.error.is_some() {
                let has_rotated = at_once || member.stamps.1 != stamps.1;
                member.stamps = stamps;
                self.load(&name, &path, member, has_rotated);
            }
        }
        self.show(&members, None);
    }

    fn load(&self, name: &str, path: &std::path::Path, member: &mut Member, has_rotated: bool) {
        let loaded = Profile::load(path).and_then(|profile| match &member.tenant {
            Some(tenant) if tenant.print == profile.print() => Ok(None),
            _ => self.connect(profile).map(Some),
        });
        let error = loaded.as_ref().err().map(ProfileError::to_string);
        match loaded {
            Ok(Some(tenant)) => {
                tracing::info!(tenant = name, "its profile has been loaded");
                member.switch_to(Some(tenant), &self.stop);
            }
            Err(problem) if error != member.error => {
                tracing::error!(tenant = name, %problem, "its profile cannot be loaded")
            }
            _ if has_rotated => {
                member.tenant.iter().flat_map(|it| it.running_engine()).for_each(|it| it.renew_logins())
            }
            _ => {}
        }
        member.tenant.iter().for_each(|tenant| *tenant.profile_error.lock() = error.clone());
        member.error = error;
    }

    fn show(&self, members: &BTreeMap<String, Member>, folder_error: Option<String>) {
        let broken = members.iter().filter_map(|(name, member)| Some((name.clone(), member.error.clone()?)));
        *self.shown.write() = Arc::new(Tenants {
            all: members.values().filter_map(|member| member.tenant.clone()).collect(),
            broken: broken.chain(folder_error.map(|error| (String::new(), error))).collect(),
            home: Some(self.home.clone()),
        });
    }

    /// Returns once every tenant has drained.
    pub async fn shut_down(&self) {
        self.stop.cancel();
        for (_, task) in self.members.lock().await.values_mut().filter_map(|member| member.running.take()) {
            let _ = task.await;
        }
    }
}
