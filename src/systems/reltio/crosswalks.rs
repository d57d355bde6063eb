//! Deletes, undeletes and merges. An entity is never deleted: other sources have a part in it.

use reqwest::Method;

use super::outcome::{Named, Outcome};
use super::write::original;
use super::{Entities, entity_call};
use crate::http::Call;
use crate::record::{Operation, Text, Write};
use crate::retry::{Cause, Fault};
use crate::systems::Written;
use crate::systems::json::{self, push_all};

fn delete_date(method: Method, write: &Write, crosswalk_uri: &str) -> Call {
    let crosswalk = crosswalk_uri.rsplit('/').next().unwrap_or_default();
    entity_call(method, &write.id).segment("crosswalks").segment(crosswalk).segment("deleteDate")
}

/// These calls answer with a list of outcomes, with one, with the entity, or with nothing.
fn accepted(body: &[u8]) -> Result<(), Fault> {
    let outcomes: Vec<Outcome> = match body.trim_ascii_start().first() {
        None => Vec::new(),
        Some(b'[') => serde_json::from_slice(body)?,
        Some(_) => vec![serde_json::from_slice(body)?],
    };
    outcomes.iter().filter(|outcome| outcome.success().is_some()).try_for_each(Outcome::accepted)
}

impl Entities {
    pub(super) async fn change_crosswalk(&self, write: &Write) -> Result<Written, Fault> {
        let done = match write.operation {
            Operation::Restore => self.restore(write).await,
            Operation::Merge => self.merge(write).await,
            _ => self.end(write).await,
        };
        match done {
            Err(fault) if fault.status == Some(404) && write.operation != Operation::Delete => {
                Err(Fault { cause: Cause::Gone, ..fault })
            }
            Err(fault) if fault.status != Some(404) => Err(fault),
            _ => Ok(write.id.clone().into()),
        }
    }

    /// The URI of each of our crosswalks for this key, and whether it is ended.
    fn crosswalk_uris(&self, write: &Write) -> Vec<(Text, bool)> {
        let (Some(entity), now) = (original(write), self.client.server_time()) else { return Vec::new() };
        let ours = self.our_crosswalks(&entity).filter(|(key, _)| *key == write.key);
        ours.filter_map(|(_, crosswalk)| Some((crosswalk.uri.and_then(json::text)?, crosswalk.is_ended(now)))).collect()
    }

    /// The ended crosswalk is the tombstone, so one is attached first if the entity has none.
    async fn end(&self, write: &Write) -> Result<(), Fault> {
        let mut crosswalks = self.crosswalk_uris(write);
        if crosswalks.is_empty() {
            crosswalks.push((self.attach(write).await?, false));
        }
        for (uri, _) in crosswalks.iter().filter(|(_, ended)| !ended) {
            let date = serde_json::json!({ "value": self.client.server_time().to_string() });
            self.client.write(delete_date(Method::PUT, write, uri).json(date.to_string()), accepted).await?;
        }
        Ok(())
    }

    async fn attach(&self, write: &Write) -> Result<Text, Fault> {
        let mut body = Vec::new();
        push_all(&mut body, ("[", "]"), [&write.key], |body, key| self.push_crosswalk(body, key));
        let parse = |body: &[u8]| {
            let outcomes: Vec<Outcome> = serde_json::from_slice(body)?;
            outcomes.iter().try_for_each(Outcome::accepted)?;
            let crosswalk = outcomes.first().and_then(|outcome| outcome.object);
            let crosswalk = crosswalk.ok_or_else(|| Fault::malformed("the new crosswalk is not in the reply"))?;
            Ok(serde_json::from_str::<Named>(crosswalk.get())?.uri)
        };
        self.client.write(entity_call(Method::POST, &write.id).segment("crosswalks").json(body), parse).await
    }

    async fn restore(&self, write: &Write) -> Result<(), Fault> {
        for (uri, _) in self.crosswalk_uris(write).iter().filter(|(_, ended)| *ended) {
            self.client.write(delete_date(Method::DELETE, write, uri), accepted).await?;
        }
        Ok(())
    }

    /// The loser's crosswalk is ended first, so that its values cannot overrule the ones that a person chose to keep.
    async fn merge(&self, write: &Write) -> Result<(), Fault> {
        self.end(write).await?;
        let call =
            entity_call(Method::POST, &write.into).segment("_sameAs").query("uri", format!("entities/{}", write.id));
        self.client.write(call.query("explicitWinner", format!("entities/{}", write.into)), accepted).await
    }
}
