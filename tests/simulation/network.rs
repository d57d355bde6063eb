//! The systems as the engine meets them: slow, and failing in every way that the retry table names.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tandem_sync::profile::SideProfile;
use tandem_sync::record::{Column, Id, Kind, Millis, Operation, Presence, Record, Side, Sides, Write};
use tandem_sync::retry::{CallPolicy, Cause, Fault};
use tandem_sync::systems::{Feed, Object, Page, Spelling, System, Traits, Window, Written};
use tokio::time::sleep;

use crate::world::{FIELDS, Row, World};

const LONGEST_LEG: Duration = Duration::from_millis(80);
/// From the read of a target to the sending of its write: a few legs, and a commit.
const ROUND_TRIP: Duration = Duration::from_millis(600);
pub const LONGEST_STALL: Duration = Duration::from_secs(60);
const PAGE: usize = 3;

/// One life of the process. After its last step, nothing that it does ever returns.
pub struct Life {
    pub steps_left: AtomicI64,
}

impl Life {
    pub fn is_over(&self) -> bool {
        self.steps_left.load(Ordering::Relaxed) <= 0
    }

    pub async fn step(&self) {
        if self.steps_left.fetch_sub(1, Ordering::Relaxed) <= 1 {
            std::future::pending::<()>().await;
        }
    }
}

#[derive(Default)]
pub struct Weather {
    /// The chance that a call meets a fault.
    pub faults: f64,
    pub down_until: Sides<Millis>,
    /// Writes that are still on their way.
    pub stalled: usize,
}

#[derive(Clone)]
pub struct Remote {
    pub side: Side,
    pub world: Arc<Mutex<World>>,
    pub weather: Arc<Mutex<Weather>>,
    pub life: Arc<Life>,
    pub policy: CallPolicy,
    pub columns: Vec<Column>,
    /// If present, a "direct" read gives what the last poll did.
    pub polled: Option<Arc<Mutex<BTreeMap<Id, Record>>>>,
    pub cursors: Arc<Mutex<Vec<Vec<Record>>>>,
}

pub fn columns() -> Vec<Column> {
    FIELDS.iter().map(|name| Column::writable(*name, Kind::Text)).collect()
}

fn fault(cause: Cause, status: Option<u16>, code: &str) -> Fault {
    Fault { status, ..Fault::new(cause, code, "simulated") }
}

fn refusal() -> Fault {
    match fastrand::u8(..9) {
        0 => fault(Cause::NotSent, None, "NOT_CONNECTED"),
        1 => Fault { retry_after: Some(Duration::from_secs(3)), ..fault(Cause::Refused, Some(429), "HTTP_429") },
        2 => fault(Cause::Unavailable, Some(401), "INVALID_SESSION_ID"),
        3 => fault(Cause::Crowded, Some(403), "REQUEST_LIMIT_EXCEEDED"),
        4 => fault(Cause::Refused, Some(403), "HTTP_403"),
        5 => fault(Cause::Refused, Some(400), "JSON_PARSER_ERROR"),
        6 => fault(Cause::Locked, Some(500), "UNABLE_TO_LOCK_ROW"),
        _ => doubt(),
    }
}

fn doubt() -> Fault {
    match fastrand::u8(..3) {
        0 => fault(Cause::Refused, Some(503), "HTTP_503"),
        1 => fault(Cause::Garbled, None, "MALFORMED_REPLY"),
        _ => fault(Cause::NoAnswer, None, "REPLY_LOST"),
    }
}

async fn leg() {
    sleep(LONGEST_LEG.mul_f64(fastrand::f64())).await;
}

impl Remote {
    fn is_unlucky(&self) -> bool {
        fastrand::f64() < self.weather.lock().faults
    }

    fn outage(&self) -> Result<(), Fault> {
        let is_down = self.weather.lock().down_until[self.side] > self.world.lock().clock.now();
        if is_down { Err(fault(Cause::Refused, Some(503), "HTTP_503")) } else { Ok(()) }
    }

