//! Wakes the records that wait for a link, and frees those that wait for each other.
//! It looks at stored rows only, so no race with a commit, and no crash, can lose a wake-up.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use petgraph::graphmap::DiGraphMap;
use tokio::time::{Instant, sleep};

use super::Engine;
use crate::plan::Work;
use crate::record::{Id, Side};
use crate::store::{Batch, Priority, StoreError, SyncState, Waiter};

const SHORTEST_REST: Duration = Duration::from_millis(50);
/// With very many waiting, it rests this many times as long as a look took.
const REST_PER_WORK: u32 = 10;

/// A sync's name, a side and an id.
type Place = (String, Side, Id);

#[derive(Default)]
struct Waits {
    numbers: HashMap<Place, u32>,
    graph: DiGraphMap<u32, ()>,
    /// Those that have not been freed already.
    unfreed: BTreeMap<u32, Place>,
}

pub async fn watch(engine: &Engine) {
    loop {
        let began = Instant::now();
        let looked = look(engine).await;
        sleep(SHORTEST_REST.max(began.elapsed() * REST_PER_WORK)).await;
        match looked {
            Ok(()) => engine.links_changed.notified().await,
            Err(_) => sleep(Duration::from_secs(10)).await,
        }
    }
}

pub async fn look(engine: &Engine) -> Result<(), StoreError> {
    let mut waits = Waits::default();
    for (sync, side) in engine.profile.syncs.iter().flat_map(|sync| Side::BOTH.map(|side| (sync, side))) {
        let state = engine.store.sync(&sync.name);
        let mut pages = state.waiters(side).pages(b"", 1000);
        while let Some(rows) = pages.next().await? {
            let linked = linked_parents(engine, rows.iter().map(|(_, waiter)| waiter)).await?;
            let (mut batch, mut woken) = (Batch::default(), Vec::new());
            for (id, waiter) in rows.into_iter().map(|(id, waiter)| (Id::from_utf8_lossy(&id), waiter)) {
                if waiter.parents.iter().any(|parent| linked.contains(parent)) {
                    state.waiters(side).delete(&mut batch, &id);
                    woken.push(id);
                } else {
                    waits.add((sync.name.clone(), side, id), waiter);
                }
            }
            wake(engine, &state, side, woken, &mut batch);
            engine.store.commit(batch).await?;
        }
    }

    let mut batch = Batch::default();
    for ((sync, side), ids) in waits.in_cycles() {
        let state = engine.store.sync(&sync);
        for id in &ids {
            state.waiters(side).update(&mut batch, id, |waiter| waiter.map(|it| Waiter { in_cycle: true, ..it }));
        }
        wake(engine, &state, side, ids, &mut batch);
    }
    engine.store.commit(batch).await
}

fn wake(engine: &Engine, state: &SyncState, side: Side, ids: Vec<Id>, batch: &mut Batch) {
    state.enqueue(batch, side, Priority::Live, ids.into_iter().map(Work::Retry).collect(), engine.clock.now());
}

async fn linked_parents(
    engine: &Engine,
    waiters: impl Iterator<Item = &Waiter>,
) -> Result<std::collections::HashSet<Place>, StoreError> {
    let mut linked = std::collections::HashSet::new();
    for ((sync, side), ids) in grouped(waiters.flat_map(|waiter| waiter.parents.iter().cloned())) {
        let counterparts = engine.store.sync(&sync).counterparts(side, &ids).await?;
        linked.extend(ids.into_iter().zip(counterparts).filter_map(|(id, it)| it.map(|_| (sync.clone(), side, id))));
    }
    Ok(linked)
}

fn grouped(places: impl Iterator<Item = Place>) -> BTreeMap<(String, Side), Vec<Id>> {
    let mut groups: BTreeMap<_, Vec<Id>> = BTreeMap::new();
    places.for_each(|(sync, side, id)| groups.entry((sync, side)).or_default().push(id));
    groups
}

impl Waits {
    fn add(&mut self, child: Place, waiter: Waiter) {
        let from = self.number(child.clone());
        for parent in waiter.parents {
            let to = self.number(parent);
            self.graph.add_edge(from, to, ());
        }
        if !waiter.in_cycle {
            self.unfreed.insert(from, child);
        }
    }

    fn number(&mut self, place: Place) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry(place).or_insert(next)
    }

    fn in_cycles(mut self) -> BTreeMap<(String, Side), Vec<Id>> {
        let is_cycle = |members: &Vec<u32>| members.len() > 1 || self.graph.contains_edge(members[0], members[0]);
        let members = petgraph::algo::kosaraju_scc(&self.graph).into_iter().filter(is_cycle).flatten();
        grouped(members.filter_map(|member| self.unfreed.remove(&member)))
    }
}
