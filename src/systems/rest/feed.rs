//! An object's records, its changes and its deletions, page by page.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Resource;
use super::document::{not_found, shape};
use super::fields::Fields;
use super::read::Original;
use super::sheet::Item;
use super::walk::{Place, Walker};
use crate::profile::SideProfile;
use crate::profile::rest::{Listing, Order};
use crate::record::{Id, Presence, Record, Value};
use crate::retry::{Cause, Fault};
use crate::systems::{Cursor, Feed, Gap, Page, schema_mismatch};

/// With more than this in one page, it is not the records that are at fault.
const MOST_UNREAD: usize = 10;
/// How many of the first records a direct read is tried on.
const TRIED: usize = 3;

#[derive(Default, Serialize, Deserialize)]
struct Position {
    place: Option<Place>,
    /// Where a separate feed of changes stood before the history was read.
    tip: Option<Place>,
}

impl Position {
    fn text(place: Option<Place>, tip: Option<Place>) -> Option<String> {
        serde_json::to_string(&Self { place, tip }).ok()
    }
}

pub fn cursor(listing: Option<&Listing>) -> Cursor {
    match listing.map(|listing| &listing.order) {
        None => Cursor::Unpolled,
        Some(Order::None) => Cursor::Whole,
        Some(Order::Token(_)) => Cursor::Mark { sweeps: false },
        Some(_) => Cursor::Mark { sweeps: true },
    }
}

/// A listed item. One that is not `whole` says only that its record must be read.
struct Listed {
    record: Record,
    is_whole: bool,
    /// The columns that it does not show, if a direct read might.
    lacks: Vec<usize>,
}

impl Resource {
    pub(super) async fn list_page(&self, feed: Feed, position: Option<&str>) -> Result<Page, Fault> {
        let Position { place, mut tip } = position.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        if let Some(changes) = self.changes.as_ref().filter(|_| feed == Feed::History)
            && !tip.as_ref().is_some_and(|tip| changes.owns(tip) && tip.is_end())
        {
            tip = Some(changes.step(tip, false, &|_| Ok(())).await?.place);
            return Ok(Page { next: Position::text(None, tip), ..Page::default() });
        }
        let walker = match feed {
            Feed::History | Feed::All => &self.list,
            Feed::Changes if self.changes.is_some() => &self.changes,
            Feed::Changes => &self.list,
            Feed::Removals => &self.deletions,
        };
        let Some(walker) = walker else { return Ok(Page::default()) };
        let thorough = feed != Feed::All && !matches!(walker.listing.order, Order::None) || feed == Feed::History;
        let step = walker.step(place, thorough, &|item| Ok(self.listed(walker, feed, item))).await?;
        let mut page = Page { gap: step.skipped.map(Gap::Items), ..self.completed(step.items).await? };
        if step.place.is_end() {
            page.resume = Position::text(tip.or(Some(step.place)), None);
        } else {
            page.next = Position::text(Some(step.place), tip);
        }
        Ok(page)
    }

    fn listed(&self, walker: &Walker, feed: Feed, item: &Item) -> Listed {
        let mut record = self.fields.record(item.id.clone(), item.picked);
        let can_read = self.fields.object.read.is_some();
        // A live record may have a field of its own with the name that marks a tombstone.
        let is_doubtful = item.is_tombstone && can_read && !record.values.iter().all(Value::is_blank);
        if item.is_tombstone || feed == Feed::Removals {
            record.presence = Presence::Deleted;
        }
        let lacks = if can_read && *self.lists_summaries.lock() != Some(false) {
            Fields::unshown(item.picked)
        } else {
            Vec::new()
        };
        let is_event = walker.listing.ids_only && feed != Feed::Removals;
        Listed { is_whole: !(is_doubtful || is_event || (record.is_live() && !lacks.is_empty())), record, lacks }
    }

