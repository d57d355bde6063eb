//! Who may use the API and the console. Only a hash of each token is kept.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Folder, FolderError};

const USERS_FILE: &str = "users.json";
const USERS_LOCK: &str = "users.lock";

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct User {
    pub name: String,
    pub role: Role,
    /// Null for all of them, present and future.
    pub tenants: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Admin,
}

#[derive(Serialize, Deserialize)]
pub struct UserRow {
    user: User,
    token_sha256: String,
}

pub fn new_token() -> std::io::Result<String> {
    let mut token = [0; 32];
    getrandom::fill(&mut token).map_err(std::io::Error::other)?;
    Ok(hex::encode(token))
}

/// A token is 256 random bits, so a fast hash with no salt is enough.
fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

impl Folder {
    pub fn users(&self) -> Result<Vec<User>, FolderError> {
        Ok(self.user_rows()?.into_iter().map(|row| row.user).collect())
    }

    /// Read afresh each time, so that a removal takes effect at once.
    pub fn user_with(&self, token: &str) -> Result<Option<User>, FolderError> {
        let given = hash(token);
        let is_theirs = |row: &UserRow| row.token_sha256.as_bytes().ct_eq(given.as_bytes()).into();
        Ok(self.user_rows()?.into_iter().find(is_theirs).map(|row| row.user))
    }

    /// Gives the new user's token, or none if the name is taken.
    pub fn add_user(&self, user: User) -> Result<Option<String>, FolderError> {
        let token = new_token().map_err(|error| self.failed(error))?;
        self.change_users(|rows| {
            let is_free = rows.iter().all(|row| !row.user.name.eq_ignore_ascii_case(&user.name));
            rows.extend(is_free.then(|| UserRow { user, token_sha256: hash(&token) }));
            is_free.then_some(token)
        })
    }

    /// False if there is no such user.
    pub fn remove_user(&self, name: &str) -> Result<bool, FolderError> {
        self.change_users(|rows| rows.extract_if(.., |row| row.user.name.eq_ignore_ascii_case(name)).count() > 0)
    }

    pub(super) fn change_users<T>(&self, change: impl FnOnce(&mut Vec<UserRow>) -> T) -> Result<T, FolderError> {
        let lock = self.lock_file(USERS_LOCK)?;
        lock.lock().map_err(|error| self.failed(error))?;
        let mut rows = self.user_rows()?;
        let outcome = change(&mut rows);
        self.write(USERS_FILE, serde_json::json!(rows).to_string().as_bytes())?;
        Ok(outcome)
    }

    pub(super) fn user_rows(&self) -> Result<Vec<UserRow>, FolderError> {
        match std::fs::read(self.0.join(USERS_FILE)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(|error| self.failed(error)),
        }
    }
}
