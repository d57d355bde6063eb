//! Reading one window of a side to its end. The next page is fetched while this one is stored.

use std::sync::atomic::Ordering;

use async_trait::async_trait;

use crate::engine::signals::ReaderSignals;
use crate::engine::{Context, Trouble};
use crate::record::{Id, Millis, Record, Side};
use crate::retry::{Cause, Fault, Then, code};
use crate::store::{Checkpoint, StoreError};
use crate::systems::{Cursor, Feed, Gap, Window};

/// Restarts in a row before the window is left for the next poll.
const MOST_RESTARTS: u32 = 5;
/// A window that broke off after this many pages is cut up, or it might never be read whole.
const PAGES_WORTH_CUTTING: usize = 3;
const STAMPS_SAMPLED: usize = 2000;

#[async_trait]
pub trait Sink: Send {
    /// `reached` may be stored with these records, but not before them.
    async fn accept(&mut self, records: Vec<Record>, reached: &Checkpoint) -> Result<(), Trouble>;

    /// For records that a page only names. It comes before the page is accepted.
    async fn unread(&mut self, ids: Vec<Id>) -> Result<(), StoreError>;
}

pub struct Scan<'a> {
    pub context: &'a Context,
    pub side: Side,
    pub checkpoint: &'a mut Checkpoint,
    pub sink: &'a mut dyn Sink,
}

#[derive(Default)]
struct Progress {
    pages: usize,
    stamps: Vec<Millis>,
    /// In a feed that is in order of time: how far it got.
    reached: Millis,
}

struct MidWindow<'a>(&'a Context, &'a ReaderSignals);

impl<'a> MidWindow<'a> {
    fn enter(context: &'a Context, side: Side) -> Self {
        let reader = &context.signals().readers[side];
        reader.mid_window.fetch_add(1, Ordering::SeqCst);
        Self(context, reader)
    }
}

impl Drop for MidWindow<'_> {
    fn drop(&mut self) {
        self.1.mid_window.fetch_sub(1, Ordering::SeqCst);
        self.0.engine.pulse.beat();
    }
}

impl Scan<'_> {
    /// Reads from the checkpoint up to `to`. The caller then moves the checkpoint on.
    pub async fn through(&mut self, to: Option<Millis>, feed: Feed) -> Result<(), Trouble> {
        let policy = self.context.remote(self.side).api.policy();
        let mut restarts = 0;
        loop {
            let from = self.checkpoint.from;
            self.checkpoint.cuts.retain(|&cut| cut > from && to.is_none_or(|to| cut < to));
            let cut = self.checkpoint.cuts.last().copied();
            let mut progress = Progress::default();
            match (self.window(Window { from, to: cut.or(to) }, feed, &mut progress).await?, cut) {
                (Ok(()), None) => return Ok(()),
                (Ok(()), Some(cut)) => {
                    (self.checkpoint.from, self.checkpoint.position, restarts) = (cut, None, 0);
                    self.sink.accept(Vec::new(), self.checkpoint).await?;
                }
                (Err(fault), _) if fault.cause == Cause::Overloaded && self.narrow(cut.or(to), feed, &progress) => {}
                (Err(fault), _) => {
                    if fault.code == code::TIMEOUT {
                        self.narrow(cut.or(to), feed, &progress);
                    }
                    self.cut_up(&mut progress);
                    restarts += 1;
                    let passing = policy.rules.decide(&fault).1 != Then::Pause && progress.pages > 0;
                    if !passing || restarts > MOST_RESTARTS {
                        return Err(Trouble::Read(self.side, fault));
                    }
                    tracing::debug!(code = fault.code, "a page failed; reading its window again");
                    tokio::time::sleep(policy.delay.max(fault.retry_after.unwrap_or_default())).await;
                }
            }
        }
    }

    async fn window(
        &mut self,
        window: Window,
        feed: Feed,
        progress: &mut Progress,
    ) -> Result<Result<(), Fault>, Trouble> {
        let object = &self.context.objects[self.side];
        let resumes =
            object.traits().cursor(feed) != Cursor::Clock || (feed != Feed::Removals && object.traits().resumes);
        let position = self.checkpoint.position.clone().filter(|_| resumes);
        let mut fetched = Some(object.page(feed, window, position.as_deref()).await);
        let mut mid_window = None;
        while let Some(page) = fetched.take() {
            let page = match page {
                Ok(page) => page,
                Err(fault) => return Ok(Err(fault)),
            };
            if page.next.is_some() {
                mid_window.get_or_insert_with(|| MidWindow::enter(self.context, self.side));
                progress.pages += 1;
            }
            if let Some(gap) = &page.gap {
                self.note(gap).await;
            }
            self.context.heft[self.side].note(&page.records);
            self.sink.unread(page.unread).await?;
            let before = self.checkpoint.position.clone();
            if resumes {
                self.checkpoint.position = page.next.clone().or(page.resume);
                progress.reached = page.records.first().map_or(progress.reached, |record| record.stamp);
            } else if feed != Feed::Removals && progress.stamps.len() < STAMPS_SAMPLED {
                progress.stamps.extend(page.records.iter().map(|record| record.stamp));
            }
            let fetch = async { Some(object.page(feed, window, Some(page.next.as_deref()?)).await) };
            let (next, stored) = futures_util::join!(fetch, self.sink.accept(page.records, self.checkpoint));
            stored.inspect_err(|_| self.checkpoint.position = before)?;
            fetched = next;
        }
        Ok(Ok(()))
    }

    async fn note(&mut self, gap: &Gap) {
        let (fault, about, consequence) = match gap {
            Gap::Items(fault) => (fault, "listing", "a listed item has no id, and is left out"),
            Gap::NoLog(fault) => (fault, "listing removals", "removals cannot be listed, so only reconcile finds them"),
            Gap::Purged(fault) => {
                self.context.signals().reconcile_soon.notify_one();
                (fault, "listing removals", "some removals are no longer listed, so only reconcile finds them")
            }
        };
        tracing::warn!(side = self.side.name(), code = fault.code, "{consequence}");
        self.context.engine.log_fault(format!("{about} for {}", self.context.state.name), fault).await;
    }

    /// Halves what is left of a window that is too much for the server. False if it cannot be.
    fn narrow(&mut self, end: Option<Millis>, feed: Feed, progress: &Progress) -> bool {
        let from = self.checkpoint.from.max(progress.reached);
        let left = end.unwrap_or_else(|| self.context.remote(self.side).api.time()).since(from);
        let middle = (from + left / 2).whole_second();
        let can = middle > from && self.context.objects[self.side].traits().cursor(feed) == Cursor::Clock;
        self.checkpoint.cuts.extend(can.then_some(middle));
        can
    }

    /// A scan is in no order of time, so the stamps seen so far are a sample of the whole window's.
    fn cut_up(&mut self, progress: &mut Progress) {
        if progress.pages >= PAGES_WORTH_CUTTING && !progress.stamps.is_empty() {
            progress.stamps.sort_unstable();
            let cuts = &mut self.checkpoint.cuts;
            cuts.extend([3, 2, 1].map(|quarter| progress.stamps[progress.stamps.len() * quarter / 4]));
            cuts.sort_unstable_by(|a, b| b.cmp(a));
            cuts.dedup();
        }
    }
}
