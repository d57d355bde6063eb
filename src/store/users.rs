//! Who may use the API and the console. Only a hash of each token is kept.

use std::fs::File;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Folder, StoreError};

const USERS_FILE: &str = "users.json";
const USERS_LOCK: &str = "users.lock";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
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

#[derive(Clone, PartialEq, Serialize, Deserialize)]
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

#[async_trait]
pub trait UserBook: Send + Sync {
    async fn rows(&self) -> Result<Vec<UserRow>, StoreError>;

    /// False if they are no longer `old`.
    async fn swap(&self, old: &[UserRow], new: &[UserRow]) -> Result<bool, StoreError>;

    /// Does nothing if there have ever been any: putting older ones back would revive a withdrawn token.
    async fn seed(&self, rows: &[UserRow]) -> Result<(), StoreError>;
}

impl dyn UserBook + '_ {
    pub async fn list(&self) -> Result<Vec<User>, StoreError> {
        Ok(self.rows().await?.into_iter().map(|row| row.user).collect())
    }

    /// Read afresh each time, so that a removal takes effect at once.
    pub async fn with_token(&self, token: &str) -> Result<Option<User>, StoreError> {
        let given = hash(token);
        let is_theirs = |row: &UserRow| row.token_sha256.as_bytes().ct_eq(given.as_bytes()).into();
        Ok(self.rows().await?.into_iter().find(is_theirs).map(|row| row.user))
    }

    /// Gives the new user's token, or none if the name is taken.
    pub async fn add(&self, user: User) -> Result<Option<String>, StoreError> {
        let token = new_token()?;
        let add = |rows: &mut Vec<UserRow>| {
            if rows.iter().all(|row| !row.user.name.eq_ignore_ascii_case(&user.name)) {
                rows.push(UserRow { user: user.clone(), token_sha256: hash(&token) });
            }
        };
        Ok(self.change(add).await?.then_some(token))
    }

    /// False if there is no such user.
    pub async fn remove(&self, name: &str) -> Result<bool, StoreError> {
        self.change(|rows| rows.retain(|row| !row.user.name.eq_ignore_ascii_case(name))).await
    }

    /// False if it changed nothing.
    async fn change(&self, change: impl Fn(&mut Vec<UserRow>)) -> Result<bool, StoreError> {
        loop {
            let old = self.rows().await?;
            let mut new = old.clone();
            change(&mut new);
            if new == old || self.swap(&old, &new).await? {
                return Ok(new != old);
            }
        }
    }
}

#[async_trait]
impl UserBook for Folder {
    async fn rows(&self) -> Result<Vec<UserRow>, StoreError> {
        match std::fs::read(self.0.join(USERS_FILE)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
            read => read
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
                .map_err(|it| StoreError::new(self.failed(it))),
        }
    }

    async fn swap(&self, old: &[UserRow], new: &[UserRow]) -> Result<bool, StoreError> {
        let _lock = self.lock_users()?;
        let is_same = self.rows().await? == old;
        if is_same {
            self.write_users(new)?;
        }
        Ok(is_same)
    }

    async fn seed(&self, rows: &[UserRow]) -> Result<(), StoreError> {
        let _lock = self.lock_users()?;
        if self.0.join(USERS_FILE).try_exists()? { Ok(()) } else { self.write_users(rows) }
    }
}

impl Folder {
    fn lock_users(&self) -> Result<File, StoreError> {
        let lock = self.lock_file(USERS_LOCK).map_err(StoreError::new)?;
        Ok(lock.lock().map(|()| lock)?)
    }

    fn write_users(&self, rows: &[UserRow]) -> Result<(), StoreError> {
        self.write(USERS_FILE, serde_json::json!(rows).to_string().as_bytes()).map_err(StoreError::new)
    }
}
