//! Two syncs whose left records stand for the same people, as Leads and Contacts do. They share the right side's
//! records, so neither makes a second one for a person, nor gives a record to a person whom the other has.

use super::{Draft, Gatherer};
use crate::engine::job::Found;
use crate::engine::{Context, Trouble};
use crate::plan::{Clue, Mapping};
use crate::record::{Id, Record, Side};
use crate::store::Batch;

fn match_clues(mapping: &Mapping, side: Side, record: &Record) -> Vec<Clue> {
    (0..mapping.sync.match_keys.len()).flat_map(|key| mapping.match_clues(side, record, key)).collect()
}

impl Context {
    /// Offers a record that has just been created to the other sync's matching, which no poll would do in time.
    pub(in crate::engine) fn tell_kin(&self, source: &Record, created: &Id, batch: &mut Batch) {
        let kin = self.mapping.sync.kin.map(|kin| &self.engine.profile.syncs[kin]);
        if let Some(kin) = kin.filter(|kin| !kin.match_keys.is_empty()) {
            let state = self.engine.store.sync(&kin.name);
            for clue in match_clues(&self.mapping, Side::Left, source) {
                state.set_clue(batch, Side::Right, clue, created, true);
            }
        }
    }
}

impl Gatherer<'_> {
    pub(super) fn take_turns_with_kin(&mut self) {
        let context = self.context;
        if context.mapping.sync.kin.is_none() || self.side != Side::Left || context.dry {
            return;
        }
        for draft in self.drafts.iter_mut().filter(|draft| draft.is_seeking(&context.mapping)) {
            let clues = match_clues(&context.mapping, Side::Left, &draft.situation.source);
            draft.case.keys = context.engine.key_claims.take(context.index, clues);
            if draft.case.keys.is_none() {
                draft.case.found = Some(Found::Blocked);
            }
        }
        self.drop_settled();
    }

    /// Marks the right records that the other sync has, or is about to have, a left record for.
    pub(super) async fn give_way_to_kin(&mut self) -> Result<(), Trouble> {
        let (context, engine, sync) = (self.context, &self.context.engine, &self.context.mapping.sync);
        let Some(index) = sync.kin.filter(|_| self.side == Side::Right && sync.create.leaves(Side::Right)) else {
            return Ok(());
        };
        let mut seekers: Vec<&mut Draft> =
            self.drafts.iter_mut().filter(|it| it.is_seeking(&context.mapping)).collect();
        if seekers.is_empty() {
            return Ok(());
        } else if !(context.dry || engine.syncs[index].has_read(Side::Left) || engine.is_stuck(index)) {
            seekers.iter_mut().for_each(|draft| draft.case.found = Some(Found::Blocked));
            self.drop_settled();
            return Ok(());
        }
        let kin = context.kin.get_or_try_init(async || Context::open(engine, index, true).await.map(Box::new)).await?;
        let ids: Vec<Id> = seekers.iter().map(|draft| draft.case.job.id.clone()).collect();
        let records = kin.objects.right.read(&ids).await.map_err(|fault| Trouble::Read(Side::Right, fault))?;
        let clues: Vec<Vec<Clue>> = records
            .iter()
            .map(|it| [match_clues(&kin.mapping, Side::Right, it), vec![Clue::holds(&it.id)]].concat())
            .collect();
        // The index is asked first: a record leaves it in the commit that links it.
        let unlinked = context.clues.store.sync(&kin.state.name);
        let mut suitors = unlinked.indexed(Side::Left, &clues.concat(), 1).await?.into_iter();
        let links = kin.state.links_of(Side::Right, &ids).await?;
        // A person whom neither has goes to the sync that records end up in.
        let goes_first = sync.successor.is_some() && kin.mapping.sync.create.leaves(Side::Right);
        for (((draft, record), clues), links) in seekers.into_iter().zip(records).zip(clues).zip(links) {
            let is_wanted = suitors.by_ref().take(clues.len()).flatten().count() > 0;
            let is_held = !(links.is_empty() && record.keys.is_empty() && record.ended_keys.is_empty());
            draft.situation.belongs_to_kin =
                kin.mapping.in_scope(Side::Right, &record) && (goes_first || is_wanted || is_held);
        }
        Ok(())
    }
}
