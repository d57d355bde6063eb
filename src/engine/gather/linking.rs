//! Before anything is created: the search for a counterpart that is already there.
//! Leads come from the state, not from a query for each batch, and each is confirmed by a direct read.

use super::{Draft, Gatherer};
use crate::engine::job::{Found, Reason};
use crate::engine::{Context, Pass, Trouble};
use crate::plan::{Clue, Link, Mapping, Pair, Unconfirmed};
use crate::profile::Repeat;
use crate::record::{Id, Print, Record, Side, Sides};
use crate::store::StoreError;
use crate::systems::id_spelling;

const HOLDERS_READ: usize = 8;
const LONGEST_CREATE: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Basis {
    /// A person picked it, or their match keys agree.
    Chosen,
    /// It was the counterpart of a record that was converted or merged into the source.
    Inherited,
    /// It held the source's id when it was polled.
    Holds,
    /// The source holds its id, or one of them is the result of a create whose answer was lost.
    Named,
}

pub(super) type Leads = Vec<(Basis, Id)>;

impl Draft<'_> {
    pub(super) fn is_seeking(&self, mapping: &Mapping) -> bool {
        let situation = &self.situation;
        self.case.found.is_none()
            && situation.pairs.is_empty()
            && situation.source.is_live()
            && mapping.in_scope(situation.side, &situation.source)
    }
}