    /// A read's own retries are the HTTP client's, so here fewer of them fail.
    async fn ask<T>(&self, read: impl FnOnce(&World) -> T) -> Result<T, Fault> {
        self.life.step().await;
        leg().await;
        self.outage()?;
        let answer = read(&self.world.lock());
        leg().await;
        self.life.step().await;
        if self.is_unlucky() && fastrand::u8(..3) == 0 { Err(refusal()) } else { Ok(answer) }
    }

    fn shown(&self, world: &World, feed: Feed, window: Window) -> Vec<Record> {
        let (now, is_left) = (world.clock.now(), self.side == Side::Left);
        let in_window = |row: &Row| row.stamp >= window.from && window.to.is_none_or(|to| row.stamp < to);
        let mut records = Vec::new();
        for (id, versions) in &world.systems[self.side].versions {
            let mut visible = versions.iter().filter(|(from, _)| *from <= now).map(|(_, row)| row);
            if feed != Feed::Removals {
                let is_listed = |row: &&Row| !row.purged && (is_left || row.presence == Presence::Live);
                records.extend(
                    visible.next_back().filter(is_listed).filter(|row| in_window(row)).map(|row| row.record(id)),
                );
            } else {
                let removal = visible.rfind(|row| row.presence != Presence::Live && in_window(row));
                let said = |row: &Row| if is_left || row.purged { Presence::Deleted } else { Presence::Unseen };
                records.extend(removal.map(|row| Record::absent(id.into(), said(row))));
            }
        }
        records
    }

    fn current(&self, world: &World, id: &str) -> Record {
        let (rows, winner) = (&world.systems[self.side].rows, world.resolve(self.side, id));
        match &rows[&winner] {
            row if row.purged => Record::absent(id.into(), Presence::Unseen),
            _ if winner != id => Record::absent(id.into(), Presence::MergedInto(winner.into())),
            row => row.record(id),
        }
    }

    async fn deliver(self, writes: Vec<Write>, sent_at: Millis, stall: Duration) -> Vec<Result<Written, Fault>> {
        sleep(stall).await;
        leg().await;
        self.weather.lock().stalled -= usize::from(!stall.is_zero());
        let deliver = |write: &Write| {
            if self.is_unlucky() {
                let locked = fastrand::u8(..4) > 0;
                return Err(if locked {
                    fault(Cause::Locked, None, "UNABLE_TO_LOCK_ROW")
                } else {
                    fault(Cause::Refused, None, "REJECTED")
                });
            }
            let mut world = self.world.lock();
            // Nothing can stop an upsert that is still on its way from bringing back a record deleted meanwhile.
            let person = world.people[world.systems[self.side.other()].rows[write.key.as_str()].person];
            if write.operation == Operation::Create && !stall.is_zero() && !person.is_intact() {
                return Err(doubt());
            }
            let id =
                world.apply(self.side, write, sent_at - ROUND_TRIP).ok_or_else(|| fault(Cause::Gone, None, "GONE"))?;
            Ok(Id::from(id).into())
        };
        writes.iter().map(deliver).collect()
    }
}

#[async_trait]
impl System for Remote {
    fn policy(&self) -> &CallPolicy {
        &self.policy
    }

    fn time(&self) -> Millis {
        self.world.lock().time(self.side).whole_second()
    }

    async fn open(&self, _: &SideProfile, _: Spelling) -> Result<Arc<dyn Object>, Fault> {
        self.ask(|_| Arc::new(self.clone()) as Arc<dyn Object>).await
    }

    async fn probe(&self, _: &str) -> Result<(), Fault> {
        self.ask(|_| ()).await
    }
}

#[async_trait]
impl Object for Remote {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn traits(&self) -> Traits {
        let is_left = self.side == Side::Left;
        Traits {
            resumes: is_left,
            finds_in_bulk: is_left,
            removes_in_bulk: is_left,
            changes_show_deletes: is_left,
            ..Traits::BY_CLOCK
        }
    }

