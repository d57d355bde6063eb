//! Reading a listing page by page, from the mark that its last reading left.

mod paging;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Rest;
use super::calls::{self, Filling};
use super::document::{self, Word};
use super::mark::Mark;
use super::sheet::{Item, Sheet, SheetReader};
use crate::http::{Call, Reply};
use crate::profile::rest::{Listing, Order, Paging, Pointer, Slot};
use crate::record::{Clock, Id, Millis, Print, StampFormat};
use crate::retry::Fault;

/// A page's link or cursor that is refused after this long may simply have expired.
const TURN_LIFE: Duration = Duration::from_secs(30);
const SAMPLED: usize = 100;
const CLOCK_SLACK: Duration = Duration::from_secs(60);

pub struct Walker {
    rest: Rest,
    pub listing: Listing,
    reader: SheetReader,
    zone: TimeZone,
    /// Tells its places from those of another listing, or of an earlier profile.
    name: Print,
    next_was_seen: AtomicBool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    of: Print,
    mark: Mark,
    /// None between readings.
    turn: Option<Turn>,
}

/// The next page of a reading.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Turn {
    began: Millis,
    made: Millis,
    pages: u64,
    items: u64,
    url: Option<String>,
    cursor: Option<Word>,
    after_stamp: Option<Word>,
    /// Where `{since}` has been moved to, in a listing that pages by it.
    from: Option<i64>,
    /// Of the last page, and of an earlier one: together they show a loop of any length.
    prints: (Print, Print),
    is_repeat: bool,
}

pub struct Step<T> {
    pub items: Vec<T>,
    pub place: Place,
    /// Why some items were left out.
    pub skipped: Option<Fault>,
}

impl Place {
    pub fn is_end(&self) -> bool {
        self.turn.is_none()
    }
}

/// Makes something of an item.
pub type Make<'m, T> = &'m (dyn Fn(&Item) -> Result<T, Fault> + Sync);

impl Walker {
    /// `wanted` are picked out of each item.
    pub fn new(rest: &Rest, key: &str, listing: &Listing, zone: &TimeZone, wanted: &[Option<Pointer>]) -> Arc<Self> {
        let order = match &listing.order {
            Order::None => String::new(),
            Order::Stamp { at, .. } => format!("stamp {at}"),
            Order::Sequence { at, .. } => format!("sequence {at}"),
            Order::Token(at) => format!("token {at}"),
        };
        Arc::new(Self {
            rest: rest.clone(),
            reader: SheetReader::new(listing, zone, wanted),
            listing: listing.clone(),
            zone: zone.clone(),
            name: Print::of(key.as_bytes()).then(order.as_bytes()),
            next_was_seen: AtomicBool::new(false),
        })
    }

    pub fn owns(&self, place: &Place) -> bool {
        place.of == self.name
    }

    /// The call for the first `limit` items.
    pub fn first_call(&self, limit: usize) -> Result<Call, Fault> {
        self.call(&Mark::default(), &Turn::default(), limit)
    }

    /// The first records, tombstones aside.
    pub async fn sample(rest: &Rest, list: &Listing, zone: &TimeZone) -> Result<Vec<(Id, Box<RawValue>)>, Fault> {
        let walker = Self::new(rest, "list", list, zone, &[Some(list.record.clone())]);
        let keep = |item: &Item| {
            Ok((!item.is_tombstone).then(|| (item.id.clone(), item.picked[0].unwrap_or(RawValue::NULL).to_owned())))
        };
        Ok(walker
            .fetch(walker.first_call(list.page_size.min(SAMPLED))?, &keep)
            .await?
            .items
            .into_iter()
            .flatten()
            .collect())
    }

    /// A reading that is `thorough` goes twice over pages that shift when a record moves.
    pub async fn step<T>(&self, place: Option<Place>, thorough: bool, make: Make<'_, T>) -> Result<Step<T>, Fault> {
        let Place { mut mark, turn, .. } = place.filter(|place| self.owns(place)).unwrap_or_default();
        let now = Clock::Wall.now();
        let (start, is_mid) = (Turn { began: now, made: now, ..Turn::default() }, turn.is_some());
        let turn = turn.unwrap_or(start.clone());
        let again =
            |mark| Step { items: Vec::new(), place: Place { of: self.name, mark, turn: Some(start) }, skipped: None };
        let sheet = match self.fetch(self.call(&mark, &turn, self.listing.page_size)?, make).await {
            Err(fault) if fault.status == Some(410) && mark.token.is_some() => {
                tracing::warn!("the sync token has expired, so the feed is read from its start");
                return Ok(again(Mark::default()));
            }
            // Some APIs refuse a page past the last. The first must still be there.
            Err(fault) if turn.pages > 0 && self.shifts() && matches!(fault.status, Some(404 | 416)) => {
                let first = self.fetch(self.first_call(1)?, &|_| Ok(())).await?;
                Sheet::empty(first.url)
            }
            Err(fault) if is_mid && matches!(fault.status, Some(400..=422)) && now.since(turn.made) > TURN_LIFE => {
                return Ok(again(mark));
            }
            sheet => sheet?,
        };
        let next = self.next_turn(&sheet, &mark, &turn).await?;
        self.note(&sheet, &mut mark, next.is_none())?;
        let next = match next {
            Some(next) => Some(self.unless_looping(&sheet, &turn, next)?),
            None if thorough
                && !turn.is_repeat
                && self.shifts()
                && (turn.pages + u64::from(sheet.count > 0) > 1 || turn.items >= self.listing.page_size as u64) =>
            {
                Some(Turn { began: turn.began, made: now, is_repeat: true, ..Turn::default() })
            }
            None => None,
        };
        match (&next, &self.listing.order) {
            (None, Order::Stamp { overlap, .. }) => mark.pass_stamps(turn.began, *overlap),
            (None, Order::Sequence { overlap, .. }) => mark.pass_numbers(turn.began, *overlap),
            _ => {}
        }
        Ok(Step { items: sheet.items, place: Place { of: self.name, mark, turn: next }, skipped: sheet.skipped })
    }

