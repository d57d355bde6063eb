//! One attempt at a batch: the call layer for writes. Every resend is a new round, which reads the target again.
//! A fault counts against a record only once the record has met it alone, while its system was up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::engine::Context;
use crate::engine::job::{Case, Job, Reason};
use crate::engine::round::{Outcome, Round, Setback};
use crate::engine::settle::{Verdict, settle};
use crate::record::Side;
use crate::retry::{Cause, Ending, Step, Then};
use crate::store::{Batch, Key, StoreError};

const MOST_REFUSALS: usize = 4;
/// A stale write is planned again at once this many times, and then goes by the call layer.
const MOST_REPLANS: u32 = 3;

#[derive(Default)]
pub struct Returned {
    pub finished: Vec<Job>,
    /// Held up by another transaction or by a pause. Nothing is counted against them.
    pub unfinished: Vec<Job>,
    /// Queue rows that it has made for some of these, each with its size.
    pub rows: Vec<(Key, usize)>,
}

pub struct Attempt {
    context: Arc<Context>,
    side: Side,
    turns: Arc<Semaphore>,
    stop: CancellationToken,
    /// What is still to be sent, last first.
    groups: Vec<Group>,
    returned: Returned,
}

struct Group {
    cases: Vec<Case>,
    not_before: Instant,
    /// Set at its first turn.
    deadline: Option<Instant>,
}

/// The records of one call that has failed for good.
type Stuck = (Setback, Then, Vec<Case>);

impl Attempt {
    pub fn new(context: Arc<Context>, side: Side, turns: Arc<Semaphore>, stop: CancellationToken) -> Self {
        Self { context, side, turns, stop, groups: Vec::new(), returned: Returned::default() }
    }

    pub async fn run(mut self, jobs: Vec<Job>, turn: OwnedSemaphorePermit) -> Result<Returned, StoreError> {
        self.start_afresh(jobs.into_iter().map(|job| Case::new(job, &self.context.claims)).collect());
        let (turns, mut first_turn) = (turn.num_permits() as u32, Some(turn));
        while let Some(group) = self.groups.pop() {
            let turn = match first_turn.take() {
                Some(turn) => Some(turn),
                None => self.next_turn(group.not_before, turns).await,
            };
            match turn.filter(|_| !self.context.is_paused()) {
                Some(turn) => self.send(group, turn).await?,
                None => self.hold(group.cases),
            }
        }
        Ok(self.returned)
    }

    async fn next_turn(&self, not_before: Instant, turns: u32) -> Option<OwnedSemaphorePermit> {
        let turn = async {
            sleep_until(not_before).await;
            self.turns.clone().acquire_many_owned(turns).await.ok()
        };
        self.stop.run_until_cancelled(turn).await.flatten()
    }

    async fn send(&mut self, mut group: Group, turn: OwnedSemaphorePermit) -> Result<(), StoreError> {
        let context = self.context.clone();
        let timeout = context.mapping.sync.sides[self.side.other()].schedule.timeout;
        let deadline = group.deadline.unwrap_or_else(|| Instant::now() + timeout);
        let round = Round::run(&context, self.side, &mut group.cases, deadline).await?;

        let mut is_outdated = false;
        for outcome in &round.outcomes {
            if let Outcome::Failed(setback) = outcome {
                is_outdated |= context.blames_schema(setback.system, &setback.fault).await;
            }
        }

        let (mut ended, mut again, mut wait) = (Vec::with_capacity(group.cases.len()), Vec::new(), Duration::ZERO);
        let (mut stuck, mut held): (BTreeMap<_, Stuck>, _) = (BTreeMap::new(), Vec::new());
        for (mut case, outcome) in group.cases.into_iter().zip(round.outcomes) {
            match outcome {
                Outcome::Failed(_) if is_outdated => held.push(case),
                Outcome::Blocked => self.returned.unfinished.push(case.job),
                Outcome::Ended(verdict) => ended.push((case, verdict)),
                Outcome::Failed(setback) => match self.step(&mut case, &setback, deadline) {
                    Ok(pause) => {
                        tracing::debug!(record = %case.job.id, code = setback.fault.code, ?pause, "sending again");
                        context.remote(setback.system).count_retry("call", &setback.fault);
                        wait = wait.max(pause);
                        again.push(case);
                    }
                    Err(then) if setback.is_about_row && then != Then::Pause => {
                        ended.push((case, Verdict::failed(setback.fault, ending(then))));
                    }
                    Err(then) => stuck.entry(setback.call).or_insert((setback, then, Vec::new())).2.push(case),
                },
            }
        }
        self.end(ended, round.batch).await?;
        self.hold(held);
        drop((turn, round.keyless_creates));
        if round.made_links {
            context.engine.links_changed.notify_one();
        }
        if !again.is_empty() {
            self.returned.rows.extend(context.set_down(self.side, &mut again).await?);
            self.groups.push(Group { cases: again, not_before: Instant::now() + wait, deadline: Some(deadline) });
        }
        for stuck in stuck.into_values() {
            self.give_up(stuck).await?;
        }
        Ok(())
    }