    async fn page(&self, feed: Feed, window: Window, position: Option<&str>) -> Result<Page, Fault> {
        let by_keyset = |world: &World| {
            let place = |record: &Record| format!("{:015} {}", record.stamp.0, record.id);
            let mut records = self.shown(world, feed, window);
            records.retain(|record| position.is_none_or(|after| *place(record) > *after));
            records.sort_by_key(place);
            records.truncate(PAGE);
            Page { next: records.get(PAGE - 1).map(place), records, ..Page::default() }
        };
        let by_cursor = |world: &World| {
            let mut cursors = self.cursors.lock();
            let number = position.map_or(cursors.len(), |number| number.parse().unwrap());
            if position.is_none() {
                cursors.push(self.shown(world, feed, window));
            }
            let size = cursors[number].len().min(PAGE);
            Page {
                records: cursors[number].drain(..size).collect(),
                next: (size > 0).then(|| number.to_string()),
                ..Page::default()
            }
        };
        let is_keyset = self.side == Side::Left && feed != Feed::Removals;
        let page = self.ask(|world| if is_keyset { by_keyset(world) } else { by_cursor(world) }).await?;
        if let Some(polled) = &self.polled {
            polled.lock().extend(page.records.iter().map(|record| (record.id.clone(), record.clone())));
        }
        Ok(page)
    }

    async fn read(&self, ids: &[Id]) -> Result<Vec<Record>, Fault> {
        let polled = |id: &Id| self.polled.as_ref()?.lock().get(id).filter(|record| record.is_live()).cloned();
        let records: Vec<Record> = self
            .ask(|world| ids.iter().map(|id| polled(id).unwrap_or_else(|| self.current(world, id))).collect())
            .await?;
        self.world.lock().note(format!("  reads {}", ids.join(" ")));
        Ok(records)
    }

    async fn find(&self, keys: &[Id]) -> Result<Vec<Option<Record>>, Fault> {
        let deleted_holder = |world: &World, key: &Id| {
            let mut rows = world.systems[self.side].rows.iter().filter(|_| self.side == Side::Left);
            rows.find(|(_, row)| !row.purged && row.keys.contains(key.as_str())).map(|(id, _)| id.clone())
        };
        let find = |world: &World, key: &Id| {
            Some(self.current(world, &world.holder(self.side, key).or_else(|| deleted_holder(world, key))?))
        };
        self.ask(|world| keys.iter().map(|key| find(world, key)).collect()).await
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<Result<Written, Fault>>, Fault> {
        self.life.step().await;
        let sent_at = self.world.lock().clock.now();
        let mishap = self.is_unlucky().then(|| fastrand::u8(..4));
        let summary: Vec<String> =
            writes.iter().map(|it| format!("{:?} {} for {}", it.operation, it.id, it.key)).collect();
        self.world.lock().note(format!("  sends {} (mishap {mishap:?})", summary.join(", ")));
        if let Err(fault) =
            self.outage().and_then(|()| if matches!(mishap, Some(0 | 1)) { Err(refusal()) } else { Ok(()) })
        {
            leg().await;
            return Err(fault);
        }
        let stalls = mishap == Some(2) && writes[0].operation <= Operation::Update;
        let stall = if stalls { LONGEST_STALL.mul_f64(fastrand::f64()) + LONGEST_LEG } else { Duration::ZERO };
        self.weather.lock().stalled += usize::from(stalls);
        // The server carries on, whatever becomes of its caller.
        let delivery = tokio::spawn(self.clone().deliver(writes.to_vec(), sent_at, stall));
        let results = tokio::time::timeout(self.policy.timeout, delivery).await;
        leg().await;
        self.life.step().await;
        match results {
            Err(_) => Err(fault(Cause::NoAnswer, None, "TIMEOUT")),
            Ok(_) if mishap == Some(3) => Err(doubt()),
            Ok(results) => Ok(results.unwrap()),
        }
    }
}
