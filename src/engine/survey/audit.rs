//! A mirror's survey. With no links, the two sides are compared with each other: memory holds sixteen bytes for each
//! record of the target, and whatever seems to differ is read directly before it is reported.

use async_trait::async_trait;
use foldhash::HashMap;

use super::{Observer, Purpose};
use crate::engine::reading::scan::{Scan, Sink};
use crate::engine::{Context, Trouble};
use crate::plan::{Pair, Situation, Work, decide};
use crate::record::{Id, Print, Record, Side};
use crate::store::{Batch, Checkpoint, History, Priority, StoreError};
use crate::systems::Feed;

struct Auditor<'a> {
    context: &'a Context,
    source: Side,
    purpose: Purpose,
    observer: &'a dyn Observer,
    /// The side that is being read.
    side: Side,
    /// By key: what the target holds, until the source shows the same record.
    copies: HashMap<Print, Print>,
    /// Set for the last reading, which names the copies that are left.
    seeks_orphans: bool,
    /// Only a new reading can bring the values of a source that has no `read` in their turn.
    must_reread: bool,
}

pub async fn audit(context: &Context, source: Side, purpose: Purpose, observer: &dyn Observer) -> Result<(), Trouble> {
    let (target, copies) = (source.other(), HashMap::default());
    if context.mapping.sync.sides[target].reach.is_blind()
        && (purpose == Purpose::Repair || context.state.history(source).get(b"").await? == Some(History::Read))
    {
        return Ok(());
    }
    let mut auditor =
        Auditor { context, source, purpose, observer, side: target, copies, seeks_orphans: false, must_reread: false };
    for (side, seeks_orphans) in [(target, false), (source, false), (target, true)] {
        if !seeks_orphans || (!auditor.copies.is_empty() && context.mapping.sync.sides[source].reach.reads) {
            (auditor.side, auditor.seeks_orphans) = (side, seeks_orphans);
            Scan { context, side, checkpoint: &mut Checkpoint::default(), sink: &mut auditor }
                .through(None, Feed::All)
                .await?;
        }
    }
    if auditor.must_reread {
        let (state, mut batch) = (&context.state, Batch::default());
        state.reread(&mut batch, source, History::Rereading);
        // Reopening ends the reconcile that called, which would still be due.
        state.reconciled().put(&mut batch, b"", &context.now());
        state.store.commit(batch).await?;
        context.signals().reopen.notify_waiters();
    }
    Ok(())
}

impl Context {
    /// The ids of the source's records that a record of the target is a copy of.
    fn keys_of<'r>(&self, target: Side, record: &'r Record) -> &'r [Id] {
        if self.mapping.sync.sides[target].reach.takes_ids { std::slice::from_ref(&record.id) } else { &record.keys }
    }
}

#[async_trait]
impl Sink for Auditor<'_> {
    async fn accept(&mut self, mut records: Vec<Record>, _: &Checkpoint) -> Result<(), Trouble> {
        let (context, mapping, key) = (self.context, &self.context.mapping, |id: &Id| Print::of(id.as_bytes()));
        if self.side == self.source {
            self.observer.read(records.len());
            records.retain(|record| match self.copies.remove(&key(&record.id)) {
                copy if record.is_live() => {
                    mapping.in_scope(self.side, record) && copy != Some(mapping.likeness(self.side, self.side, record))
                }
                copy => copy.is_some(),
            });
            return self.confirm(records).await;
        }
        let keyed = records
            .iter()
            .filter(|record| record.is_live())
            .flat_map(|it| context.keys_of(self.side, it).iter().map(move |id| (id, it)));
        if !self.seeks_orphans {
            self.observer.read(records.len());
            self.copies.extend(keyed.map(|(id, record)| (key(id), mapping.likeness(self.source, self.side, record))));
            return Ok(());
        }
        let orphans: Vec<Id> =
            keyed.map(|(id, _)| id).filter(|id| self.copies.remove(&key(id)).is_some()).cloned().collect();
        self.confirm(orphans.into_iter().map(|id| Record { id, ..Record::default() }).collect()).await
    }

    async fn unread(&mut self, _: Vec<Id>) -> Result<(), StoreError> {
        Ok(())
    }
}

impl Auditor<'_> {
    async fn confirm(&mut self, mut suspects: Vec<Record>) -> Result<(), Trouble> {
        let (context, source, target) = (self.context, self.source, self.source.other());
        let read = async |side: Side, ids: Vec<Id>| {
            context.objects[side].read(&ids).await.map_err(|it| Trouble::Read(side, it))
        };
        if suspects.is_empty() {
            return Ok(());
        } else if !context.keeps_copies(source) {
            suspects = read(source, suspects.into_iter().map(|record| record.id).collect()).await?;
        }
        let mut situations: Vec<Situation> =
            suspects.into_iter().map(|record| Situation::new(source, record)).collect();
        if context.mapping.sync.sides[target].reach.finds {
            context.find_copies(situations.iter_mut().collect()).await?;
        }
        let pairs: Vec<&mut Pair> = situations.iter_mut().flat_map(|situation| &mut situation.pairs).collect();
        let copies = read(target, pairs.iter().map(|pair| pair.link.ids[target].clone()).collect()).await?;
        pairs.into_iter().zip(copies).for_each(|(pair, copy)| pair.target = Some(copy));
        let (parents, mut repairs) = (Default::default(), Vec::new());
        for situation in &situations {
            let copy =
                situation.pairs.first().and_then(|pair| pair.target.as_ref()).filter(|_| situation.source.is_live());
            let differing = copy.map(|copy| {
                context.mapping.differences(source, &situation.source, copy).map(String::from).collect::<Vec<_>>()
            });
            let mut plan =
                decide(&context.mapping, situation, &context.moment(&parents), &mut context.allowance.lock());
            if plan.has_effect() && differing.as_ref().is_none_or(|fields| !fields.is_empty()) {
                plan.differing = differing.unwrap_or_default();
                self.observer.planned(situation, &plan);
                repairs.push(Work::Check(situation.source.id.clone()));
            }
        }
        let (state, mut batch) = (&context.state, Batch::default());
        match self.purpose {
            _ if repairs.is_empty() => {}
            Purpose::Report => {}
            Purpose::Repair if context.keeps_copies(source) => self.must_reread = true,
            Purpose::Repair => state.enqueue(&mut batch, source, Priority::Bulk, repairs, context.now()),
        }
        Ok(state.store.commit(batch).await?)
    }
}
