//! Fitting stored state to a profile that may have changed. A new field gets a slot of its own and a
//! re-reading of history, so it is filled in without every record looking edited.

use super::Trouble;
use crate::plan::Mapping;
use crate::profile::{Profile, SyncProfile};
use crate::record::{Column, Side, Sides};
use crate::retry::{Fault, code};
use crate::store::{Batch, History, Layout, StoreError, SyncState};

pub struct Fitted {
    /// The sides whose queued values are in an order that no longer holds.
    shuffled: Vec<Side>,
    changes: Batch,
    schemas: Sides<Vec<Column>>,
}

impl Fitted {
    pub fn changes_nothing(&self) -> bool {
        self.changes.is_empty()
    }

    pub async fn commit(mut self, state: &SyncState) -> Result<(), StoreError> {
        if state.schemas().get(b"").await?.as_ref() != Some(&self.schemas) {
            state.schemas().put(&mut self.changes, b"", &self.schemas);
        }
        for side in self.shuffled {
            state.drop_queued_values(side, |_| true).await?;
            state.rewind_copies(side).await?;
        }
        state.store.commit(self.changes).await
    }
}

/// What a sync's links are links between.
pub fn objects_of(profile: &Profile, sync: &SyncProfile) -> Sides<String> {
    Sides::from_fn(|side| {
        let side = &sync.sides[side];
        let crosswalk = side.crosswalk.as_ref().map(|(source, table)| format!(" (crosswalks {source}/{table})"));
        let crosswalk = crosswalk.or_else(|| side.rest.as_ref().map(|object| format!(" ({})", object.path)));
        // Links that a mirror has not kept up would be wrong.
        let mode = if side.is_mirror { ", as a mirror" } else { "" };
        format!(
            "{} in {}{}{mode}",
            side.object.to_lowercase(),
            profile.systems[side.system].name,
            crosswalk.unwrap_or_default()
        )
    })
}

impl Layout {
    /// Why this state cannot serve a sync between `objects`.
    pub fn objection(&self, objects: &Sides<String>) -> Option<Fault> {
        let side = Side::BOTH.into_iter().find(|&side| self.objects[side] != objects[side])?;
        let (was, is) = (&self.objects[side], &objects[side]);
        let message = format!("its links are to {was}, but the profile now says {is}; see `tandem rebind --help`");
        Some(Fault::local(code::IDENTITY_CHANGED, message))
    }
}

pub async fn stored(profile: &Profile, sync: &SyncProfile, state: &SyncState) -> Result<Layout, Trouble> {
    let objects = objects_of(profile, sync);
    let layout =
        state.layout().get(b"").await?.unwrap_or_else(|| Layout { objects: objects.clone(), ..Layout::default() });
    layout.objection(&objects).map_or(Ok(layout), |fault| Err(Trouble::Unfit(fault)))
}

/// A field that has synced before may go missing, and the rest carry on. One that never has is a mistake, and
/// without those of `only` and `match` no record can be placed.
fn check_missing(old: &Layout, sync: &SyncProfile, columns: Sides<&[Column]>) -> Result<(), String> {
    for (side, own) in Side::BOTH.map(|side| (side, &sync.sides[side])) {
        let matched = sync.match_keys.iter().flatten().filter_map(|&field| sync.fields[field].ends[side].column());
        let vital: Vec<usize> = own.only.iter().map(|(column, _)| *column).chain(matched).collect();
        for (index, column) in columns[side].iter().enumerate() {
            if vital.contains(&index) || !old.columns[side].contains(&own.columns[index]) {
                column.missing.clone().map_or(Ok(()), Err)?;
            }
        }
    }
    Ok(())
}

pub fn fit(
    old: Layout,
    sync: &SyncProfile,
    schemas: Sides<&[Column]>,
    state: &SyncState,
) -> Result<(Mapping, Fitted), String> {
    check_missing(&old, sync, schemas)?;
    let columns = Sides::from_fn(|side| sync.sides[side].columns.clone());
    let mut new = Layout { covered: coverage(sync, schemas), match_keys: match_keys(sync), columns, ..old.clone() };
    let mut slot_of = |signature: &String| {
        new.slots.iter().position(|known| known == signature).unwrap_or_else(|| {
            new.slots.push(signature.clone());
            new.slots.len() - 1
        })
    };
    let slots: Vec<usize> = sync.fields.iter().map(|field| slot_of(&field.signature)).collect();
    let mapping = Mapping::new(sync.clone(), schemas, &slots, old.slots.len())?;

    let mut changes = Batch::default();
    let gains = |new: &[String], old: &[String]| new.iter().any(|part| !old.contains(part));
    let must_index = gains(&new.match_keys, &old.match_keys);
    for side in Side::BOTH.into_iter().filter(|_| must_index || gains(&new.covered, &old.covered)) {
        state.reread(&mut changes, side, if must_index { History::Unread } else { History::Rereading });
    }
    if new != old {
        state.layout().put(&mut changes, b"", &new);
    }
    let shuffled = Side::BOTH.into_iter().filter(|&side| new.columns[side] != old.columns[side]).collect();
    Ok((mapping, Fitted { shuffled, changes, schemas: Sides::from_fn(|side| schemas[side].to_vec()) }))
}

/// Each thing that could give a record that has not changed something to send.
fn coverage(sync: &SyncProfile, schemas: Sides<&[Column]>) -> Vec<String> {
    let mut parts = Vec::new();
    for side in Side::BOTH {
        let (way, own) = (side.outward(), &sync.sides[side]);
        let flowing = sync.fields.iter().filter(|field| field.direction.leaves(side) && !field.on_create_only);
        parts.extend(flowing.map(|field| format!("{way} {}", field.signature)));
        let present = schemas[side].iter().filter(|column| column.missing.is_none());
        parts.extend(present.map(|column| format!("{} has {}", side.name(), column.name.to_lowercase())));
        parts.extend(sync.create.leaves(side).then(|| format!("{way} create")));
        parts.extend(own.link_field.iter().map(|field| format!("{way} key {}", field.to_lowercase())));
    }
    parts.extend(filters(sync));
    parts
}

fn filters(sync: &SyncProfile) -> [String; 2] {
    Side::BOTH.map(|side| {
        let own = &sync.sides[side];
        let only: Vec<_> = own.only.iter().map(|(column, values)| (&own.columns[*column], values)).collect();
        format!("{} only {}", side.name(), serde_json::json!(only))
    })
}

/// Each thing that decides what is in the index of unlinked records.
fn match_keys(sync: &SyncProfile) -> Vec<String> {
    let part = |&field: &usize| (&sync.fields[field].signature, &sync.fields[field].values);
    let keys =
        sync.match_keys.iter().map(|key| serde_json::json!(key.iter().map(part).collect::<Vec<_>>()).to_string());
    keys.chain(filters(sync).into_iter().filter(|_| !sync.match_keys.is_empty())).collect()
}
