//! The state folder: private to its owner, of a known format, and open in one process at a time.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sled_backend::SCRATCH;
use super::{Home, SledBackend, Store, StoreError, UserBook, room};

pub(super) const FORMAT: &str = "1";
const FORMAT_FILE: &str = "format";
const CONTACT_FILE: &str = "run.json";
/// Held by `run` for as long as it lives, so that a second one can tell it from a short command.
const RUN_LOCK: &str = "run.lock";
/// Held by whichever process has the databases open.
const STATE_LOCK: &str = "state.lock";
const TENANTS: &str = "tenants";

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error(
        "the state in {0} has format {1:?}, and this release reads format \"{FORMAT}\"; use the release that wrote it"
    )]
    UnknownFormat(PathBuf, String),
    #[error("{0} holds other files and no Tandem state; give --state an empty or new folder")]
    Foreign(PathBuf),
    #[error("the state in {0} is in use by another `tandem run`")]
    InUse(PathBuf),
    #[error("the state folder {0}: {1}")]
    Io(PathBuf, io::Error),
}

/// How other commands reach the running process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    pub address: SocketAddr,
    pub token: String,
}

#[derive(Clone)]
pub struct Folder(pub(super) PathBuf);

/// The right to open the databases.
pub struct Held {
    folder: Folder,
    stores: parking_lot::Mutex<std::collections::HashMap<String, Store>>,
    _locks: Vec<File>,
}

impl Folder {
    /// Creates it if need be.
    pub fn open(path: &Path) -> Result<Self, FolderError> {
        let folder = Self(path.into());
        let failed = |error| folder.failed(error);
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        // Listed before the format is read: another process writes the format before anything else.
        let is_other = |name: &str| !name.starts_with('.') && name != "lost+found";
        let mut names = path.read_dir().map_err(failed)?.flatten();
        let has_files = names.any(|entry| is_other(&entry.file_name().to_string_lossy()));
        match fs::read_to_string(path.join(FORMAT_FILE)) {
            Ok(format) if format.trim() == FORMAT => {}
            Ok(format) => return Err(FolderError::UnknownFormat(path.into(), format.trim().into())),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(failed(error)),
            Err(_) if has_files => return Err(FolderError::Foreign(path.into())),
            Err(_) => folder.write(FORMAT_FILE, format!("{FORMAT}\n").as_bytes())?,
        }
        if fs::metadata(path).map_err(failed)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(path, Permissions::from_mode(0o700)).map_err(failed)?;
        }
        Ok(folder)
    }

    /// Refuses if another `run` has it, and waits if a command has.
    pub fn hold_for_run(&self, on_wait: impl FnOnce()) -> Result<Held, FolderError> {
        let run = self.try_lock(RUN_LOCK)?.ok_or_else(|| FolderError::InUse(self.0.clone()))?;
        let state = match self.try_lock(STATE_LOCK)? {
            Some(state) => state,
            None => {
                on_wait();
                let state = self.lock_file(STATE_LOCK)?;
                state.lock().map(|()| state).map_err(|error| self.failed(error))?
            }
        };
        Ok(self.held(vec![state, run]))
    }

    /// None while another process has it.
    pub fn try_hold(&self) -> Result<Option<Held>, FolderError> {
        Ok(self.try_lock(STATE_LOCK)?.map(|state| self.held(vec![state])))
    }

    pub fn contact(&self) -> Option<Contact> {
        serde_json::from_slice(&fs::read(self.0.join(CONTACT_FILE)).ok()?).ok()
    }

    fn held(&self, locks: Vec<File>) -> Held {
        let held = Held { folder: self.clone(), stores: Default::default(), _locks: locks };
        held.tidy();
        held
    }

    pub(super) fn lock_file(&self, name: &str) -> Result<File, FolderError> {
        File::options().create(true).append(true).open(self.0.join(name)).map_err(|error| self.failed(error))
    }

    fn try_lock(&self, name: &str) -> Result<Option<File>, FolderError> {
        let file = self.lock_file(name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(self.failed(error)),
        }
    }

    /// Whole or not at all, and readable by the owner only.
    pub(super) fn write(&self, name: &str, bytes: &[u8]) -> Result<(), FolderError> {
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
            draft.write_all(bytes)?;
            draft.as_file().sync_all()?;
            draft.persist(self.0.join(name))?;
            File::open(&self.0)?.sync_all()
        };
        write().map_err(|error| self.failed(error))
    }

    pub(super) fn failed(&self, error: io::Error) -> FolderError {
        FolderError::Io(self.0.clone(), error)
    }
}

#[async_trait::async_trait]
impl Home for Held {
    fn store(&self, tenant: &str) -> Store {
        let open = || Store::new(Arc::new(SledBackend::new(self.folder.0.join(TENANTS).join(tenant))));
        self.stores.lock().entry(tenant.into()).or_insert_with(open).clone()
    }

    async fn tenants(&self) -> Result<Vec<String>, StoreError> {
        let entries = self.folder.0.join(TENANTS).read_dir().into_iter().flatten();
        let mut names = entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        Ok(names)
    }

    fn users(&self) -> &dyn UserBook {
        &self.folder
    }

    async fn trouble(&self) -> Option<String> {
        room::shortage(&self.folder.0.join(TENANTS))
    }
}

impl Held {
    pub fn announce(&self, contact: &Contact) -> Result<(), FolderError> {
        self.folder.write(CONTACT_FILE, serde_json::json!(contact).to_string().as_bytes())
    }

    /// Removes what only a living holder needs, which a killed one leaves behind.
    pub fn tidy(&self) {
        let _ = fs::remove_file(self.folder.0.join(CONTACT_FILE));
        let _ = fs::remove_dir_all(self.folder.0.join(TENANTS).join(SCRATCH));
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.tidy();
    }
}
