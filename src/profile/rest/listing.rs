//! The operations that give pages of items: `list`, `changes`, `deletions` and `answers.pull`.

use std::num::NonZeroU32;
use std::time::Duration;

use figment::value::Value;
use reqwest::Method;

use super::request::with_request;
use super::{Defaults, Flag, Location, Pointer, Request, Slot};
use crate::profile::ProfileError;
use crate::profile::diagnose::Place;
use crate::profile::units::{Scalar, Span};
use crate::record::StampFormat;

const SLOTS: [Slot; 7] =
    [Slot::Since, Slot::Limit, Slot::Offset, Slot::Page, Slot::After, Slot::AfterStamp, Slot::Cursor];

const LARGEST_PAGE: u32 = 100_000;

#[derive(Clone, Debug)]
pub struct Listing {
    pub request: Request,
    pub items: Pointer,
    pub omits_empty: bool,
    /// Where each item holds its record.
    pub record: Pointer,
    /// In an item.
    pub id: Pointer,
    pub ids_only: bool,
    pub tombstone: Option<Flag>,
    pub page_size: usize,
    pub paging: Paging,
    pub more: Option<Flag>,
    pub total: Option<Location>,
    pub order: Order,
    /// What `{since}` is in a read from the beginning. With none, whatever holds it is left out.
    pub start: Option<Scalar>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Paging {
    /// By a `Link` header if one comes, and else by moving `{since}`.
    Unstated,
    Url(Location),
    Cursor(Location),
    Keyset(Pointer),
    Offset,
    Pages {
        first: u64,
    },
}

/// What `{since}` stands for.
#[derive(Clone, Debug)]
pub enum Order {
    /// There is none, so every read is of everything.
    None,
    Stamp {
        at: Pointer,
        format: Option<StampFormat>,
        inclusive: bool,
        overlap: Duration,
    },
    Sequence {
        at: Pointer,
        inclusive: bool,
        overlap: u32,
    },
    Token(Location),
}

with_request! {
    struct RawListing {
        items: Option<Pointer>,
        omits_empty: bool,
        record: Option<Pointer>,
        id: Option<Pointer>,
        ids_only: Option<bool>,
        tombstone: Option<Flag>,
        page_size: Option<NonZeroU32>,
        next: Option<Location>,
        after: Option<Pointer>,
        first_page: Option<u32>,
        more: Option<Flag>,
        total: Option<Location>,
        stamp: Option<Pointer>,
        sequence: Option<Pointer>,
        sync_token: Option<Location>,
        format: Option<String>,
        inclusive: bool,
        #[schemars(with = "Option<serde_json::Value>")]
        overlap: Option<Value>,
        start: Option<Scalar>,
    }
}

impl RawListing {
    pub fn validate(mut self, defaults: &Defaults, place: &Place) -> Result<Listing, ProfileError> {
        let request = self.take_request().validate(Method::GET, &defaults.path, &SLOTS, place)?;
        let record = self.record.take().unwrap_or_default();
        let inside = |pointer: &Pointer| Pointer([&record.0[..], &pointer.0].concat());
        let id = self.id.take().unwrap_or_else(|| inside(&defaults.id));
        let page_size = self.page_size.map_or(100, NonZeroU32::get);
        if page_size > LARGEST_PAGE {
            return Err(place.at("page_size").error(format!("the most allowed is {LARGEST_PAGE}")));
        }
        let paging = self.paging(&request, &id, place)?;
        let order = self.order(&request, defaults.stamp.as_ref().map(inside), defaults.overlap, place)?;
        if request.uses(Slot::AfterStamp) && !(request.uses(Slot::After) && matches!(order, Order::Stamp { .. })) {
            return Err(place.error("{after_stamp} goes with {after}, in a list that has a `stamp`"));
        }
        Ok(Listing {
            items: self.items.unwrap_or_else(|| defaults.envelope.clone()),
            omits_empty: self.omits_empty,
            ids_only: self.ids_only.unwrap_or(false),
            tombstone: self.tombstone,
            page_size: page_size as usize,
            more: self.more,
            total: self.total,
            start: self.start,
            request,
            record,
            id,
            paging,
            order,
        })
    }

    fn paging(&mut self, request: &Request, id: &Pointer, place: &Place) -> Result<Paging, ProfileError> {
        let used: Vec<Slot> =
            [Slot::Cursor, Slot::After, Slot::Offset, Slot::Page].into_iter().filter(|it| request.uses(*it)).collect();
        let idle = [
            ("after", self.after.is_some() && !used.contains(&Slot::After)),
            ("first_page", self.first_page.is_some() && !used.contains(&Slot::Page)),
            ("next", self.next.is_some() && used.iter().any(|slot| *slot != Slot::Cursor)),
        ];
        place.refuse(&idle, "this way of paging")?;
        Ok(match used[..] {
            [] => self.next.take().map_or(Paging::Unstated, Paging::Url),
            [Slot::Cursor] => Paging::Cursor(place.required("next", self.next.take())?),
            [Slot::After] => Paging::Keyset(self.after.take().unwrap_or_else(|| id.clone())),
            [Slot::Offset] => Paging::Offset,
            [_] => Paging::Pages { first: self.first_page.unwrap_or(1).into() },
            _ => return Err(place.error("page by one of {cursor}, {after}, {offset} and {page}")),
        })
    }

    fn order(
        &mut self,
        request: &Request,
        stamp: Option<Pointer>,
        usual_overlap: Duration,
        place: &Place,
    ) -> Result<Order, ProfileError> {
        let (inclusive, overlap) = (self.inclusive, self.overlap.take());
        let wrong_overlap = |why: &str| place.at("overlap").error(why);
        let timed = [("format", self.format.is_some()), ("stamp", self.stamp.is_some())];
        let ordered = [("inclusive", inclusive), ("overlap", overlap.is_some()), ("sequence", self.sequence.is_some())];
        if let Some(token) = self.sync_token.take() {
            place.refuse(&[&timed[..], &ordered].concat(), "a list with a `sync_token`")?;
            return Ok(Order::Token(token));
        }
        if !request.uses(Slot::Since) && !request.uses(Slot::AfterStamp) {
            let keys = [&timed[..], &ordered, &[("start", self.start.is_some())]].concat();
            return place.refuse(&keys, "a list with no {since} in its call").map(|()| Order::None);
        }
        if let Some(at) = self.sequence.take() {
            place.refuse(&timed, "a list with a `sequence`")?;
            let overlap = overlap.map_or(Some(0), |given| u32::try_from(given.to_i128()?).ok());
            let overlap = overlap.ok_or_else(|| wrong_overlap("expected a count of sequence numbers"))?;
            return Ok(Order::Sequence { at, inclusive, overlap });
        }
        let at = self.stamp.take().or(stamp);
        let format = self.format.as_deref().map(StampFormat::named).transpose();
        Ok(Order::Stamp {
            at: at.ok_or_else(|| place.error("{since} needs a `stamp`, a `sequence` or a `sync_token`"))?,
            format: format.map_err(|why| place.at("format").error(why))?,
            inclusive,
            overlap: overlap.map(Span::try_from).transpose().map_err(wrong_overlap)?.map_or(usual_overlap, |it| it.0),
        })
    }
}
