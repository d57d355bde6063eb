//! One history: people edit, the weather turns, the process dies, and an operator answers what is parked.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tandem_sync::engine::Engine;
use tandem_sync::ops::*;
use tandem_sync::profile::Profile;
use tandem_sync::record::{Clock, Millis, Presence, Side};
use tandem_sync::store::Store;
use tandem_sync::systems::{System, call_policy};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::disk::{Disk, Mounted};
use crate::judge::judge;
use crate::network::{LONGEST_STALL, Life, Remote, Weather, columns};
use crate::world::{Edit, FIELDS, OWNED, Person, Row, SHARED, TAG, World};

const STEPS: usize = 60;
/// Twice the look-back, and a little.
const SWEPT: Duration = Duration::from_secs(70);
/// Where the store keeps the sync's intents.
const INTENT_ROWS: &[u8] = b"speople\0i";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Safeguard {
    LookBack,
    ReadBeforeWrite,
    DurableIntent,
}

struct Story {
    profile: Arc<Profile>,
    world: Arc<Mutex<World>>,
    weather: Arc<Mutex<Weather>>,
    disk: Arc<Mutex<Disk>>,
    removed: Option<Safeguard>,
    process: Option<Process>,
}

struct Process {
    life: Arc<Life>,
    tenants: Tenants,
    _tasks: JoinSet<()>,
}

/// Gives the diary, or what went wrong.
pub fn play(seed: u64, removed: Option<Safeguard>) -> Result<Vec<String>, String> {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut story = Story::new(removed);
        let outcome = story.tell().await;
        let diary = std::mem::take(&mut story.world.lock().diary);
        if std::env::var_os("TRACE").is_some() {
            println!("{}", diary.join("\n"));
        }
        outcome.map(|()| diary)
    })
}

fn pick<T: Clone>(among: &[T]) -> T {
    among[fastrand::usize(..among.len())].clone()
}

