//! A system's way in: its notices of change, and its answers.

use std::sync::Arc;

use super::{OpError, Tenants};
use crate::engine::Engine;
use crate::profile::{SystemKind, Webhook};
use crate::systems::{named_ids, receipts};

const MOST_PER_REQUEST: usize = 10_000;
const LONGEST_TOKEN: usize = 1000;

pub struct Hook {
    engine: Arc<Engine>,
    system: usize,
    webhook: Webhook,
}

impl Tenants {
    /// None unless that system has a `webhook`.
    pub fn hook(&self, tenant: &str, system: &str) -> Option<Hook> {
        let engine = self.all.iter().find(|it| it.name().eq_ignore_ascii_case(tenant))?.running_engine()?;
        let system = engine.profile.systems.iter().position(|it| it.name.eq_ignore_ascii_case(system))?;
        Some(Hook { webhook: engine.profile.systems[system].webhook.clone()?, engine, system })
    }
}

impl Hook {
    pub fn webhook(&self) -> &Webhook {
        &self.webhook
    }

    /// Any body will do. The poll that follows finds whatever it does not name.
    pub async fn notice(&self, object: Option<&str>, body: &[u8]) -> Result<(), OpError> {
        let mut ids = self.webhook.id.as_ref().map(|pointer| named_ids(pointer, body)).unwrap_or_default();
        ids.retain(|id| id.len() <= LONGEST_TOKEN);
        ids.truncate(MOST_PER_REQUEST);
        let is_known = self.engine.notice(self.system, object, &ids).await?;
        is_known.then_some(()).ok_or_else(|| OpError::NotFound("no sync reads this object".into()))
    }

    pub async fn answer(&self, object: Option<&str>, body: &[u8]) -> Result<(), OpError> {
        let system = &self.engine.profile.systems[self.system];
        let objects = if let SystemKind::Rest(options) = &system.kind { Some(&options.objects) } else { None };
        let answering = objects.into_iter().flatten().filter_map(|(name, it)| Some((name, it.answers.as_ref()?)));
        let answering: Vec<_> =
            answering.filter(|(name, _)| object.is_none_or(|it| it.eq_ignore_ascii_case(name))).collect();
        let [(object, answers)] = answering[..] else {
            return Err(OpError::NotFound("end the address with the name of an object that has `answers`".into()));
        };
        let receipts = receipts(answers, body).map_err(|fault| OpError::Usage(fault.to_string()))?;
        if receipts.len() > MOST_PER_REQUEST || receipts.iter().any(|it| it.token.len() > LONGEST_TOKEN) {
            return Err(OpError::Usage(format!(
                "send at most {MOST_PER_REQUEST} answers, with tokens of up to {LONGEST_TOKEN} bytes"
            )));
        }
        for token in self.engine.receive(self.system, object, receipts).await? {
            let tenant = &self.engine.profile.tenant;
            tracing::warn!(tenant, system = system.name, ?token, "an answer came that no write is waiting for");
        }
        Ok(())
    }
}