    /// How long to wait before sending it again, or else what follows.
    fn step(&self, case: &mut Case, setback: &Setback, deadline: Instant) -> Result<Duration, Then> {
        let (policy, fault) = (self.context.remote(setback.system).api.policy(), &setback.fault);
        if setback.is_read {
            return Err(policy.rules.decide(fault).1);
        }
        if fault.cause == Cause::Gone && !std::mem::replace(&mut case.met_gone, true) {
            case.job.reason = Reason::Retry;
            return Ok(Duration::ZERO);
        }
        if fault.cause == Cause::Stale {
            case.met_stale += 1;
            if !self.context.mapping.sync.is_mirror {
                case.job.reason = Reason::Retry;
            }
            if case.met_stale <= MOST_REPLANS {
                return Ok(Duration::ZERO);
            }
        }
        match policy.after(fault, setback.repeatable, &mut case.budget, fastrand::f64()) {
            Step::Again(wait) if Instant::now() + wait < deadline => Ok(wait),
            Step::Again(_) => Err(Then::Transaction),
            // Without the fields that it was refused for, the rest of an update may pass.
            Step::GiveUp(Then::Park) if setback.may_thin && case.refused.len() < MOST_REFUSALS => {
                case.refused.push(fault.clone());
                Ok(Duration::ZERO)
            }
            Step::GiveUp(then) => Err(then),
            // The next round finds the doubt stored, and parks it.
            Step::InDoubt => {
                case.doubt = Some(Box::new(fault.clone()));
                Ok(Duration::ZERO)
            }
        }
    }

    async fn give_up(&mut self, (setback, then, mut cases): Stuck) -> Result<(), StoreError> {
        let fault = setback.fault;
        if self.context.engine.blames_system(self.context.index, setback.system, &fault).await || then == Then::Pause {
            self.hold(cases);
            return Ok(());
        }
        let ending = match setback.records {
            1 => ending(then),
            _ if then == Then::Park && fault.denies_access() && !setback.is_read => Ending::Permanent,
            _ if then == Then::Transaction && (fault.is_throttling() || fault.cause == Cause::Crowded) => {
                Ending::Uncounted
            }
            _ => {
                let second_half = cases.split_off(cases.len() / 2);
                [second_half, cases].into_iter().for_each(|half| self.start_afresh(half));
                return Ok(());
            }
        };
        let ended = cases.into_iter().map(|case| (case, Verdict::failed(fault.clone(), ending)));
        self.end(ended.collect(), Batch::default()).await
    }

    fn start_afresh(&mut self, cases: Vec<Case>) {
        if !cases.is_empty() {
            self.groups.push(Group { cases, not_before: Instant::now(), deadline: None });
        }
    }

    /// Their claims are let go only after the commit.
    async fn end(&mut self, mut ended: Vec<(Case, Verdict)>, mut batch: Batch) -> Result<(), StoreError> {
        let (context, side) = (&self.context, self.side);
        if context.mapping.sync.is_mirror {
            for (case, _) in ended.iter_mut().filter(|(_, verdict)| matches!(verdict, Verdict::Open(_))) {
                context.keep_copy(side, &case.job, &mut batch);
                if let Reason::Seen(record) = &case.job.reason {
                    case.digest = Some(context.mapping.digest(side, record));
                }
            }
            let done = ended.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Done));
            context.drop_copies(side, done.map(|(case, _)| &case.job.id), &mut batch);
        }
        settle(context, side, &ended, batch).await?;
        context.release(ended.iter_mut().map(|(case, _)| &mut case.job));
        if let queued = &mut context.queued.lock()[side]
            && !queued.is_empty()
        {
            for (case, _) in &ended {
                queued.remove(&case.job.id);
            }
        }
        self.returned.finished.extend(ended.into_iter().map(|(case, _)| case.job));
        Ok(())
    }

    fn hold(&mut self, cases: Vec<Case>) {
        for mut case in cases {
            if !self.context.mapping.sync.is_mirror {
                case.job.forget_values();
            }
            self.returned.unfinished.push(case.job);
        }
    }
}

fn ending(then: Then) -> Ending {
    if then == Then::Park { Ending::Permanent } else { Ending::Transient }
}
