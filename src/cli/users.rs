//! `tandem users`. They are kept apart from the tenants, so this needs no running process and does not wait for one.

use anyhow::{Context, ensure};

use super::args::{Common, RoleArg, Users};
use super::home::Whereabouts;
use super::render::table;
use super::say;
use crate::ops::OpError;
use crate::profile::{self, nearest};
use crate::store::{Role, User};

const LONGEST_NAME: usize = 255;

pub async fn dispatch(common: &Common, command: Users) -> anyhow::Result<bool> {
    let state = Whereabouts::existing(common).await?;
    let users = state.users();
    match command {
        Users::Add { name, role, tenants } => {
            let user = checked(common, name.trim(), role, tenants)?;
            let token = users.add(user.clone()).await?;
            let token = token.with_context(|| format!("`{name}` is a user already; remove it to issue a new token"))?;
            tracing::info!(user = user.name, "added; the token is shown only this once");
            let mut shown = serde_json::json!(user);
            shown["token"] = token.as_str().into();
            say(&if common.json { serde_json::to_string_pretty(&shown)? } else { token })?;
        }
        Users::List if common.json => say(&serde_json::to_string_pretty(&users.list().await?)?)?,
        Users::List => {
            let row = |User { name, role, tenants }| {
                [name, format!("{role:?}").to_lowercase(), tenants.map_or("all".into(), |names| names.join(", "))]
            };
            say(&table(["name", "role", "tenants"], users.list().await?.into_iter().map(row)))?;
        }
        Users::Remove { name } => ensure!(users.remove(name.trim()).await?, "no user is named `{name}`"),
    }
    Ok(true)
}

fn checked(common: &Common, name: &str, role: RoleArg, mut tenants: Vec<String>) -> Result<User, OpError> {
    if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains(char::is_control) {
        return Err(OpError::Usage(format!("a user's name has 1 to {LONGEST_NAME} printable characters")));
    }
    tenants.extend(common.tenant.clone());
    if !tenants.is_empty() {
        let known: Vec<String> = profile::load_all(&common.profiles)?.into_iter().map(|it| it.tenant).collect();
        for name in &mut tenants {
            let found = known.iter().find(|known| known.eq_ignore_ascii_case(name.trim())).cloned();
            *name =
                found.ok_or_else(|| OpError::Usage(format!("no tenant is named `{name}`{}", nearest(name, &known))))?;
        }
    }
    let role = if matches!(role, RoleArg::Admin) { Role::Admin } else { Role::Viewer };
    Ok(User { name: name.into(), role, tenants: (!tenants.is_empty()).then_some(tenants) })
}
