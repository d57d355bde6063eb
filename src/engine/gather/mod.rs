//! Collects, for a batch, all that the planner needs. It claims every record that a plan could touch.
//! Only a create, or the writing of an id, goes by what a poll saw. Anything else is read, targets last.

mod kin;
mod lineage;
mod linking;
mod matching;
mod reads;

use super::flights::{Flights, Landing};
use super::job::{Case, Found, Reason};
use super::{Context, Trouble};
use crate::plan::{Gone, Link, Need, Pair, Parents, Situation, triage_queued};
use crate::record::{Id, Presence, Print, Record, Side};
use crate::retry::code;
use crate::store::{Batch, StoreError};
use reads::Reads;

pub struct Gathered {
    /// One for each case.
    pub found: Vec<Found>,
    pub parents: Parents,
    pub tidying: Batch,
}

struct Draft<'a> {
    case: &'a mut Case,
    situation: Box<Situation>,
    /// The source is as a poll saw it.
    polled: bool,
}

struct Gatherer<'a> {
    context: &'a Context,
    side: Side,
    drafts: Vec<Draft<'a>>,
    reads: Reads<'a>,
}

impl Draft<'_> {
    /// If any is taken, the case is blocked.
    fn claim<'i>(&mut self, side: Side, ids: impl IntoIterator<Item = &'i Id>) {
        if self.case.found.is_none() && !self.case.claim.take(side, ids) {
            self.case.found = Some(Found::Blocked);
        }
    }
}

pub async fn gather(context: &Context, side: Side, cases: &mut [Case]) -> Result<Gathered, Trouble> {
    let mut gatherer = Gatherer { context, side, drafts: Vec::with_capacity(cases.len()), reads: Reads::new(context) };
    gatherer.load_state(cases).await?;
    if context.mapping.sync.is_mirror {
        gatherer.read_sources().await?;
        let gone = gatherer
            .drafts
            .iter_mut()
            .map(|draft| &mut *draft.situation)
            .filter(|it| !it.source.is_live() || context.dry);
        context.find_copies(gone.collect()).await?;
    } else {
        gatherer.await_heralds();
        gatherer.await_late_creates();
        gatherer.read_sources().await?;
        gatherer.take_turns_with_kin();
        gatherer.find_counterparts().await?;
        gatherer.give_way_to_kin().await?;
        gatherer.follow_merges().await?;
        gatherer.follow_splits().await?;
        gatherer.read_targets().await?;
    }
    let parents = gatherer.parents().await?;
    let Gatherer { drafts, reads, .. } = gatherer;
    for draft in drafts {
        // A mirror needs one only if the record fails.
        if !(draft.polled && context.mapping.sync.is_mirror) {
            draft.case.digest = Some(context.mapping.digest(side, &draft.situation.source));
        }
        if !draft.polled {
            // What the poll saw has been overtaken, for any later round too.
            draft.case.job.reason = Reason::Retry;
        }
        draft.case.found = Some(Found::Situation(draft.situation));
    }
    let tidying = reads.tidying;
    Ok(Gathered {
        found: cases.iter_mut().map(|case| case.found.take().unwrap_or(Found::Blocked)).collect(),
        parents,
        tidying,
    })
}

fn pairs_of(situation: &mut Situation) -> impl Iterator<Item = &mut Pair> {
    situation.pairs.iter_mut().chain(situation.winner.iter_mut().flat_map(|winner| &mut winner.pairs))
}

impl<'a> Gatherer<'a> {
    fn drop_settled(&mut self) {
        self.drafts.retain(|draft| draft.case.found.is_none());
    }

