//! Matching by key, among unlinked records. The index may be stale, so it only suggests whom to read.

use super::Gatherer;
use super::linking::{Basis, Leads};
use crate::engine::Trouble;
use crate::engine::job::Found;
use crate::plan::{Candidate, Clue, Pairing, choose};
use crate::record::{Id, Side};
use crate::store::StoreError;

/// Two are enough to make a key ambiguous. The rest are for the person who has to choose.
const MOST_PER_KEY: usize = 20;
const MOST_CLAIMED: usize = 8;

struct Hit {
    draft: usize,
    clue: Clue,
    candidate: Candidate,
    /// The index had more under this clue than was fetched.
    crowded: bool,
}

impl Gatherer<'_> {
    /// At most one lead for each draft.
    pub(super) async fn match_by_keys(&mut self) -> Result<Vec<Leads>, Trouble> {
        let (mapping, side) = (&self.context.mapping, self.side);
        let mut wanted = Vec::new();
        for (index, draft) in self.drafts.iter().enumerate().filter(|(_, draft)| draft.is_seeking(mapping)) {
            for key in 0..mapping.sync.match_keys.len() {
                wanted.extend(
                    mapping.match_clues(side, &draft.situation.source, key).into_iter().map(|c| (index, key, c)),
                );
            }
        }
        let others = self.unlinked_under(side.other(), &wanted).await?;
        let mut wanted: Vec<_> = others.iter().map(|hit| (hit.draft, hit.candidate.key, hit.clue)).collect();
        wanted.dedup();
        let rivals = self.unlinked_under(side, &wanted).await?;

        let mut hits_of = vec![0; self.drafts.len()];
        others.iter().chain(&rivals).for_each(|hit| hits_of[hit.draft] += 1);
        // Thousands can share one placeholder key. They are sure to be ambiguous, and need not take turns.
        for hit in others.iter().chain(&rivals).filter(|hit| hits_of[hit.draft] <= MOST_CLAIMED) {
            self.drafts[hit.draft].claim(hit.candidate.side, [&hit.candidate.id]);
        }
        let has_lead: Vec<bool> = hits_of.iter().map(|&hits| hits > 0).collect();
        self.refresh_sources(&has_lead).await?;
        let mut candidates = vec![Vec::new(); self.drafts.len()];
        for (side, hits) in [(side, rivals), (side.other(), others)] {
            for hit in self.confirmed(side, hits).await? {
                candidates[hit.draft].push(hit.candidate);
            }
        }

        let mut leads = vec![Leads::new(); self.drafts.len()];
        for ((draft, candidates), leads) in self.drafts.iter_mut().zip(candidates).zip(&mut leads) {
            let situation = &mut draft.situation;
            match choose(side, &candidates) {
                _ if situation.answer.as_ref().is_some_and(|answer| answer.create || answer.link.is_some()) => {}
                Pairing::None => {}
                Pairing::One(id) => leads.push((Basis::Chosen, id)),
                Pairing::Ambiguous(ids) => {
                    situation.ambiguous = ids;
                    situation.rivals = candidates.into_iter().filter(|it| it.side == side).map(|it| it.id).collect();
                }
            }
        }
        Ok(leads)
    }

    /// `wanted` gives a draft, a key and a clue. Records that the other side holds by id are left out.
    async fn unlinked_under(&mut self, side: Side, wanted: &[(usize, usize, Clue)]) -> Result<Vec<Hit>, StoreError> {
        let clues: Vec<Clue> = wanted.iter().map(|&(_, _, clue)| clue).collect();
        let mut hits = Vec::new();
        for (&(draft, key, clue), ids) in
            wanted.iter().zip(self.context.clues.indexed(side, &clues, MOST_PER_KEY).await?)
        {
            let (crowded, own) = (ids.len() == MOST_PER_KEY, &self.drafts[draft].case.job.id);
            let ids = ids.into_iter().filter(|id| side != self.side || id != own);
            hits.extend(ids.map(|id| Hit { draft, clue, candidate: Candidate { side, id, key }, crowded }));
        }
        let holds: Vec<Clue> = hits.iter().map(|hit| Clue::holds(&hit.candidate.id)).collect();
        let mut holders = self.context.clues.indexed(side.other(), &holds, 1).await?.into_iter();
        hits.retain(|_| holders.next().is_some_and(|holders| holders.is_empty()));
        self.without_linked(side, hits).await
    }

    async fn without_linked(&mut self, side: Side, mut hits: Vec<Hit>) -> Result<Vec<Hit>, StoreError> {
        let ids: Vec<Id> = hits.iter().map(|hit| hit.candidate.id.clone()).collect();
        let mut links = self.context.state.links_of(side, &ids).await?.into_iter();
        hits.retain(|hit| self.keep_if(links.next().is_some_and(|links| links.is_empty()), hit));
        Ok(hits)
    }

    /// Those that, now that they are claimed, are still unlinked, share the key, and have no better match.
    async fn confirmed(&mut self, side: Side, mut hits: Vec<Hit>) -> Result<Vec<Hit>, Trouble> {
        let context = self.context;
        hits.retain(|hit| self.drafts[hit.draft].case.found.is_none());
        let mut hits = self.without_linked(side, hits).await?;
        self.reads.load(side, hits.iter().map(|hit| hit.candidate.id.clone()).collect()).await?;
        let clues_of = |gatherer: &Self, side: Side, hit: &Hit, key: usize| {
            let record = gatherer.reads.get(side, &hit.candidate.id);
            record.map(|record| context.mapping.match_clues(side, record, key)).unwrap_or_default()
        };
        hits.retain(|hit| self.keep_if(clues_of(self, side, hit, hit.candidate.key).contains(&hit.clue), hit));

        // Keys are tried in order from both sides, or the outcome would depend on which record came first.
        let mut earlier = Vec::new();
        for (index, hit) in hits.iter().enumerate() {
            let keys = 0..hit.candidate.key;
            earlier.extend(
                keys.flat_map(|key| clues_of(self, side, hit, key).into_iter().map(move |clue| (index, key, clue))),
            );
        }
        let clues: Vec<Clue> = earlier.iter().map(|&(_, _, clue)| clue).collect();
        let (mut owners, mut suitors) = (Vec::new(), Vec::new());
        for ((owner, key, clue), ids) in
            earlier.into_iter().zip(context.clues.indexed(side.other(), &clues, MOST_PER_KEY).await?)
        {
            let draft = hits[owner].draft;
            for id in ids.into_iter().filter(|id| *id != self.drafts[draft].case.job.id) {
                owners.push(owner);
                suitors.push(Hit { draft, clue, candidate: Candidate { side: side.other(), id, key }, crowded: false });
            }
        }
        let ids: Vec<Id> = suitors.iter().map(|suitor| suitor.candidate.id.clone()).collect();
        let links = context.state.links_of(side.other(), &ids).await?;
        self.reads.load(side.other(), ids).await?;
        let mut is_free = vec![true; hits.len()];
        for ((owner, suitor), links) in owners.into_iter().zip(suitors).zip(links) {
            let stands =
                links.is_empty() && clues_of(self, side.other(), &suitor, suitor.candidate.key).contains(&suitor.clue);
            is_free[owner] &= !self.keep_if(stands, &suitor);
        }
        Ok(hits.into_iter().zip(is_free).filter_map(|(hit, is_free)| is_free.then_some(hit)).collect())
    }

    /// A stale entry is removed. If it may have hidden a sound one, the search starts again without it.
    fn keep_if(&mut self, is_sound: bool, hit: &Hit) -> bool {
        if !is_sound && !self.context.dry {
            let Candidate { side, id, .. } = &hit.candidate;
            self.context.clues.set_clue(&mut self.reads.tidying, *side, hit.clue, id, false);
            if hit.crowded {
                self.drafts[hit.draft].case.found = Some(Found::Blocked);
            }
        }
        is_sound
    }
}