impl Gatherer<'_> {
    pub(super) async fn find_counterparts(&mut self) -> Result<(), Trouble> {
        let mut leads = self.stored_leads().await?;
        self.look_up_doubts(&mut leads).await?;
        self.recognise_keyless_creates(&mut leads).await?;
        self.adopt(leads).await?;
        if !self.context.mapping.sync.match_keys.is_empty() {
            let matches = self.match_by_keys().await?;
            self.adopt(matches).await?;
        }
        Ok(())
    }

    /// A counterpart may have appeared since its side was polled, so that side is polled again first.
    pub(super) fn await_heralds(&mut self) {
        let (context, engine) = (self.context, &self.context.engine);
        let by_match = (!context.mapping.sync.match_keys.is_empty()).then_some((context.index, self.side.other()));
        let own = &context.mapping.sync;
        let may_have_it = |&index: &usize| match self.side {
            Side::Left => engine.profile.syncs[index].successors.contains(&context.index),
            Side::Right => own.create.leaves(Side::Right) && own.kin.contains(&index),
        };
        let kin = (0..engine.syncs.len()).filter(may_have_it).filter(|&index| !engine.is_stuck(index));
        for (sync, side) in kin.map(|index| (index, Side::Left)).chain(by_match).filter(|_| !context.dry) {
            let herald = &engine.syncs[sync].readers[side][Pass::Live];
            let polled_since = *herald.since.lock();
            for draft in self.drafts.iter_mut().filter(|draft| draft.case.job.queued_at > polled_since) {
                if draft.situation.pairs.is_empty() && draft.situation.source.keys.is_empty() {
                    draft.case.found = Some(Found::Blocked);
                    herald.hurry.notify_one();
                }
            }
        }
        self.drop_settled();
    }

    /// A create that got no answer may still be under way, and a lookup now would miss it.
    pub(super) fn await_late_creates(&mut self) {
        let (context, target) = (self.context, self.side.other());
        if context.mapping.sync.sides[target].reach.repeat == Repeat::Lookup && !context.dry {
            let patience = context.remote(target).api.policy().timeout.min(LONGEST_CREATE);
            let is_recent = |doubt: &Unconfirmed| doubt.is_late && context.now().since(doubt.at) < patience;
            for draft in self.drafts.iter_mut().filter(|draft| draft.situation.doubts.iter().any(is_recent)) {
                draft.case.found = Some(Found::Blocked);
            }
            self.drop_settled();
        }
    }

    async fn stored_leads(&self) -> Result<Vec<Leads>, StoreError> {
        let (context, side) = (self.context, self.side);
        let is_heir =
            side == Side::Left && context.engine.profile.syncs.iter().any(|s| s.successors.contains(&context.index));
        let seekers = || self.drafts.iter().filter(|draft| draft.is_seeking(&context.mapping));
        let clues = |make: fn(&str) -> Clue| seekers().map(|draft| make(&draft.case.job.id)).collect::<Vec<_>>();
        let mut holders = context.clues.indexed(side.other(), &clues(Clue::holds), HOLDERS_READ).await?.into_iter();
        let (bequests, heirlooms) = match side {
            Side::Left if !is_heir => (Vec::new(), &context.state),
            Side::Left => (clues(Clue::inherited_by), &context.state),
            Side::Right => (clues(Clue::inherited_by), &context.clues),
        };
        let mut bequests = heirlooms.indexed(side.other(), &bequests, HOLDERS_READ).await?.into_iter();

        let leads_of = |draft: &Draft| {
            let (situation, mut leads) = (&draft.situation, Leads::new());
            let is_new = |key: &&Id| situation.pairs.iter().all(|pair| pair.link.ids[side.other()] != *key);
            let named = situation.source.keys.iter().filter(is_new).map(|key| (Basis::Named, key.clone()));
            if draft.is_seeking(&context.mapping) {
                let spell = id_spelling(&context.remote(side.other()).profile.kind);
                leads.extend(situation.answer.iter().flat_map(|it| &it.link).map(|id| (Basis::Chosen, spell(id))));
                leads.extend(holders.next().into_iter().flatten().map(|id| (Basis::Holds, id)));
                leads.extend(named);
                leads.extend(bequests.next().into_iter().flatten().map(|id| (Basis::Inherited, id)));
            } else if side == Side::Right && !situation.pairs.is_empty() && situation.source.is_live() {
                leads.extend(named);
            }
            leads
        };
        Ok(self.drafts.iter().map(leads_of).collect())
    }

    /// An upsert would make no duplicate, but it would overwrite whatever has been done to the record since.
    async fn look_up_doubts(&self, leads: &mut [Leads]) -> Result<(), Trouble> {
        let (context, side, target) = (self.context, self.side, &self.context.objects[self.side.other()]);
        let is_worth_a_call = |doubt: &Unconfirmed, source: &Record| {
            target.traits().finds_in_bulk || doubt.is_late || likeness(context, doubt, side, source) < 1.0
        };
        let doubtful = self.drafts.iter().zip(leads).filter(|(Draft { situation, case, .. }, _)| {
            (case.met_stale > 0 && situation.pairs.is_empty())
                || situation.doubts.iter().any(|doubt| is_worth_a_call(doubt, &situation.source))
        });
        let (ids, leads): (Vec<Id>, Vec<&mut Leads>) =
            doubtful.map(|(it, leads)| (it.case.job.id.clone(), leads)).unzip();
        if !ids.is_empty() {
            let found = target.find(&ids).await.map_err(|fault| Trouble::Read(side.other(), fault))?;
            leads.into_iter().zip(found).for_each(|(leads, found)| leads.extend(found.map(|it| (Basis::Named, it.id))));
        }
        Ok(())
    }

    /// With no link field, the result of a doubtful create can be known only by its values.
    async fn recognise_keyless_creates(&mut self, leads: &mut [Leads]) -> Result<(), StoreError> {
        let (context, side) = (self.context, self.side);
        if context.mapping.sync.sides[side].stores_key()
            || !self.drafts.iter().any(|it| it.is_seeking(&context.mapping))
        {
            return Ok(());
        }
        let doubts = context.state.doubts(side.other()).pages(b"", 500).all().await?;
        for (draft, leads) in self.drafts.iter_mut().zip(leads).filter(|(draft, _)| draft.is_seeking(&context.mapping))
        {
            let attempts = doubts.iter().flat_map(|(origin, attempts)| attempts.iter().map(move |it| (origin, it)));
            let scored = attempts.map(|(origin, it)| (likeness(context, it, side, &draft.situation.source), origin));
            match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((1.0, origin)) => leads.push((Basis::Named, Id::from_utf8_lossy(origin))),
                // A trigger may have changed some of them.
                Some((0.5.., origin)) => draft.situation.ambiguous.push(Id::from_utf8_lossy(origin)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads each source that has a lead. One that has changed since its poll starts again.
    pub(super) async fn refresh_sources(&mut self, has_lead: &[bool]) -> Result<(), Trouble> {
        let (mapping, side) = (&self.context.mapping, self.side);
        let stale =
            self.drafts.iter_mut().zip(has_lead).filter(|(it, has)| **has && it.polled && it.case.found.is_none());
        let stale: Vec<&mut Draft> = stale.map(|(draft, _)| draft).collect();
        self.reads.load(side, stale.iter().map(|draft| draft.case.job.id.clone()).collect()).await?;
        for draft in stale {
            let source = self.reads.get(side, &draft.case.job.id).cloned().unwrap_or_default();
            if mapping.digest(side, &source) != mapping.digest(side, &draft.situation.source) {
                (draft.case.job.reason, draft.case.found) = (Reason::Check, Some(Found::Blocked));
            }
            (draft.situation.source, draft.polled) = (source, false);
        }
        Ok(())
    }

    async fn adopt(&mut self, mut leads: Vec<Leads>) -> Result<(), Trouble> {
        let (state, side, other) = (&self.context.state, self.side, self.side.other());
        for (draft, leads) in self.drafts.iter_mut().zip(&mut leads) {
            draft.claim(other, leads.iter().map(|(_, id)| id));
            leads.retain(|_| draft.case.found.is_none());
        }
        self.refresh_sources(&leads.iter().map(|leads| !leads.is_empty()).collect::<Vec<_>>()).await?;
        let ids: Vec<Id> = leads.iter().flatten().map(|(_, id)| id.clone()).collect();
        let links = state.links_of(other, &ids).await?;
        let doubts = state.doubts(other).get_sparse(&ids).await?;
        let holds: Vec<Clue> = ids.iter().filter(|_| side == Side::Right).map(|id| Clue::holds(id)).collect();
        let mut holders = self.context.clues.indexed(side, &holds, HOLDERS_READ).await?.into_iter();
        self.reads.load(other, ids).await?;

        let (mut known, sync) = (links.into_iter().zip(doubts), &self.context.mapping.sync);
        for (draft, leads) in self.drafts.iter_mut().zip(leads) {
            let mut gone = None;
            for ((basis, id), (links, doubts)) in leads.into_iter().zip(known.by_ref()) {
                let (holders, situation) = (holders.next().unwrap_or_default(), &mut *draft.situation);
                let Some(target) = self.reads.get(other, &id) else { continue };
                let own = &situation.source.id;
                let is_sound = match basis {
                    // A duplicate may join an entity that has a record, but a mistyped id must not.
                    Basis::Chosen if !links.is_empty() => {
                        target.is_live()
                            && (0..sync.match_keys.len()).any(|key| {
                                let theirs = self.context.mapping.match_clues(other, target, key);
                                self.context
                                    .mapping
                                    .match_clues(side, &situation.source, key)
                                    .iter()
                                    .any(|it| theirs.contains(it))
                            })
                    }
                    Basis::Chosen | Basis::Inherited => target.is_live(),
                    Basis::Holds if id == own && sync.shares_ids() => true,
                    Basis::Holds => !target.is_live() || target.keys.contains(own) || target.ended_keys.contains(own),
                    Basis::Named => true,
                };
                let is_full = situation.pairs.iter().any(|pair| side == Side::Left || pair.link.ids.left == id);
                if !is_sound || is_full {
                    continue;
                }
                if let Some(link) = links.iter().find(|link| link.ids[side] == own) {
                    situation.pairs.push(Pair::new(link.clone(), true));
                } else if side == Side::Right && !links.is_empty() {
                    // A dead record's link field names it in vain, and a choice is asked again.
                    let stands = basis != Basis::Chosen && target.is_live();
                    situation.contested.extend(links.into_iter().filter(|_| stands).map(|link| link.ids.right));
                } else if sync.sides.right.crosswalk.is_none() && links.iter().any(Link::is_active) {
                    // Only an entity can stand for several records. This one may be a copy that kept the link field.
                    situation.ambiguous.push(id);
                } else if basis == Basis::Holds && holders.iter().any(|holder| holder != own) {
                    // Another entity has that record's crosswalk, and writing it here would merge the two.
                    situation.ambiguous.push(id);
                } else {
                    let doubts = doubts.unwrap_or_else(|| situation.doubts.clone());
                    let records = Sides::from(side, &situation.source, target);
                    let shown = |it: &Unconfirmed| likeness(self.context, it, it.target, records[it.target]);
                    let pair = Pair::new(Link::new(side, own.clone(), id).born_of(doubts, shown), false);
                    if target.is_live() { situation.pairs.push(pair) } else { gone = gone.or(Some(pair)) }
                }
            }
            if draft.situation.pairs.is_empty() && draft.situation.contested.is_empty() {
                draft.situation.pairs.extend(gone);
            }
        }
        self.drop_settled();
        Ok(())
    }
}

/// The share of what a create sent that this record, on either side of it, shows.
fn likeness(context: &Context, attempt: &Unconfirmed, side: Side, record: &Record) -> f32 {
    let field_in = |slot: usize| context.mapping.fields.iter().find(|field| field.slot == slot);
    let is_source = side != attempt.target;
    let telling = attempt.fields.iter().filter(|sent| is_source || sent.prints[side.other()] != Print::BLANK);
    let telling = telling.filter(|sent| is_source || sent.prints[side] != Print::BLANK);
    let shown = telling.filter_map(|sent| Some(field_in(sent.slot)?.print(side, record) == sent.prints[side]));
    let (alike, all) = shown.fold((0u16, 0u16), |(alike, all), same| (alike + u16::from(same), all + 1));
    f32::from(alike) / f32::from(all.max(1))
}
