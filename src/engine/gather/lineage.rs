//! The other records that a change involves: those it was merged into, split from, or refers to.

use std::collections::{BTreeMap, BTreeSet};

use super::{Draft, Gatherer};
use crate::engine::Trouble;
use crate::plan::{Link, Pair, Parent, Parents, Situation, Winner};
use crate::record::{Id, Presence, Side};
use crate::store::{LONGEST_MERGE_CHAIN, StoreError};

impl Gatherer<'_> {
    pub(super) async fn follow_merges(&mut self) -> Result<(), Trouble> {
        let side = self.side;
        for _ in 0..LONGEST_MERGE_CHAIN {
            let winner_of = |situation: &Situation| match &situation
                .winner
                .as_ref()
                .map_or(&situation.source, |winner| &winner.record)
                .presence
            {
                Presence::MergedInto(winner) => Some(winner.clone()),
                _ => None,
            };
            let winners: Vec<Option<Id>> = self.drafts.iter().map(|draft| winner_of(&draft.situation)).collect();
            if winners.iter().all(Option::is_none) {
                break;
            }
            self.drafts.iter_mut().zip(&winners).for_each(|(draft, winner)| draft.claim(side, winner));
            let ids: Vec<Id> = winners.iter().flatten().cloned().collect();
            let links = self.context.state.links_of(side, &ids).await?;
            self.reads.load(side, ids).await?;
            let merged = self.drafts.iter_mut().zip(winners).filter_map(|(draft, winner)| Some((draft, winner?)));
            for ((draft, winner), links) in merged.zip(links) {
                let record = self.reads.get(side, &winner).cloned().unwrap_or_default();
                let is_new = |key: &&Id| side == Side::Right && links.iter().all(|link| link.ids.left != *key);
                let named = record.keys.iter().filter(is_new).map(|key| Link::new(side, winner.clone(), key.clone()));
                let mut pairs: Vec<Pair> = named.map(|link| Pair::new(link, false)).collect();
                pairs.extend(links.into_iter().map(|link| Pair::new(link, true)));
                draft.claim(side.other(), pairs.iter().map(|pair| &pair.link.ids[side.other()]));
                draft.situation.winner = Some(Winner { record, pairs });
            }
            self.drop_settled();
        }
        Ok(())
    }

    /// Writing an id to a record that has lost it to another would merge the two again.
    pub(super) async fn follow_splits(&mut self) -> Result<(), Trouble> {
        let mut strays = Vec::new();
        for draft in self.drafts.iter_mut().filter(|draft| !draft.polled && self.side == Side::Right) {
            let Situation { source, pairs, .. } = &mut *draft.situation;
            let holds = |left: &Id| source.keys.contains(left) || source.ended_keys.contains(left);
            strays.extend(
                pairs
                    .iter_mut()
                    .filter(|pair| source.is_live() && pair.link.keyed.right && !holds(&pair.link.ids.left)),
            );
        }
        if !strays.is_empty() {
            let keys: Vec<Id> = strays.iter().map(|pair| pair.link.ids.left.clone()).collect();
            let holders = self.context.objects.right.find(&keys).await.map_err(|f| Trouble::Read(Side::Right, f))?;
            for (pair, holder) in strays.into_iter().zip(holders) {
                pair.moved_to = holder.map(|holder| holder.id).filter(|id| *id != pair.link.ids.right);
            }
        }
        Ok(())
    }

    pub(super) async fn parents(&self) -> Result<Parents, StoreError> {
        let (mapping, side) = (&self.context.mapping, self.side);
        let mut wanted: BTreeMap<(usize, Side), BTreeSet<Id>> = BTreeMap::new();
        let has_references = mapping.fields.iter().any(|field| field.spec.references.is_some());
        for Draft { situation, .. } in self.drafts.iter().filter(|_| has_references) {
            let targets = situation.pairs.iter().flat_map(|pair| &pair.target);
            let of_targets = targets.flat_map(|target| mapping.parents(side.other(), target));
            for parent in mapping.parents(side, &situation.source).chain(of_targets) {
                wanted.entry((parent.sync, parent.side)).or_default().insert(parent.id);
            }
        }
        let mut parents = Parents::default();
        for ((sync, side), ids) in wanted {
            let (name, ids) = (&self.context.engine.profile.syncs[sync].name, Vec::from_iter(ids));
            let mut counterparts = self.context.engine.store.sync(name).counterparts(side, &ids).await?;
            if self.context.dry {
                let foreseen = self.context.clues.store.sync(name).counterparts(side, &ids).await?;
                counterparts = counterparts.into_iter().zip(foreseen).map(|(known, it)| known.or(it)).collect();
            }
            parents.extend(
                ids.into_iter().zip(counterparts).filter_map(|(id, it)| Some((Parent { sync, side, id }, it?))),
            );
        }
        Ok(parents)
    }
}
