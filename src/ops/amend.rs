//! What a person does to failures, short of a replay. Each change is an entry in the history, under their name.

use serde::{Deserialize, Serialize};

use super::{OpError, Operation, Progress, Selection, Tenant, Tenants};
use crate::profile::{SyncProfile, check_name, nearest};
use crate::record::{Millis, Side};
use crate::retry::{Edit, Ticket, code};
use crate::store::Listing;

const LONGEST_COMMENT: usize = 4000;
const LONGEST_ASSIGNEE: usize = 255;
/// Salesforce's longest text.
const LONGEST_VALUE: usize = 131_072;

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Amend {
    pub selection: Selection,
    pub change: Change,
    /// The API sets it, from the token.
    #[serde(default)]
    #[schema(read_only)]
    pub user: String,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// To nobody, if none.
    Assign(Option<String>),
    Move(String),
    /// Fields, by either of their names, with the values to send in place of the source's. None at all drops earlier ones.
    Edit(Vec<(String, String)>),
    Comment(String),
    Complete,
}

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Amended {
    pub changed: usize,
    /// Left alone, because their values may be on the way.
    pub replay_pending: usize,
    /// Left open, because only an id or a code completes one.
    pub decisions_skipped: usize,
}

impl Change {
    fn check(&self) -> Result<(), String> {
        let within = |what: &str, text: &str, least: usize, most: usize| match text.trim().chars().count() {
            length if (least..=most).contains(&length) => Ok(()),
            _ => Err(format!("{what} has {least} to {most} characters")),
        };
        match self {
            Change::Assign(Some(name)) => within("an assignee's name", name, 1, LONGEST_ASSIGNEE),
            Change::Move(queue) => check_name(queue.trim()),
            Change::Comment(text) => within("a comment", text, 1, LONGEST_COMMENT),
            Change::Edit(values) => values.iter().try_for_each(|(_, value)| within("a value", value, 0, LONGEST_VALUE)),
            Change::Assign(None) | Change::Complete => Ok(()),
        }
    }
}

impl Amend {
    fn edits(&self, tenant: &Tenant, sync: &str, source: Side) -> Result<Vec<Edit>, OpError> {
        let Change::Edit(values) = &self.change else { return Ok(Vec::new()) };
        let sync = tenant.sync_named(sync)?;
        let edit = |(name, value): &(String, String)| {
            Ok(Edit { field: target_name(sync, source, name)?, value: value.clone() })
        };
        values.iter().map(edit).collect()
    }

    fn apply(&self, ticket: &mut Ticket, edits: Vec<Edit>, now: Millis) {
        let failure = ticket.park(None, now);
        let message = match &self.change {
            Change::Complete => return ticket.complete(Some(&self.user), "completed without a retry", now),
            Change::Assign(name) => {
                failure.assignee = name.as_ref().map(|name| name.trim().into());
                format!("assigned to {}", failure.assignee.as_deref().unwrap_or("nobody"))
            }
            Change::Move(queue) => {
                failure.queue = queue.trim().into();
                format!("moved to {}", failure.queue)
            }
            Change::Comment(text) => text.trim().into(),
            Change::Edit(_) if edits.is_empty() => {
                ticket.edits.clear();
                "dropped the edited values".into()
            }
            Change::Edit(_) => {
                let told: Vec<String> =
                    edits.iter().map(|edit| format!("{} = \"{}\"", edit.field, edit.value)).collect();
                for edit in edits {
                    ticket.edits.retain(|earlier| earlier.field != edit.field);
                    ticket.edits.push(edit);
                }
                format!("edited for the replay: {}", told.join(", "))
            }
        };
        ticket.note_act(&self.user, message, now);
    }
}

/// The name on the target's side of the field that is sent from `source` and has this name on either side.
fn target_name(sync: &SyncProfile, source: Side, name: &str) -> Result<String, OpError> {
    // A reference's counterpart is looked up from the source's own value.
    let sent = || sync.fields.iter().filter(|field| field.direction.leaves(source) && field.references.is_none());
    let names = |side: Side| {
        let column = move |field: &crate::profile::FieldProfile, side: Side| {
            Some(&sync.sides[side].columns[field.ends[side].column()?])
        };
        sent().filter_map(move |field| Some((column(field, side)?, column(field, source.other())?)))
    };
    let all = || names(source.other()).chain(names(source));
    all().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())).map(|(_, target)| target.clone()).ok_or_else(
        || {
            let (hint, direction) = (nearest(name, all().map(|(known, _)| known)), source.outward());
            OpError::Usage(format!(
                "`{name}` is not a field that `{}` sends {direction} (references aside){hint}",
                sync.name
            ))
        },
    )
}

impl Operation for Amend {
    const NAME: &str = "failures/amend";
    const READS_ONLY: bool = false;
    type Output = Amended;

    fn tenant(&self) -> Option<&str> {
        self.selection.tenant.as_deref()
    }

    async fn vet(&self, tenants: &Tenants) -> Result<Option<Vec<String>>, OpError> {
        Ok(self.selection.named(tenants).await?.map(|(names, _)| names))
    }

    async fn run(&self, tenants: &Tenants, _: &Progress) -> Result<Amended, OpError> {
        self.change.check().map_err(OpError::Usage)?;
        let (mut report, selection) = (Amended::default(), &self.selection);
        let is_blanket =
            matches!(self.change, Change::Complete) && selection.ids.is_empty() && selection.filter.code.is_none();
        let accept = |tenant: &Tenant, number: u64, it: &Listing| {
            if it.queue.is_none() {
                return Err(OpError::NotDone(format!(
                    "{}-{number} is still retrying, and is no failure yet",
                    tenant.name()
                )));
            }
            let is_skipped = is_blanket && code::is_decision(&it.code);
            report.decisions_skipped += usize::from(is_skipped);
            self.edits(tenant, &it.sync, it.source).map(|_| !is_skipped)
        };
        for (tenant, picks) in selection.pick(tenants, accept).await? {
            let change = |_: &_, ticket: &mut Ticket| {
                let must_wait = match self.change {
                    Change::Complete => ticket.is_being_replayed(tenant.clock.now()),
                    Change::Edit(_) => ticket.replay.is_some(),
                    _ => false,
                };
                if must_wait {
                    report.replay_pending += 1;
                    return false;
                }
                let edits = self.edits(tenant, &ticket.sync, ticket.source).unwrap_or_default();
                self.apply(ticket, edits, tenant.clock.now());
                report.changed += 1;
                true
            };
            tenant.change_each(&picks, change).await?;
        }
        Ok(report)
    }
}