    fn shifts(&self) -> bool {
        matches!(self.listing.paging, Paging::Offset | Paging::Pages { .. })
    }

    async fn fetch<T>(&self, call: Call, make: Make<'_, T>) -> Result<Sheet<T>, Fault> {
        // A stamp from the future would carry the mark past changes that have yet to be made.
        let latest = || (self.rest.client.server_time() + CLOCK_SLACK).0.saturating_mul(1000);
        self.rest.client.read_reply(call, |reply: &Reply| self.reader.read(reply, latest(), make)).await
    }

    fn call(&self, mark: &Mark, turn: &Turn, limit: usize) -> Result<Call, Fault> {
        let Listing { request, paging, .. } = &self.listing;
        let since = || self.since(mark, turn.from.or(mark.from));
        let fill = |slot| {
            Some(Filling::Word(match (slot, paging) {
                (Slot::Since, _) => since()?,
                (Slot::AfterStamp, _) => turn.after_stamp.clone().or_else(since)?,
                (Slot::Limit, _) => Word::number(limit),
                (Slot::Offset, _) => Word::number(turn.items),
                (Slot::Page, Paging::Pages { first }) => Word::number(first + turn.pages),
                _ => turn.cursor.clone()?,
            }))
        };
        // A token that has no place in the call is itself the URL to ask.
        let token_url = mark.token.as_ref().filter(|_| !request.uses(Slot::Since)).map(|token| token.0.as_str());
        match turn.url.as_deref().or(token_url) {
            Some(url) => {
                calls::with_headers(Call::to(request.method.clone(), self.rest.own_url(url, None)?), request, &fill)
            }
            None => calls::call(request, &fill),
        }
    }

    /// Unless the API is known to include it, the value just before `from` is asked for.
    fn since(&self, mark: &Mark, from: Option<i64>) -> Option<Word> {
        let asked = match &self.listing.order {
            Order::Stamp { format, inclusive, .. } => from.and_then(|from| {
                let format = format.as_ref().or(mark.highest.as_ref()?.format.as_ref())?;
                let text = format.spell(from.saturating_sub((!inclusive).into()), &self.zone);
                Some(Word(text.into(), matches!(format, StampFormat::Unix(_))))
            }),
            Order::Sequence { inclusive, .. } => {
                from.map(|from| Word::number(from.saturating_sub((!inclusive).into()).max(0)))
            }
            _ => mark.token.clone(),
        };
        asked.or_else(|| self.listing.start.as_ref().map(|start| Word(start.0.as_str().into(), start.1)))
    }

    fn note<T>(&self, sheet: &Sheet<T>, mark: &mut Mark, is_end: bool) -> Result<(), Fault> {
        if let Some((value, text)) = &sheet.highest {
            let is_stamp = matches!(self.listing.order, Order::Stamp { .. });
            mark.see(*value, || is_stamp.then(|| StampFormat::of(text)), Clock::Wall.now());
        }
        // Until a reading's end, its other pages rest on the token that it began with.
        let Order::Token(at) = &self.listing.order else { return Ok(()) };
        match &sheet.token {
            Some(token) if !self.listing.request.uses(Slot::Since) && is_end => {
                mark.token = Some(Word::text(self.rest.own_url(&token.0, Some(&sheet.url))?.as_str()));
            }
            Some(token) if is_end || (self.listing.paging == Paging::Unstated && sheet.next.is_none()) => {
                mark.token = Some(token.clone())
            }
            None if is_end && sheet.count > 0 => return Err(sheet.lacks("sync_token", at)),
            _ => {}
        }
        Ok(())
    }
}

impl<T> Sheet<T> {
    fn shape(&self) -> String {
        document::parse(&self.body).map(document::shape).unwrap_or_default()
    }

    fn lacks(&self, key: &str, at: impl std::fmt::Display) -> Fault {
        let body: Option<&RawValue> = document::parse(&self.body).ok();
        document::not_found(key, at, body)
    }
}
