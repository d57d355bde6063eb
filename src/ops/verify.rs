//! The proof that both sides agree: every record of both is read, and each that does not is listed.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Tenants};
use crate::engine::{Context, Observer, Purpose, survey};
use crate::plan::{Gone, Plan, Situation};
use crate::record::{Id, Presence, Side, Sides};
use crate::retry::Fault;

#[derive(Default, Serialize, Deserialize)]
pub struct Verify {
    pub tenant: Option<String>,
    pub sync: Option<String>,
    pub repair: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Verified {
    pub differences: Vec<Difference>,
    pub records_read: u64,
    /// Syncs whose target cannot be read, so that it is taken to hold what it was sent.
    pub unverified: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Difference {
    pub tenant: String,
    pub sync: String,
    /// The left record, unless only the right one exists.
    pub record: Id,
    pub counterpart: Option<Id>,
    pub kind: String,
    pub fields: Vec<String>,
    /// Whether the planner has anything to do about it.
    pub repairable: bool,
}

struct Auditor<'a> {
    names: (&'a str, &'a str),
    is_mirror: bool,
    progress: &'a Progress,
    read: &'a AtomicU64,
    differences: &'a Mutex<Vec<Difference>>,
}

impl Operation for Verify {
    const NAME: &str = "verify";
    // A repair only queues records to be looked at, which does no harm twice or by halves.
    const READS_ONLY: bool = true;
    type Output = Verified;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, progress: &Progress) -> Result<Verified, OpError> {
        let (read, differences, mut unverified) = (AtomicU64::new(0), Mutex::default(), Vec::new());
        for (tenant, sync) in tenants.syncs(self.tenant.as_deref(), self.sync.as_deref())? {
            let names = (tenant.name(), tenant.profile.syncs[sync].name.as_str());
            if Side::BOTH.iter().any(|&side| tenant.profile.syncs[sync].sides[side].reach.is_blind()) {
                unverified.push(format!("{}/{}", names.0, names.1));
            }
            let auditor = Auditor {
                names,
                is_mirror: tenant.profile.syncs[sync].is_mirror,
                progress,
                read: &read,
                differences: &differences,
            };
            let purpose = if self.repair { Purpose::Repair } else { Purpose::Report };
            let engine = tenant.engine()?;
            let surveyed = async { survey(Context::open(&engine, sync, true).await?, purpose, &auditor).await };
            surveyed.await.map_err(|trouble| OpError::NotDone(format!("{}/{}: {trouble}", names.0, names.1)))?;
        }
        Ok(Verified { differences: differences.into_inner(), records_read: read.into_inner(), unverified })
    }
}

impl Observer for Auditor<'_> {
    fn read(&self, count: usize) {
        self.read.fetch_add(count as u64, Ordering::Relaxed);
        (self.progress)(count as u64);
    }

    fn planned(&self, situation: &Situation, plan: &Plan) {
        if let Some(kind) = kind_of_difference(situation, plan, self.is_mirror) {
            self.differences.lock().push(Difference {
                counterpart: situation.pairs.first().map(|pair| pair.link.ids[situation.side.other()].clone()),
                fields: plan.differing.clone(),
                repairable: plan.has_effect(),
                ..self.difference(&situation.source.id, kind)
            });
        }
    }

    fn unreadable(&self, side: Side, id: &Id, _: &Fault) {
        self.differences.lock().push(self.difference(id, format!("unreadable_{}", side.name())));
    }
}

impl Auditor<'_> {
    fn difference(&self, record: &Id, kind: String) -> Difference {
        let (tenant, sync) = (self.names.0.into(), self.names.1.into());
        Difference {
            tenant,
            sync,
            record: record.clone(),
            counterpart: None,
            kind,
            fields: Vec::new(),
            repairable: false,
        }
    }
}

/// A linked pair is reported from its left record only.
fn kind_of_difference(situation: &Situation, plan: &Plan, is_mirror: bool) -> Option<String> {
    let Some(pair) = situation.pairs.first() else {
        let is_wanted = situation.source.is_live() && plan.has_effect();
        let kind = if situation.ambiguous.is_empty() { "missing_" } else { "ambiguous_" };
        return is_wanted.then(|| format!("{kind}{}", situation.side.other().name()));
    };
    let target = pair.target.as_ref().filter(|_| situation.side == Side::Left || is_mirror)?;
    let records = Sides::from(situation.side, &situation.source, target);
    let fate = |side: Side| match records[side].presence {
        Presence::Live if !records[side].ended_keys.contains(&records[side.other()].id) => None,
        Presence::Live | Presence::Deleted => Some("deleted"),
        Presence::MergedInto(_) => Some("merged"),
        Presence::ConvertedTo(_) => Some("converted"),
        Presence::Unseen => Some("unreadable"),
    };
    match Side::BOTH.map(fate) {
        [None, None] => (!plan.differing.is_empty()).then(|| "different".into()),
        [Some(_), Some(_)] => None,
        [left, right] => {
            let side = if left.is_some() { Side::Left } else { Side::Right };
            let was_accepted = pair.link.gone == Sides::from(side, Gone::Yes, Gone::No);
            left.or(right).filter(|_| !was_accepted).map(|fate| format!("{fate}_{}", side.name()))
        }
    }
}
