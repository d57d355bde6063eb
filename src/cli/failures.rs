//! From the arguments of the `failures` and `replay` commands to their operations.

use super::args::{Common, Failures, FilterArgs, Keep, ReplayArgs, Which};
use super::{gateway, perform, present, render, say};
use crate::ops::*;
use crate::record::Side;
use crate::retry::code;

pub async fn dispatch(common: &Common, command: Failures) -> anyhow::Result<bool> {
    let (tenant, user) = (common.tenant.clone(), login_name());
    let (which, change) = match command {
        Failures::List { retrying, limit, after, filter } => {
            return perform(common, ListFailures { tenant, retrying, limit, after, filter: filter.into() }).await;
        }
        Failures::Causes(filter) => return perform(common, ListCauses { tenant, filter: filter.into() }).await,
        Failures::Faults => return perform(common, ListFaults { tenant }).await,
        Failures::Show { id } => return show(common, ShowFailure { tenant, id }).await,
        Failures::Assign { which, to, nobody } => (which, Change::Assign(to.or((!nobody).then(|| user.clone())))),
        Failures::Move { which, to } => (which, Change::Move(to)),
        Failures::Edit { which, set, .. } => (which, Change::Edit(set)),
        Failures::Comment { which, message } => (which, Change::Comment(message)),
        Failures::Complete(which) => (which, Change::Complete),
    };
    perform(common, Amend { selection: selection(tenant, which), change, user }).await
}

/// A conflict cannot be answered without the values, so a person is shown those too.
async fn show(common: &Common, question: ShowFailure) -> anyhow::Result<bool> {
    let detail = gateway::perform(common, &question).await?;
    present(common, &question, &detail)?;
    let FailureView { tenant, sync, record, code, .. } = detail.failure;
    if !common.json && code == code::CONFLICT && detail.not_replayable.is_none() {
        match gateway::perform(common, &Explain { tenant: Some(tenant), sync, id: record.into() }).await {
            Ok(told) => say(&render::disputed_values(&told, &detail.fields))?,
            Err(error) => tracing::warn!("the present values cannot be read: {error:#}"),
        }
    }
    Ok(true)
}

pub fn replay(tenant: Option<String>, args: ReplayArgs) -> Replay {
    let keep = args.keep.map(|keep| if matches!(keep, Keep::Left) { Side::Left } else { Side::Right });
    let (selection, link) = (selection(tenant, args.which), args.link.map(Into::into));
    Replay { selection, keep, link, create: args.create, user: login_name() }
}

fn selection(tenant: Option<String>, which: Which) -> Selection {
    Selection { tenant, ids: which.ids, all: which.all, filter: which.filter.into() }
}

impl From<FilterArgs> for Filter {
    fn from(FilterArgs { code, queue, sync, assignee, search }: FilterArgs) -> Self {
        Self { code, queue, sync, assignee, search }
    }
}

pub fn login_name() -> String {
    let named = ["LOGNAME", "USER"].into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    named.or_else(|| whoami::username().ok()).unwrap_or_else(|| "unknown".into())
}
