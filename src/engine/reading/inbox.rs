//! What systems tell Tandem: that something has changed, and how a write has turned out. Each is on disk
//! before it is acknowledged.

use std::collections::BTreeMap;

use tokio::time::{Instant, sleep_until};

use super::poller::note_outcome;
use crate::engine::flights::scope;
use crate::engine::{Context, Engine, Pass, Trouble};
use crate::plan::Work;
use crate::record::{Id, Side, Text};
use crate::retry::Receipt;
use crate::store::{Batch, Priority, Received, StoreError};
use crate::systems::id_spelling;

impl Engine {
    /// Makes each sync of this system, or of one `object` there, read now. False if there is none.
    pub async fn notice(&self, system: usize, object: Option<&str>, ids: &[Id]) -> Result<bool, StoreError> {
        let all = self.profile.syncs.iter().enumerate().flat_map(|sync| Side::BOTH.map(|side| (sync, side)));
        let concerned = all.filter(|((_, sync), side)| {
            let own = &sync.sides[*side];
            own.system == system
                && own.reach.lists
                && !own.is_mirror
                && object.is_none_or(|name| name.eq_ignore_ascii_case(&own.object))
        });
        let (concerned, mut batch, now): (Vec<_>, _, _) = (concerned.collect(), Batch::default(), self.clock.now());
        // An id means nothing until its object is known.
        let is_one_object = concerned.iter().all(|((_, it), side)| {
            concerned.first().is_some_and(|((_, first), own)| first.sides[*own].object == it.sides[*side].object)
        });
        let spell = id_spelling(&self.profile.systems[system].kind);
        for ((_, sync), side) in
            concerned.iter().filter(|((_, sync), side)| is_one_object && sync.sides[*side].reach.reads)
        {
            let work = ids.iter().map(|id| Work::Check(spell(id))).collect();
            self.store.sync(&sync.name).enqueue(&mut batch, *side, Priority::Live, work, now);
        }
        for ((index, _), side) in &concerned {
            [Pass::Live, Pass::LiveRemovals]
                .iter()
                .for_each(|&pass| self.syncs[*index].readers[*side][pass].hurry.notify_one());
        }
        self.store.notices().put(&mut batch, &self.profile.systems[system].name, &now);
        self.store.commit(batch).await.map(|()| !concerned.is_empty())
    }

    /// Stores answers, and wakes the records that wait for them. Gives the tokens that nothing waits for.
    pub async fn receive(&self, system: usize, object: &str, receipts: Vec<Receipt>) -> Result<Vec<Text>, StoreError> {
        let scope = scope(&self.profile.systems[system].name, object);
        let tokens: Vec<Text> = receipts.iter().map(|receipt| receipt.token.clone()).collect();
        let (mut batch, at) = (Batch::default(), self.clock.now());
        for (mut receipt, known) in receipts.into_iter().zip(self.store.receipts(&scope).get_many(&tokens).await?) {
            if let Some(client) = self.remotes[system].api.client() {
                receipt.refusal = receipt.refusal.map(|fault| client.clean(fault));
            }
            if receipt.pulled_as.is_none() || known.is_none_or(|known| known.receipt != receipt) {
                self.store.receipts(&scope).put(&mut batch, receipt.token.clone(), &Received { receipt, at });
            }
        }
        self.store.commit(batch).await?;
        // Only now: a write whose token is stored meanwhile looks for its answer itself.
        let (mut waiting, mut unknown) = (BTreeMap::<_, Vec<Work>>::new(), Vec::new());
        for (token, key) in tokens.iter().zip(self.store.correlations(&scope).get_many(&tokens).await?) {
            match key {
                Some(key) => waiting.entry((key.sync, key.source)).or_default().push(Work::Check(key.record)),
                None => unknown.push(token.clone()),
            }
        }
        let mut batch = Batch::default();
        for ((sync, source), work) in waiting {
            self.store.sync(&sync).enqueue(&mut batch, source, Priority::Live, work, at);
        }
        self.store.commit(batch).await.map(|()| unknown)
    }
}

/// Asks `target` for answers at each poll, while any is awaited.
pub async fn keep_pulling(context: &Context, target: Side) -> Result<(), StoreError> {
    let (signals, remote) = (&context.signals().readers[target][Pass::Answers], context.remote(target));
    loop {
        context.engine.pulse.until(|| remote.pause_reason().is_none()).await;
        let (next_poll, began) = (Instant::now() + remote.profile.poll, context.now());
        if note_outcome(context, target, Pass::Answers, pull(context, target).await).await? {
            *signals.since.lock() = began;
            context.engine.pulse.beat();
        }
        tokio::select! {
            () = signals.hurry.notified() => {}
            () = sleep_until(next_poll) => {}
        }
    }
}

async fn pull(context: &Context, target: Side) -> Result<(), Trouble> {
    let (state, side) = (&context.state, &context.mapping.sync.sides[target]);
    if state.flights(target.other()).first().await?.is_none() {
        return Ok(());
    }
    let mut checkpoint = state.checkpoints(target).get(Pass::Answers.name()).await?.unwrap_or_default();
    loop {
        let pulled = context.objects[target].answers(checkpoint.position.as_deref()).await;
        let pulled = pulled.map_err(|fault| Trouble::Read(target, fault))?;
        context.engine.receive(side.system, &side.object, pulled.receipts).await?;
        if checkpoint.position != pulled.position {
            checkpoint.position = pulled.position;
            state.checkpoints(target).save(Pass::Answers.name(), &checkpoint).await?;
        }
        if pulled.is_end {
            return Ok(());
        }
    }
}
