//! What a login keeps in the state: which org it belongs to, and a rotated refresh token.

use crate::record::{Clock, Print};
use crate::retry::{Cause, Fault, code};
use crate::store::{Identity, RotatedToken, Store};

#[derive(Clone)]
pub struct Vault {
    pub(super) store: Store,
    system: String,
    binds: bool,
}

impl Vault {
    /// Unless it `binds`, it stores no first identity.
    pub fn new(store: Store, system: &str, binds: bool) -> Self {
        Self { store, system: system.into(), binds }
    }

    /// The first identity seen is the system's. Links made in one org mean nothing, or worse, in another.
    pub async fn confirm_identity(&self, seen: &str) -> Result<(), Fault> {
        let table = self.store.identities();
        let stored = table.get(&self.system).await?;
        let bound = stored.as_ref().map_or(seen, |identity| &identity.bound).to_owned();
        let identity = Identity { intruder: (bound != seen).then(|| seen.into()), bound };
        if (self.binds || stored.is_some()) && stored.as_ref() != Some(&identity) {
            table.save(&self.system, &identity).await?;
        }
        identity.objection().map_or(Ok(()), Err)
    }

    /// The latest descendant of the token in the profile.
    pub async fn rotated_token(&self, origin: &str) -> Result<Option<String>, Fault> {
        let stored = self.store.rotated_tokens().get(&self.system).await?;
        Ok(stored.filter(|stored| stored.origin == Print::of(origin.as_bytes()).0).map(|stored| stored.token))
    }

    pub async fn keep_token(&self, origin: &str, token: &str) -> Result<(), Fault> {
        let row = RotatedToken { origin: Print::of(origin.as_bytes()).0, token: token.into(), at: Clock::Wall.now() };
        Ok(self.store.rotated_tokens().save(&self.system, &row).await?)
    }
}

impl Identity {
    pub fn objection(&self) -> Option<Fault> {
        let (bound, seen) = (&self.bound, self.intruder.as_ref()?);
        let message = format!("the state belongs to {bound}, but this is {seen}; see `tandem rebind --help`");
        Some(Fault::new(Cause::Unavailable, code::IDENTITY_CHANGED, message))
    }
}