    async fn load_state(&mut self, cases: &'a mut [Case]) -> Result<(), StoreError> {
        let (context, side, state) = (self.context, self.side, &self.context.state);
        let mut claimed = Vec::new();
        for case in cases {
            // A mirror's lane lets each record out once at a time.
            case.found =
                (!context.mapping.sync.is_mirror && !case.claim.take(side, [&case.job.id])).then_some(Found::Blocked);
            claimed.extend(case.found.is_none().then_some(case));
        }
        let ids: Vec<Id> = claimed.iter().map(|case| case.job.id.clone()).collect();
        let is_mirror = context.mapping.sync.is_mirror;
        let mut links = if is_mirror { vec![Vec::new(); ids.len()] } else { state.links_of(side, &ids).await? };
        if !is_mirror && !context.mapping.sync.sides[side].stores_key() && links.iter().any(Vec::is_empty) {
            drop(context.keyless_creates[side].write().await);
            links = state.links_of(side, &ids).await?;
        }
        let tickets = state.tickets(side).get_sparse(&ids).await?;
        let unlinked: Vec<&Id> =
            ids.iter().zip(&links).filter(|(_, links)| links.is_empty() && !is_mirror).map(|(id, _)| id).collect();
        let mut graves = state.graves(side).get_sparse(&unlinked).await?.into_iter();
        let mut doubts = state.doubts(side).get_sparse(&unlinked).await?.into_iter();
        let ticketed: Vec<&Id> = tickets.iter().flatten().map(|ticket| &ticket.record).collect();
        let mut waiters = state.waiters(side).get_many(&ticketed).await?.into_iter();
        let mut flights = (Flights { context, source: side }).load(&ids).await?.into_iter();

        for ((case, links), ticket) in claimed.into_iter().zip(links).zip(tickets) {
            let (grave, doubts) = if links.is_empty() { (graves.next(), doubts.next()) } else { (None, None) };
            case.in_cycle = ticket.is_some() && waiters.next().flatten().is_some_and(|waiter| waiter.in_cycle);
            case.ticket = ticket;
            case.flight = match flights.next().flatten() {
                Some((mut flight, receipt)) if receipt.is_some() || flight.deadline.is_some() => {
                    let is_free = case.claim.take(side.other(), links.iter().map(|link| &link.ids[side.other()]));
                    if is_mirror {
                        flight.is_overtaken |= !case.job.parcels.is_empty();
                        context.keep_copy(side, &case.job, &mut self.reads.tidying);
                    }
                    case.found = Some(if is_free {
                        Found::Landing(Box::new(Landing { flight, receipt, links }))
                    } else {
                        Found::Blocked
                    });
                    continue;
                }
                other => other.map(|(flight, _)| Box::new(flight)),
            };
            let (source, polled) = match (self.need(case, &links), &case.job.reason) {
                (Need::Nothing, _) => {
                    case.found = Some(Found::Nothing);
                    continue;
                }
                (Need::Key | Need::Counterpart, Reason::Seen(record)) if !matches!(grave, Some(Some(_))) => {
                    (record.clone(), true)
                }
                _ => (Record::absent(case.job.id.clone(), Presence::Unseen), false),
            };
            let mut situation = Box::new(Situation::new(side, source));
            situation.doubts = doubts.flatten().unwrap_or_default();
            situation.refused = case.refused.clone();
            situation.was_in_doubt = situation.doubts.is_empty()
                && case.ticket.as_ref().is_some_and(|it| it.fault.code == code::OUTCOME_UNKNOWN);
            situation.in_cycle = case.in_cycle || context.dry;
            situation.answer = case.ticket.as_ref().and_then(|ticket| ticket.replay.clone());
            if let Some((answer, ticket)) = situation.answer.as_mut().zip(case.ticket.as_ref()).filter(|_| polled) {
                answer.edits.retain(|_| ticket.digest == context.mapping.digest(side, &situation.source));
            }
            let mut draft = Draft { case, situation, polled };
            draft.claim(side.other(), links.iter().map(|link| &link.ids[side.other()]));
            draft.situation.pairs = links.into_iter().map(|link| Pair::new(link, true)).collect();
            self.drafts.push(draft);
        }
        self.drop_settled();
        Ok(())
    }

    /// The digest that spares it an attempt: none if it is to be tried whatever its values.
    fn tried(&self, case: &Case) -> Option<Print> {
        let forced = self.context.dry || case.digest.is_some() || matches!(case.job.reason, Reason::Retry);
        case.ticket.as_ref().filter(|ticket| !forced && !ticket.is_due(self.context.now())).map(|ticket| ticket.digest)
    }

    fn need(&self, case: &Case, links: &[Link]) -> Need {
        let tried = self.tried(case);
        let mapping = &self.context.mapping;
        match &case.job.reason {
            Reason::Seen(record) if mapping.sync.is_mirror => match tried {
                Some(tried) if tried == mapping.digest(self.side, record) => Need::Nothing,
                _ if record.is_live() || self.context.keeps_copies(self.side) => Need::Counterpart,
                _ => Need::Read,
            },
            _ if case.ticket.is_some() && tried.is_none() => Need::Read,
            Reason::Timer => Need::Nothing,
            Reason::Seen(record) => triage_queued(&self.context.mapping, self.side, record, links, tried),
            Reason::Check | Reason::Retry => Need::Read,
        }
    }

    async fn read_sources(&mut self) -> Result<(), Trouble> {
        let unread = self.drafts.iter().filter(|draft| !draft.polled).map(|draft| draft.case.job.id.clone());
        self.reads.load(self.side, unread.collect()).await?;
        let mut drafts = std::mem::take(&mut self.drafts);
        for draft in drafts.iter_mut().filter(|draft| !draft.polled) {
            draft.situation.source = self.reads.get(self.side, &draft.case.job.id).cloned().unwrap_or_default();
            if self.context.mapping.sync.is_mirror {
                self.context.note_read(
                    self.side,
                    &draft.case.job,
                    &mut draft.situation.source,
                    &mut self.reads.tidying,
                );
            }
            let digest = self.context.mapping.digest(self.side, &draft.situation.source);
            if self.tried(draft.case) == Some(digest) {
                draft.case.found = Some(Found::Nothing);
            }
            // A value that was edited for the replay is older than a change to the record.
            if draft.case.ticket.as_ref().is_some_and(|ticket| ticket.digest != digest) {
                draft.situation.answer.iter_mut().for_each(|answer| answer.edits.clear());
            }
        }
        self.drafts = drafts;
        self.drop_settled();
        Ok(())
    }

    async fn read_targets(&mut self) -> Result<(), Trouble> {
        let other = self.side.other();
        let is_blind = self.context.mapping.sync.sides[other].reach.is_blind();
        let unpolled = self.drafts.iter_mut().filter(|draft| !draft.polled);
        let pairs: Vec<&mut Pair> = unpolled.flat_map(|draft| pairs_of(&mut draft.situation)).collect();
        let ids: Vec<Id> = pairs.iter().map(|pair| pair.link.ids[other].clone()).collect();
        let tickets = self.context.state.tickets(other).get_sparse(&ids).await?;
        self.reads.load(other, ids).await?;
        for (pair, ticket) in pairs.into_iter().zip(tickets) {
            pair.target = self.reads.get(other, &pair.link.ids[other]).cloned();
            if let Some(target) = pair.target.as_mut().filter(|_| is_blind) {
                target.keys.extend(pair.link.keyed[other].then(|| pair.link.ids[self.side].clone()));
                target.presence = if pair.link.gone[other] == Gone::Yes { Presence::Deleted } else { Presence::Live };
            }
            pair.target_has_ticket = ticket.is_some();
        }
        Ok(())
    }
}
