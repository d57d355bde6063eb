//! Syncs whose left records stand for the same people, as Leads and Contacts do. They share the right side's
//! records, so none makes a second one for a person, nor gives a record to a person whom another has.

use std::collections::BTreeSet;

use foldhash::HashMap;
use tokio::sync::OnceCell;

use super::{Draft, Gatherer};
use crate::engine::job::Found;
use crate::engine::{Context, Trouble};
use crate::plan::{Clue, Parent};
use crate::record::{Id, Record, Side};
use crate::retry::{Fault, code};
use crate::store::Batch;

const SUITORS_READ: usize = 4;

/// The unlinked left records of another sync that may take one right record.
struct Suitors {
    is_named: bool,
    /// They share a key with it, and may yet prefer another.
    matching: BTreeSet<Id>,
}

impl Context {
    /// Offers a record that has just been created to the other sync's matching, which no poll would do in time.
    pub(in crate::engine) fn tell_kin(&self, source: &Record, created: &Id, batch: &mut Batch) {
        let kin = self.mapping.sync.kin.iter().map(|&kin| &self.engine.profile.syncs[kin]);
        for kin in kin.filter(|kin| !kin.match_keys.is_empty()) {
            let state = self.engine.store.sync(&kin.name);
            for clue in self.mapping.all_match_clues(Side::Left, source) {
                state.set_clue(batch, Side::Right, clue, created, true);
            }
        }
    }
}

impl Gatherer<'_> {
    pub(super) fn take_turns_with_kin(&mut self) {
        let context = self.context;
        if context.mapping.sync.kin.is_empty() || self.side != Side::Left || context.dry {
            return;
        }
        for draft in self.drafts.iter_mut().filter(|draft| draft.is_seeking(&context.mapping)) {
            let clues = context.mapping.all_match_clues(Side::Left, &draft.situation.source).collect();
            draft.case.keys = context.engine.key_claims.take(context.index, clues);
            if draft.case.keys.is_none() {
                draft.case.found = Some(Found::Blocked);
            }
        }
        self.drop_settled();
    }

    /// Marks the right records that another sync has, or is about to have, a left record for.
    pub(super) async fn give_way_to_kin(&mut self) -> Result<(), Trouble> {
        let (context, sync) = (self.context, &self.context.mapping.sync);
        if self.side == Side::Left || !sync.create.leaves(Side::Right) {
            return Ok(());
        }
        for (place, &index) in sync.kin.iter().enumerate() {
            let is_open = |draft: &&mut Draft| draft.is_seeking(&context.mapping) && !draft.situation.belongs_to_kin;
            let seekers: Vec<&mut Draft> = self.drafts.iter_mut().filter(is_open).collect();
            if !seekers.is_empty() {
                context.give_way_to(index, &context.kin[place], seekers).await?;
            }
        }
        self.drop_settled();
        Ok(())
    }
}

impl Context {
    async fn give_way_to(
        &self,
        index: usize,
        opened: &OnceCell<Context>,
        seekers: Vec<&mut Draft<'_>>,
    ) -> Result<(), Trouble> {
        let (engine, other) = (&self.engine, &self.engine.profile.syncs[index]);
        // A person whom neither has goes to the sync that records end up in.
        let goes_first = self.mapping.sync.successors.contains(&index) && other.create.leaves(Side::Right);
        if goes_first && other.sides.right.only.is_empty() {
            seekers.into_iter().for_each(|draft| draft.situation.belongs_to_kin = true);
            return Ok(());
        } else if !self.dry && engine.is_stuck(index) {
            let message = format!("it may belong to the sync {}, which cannot run; see `tandem status`", other.name);
            let fault = Fault::local(code::WAITING_FOR_SYNC, message);
            seekers.into_iter().for_each(|draft| draft.case.found = Some(Found::Deferred(Box::new(fault.clone()))));
            return Ok(());
        } else if !self.dry && !engine.syncs[index].has_read(Side::Left) {
            seekers.into_iter().for_each(|draft| draft.case.found = Some(Found::Blocked));
            return Ok(());
        }
        let kin = opened.get_or_try_init(|| Context::open(engine, index, true)).await?;
        let ids: Vec<Id> = seekers.iter().map(|draft| draft.case.job.id.clone()).collect();
        let records = kin.objects.right.read(&ids).await.map_err(|fault| Trouble::Read(Side::Right, fault))?;
        // The index is asked first: a record leaves it in the commit that links it.
        let wanted = self.suitors_of(kin, &records).await?;
        let links = kin.state.links_of(Side::Right, &ids).await?;
        for (((draft, record), suitors), links) in seekers.into_iter().zip(records).zip(wanted).zip(links) {
            if !kin.mapping.in_scope(Side::Right, &record) {
                continue;
            }
            let is_held = !(links.is_empty() && record.keys.is_empty() && record.ended_keys.is_empty());
            // A dry run links nothing, so it has nothing to wait for.
            let is_taken = suitors.is_named || (self.dry && !suitors.matching.is_empty());
            draft.situation.belongs_to_kin = goes_first || is_held || is_taken;
            let parent = |id| Parent { sync: index, side: Side::Left, id };
            draft.situation.suitors.extend(suitors.matching.into_iter().map(parent));
        }
        Ok(())
    }

    async fn suitors_of(&self, kin: &Context, records: &[Record]) -> Result<Vec<Suitors>, Trouble> {
        let keys_of = |it: &Record| kin.mapping.all_match_clues(Side::Right, it).collect();
        let keys: Vec<Vec<Clue>> = records.iter().map(keys_of).collect();
        let clues: Vec<Clue> = records.iter().map(|it| Clue::holds(&it.id)).chain(keys.concat()).collect();
        let unlinked = self.clues.store.sync(&kin.state.name);
        let mut ids = unlinked.indexed(Side::Left, &clues, SUITORS_READ).await?.concat();
        ids.sort_unstable();
        ids.dedup();
        // The index may be stale.
        let suitors = kin.objects.left.read(&ids).await.map_err(|fault| Trouble::Read(Side::Left, fault))?;
        let mut offered: HashMap<Clue, Vec<Id>> = HashMap::default();
        for (suitor, links) in suitors.iter().zip(kin.state.links_of(Side::Left, &ids).await?) {
            for clue in kin.mapping.clues(Side::Left, suitor) {
                offered.entry(clue).or_default().extend(links.is_empty().then(|| suitor.id.clone()));
            }
        }
        let suitors_of = |(record, keys): (&Record, &Vec<Clue>)| Suitors {
            is_named: offered.contains_key(&Clue::holds(&record.id)),
            matching: keys.iter().filter_map(|key| offered.get(key)).flatten().cloned().collect(),
        };
        Ok(records.iter().zip(&keys).map(suitors_of).collect())
    }
}
