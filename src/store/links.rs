//! Links, which can be found from either side, and the index of the records that have none yet.

use super::sync_state::serial;
use super::{Batch, ConflictRow, Key, StoreError, SyncState};
use crate::plan::{Clue, Conflict, Link};
use crate::record::{Id, Presence, Side};

pub const LONGEST_MERGE_CHAIN: usize = 32;

impl SyncState {
    /// The links of each of these records. A left record has one at most.
    pub async fn links_of(&self, side: Side, ids: &[Id]) -> Result<Vec<Vec<Link>>, StoreError> {
        if side == Side::Left {
            return Ok(self.links().get_many(ids).await?.into_iter().map(Vec::from_iter).collect());
        }
        let lefts: Vec<Vec<Id>> =
            self.lefts().get_many(ids).await?.into_iter().map(Option::unwrap_or_default).collect();
        let mut links = self.links().get_many(&lefts.concat()).await?.into_iter();
        let of_one = |(id, lefts): (&Id, &Vec<Id>)| {
            links.by_ref().take(lefts.len()).flatten().filter(|link| link.ids.right == id).collect()
        };
        Ok(ids.iter().zip(&lefts).map(of_one).collect())
    }

    /// The record that stands for each of these on the other side, through any merges.
    pub async fn counterparts(&self, side: Side, ids: &[Id]) -> Result<Vec<Option<Id>>, StoreError> {
        let mut found = vec![None; ids.len()];
        let mut sought: Vec<(usize, Id)> = ids.iter().cloned().enumerate().collect();
        for _ in 0..LONGEST_MERGE_CHAIN {
            let (places, ids): (Vec<usize>, Vec<Id>) = sought.drain(..).unzip();
            let (links, graves) = (self.links_of(side, &ids).await?, self.graves(side).get_many(&ids).await?);
            for ((place, links), grave) in places.into_iter().zip(links).zip(graves) {
                let active = links.into_iter().filter(Link::is_active);
                match (active.min_by_key(|link| (link.merged_from.is_some(), !link.keyed.left)), grave) {
                    (Some(link), _) => found[place] = Some(link.ids[side.other()].clone()),
                    (None, Some(Presence::MergedInto(winner))) => sought.push((place, winner)),
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    pub fn set_link(&self, batch: &mut Batch, old: Option<&Link>, new: &Link) {
        if old == Some(new) {
            return;
        }
        if old.is_none_or(|old| old.ids != new.ids) {
            if let Some(old) = old {
                let left = old.ids.left.clone();
                self.links().delete(batch, &left);
                self.lefts().update(batch, &old.ids.right, move |lefts| {
                    Some(lefts?.into_iter().filter(|id| *id != left).collect::<Vec<_>>()).filter(|l| !l.is_empty())
                });
            }
            let left = new.ids.left.clone();
            self.lefts().update(batch, &new.ids.right, move |lefts| {
                Some(lefts.into_iter().flatten().filter(|id| *id != left).chain([left.clone()]).collect())
            });
        }
        self.links().put(batch, &new.ids.left, new);
    }

    pub fn record_conflict(&self, batch: &mut Batch, link: &Link, conflict: Conflict) {
        let row = [link.ids.left.as_bytes(), &[0], &serial(conflict.at)].concat();
        self.conflicts().put(batch, row, &ConflictRow { ids: link.ids.clone(), conflict });
    }

    pub fn set_clue(&self, batch: &mut Batch, side: Side, clue: Clue, id: &str, indexed: bool) {
        let row = [&clue.0.0.to_be_bytes(), id.as_bytes()].concat();
        if indexed { self.index(side).put(batch, row, &()) } else { self.index(side).delete(batch, row) }
    }

    /// For each clue, the first `limit` records on this side that are indexed by it.
    pub async fn indexed(&self, side: Side, clues: &[Clue], limit: usize) -> Result<Vec<Vec<Id>>, StoreError> {
        let starts: Vec<[u8; 8]> = clues.iter().map(|clue| clue.0.0.to_be_bytes()).collect();
        let found = self.index(side).starting_with(&starts, limit).await?;
        let ids = |rows: Vec<(Key, ())>| rows.iter().map(|(row, ())| Id::from_utf8_lossy(&row[8..])).collect();
        Ok(found.into_iter().map(ids).collect())
    }
}
