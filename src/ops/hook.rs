//! A system's way in: its notices of change, and its answers.

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenants};
use crate::profile::{SystemKind, Webhook};
use crate::record::LONGEST_ID;
use crate::systems::{named_ids, receipts};

const MOST_PER_REQUEST: usize = 10_000;

/// A call from a system that has proved who it is.
#[derive(Serialize, Deserialize)]
pub struct Hook {
    pub tenant: String,
    pub system: String,
    pub object: Option<String>,
    /// Otherwise it is a notice, for which any body will do.
    pub is_answer: bool,
    pub body: String,
}

impl Tenants {
    pub fn webhook(&self, tenant: &str, system: &str) -> Option<&Webhook> {
        let (tenant, index) = self.systems(Some(tenant), Some(system)).ok()?.pop()?;
        tenant.profile.systems[index].webhook.as_ref()
    }
}

impl Operation for Hook {
    const NAME: &str = "hook";
    // It does no harm twice.
    const READS_ONLY: bool = true;
    type Output = ();

    fn tenant(&self) -> Option<&str> {
        Some(&self.tenant)
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<(), OpError> {
        let (tenant, index) =
            tenants.systems(Some(&self.tenant), Some(&self.system))?.pop().ok_or(OpError::Elsewhere)?;
        let (engine, system, body) = (tenant.engine()?, &tenant.profile.systems[index], self.body.as_bytes());
        if !self.is_answer {
            let pointer = system.webhook.as_ref().and_then(|webhook| webhook.id.as_ref());
            // The poll that follows finds whatever is left out here.
            let ids =
                pointer.into_iter().flat_map(|pointer| named_ids(pointer, body)).filter(|id| id.len() <= LONGEST_ID);
            let is_known =
                engine.notice(index, self.object.as_deref(), &ids.take(MOST_PER_REQUEST).collect::<Vec<_>>()).await?;
            return is_known.then_some(()).ok_or_else(|| OpError::NotFound("no sync reads this object".into()));
        }
        let objects = if let SystemKind::Rest(options) = &system.kind { Some(&options.objects) } else { None };
        let answering = objects.into_iter().flatten().filter_map(|(name, it)| Some((name, it.answers.as_ref()?)));
        let answering: Vec<_> =
            answering.filter(|(name, _)| self.object.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(name))).collect();
        let [(object, answers)] = answering[..] else {
            return Err(OpError::NotFound("end the address with the name of an object that has `answers`".into()));
        };
        let receipts = receipts(answers, body).map_err(|fault| OpError::Usage(fault.to_string()))?;
        if receipts.len() > MOST_PER_REQUEST {
            return Err(OpError::Usage(format!("send at most {MOST_PER_REQUEST} answers at once")));
        }
        for token in engine.receive(index, object, receipts).await? {
            tracing::warn!(
                tenant = tenant.name(),
                system = system.name,
                ?token,
                "an answer came that no write is waiting for"
            );
        }
        Ok(())
    }
}
