//! Keeps the tenants in step with the profiles folder. A broken edit changes nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Fleet, Member};
use crate::profile::{self, Profile, ProfileError};
use crate::record::Print;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// An editor may save a file in several steps.
const SETTLING: Duration = Duration::from_millis(200);

pub(super) fn stamp<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Print {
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
}

impl Fleet {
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
            _ => self.connect(Arc::new(profile), member.lease.as_ref()).map(Some),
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
}
