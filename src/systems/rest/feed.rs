//! An object's records, its changes and its deletions, page by page.

use serde::{Deserialize, Serialize};

use super::Resource;
use super::document::{not_found, shape};
use super::fields::Fields;
use super::sheet::Item;
use super::walk::{Place, Walker};
use crate::profile::SideProfile;
use crate::profile::rest::{Listing, Order};
use crate::record::{Id, Presence, Record, Value};
use crate::retry::Fault;
use crate::systems::{Cursor, Feed, Page, schema_mismatch};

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
        let mut page = Page { records: self.completed(step.items).await?, skipped: step.skipped, ..Page::default() };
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
        let is_partial = walker.listing.ids_only || (self.lists_summaries && can_read);
        Listed {
            is_whole: !(is_doubtful
                || (is_partial && (record.is_live() || walker.listing.ids_only) && feed != Feed::Removals)),
            record,
        }
    }

    async fn completed(&self, items: Vec<Listed>) -> Result<Vec<Record>, Fault> {
        let mut ids: Vec<Id> = items.iter().filter(|it| !it.is_whole).map(|it| it.record.id.clone()).collect();
        ids.sort_unstable();
        ids.dedup();
        let read = self.by_ids(&ids).await?.into_iter().map(|record| Record { original: None, ..record });
        Ok(items.into_iter().filter(|it| it.is_whole).map(|it| it.record).chain(read).collect())
    }

    /// Holds the profile up to the first records, since the API has no schema to ask.
    pub(super) async fn inspect(&mut self, side: &SideProfile) -> Result<(), Fault> {
        let Some(list) = self.list.clone().filter(|_| side.reach.lists) else { return Ok(()) };
        let object = self.fields.object.clone();
        let look = |item: &Item| {
            let record = self.fields.record(item.id.clone(), item.picked);
            let has_stamp =
                object.stamp.is_none() || record.stamp.0 != 0 || item.picked[1].is_some_and(|it| it.get() == "null");
            Ok((record.is_live() && !item.is_tombstone)
                .then(|| (record.id, Fields::shown(item.picked), has_stamp, item.raw.to_owned())))
        };
        let sample: Vec<_> = list.first_page(&look).await?.into_iter().flatten().collect();
        let Some((id, listed, _, first)) = sample.first() else { return Ok(()) };
        let mut shown: Vec<bool> = (0..listed.len()).map(|column| sample.iter().any(|it| it.1[column])).collect();
        if let Some(at) = object.stamp.as_ref().filter(|_| !list.listing.ids_only && sample.iter().all(|it| !it.2)) {
            return Err(not_found("stamp", at, Some(first)));
        }
        if object.read.is_some() {
            let Some(read) = self.shown_by_read(id).await? else {
                let fix = "correct `read`, or set read = false if the API has no such call";
                return Err(schema_mismatch(format!(
                    "{} lists the record {id}, but `read` does not find it; {fix}",
                    side.object
                )));
            };
            self.lists_summaries = read.iter().zip(&shown).any(|(read, listed)| *read && !listed);
            shown = shown.into_iter().zip(read).map(|(listed, read)| listed || read).collect();
        }
        for &column in side.unwritten.iter().filter(|&&column| !shown[column] && !object.absent_is_blank) {
            let (name, fix) = (&side.columns[column], "if the API leaves out blank fields, set absent = \"blank\"");
            self.fields.columns[column].missing =
                Some(format!("no record of {} has {name}; {fix}. They are {}", side.object, shape(first)));
        }
        Ok(())
    }
}