fn profile(has_link_field: bool, removed: Option<Safeguard>) -> String {
    let system = |kind: &str| {
        let look_back = if removed == Some(Safeguard::LookBack) { "0s" } else { "30s" };
        format!(
            r#"kind = "{kind}"
            url = "https://example.invalid/reltio/api/T"
            auth = {{ kind = "client_credentials", client_id = "id", client_secret = "secret" }}
            poll = "{}s"
            look_back = "{look_back}"
            batch_size = {}
            concurrency = {}
            retry.call = {{ count = 2, lock_row_count = 2, timeout = "5s" }}
            retry.transaction = {{ count = 2, period = "10s", timeout = "{}s" }}"#,
            pick(&[2, 5]),
            pick(&[1, 3, 100]),
            pick(&[1, 4]),
            pick(&[4, 60]),
        )
    };
    let fields: Vec<String> = FIELDS.iter().map(|name| format!(r#"{{ left = "{name}", right = "{name}" }}"#)).collect();
    format!(
        r#"replay.period = "5s"
        [systems.crm]
        {}
        [systems.mdm]
        {}
        [syncs.people]
        left = {{ system = "crm", object = "Contact"{} }}
        right = {{ system = "mdm", object = "Individual", source = "Salesforce" }}
        match = {}
        conflict = "{}"
        first_conflict = "{}"
        deletes = "{}"
        merges = "{}"
        max_destructive = {}
        reconcile = "never"
        fields = [{}]"#,
        system("salesforce"),
        system("reltio"),
        if has_link_field { r#", link_field = "Link""# } else { "" },
        pick(&["[]", r#"[["Tag"]]"#]),
        pick(&["latest", "left", "right", "ask"]),
        pick(&["latest", "ask"]),
        pick(&["propagate", "ask"]),
        pick(&["propagate", "ask", "ignore"]),
        pick(&[2, 100]),
        fields.join(", "),
    )
}

impl Story {
    fn new(removed: Option<Safeguard>) -> Self {
        let has_link_field = fastrand::u8(..4) > 0;
        let text = profile(has_link_field, removed);
        let mut world =
            World::new(Clock::Runtime { origin: Millis(1_800_000_000_000), start: Instant::now() }, has_link_field);
        world.note(text.clone());
        for side in Side::BOTH {
            world.systems[side].skew = pick(&[0, 0, -300_000, 4_000, 300_000]);
        }
        let profile = Arc::new(Profile::parse(Path::new("sim.toml"), text).unwrap());
        Self {
            profile,
            world: Arc::new(Mutex::new(world)),
            weather: Arc::default(),
            disk: Arc::default(),
            removed,
            process: None,
        }
    }

    async fn tell(&mut self) -> Result<(), String> {
        for _ in 0..fastrand::usize(..5) {
            self.add_person(!self.profile.syncs[0].match_keys.is_empty() && fastrand::bool());
        }
        // A match cannot be made with a record that no read shows yet.
        sleep(crate::world::LATENESS).await;
        self.weather.lock().faults = pick(&[0.0, 0.05, 0.2, 0.35]);
        for _ in 0..STEPS {
            self.keep_alive();
            self.step().await;
            sleep(Duration::from_millis(pick(&[0, 30, 200, 1000, 5000]))).await;
        }

        self.world.lock().note("the weather clears".into());
        self.weather.lock().faults = 0.0;
        self.disk.lock().is_full = false;
        self.keep_alive().life.steps_left.store(i64::MAX, Ordering::Relaxed);
        sleep(LONGEST_STALL).await;
        let mut quiet_spells = 0;
        for _ in 0..20 {
            let writes = self.world.lock().writes;
            let answered = self.answer_failures().await;
            sleep(SWEPT).await;
            let status = self.ask(Status::default()).await.ok_or("no status")?;
            let is_idle = status.syncs().all(|sync| sync.pending == 0 && sync.retrying == 0 && sync.reason.is_none());
            quiet_spells =
                if is_idle && answered == 0 && self.world.lock().writes == writes { quiet_spells + 1 } else { 0 };
            if quiet_spells == 2 {
                let conflicts = self.ask(ListConflicts::default()).await.ok_or("no conflicts")?;
                let failures = self.ask(ListFailures::default()).await.ok_or("no failures")?;
                let merges_spread = self.profile.syncs[0].merges != tandem_sync::profile::Consent::Ignore;
                return judge(&self.world.lock(), &conflicts, &failures, merges_spread);
            }
        }
        Err("it never went quiet".into())
    }

    /// Starts the process again if it has died.
    fn keep_alive(&mut self) -> &Process {
        if self.process.as_ref().is_some_and(|process| process.life.is_over()) {
            self.process = None;
            self.disk.lock().lose_power();
            if self.removed == Some(Safeguard::DurableIntent) {
                self.disk.lock().drop_rows(INTENT_ROWS);
            }
            self.world.lock().note("the process restarts".into());
        }
        self.process.get_or_insert_with(|| {
            let life = Arc::new(Life { steps_left: i64::MAX.into() });
            let remotes = Side::BOTH.into_iter().zip(&self.profile.systems).map(|(side, system)| {
                Arc::new(Remote {
                    side,
                    world: self.world.clone(),
                    weather: self.weather.clone(),
                    life: life.clone(),
                    policy: call_policy(system),
                    columns: columns(),
                    polled: (self.removed == Some(Safeguard::ReadBeforeWrite)).then(Arc::default),
                    cursors: Arc::default(),
                }) as Arc<dyn System>
            });
            let store = Store::new(Arc::new(Mounted { disk: self.disk.clone(), life: life.clone() }));
            let tenants =
                Tenants::around(Engine::new(self.profile.clone(), store, remotes.collect(), self.world.lock().clock));
            Process { life, _tasks: tenants.engines().map(|engine| engine.run(Default::default())).collect(), tenants }
        })
    }

    /// None if the process dies first, or its disk is full.
    async fn ask<O: Operation>(&self, operation: O) -> Option<O::Output> {
        let answer = operation.run(&self.process.as_ref()?.tenants, &|_| {});
        tokio::time::timeout(Duration::from_secs(1), answer).await.ok()?.ok()
    }

    async fn step(&mut self) {
        let (side, now) = (pick(&Side::BOTH), self.world.lock().clock.now());
        match fastrand::u8(..100) {
            0..10 => self.add_person(false),
            10..66 => self.edit(side),
            66..69 => self.delete(side),
            69..71 => self.undelete(),
            71..75 => self.merge(side),
            75..83 => self.keep_alive().life.steps_left.store(fastrand::i64(..120), Ordering::Relaxed),
            83..86 => self.weather.lock().down_until[side] = now + Duration::from_secs(fastrand::u64(..20)),
            86..88 => self.disk.lock().is_full = true,
            88 if fastrand::u8(..4) == 0 => self.lose_the_state(),
            88..95 => drop(self.answer_failures().await),
            _ => {}
        }
        if fastrand::u8(..3) == 0 {
            self.disk.lock().is_full = false;
        }
    }

    fn lose_the_state(&mut self) {
        if self.world.lock().has_link_field && self.weather.lock().stalled == 0 {
            self.keep_alive().life.steps_left.store(0, Ordering::Relaxed);
            (self.process, self.disk) = (None, Arc::default());
            let mut world = self.world.lock();
            world.state_was_lost = true;
            world.note("the state is lost".into());
        }
    }

    fn add_person(&self, on_both_sides: bool) {
        let mut world = self.world.lock();
        let person = world.people.len();
        world.people.push(Person { began_on_both_sides: on_both_sides, ..Person::default() });
        let mut row = Row { person, ..Row::default() };
        for field in [TAG, OWNED.left, OWNED.right, SHARED[0]] {
            row.values[field] = Some(format!("p{person}.{field}"));
        }
        for side in if on_both_sides { Side::BOTH.to_vec() } else { vec![pick(&Side::BOTH)] } {
            let id = world.insert(side, Row { foreign: side == Side::Right, ..row.clone() });
            world.note(format!("adds {id}, person {person}"));
        }
    }

    /// With no link field, a record that we made is known only by its values until its entity names it.
    fn someone(&self, side: Side) -> Option<(String, Row)> {
        let world = self.world.lock();
        let is_known = |id: &String, row: &Row| {
            let has_counterpart = world.systems[side.other()].rows.values().any(|other| other.person == row.person);
            world.has_link_field || side == Side::Right || !has_counterpart || world.holder(Side::Right, id).is_some()
        };
        let rows: Vec<_> =
            world.systems[side].rows.iter().filter(|(id, row)| row.is_there() && is_known(id, row)).collect();
        // The first few get most of the edits, so that edits collide.
        let (id, row) = rows.get((fastrand::f64().powi(2) * rows.len() as f64) as usize)?;
        Some(((*id).clone(), (*row).clone()))
    }

    fn edit(&self, side: Side) {
        let Some((id, row)) = self.someone(side) else { return };
        let mut world = self.world.lock();
        let field = pick(&[OWNED[side], OWNED[side], SHARED[0], SHARED[1]]);
        let value = match field == OWNED[side] {
            true => pick(&[None, Some("a".into()), Some("b".into()), Some(format!("v{}", world.edits.len()))]),
            false => Some(format!("v{}", world.edits.len())),
        };
        if value == row.values[field] {
            return;
        }
        // Where a match may have left no common past, a blank never replaces a value.
        let is_excused = value.is_none() && world.people[row.person].began_on_both_sides;
        let replaced =
            world.edits.iter_mut().rfind(|edit| edit.person == row.person && edit.value == row.values[field]);
        replaced.into_iter().filter(|_| field != OWNED[side]).for_each(|edit| edit.is_excused = true);
        world.note(format!("edits {id}.{} = {value:?}", FIELDS[field]));
        world.change(side, &id, |row| row.values[field] = value.clone());
        let at = world.clock.now();
        world.edits.push(Edit { person: row.person, field, value, at, is_excused, has_crossed: false });
    }

    /// Only records whose link is stored: one that vanishes before its create is confirmed leaves no trace.
    fn someone_synced(&self, side: Side) -> Option<(String, Row)> {
        let (id, row) = self.someone(side)?;
        let world = self.world.lock();
        let entity = if side == Side::Left { world.holder(Side::Right, &id)? } else { id.clone() };
        world.linked.contains(&entity).then_some((id, row))
    }

    fn delete(&self, side: Side) {
        let Some((id, row)) = self.someone_synced(side) else { return };
        let (mut world, purged) = (self.world.lock(), side == Side::Right || fastrand::u8(..4) == 0);
        world.note(format!("deletes {id}, purged: {purged}"));
        world.people[row.person].was_deleted = true;
        world.change(side, &id, |row| (row.presence, row.purged) = (Presence::Deleted, purged));
    }

    fn undelete(&self) {
        let mut world = self.world.lock();
        let is_free = |row: &Row| row.keys.iter().all(|key| world.holder(Side::Left, key).is_none());
        let in_bin = world
            .systems
            .left
            .rows
            .iter()
            .find(|(_, row)| row.presence == Presence::Deleted && !row.purged && is_free(row));
        // An undelete in the moment before its delete is confirmed would be deleted again.
        let is_old = |row: &Row| world.time(Side::Left).since(row.stamp) > Duration::from_secs(1);
        if let Some(id) = in_bin.filter(|(_, row)| is_old(row)).map(|(id, _)| id.clone()) {
            world.note(format!("undeletes {id}"));
            world.change(Side::Left, &id, |row| row.presence = Presence::Live);
        }
    }

    fn merge(&self, side: Side) {
        let (Some(winner), Some(loser)) = (self.someone_synced(side), self.someone_synced(side)) else { return };
        let mut world = self.world.lock();
        if winner.0 != loser.0 {
            world.note(format!("merges {} into {}", loser.0, winner.0));
            [&winner, &loser].iter().for_each(|(_, row)| world.people[row.person].was_merged = true);
            world.merge(side, &winner.0, &loser.0);
        }
    }

    /// As a careful operator would, who looks at both systems first. Gives how many were replayed.
    async fn answer_failures(&self) -> usize {
        let mut answered = 0;
        for failure in self.ask(ListFailures::default()).await.unwrap_or_default() {
            let mut replay = Replay::of(Selection::of_ids(vec![failure.id]), "operator");
            let side = if failure.direction == "to_right" { Side::Left } else { Side::Right };
            let counterpart = {
                let world = self.world.lock();
                let person = world.systems[side].rows[failure.record.as_str()].person;
                world.systems[side.other()].rows.iter().find(|(_, row)| row.person == person).map(|(id, _)| id.into())
            };
            match failure.code.as_str() {
                "COUNTERPART_DELETED" => continue,
                "OUTCOME_UNKNOWN" if counterpart.is_some() || self.weather.lock().stalled > 0 => continue,
                "CONFLICT" => replay.keep = Some(pick(&Side::BOTH)),
                "AMBIGUOUS_MATCH" => (replay.create, replay.link) = (counterpart.is_none(), counterpart),
                _ => {}
            }
            self.world
                .lock()
                .note(format!("replays {} {}: {} {:?}", failure.record, failure.code, failure.message, replay.keep));
            answered += self.ask(replay).await.map_or(0, |done| done.queued);
        }
        answered
    }
}