    async fn completed(&self, items: Vec<Listed>) -> Result<Page, Fault> {
        let (whole, partial): (Vec<Listed>, Vec<Listed>) = items.into_iter().partition(|it| it.is_whole);
        let mut page = Page { records: whole.into_iter().map(|it| it.record).collect(), ..Page::default() };
        let partial: BTreeMap<Id, Vec<usize>> = partial.into_iter().map(|it| (it.record.id, it.lacks)).collect();
        let mut groups = vec![partial.keys().cloned().collect::<Vec<Id>>()];
        // A record that cannot be read must not hold up the feed, so it is left to a transaction of its own.
        while let Some(mut ids) = groups.pop() {
            match self.by_ids(&ids).await {
                Ok(records) => {
                    for record in records {
                        self.learn_of_list(&partial[&record.id], &record);
                        page.records.push(Record { original: None, ..record });
                    }
                }
                Err(fault)
                    if page.unread.len() >= MOST_UNREAD
                        || fault.cause == Cause::Unavailable
                        || fault.is_throttling() =>
                {
                    return Err(fault);
                }
                Err(_) if ids.len() == 1 => page.unread.extend(ids),
                Err(_) => groups.extend([ids.split_off(ids.len() / 2), ids]),
            }
        }
        Ok(page)
    }

    /// `lacks` are the columns that the list left out of a record that has now been read.
    fn learn_of_list(&self, lacks: &[usize], record: &Record) {
        if let Some(original) = Original::of(record.original.as_deref()).filter(|_| !lacks.is_empty()) {
            let unshown = Fields::unshown(&self.fields.pick(original.json));
            let mut known = self.lists_summaries.lock();
            *known = Some(*known == Some(true) || lacks.iter().any(|column| !unshown.contains(column)));
        }
    }

    /// Holds the profile up to the first records, since the API has no schema to ask.
    pub(super) async fn inspect(&mut self, side: &SideProfile) -> Result<(), Fault> {
        let Some(list) = self.list.clone().filter(|_| side.reach.lists) else { return Ok(()) };
        let object = self.fields.object.clone();
        let records = Walker::sample(&self.rest, &list.listing, &object.time_zone).await?;
        let sample = records.iter().filter_map(|(id, raw)| {
            let picked = self.fields.pick(raw);
            let record = self.fields.record(id.clone(), &picked);
            let has_stamp = record.stamp.0 != 0 || picked[1].is_some_and(|it| it.get() == "null");
            record.is_live().then(|| (record.id, Fields::unshown(&picked), has_stamp, &**raw))
        });
        let sample: Vec<_> = sample.collect();
        let Some((_, unshown, _, first)) = sample.first() else { return Ok(()) };
        let mut unshown: Vec<usize> =
            unshown.iter().copied().filter(|column| sample.iter().all(|it| it.1.contains(column))).collect();
        if let Some(at) = object.stamp.as_ref().filter(|_| !list.listing.ids_only && sample.iter().all(|it| !it.2)) {
            return Err(not_found("stamp", at, Some(first)));
        }
        // One record that cannot be read says nothing of the rest, and is parked in its turn.
        let (tried, mut not_there) = (if object.read.is_some() { sample.len().min(TRIED) } else { 0 }, 0);
        for (id, lacks, ..) in sample.iter().take(tried) {
            let record = match self.by_ids(std::slice::from_ref(id)).await {
                Ok(mut records) => records.pop().unwrap_or_default(),
                Err(fault) if matches!(fault.cause, Cause::Unexpected | Cause::Unavailable) => return Err(fault),
                Err(_) => continue,
            };
            let Some(original) = Original::of(record.original.as_deref()) else {
                not_there += 1;
                continue;
            };
            self.learn_of_list(lacks, &record);
            unshown.retain(|column| Fields::unshown(&self.fields.pick(original.json)).contains(column));
            break;
        }
        if tried > 0 && not_there == tried {
            let (id, fix) = (&sample[0].0, "correct `read`, or set read = false if the API has no such call");
            return Err(schema_mismatch(format!(
                "{} lists the record {id}, but `read` does not find it; {fix}",
                side.object
            )));
        }
        for &column in side.unwritten.iter().filter(|column| unshown.contains(column) && !object.absent_is_blank) {
            let (name, fix) = (&side.columns[column], "if the API leaves out blank fields, set absent = \"blank\"");
            self.fields.columns[column].missing =
                Some(format!("no record of {} has {name}; {fix}. They are {}", side.object, shape(first)));
        }
        Ok(())
    }
}
