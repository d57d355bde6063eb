//! The part of a lane's queue that is in memory. Many changes to one record become one job, and
//! a queue row is finished only when every job that came from it is.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::engine::job::Job;
use crate::plan::Work;
use crate::record::Id;
use crate::store::{Key, Priority, queued_at};

const FIRST_SETBACK: Duration = Duration::from_millis(20);
const LONGEST_SETBACK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backlog {
    /// Set for a mirror, which sends what it saw: the records that are out, each with any later job that waits its turn.
    out: Option<HashMap<Id, Option<Box<Job>>>>,
    ready: HashMap<Id, Job>,
    /// By priority. An id may be listed after its job has gone.
    order: [VecDeque<Id>; 2],
    set_aside: BTreeMap<Instant, Vec<Job>>,
    /// For each row in hand: its size, and how many of its jobs are unfinished.
    rows: BTreeMap<Arc<[u8]>, (usize, usize)>,
    finished_rows: Vec<(Arc<[u8]>, usize)>,
}

pub fn priority_of(row: &[u8]) -> Priority {
    if row.first() == Some(&(Priority::Live as u8)) { Priority::Live } else { Priority::Bulk }
}

impl Backlog {
    pub fn in_order() -> Self {
        Self { out: Some(HashMap::default()), ..Self::default() }
    }

    /// For a row whose jobs are in hand already.
    pub fn note_row(&mut self, row: Key, size: usize) {
        self.rows.insert(row.into(), (size, size));
    }

    pub fn add_row(&mut self, row: Key, work: Vec<Work>) {
        let row: Arc<[u8]> = row.into();
        if self.rows.contains_key(&row) {
            return;
        }
        self.rows.insert(row.clone(), (work.len(), work.len()));
        for work in work {
            self.add(Job {
                queued_at: queued_at(&row),
                priority: priority_of(&row),
                rows: vec![row.clone()],
                ..Job::of(work)
            });
        }
    }

    pub fn add(&mut self, job: Job) {
        if let Some(later) = self.out.as_mut().and_then(|out| out.get_mut(&job.id)) {
            return match later {
                Some(later) => later.absorb(job, true),
                None => *later = Some(Box::new(job)),
            };
        }
        self.order[job.priority as usize].push_back(job.id.clone());
        match self.ready.entry(job.id.clone()) {
            Entry::Occupied(mut entry) => entry.get_mut().absorb(job, self.out.is_some()),
            Entry::Vacant(entry) => drop(entry.insert(job)),
        }
    }

    /// For jobs that another transaction is in the way of. They come back together, and later each time.
    pub fn set_aside(&mut self, mut jobs: Vec<Job>) {
        let Some(fewest) = jobs.iter().map(|job| job.setbacks).min() else { return };
        jobs.iter_mut().for_each(|job| job.setbacks += 1);
        let wait = FIRST_SETBACK.saturating_mul(2u32.saturating_pow(fewest)).min(LONGEST_SETBACK);
        self.set_aside.entry(Instant::now() + wait).or_default().extend(jobs);
    }

    /// Makes ready the jobs whose wait is over, and says when the next will be.
    pub fn recall(&mut self) -> Option<Instant> {
        while let Some(entry) = self.set_aside.first_entry().filter(|entry| *entry.key() <= Instant::now()) {
            for job in entry.remove() {
                let later = self.come_back(&job.id);
                [Some(job), later].into_iter().flatten().for_each(|job| self.add(job));
            }
        }
        self.set_aside.keys().next().copied()
    }

    fn come_back(&mut self, id: &Id) -> Option<Job> {
        self.out.as_mut()?.remove(id)?.map(|later| *later)
    }

    pub fn take(&mut self, most: usize) -> Vec<Job> {
        let mut jobs = Vec::with_capacity(most.min(self.ready.len()));
        for order in &mut self.order {
            while jobs.len() < most
                && let Some(id) = order.pop_front()
            {
                jobs.extend(self.ready.remove(&id));
            }
        }
        self.out.iter_mut().for_each(|out| out.extend(jobs.iter().map(|job: &Job| (job.id.clone(), None))));
        if self.ready.is_empty() {
            self.order.iter_mut().for_each(VecDeque::clear);
        }
        jobs
    }

    pub fn finish(&mut self, job: Job) {
        self.come_back(&job.id).into_iter().for_each(|later| self.add(later));
        for row in job.rows {
            if let Some((size, unfinished)) = self.rows.get_mut(&row) {
                *unfinished -= 1;
                if *unfinished == 0 {
                    self.finished_rows.push((row.clone(), *size));
                    self.rows.remove(&row);
                }
            }
        }
    }

    /// Gives back the room that a load took.
    pub fn shrink(&mut self) {
        self.ready.shrink_to_fit();
        self.order.iter_mut().for_each(VecDeque::shrink_to_fit);
    }

    /// Each with its size.
    pub fn take_finished_rows(&mut self) -> Vec<(Arc<[u8]>, usize)> {
        std::mem::take(&mut self.finished_rows)
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn ready_live(&self) -> usize {
        self.order[Priority::Live as usize].len()
    }

    pub fn waiting(&self) -> usize {
        self.set_aside.values().map(Vec::len).sum()
    }

    pub fn holds_bulk(&self) -> bool {
        self.rows.last_key_value().is_some_and(|(row, _)| priority_of(row) == Priority::Bulk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::job::Reason;

    #[test]
    fn changes_to_one_record_become_one_job_that_leaves_nothing_behind() {
        let mut backlog = Backlog::default();
        backlog.add_row(vec![0, 1], vec![Work::Check("a".into())]);
        backlog.add_row(vec![0, 2], vec![Work::Retry("a".into())]);
        let job = backlog.take(1).remove(0);
        assert!(matches!(job.reason, Reason::Retry));
        assert_eq!((backlog.ready(), backlog.ready_live()), (0, 0));
        backlog.finish(job);
        assert_eq!(backlog.take_finished_rows().len(), 2);
    }
}
