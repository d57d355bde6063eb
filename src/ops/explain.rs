//! Why one record looks as it does.

use serde::{Deserialize, Serialize};

use super::plan::{action_of, values_of};
use super::{ConflictView, FailureView, OpError, Operation, Progress, Tenant, Tenants};
use crate::engine::{Context, Trouble, inspect};
use crate::plan::{Field, Link, Pair, Plan, Situation, Work};
use crate::record::{Id, Presence, Print, Record, Side, Sides};

#[derive(Serialize, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Explain {
    pub tenant: Option<String>,
    pub sync: String,
    pub id: String,
}

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Explanation {
    pub tenant: String,
    pub sync: String,
    #[schema(value_type = std::collections::HashMap<String, Option<String>>)]
    pub systems: Sides<String>,
    /// One for each link, or one for the record alone.
    pub pairs: Vec<PairView>,
    /// What its transaction would do now.
    pub next: Vec<String>,
    /// What is waiting or parked, for it or for a counterpart.
    pub failures: Vec<FailureView>,
    pub conflicts: Vec<ConflictView>,
    /// Why the present values are missing.
    pub unreadable: Option<String>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct PairView {
    pub linked: bool,
    #[schema(value_type = std::collections::HashMap<String, Option<String>>)]
    pub ids: Sides<Option<Id>>,
    /// What has become of each record.
    #[schema(value_type = std::collections::HashMap<String, Option<String>>)]
    pub states: Sides<Option<String>>,
    pub fields: Vec<FieldView>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct FieldView {
    pub field: String,
    /// Empty on the side of a constant or a template.
    #[schema(value_type = std::collections::HashMap<String, Option<String>>)]
    pub names: Sides<String>,
    pub left: serde_json::Value,
    pub right: serde_json::Value,
    /// The sync whose records its values name.
    pub references: Option<String>,
    pub note: String,
}

impl Operation for Explain {
    const NAME: &str = "explain";
    const READS_ONLY: bool = true;
    type Output = Explanation;

    fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Explanation, OpError> {
        let (tenant, index) = tenants.one_sync(self.tenant.as_deref(), &self.sync)?;
        let (ids, links) = tenant.records_named(index, &self.id).await?;
        let name = &tenant.profile.syncs[index].name;
        let system = |side: Side| tenant.profile.systems[tenant.profile.syncs[index].sides[side].system].name.clone();
        let mut told = Explanation {
            tenant: tenant.name().into(),
            sync: name.clone(),
            systems: Sides::from_fn(system),
            ..Explanation::default()
        };
        for side in Side::BOTH {
            let tickets = tenant.store.sync(name).tickets(side).get_many(&ids[side]).await?;
            told.failures.extend(
                tickets.iter().flatten().filter(|ticket| !ticket.is_completed).map(|ticket| tenant.view(ticket)),
            );
        }
        for left in &ids.left {
            told.conflicts.extend(tenant.conflicts(name, Some(left)).await?);
        }
        let looked = async {
            Ok::<_, OpError>(look(Context::open(&tenant.engine()?, index, true).await?, &ids, &mut told).await?)
        };
        if let Err(error) = looked.await {
            told.unreadable = Some(error.to_string());
            let stored = |link: Link| Sides::from_fn(|side| Some(link.ids[side].clone()));
            let bare = |ids| PairView { linked: true, ids, states: Sides::default(), fields: Vec::new() };
            told.pairs = links.into_iter().map(stored).map(bare).collect();
        }
        if told.pairs.is_empty() && told.failures.is_empty() {
            let unknown = format!("neither side of {name} has a record `{}` that can be read", self.id);
            return Err(OpError::NotDone(told.unreadable.unwrap_or(unknown)));
        }
        Ok(told)
    }
}

impl Tenant {
    /// The records that `id` may name and those linked to them, by side, and the links between them.
    pub(super) async fn records_named(&self, sync: usize, id: &str) -> Result<(Sides<Vec<Id>>, Vec<Link>), OpError> {
        let sync = &self.profile.syncs[sync];
        let spell = |side: Side| crate::systems::id_spelling(&self.profile.systems[sync.sides[side].system].kind);
        let ids = Sides::from_fn(|side| vec![spell(side)(id)]);
        for side in Side::BOTH {
            let links = self.store.sync(&sync.name).links_of(side, &ids[side]).await?.concat();
            if let Some(first) = links.first() {
                let (left, right) = (links.iter().map(|link| link.ids.left.clone()).collect(), first.ids.right.clone());
                return Ok((Sides { left, right: vec![right] }, links));
            }
        }
        Ok((ids, Vec::new()))
    }
}

async fn look(context: Context, ids: &Sides<Vec<Id>>, told: &mut Explanation) -> Result<(), Trouble> {
    for side in Side::BOTH.into_iter().filter(|&side| !context.mapping.sync.sides[side].is_mirror) {
        for (situation, plan) in inspect(&context, side, ids[side].iter().cloned().map(Work::Retry).collect()).await? {
            if situation.pairs.is_empty() && situation.source.presence == Presence::Unseen {
                continue;
            }
            told.next.extend(next_steps(&context, &situation, &plan));
            let pairs = situation.pairs.iter().map(Some).chain(situation.pairs.is_empty().then_some(None));
            for view in pairs.map(|pair| view(&context, &situation, pair, &plan)) {
                if told.pairs.iter().all(|known| known.ids != view.ids) {
                    told.pairs.push(view);
                }
            }
        }
    }
    Ok(())
}

fn next_steps(context: &Context, situation: &Situation, plan: &Plan) -> Vec<String> {
    let (target, sync) = (situation.side.other(), &context.mapping.sync);
    let system = &context.remote(target).profile.name;
    let writes = plan.steps.iter().flat_map(|step| &step.write);
    let writes =
        writes.map(|(write, _)| format!("{} in {system} {}", action_of(sync, write), values_of(sync, target, write)));
    writes.map(|line| line.trim_end().into()).chain(plan.fault().map(|fault| fault.to_string())).collect()
}

fn view(context: &Context, situation: &Situation, pair: Option<&Pair>, plan: &Plan) -> PairView {
    let mapping = &context.mapping;
    let records = Sides::from(situation.side, Some(&situation.source), pair.and_then(|pair| pair.target.as_ref()));
    let state = |side: Side, record: &Record| match &record.presence {
        Presence::Live if records[side.other()].is_some_and(|it| record.ended_keys.contains(&it.id)) => {
            "our crosswalk is end-dated".into()
        }
        Presence::Live if !mapping.in_scope(side, record) => "outside `only`".into(),
        Presence::Live => "live".into(),
        Presence::Deleted => "deleted".into(),
        Presence::MergedInto(winner) => format!("merged into {winner}"),
        Presence::ConvertedTo(heir) => format!("converted {}", heir.as_deref().unwrap_or_default()),
        Presence::Unseen => "cannot be read".into(),
    };
    let field = |field: &Field| {
        let value = |side: Side| records[side].and_then(|it| field.value(side, it).ok()).unwrap_or_default().to_json();
        let differs = plan.differing.contains(&field.name);
        let note = pair.filter(|_| differs).map(|pair| note(field, &pair.link, records)).unwrap_or_default();
        FieldView {
            field: field.name.clone(),
            names: Sides::from_fn(|side| field.columns[side].name.clone()),
            left: value(Side::Left),
            right: value(Side::Right),
            references: field.spec.references.map(|sync| context.engine.profile.syncs[sync].name.clone()),
            note,
        }
    };
    PairView {
        linked: pair.is_some_and(|pair| pair.stored) && !mapping.sync.is_mirror,
        ids: Sides::from_fn(|side| records[side].map(|record| record.id.clone())),
        states: Sides::from_fn(|side| records[side].map(|record| state(side, record))),
        fields: mapping.fields.iter().map(field).collect(),
    }
}

fn note(field: &Field, link: &Link, records: Sides<Option<&Record>>) -> String {
    let base = link.base(field.slot);
    let edited = Side::BOTH
        .map(|side| records[side].is_some_and(|record| link.is_edited(field.slot, side, field.print(side, record))));
    let side = match edited {
        _ if base.left == Print::UNKNOWN => return "differs, with no earlier common value".into(),
        [true, true] => return "changed on both sides".into(),
        [true, false] => Side::Left,
        _ => Side::Right,
    };
    format!("changed on the {}{}", side.name(), if field.follows(side) { "" } else { ", from which it does not flow" })
}
