//! One page of a listing: its items, and all that it says of the next.

use bytes::Bytes;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;
use url::Url;

use super::document::{self, Word, is_raised, not_found, scalar};
use super::picker::{Harvest, Picker};
use super::walk::Make;
use crate::http::Reply;
use crate::profile::rest::{Listing, Location, Order, Paging, Pointer};
use crate::record::{Id, LONGEST_ID, Print, Text, read_stamp};
use crate::retry::Fault;
use crate::systems::json::Members;

/// The id, the stamp or number, the keyset's value and the tombstone come before what the caller wants.
const OWN_POINTERS: usize = 4;

pub struct SheetReader {
    listing: Listing,
    zone: TimeZone,
    picker: Picker,
    /// How many pointers each item has.
    stride: usize,
}

pub struct Item<'a> {
    pub id: Id,
    pub is_tombstone: bool,

    pub picked: &'a [Option<&'a RawValue>],
}

pub struct Sheet<T> {
    pub url: Url,
    pub body: Bytes,
    pub items: Vec<T>,
    /// With those that were skipped.
    pub count: usize,
    pub skipped: Option<Fault>,
    /// Of its ids and their stamps.
    pub print: Print,
    pub next: Option<Word>,
    /// A member that looks like a way to the next page, where the profile's finds none.
    pub stray_next: Option<Text>,
    pub more: Option<bool>,
    pub total: Option<u64>,
    pub token: Option<Word>,
    /// The first and the last of its stamps or numbers.
    pub span: Option<(i64, i64)>,
    pub is_ascending: bool,
    /// The highest of them that is not in the future, and its text.
    pub highest: Option<(i64, Text)>,
    pub last_key: Option<Word>,
    pub last_stamp: Option<Word>,
}

impl<T> Sheet<T> {
    pub fn empty(url: Url) -> Self {
        let (body, items, count, skipped, next, stray_next) = Default::default();
        let (more, total, token, span, highest, last_key, last_stamp) = Default::default();
        let (print, is_ascending) = (Print::BLANK, true);
        Self {
            url,
            body,
            items,
            count,
            skipped,
            print,
            next,
            stray_next,
            more,
            total,
            token,
            span,
            is_ascending,
            highest,
            last_key,
            last_stamp,
        }
    }
}

fn in_body(location: Option<&Location>) -> Option<&Pointer> {
    if let Some(Location::Body(pointer)) = location { Some(pointer) } else { None }
}

impl Listing {
    fn next_at(&self) -> Option<&Location> {
        if let Paging::Url(at) | Paging::Cursor(at) = &self.paging { Some(at) } else { None }
    }

    fn token_at(&self) -> Option<&Location> {
        if let Order::Token(at) = &self.order { Some(at) } else { None }
    }

    fn order_at(&self) -> Option<(&'static str, &Pointer)> {
        match &self.order {
            Order::Stamp { at, .. } => Some(("stamp", at)),
            Order::Sequence { at, .. } => Some(("sequence", at)),
            _ => None,
        }
    }
}

impl SheetReader {
    pub fn new(listing: &Listing, zone: &TimeZone, wanted: &[Option<Pointer>]) -> Self {
        let [next, token, total] = [listing.next_at(), listing.token_at(), listing.total.as_ref()].map(in_body);
        let key = if let Paging::Keyset(at) = &listing.paging { Some(at) } else { None };
        let own: [_; OWN_POINTERS] =
            [Some(&listing.id), listing.order_at().map(|it| it.1), key, listing.tombstone.as_ref().map(|it| &it.at)];
        let of_item = Picker::new(own.into_iter().chain(wanted.iter().map(Option::as_ref)));
        Self {
            picker: Picker::new([next, token, total, listing.more.as_ref().map(|it| &it.at)])
                .with_items(&listing.items, of_item),
            stride: OWN_POINTERS + wanted.len(),
            listing: listing.clone(),
            zone: zone.clone(),
        }
    }

    /// `latest` is the highest stamp that can be true.
    pub fn read<T>(&self, reply: &Reply, latest: i64, make: Make<'_, T>) -> Result<Sheet<T>, Fault> {
        let listing = &self.listing;
        let (body, text) =
            (|| document::parse(&reply.body).ok(), str::from_utf8(&reply.body).map_err(Fault::malformed)?);
        let Harvest { picked, items, is_misplaced } =
            self.picker.harvest(if reply.status == 204 { "{}" } else { text })?;
        let items = items.or_else(|| (reply.status == 204 || (listing.omits_empty && !is_misplaced)).then(Vec::new));
        let items = items.ok_or_else(|| not_found("items", &listing.items, body()))?;
        let word = |location: Option<&Location>, raw| match location? {
            Location::Header(name) if name.eq_ignore_ascii_case("link") => next_link(reply),
            Location::Body(_) => Word::of(raw),
            header => Word::at(header, reply, None),
        };
        let next =
            if listing.paging == Paging::Unstated { next_link(reply) } else { word(listing.next_at(), picked[0]) };
        let next = next.filter(|word| *word != Word("false".into(), true));
        // A Content-Range ends in the total.
        let total = word(listing.total.as_ref(), picked[2]).and_then(|it| it.0.rsplit('/').next()?.parse().ok());
        let is_guessing = matches!(listing.paging, Paging::Unstated | Paging::Url(_) | Paging::Cursor(_))
            && next.is_none()
            && picked[0].is_none()
            && listing.more.is_none()
            && !items.is_empty();
        let mut sheet = Sheet {
            body: reply.body.clone(),
            items: Vec::with_capacity(items.len() / self.stride),
            count: items.len() / self.stride,
            stray_next: (is_guessing && listing.token_at().is_none()).then(|| stray_next(body()?, 1)).flatten(),
            next,
            more: listing.more.as_ref().zip(picked[3]).map(|(flag, raw)| is_raised(flag, Some(raw))),
            total,
            token: word(listing.token_at(), picked[1]),
            ..Sheet::empty(reply.url.clone())
        };
        self.read_items(&items, latest, make, &mut sheet)?;
        Ok(sheet)
    }

    fn read_items<T>(
        &self,
        items: &[Option<&RawValue>],
        latest: i64,
        make: Make<'_, T>,
        sheet: &mut Sheet<T>,
    ) -> Result<(), Fault> {
        let (listing, mut has_order) = (&self.listing, false);
        let body = sheet.body.clone();
        let lacks =
            |key: &str, at: &Pointer| not_found(key, format_args!("{at} of an item"), document::parse(&body).ok());
        for (index, picked) in items.chunks(self.stride).enumerate() {
            let text = scalar(picked[1]);
            let value = text.as_ref().and_then(|text| match listing.order {
                Order::Stamp { .. } => read_stamp(text, &self.zone),
                _ => text.parse().ok(),
            });
            has_order |= value.is_some() || picked[1].is_some_and(|raw| raw.get() == "null");
            if let Some((value, text)) = value.zip(text) {
                let (first, last) = sheet.span.unwrap_or((value, value));
                (sheet.span, sheet.is_ascending) = (Some((first, value)), sheet.is_ascending && last <= value);
                let can_be_true = value <= latest || matches!(listing.order, Order::Sequence { .. });
                if can_be_true && sheet.highest.as_ref().is_none_or(|(highest, _)| *highest < value) {
                    sheet.highest = Some((value, text));
                }
            }
            if index + 1 == sheet.count {
                (sheet.last_key, sheet.last_stamp) = (Word::of(picked[2]), Word::of(picked[1]));
            }
            let Some(id) = scalar(picked[0]).filter(|id| id.len() <= LONGEST_ID) else {
                sheet.skipped.get_or_insert_with(|| lacks("id", &listing.id));
                continue;
            };
            sheet.print = sheet.print.then(id.as_bytes()).then(&value.unwrap_or(0).to_le_bytes());
            let is_tombstone = listing.tombstone.as_ref().is_some_and(|flag| is_raised(flag, picked[3]));
            match make(&Item { id, is_tombstone, picked: &picked[OWN_POINTERS..] }) {
                Ok(item) => sheet.items.push(item),
                Err(fault) => sheet.skipped = Some(fault),
            }
        }
        match (listing.order_at(), &sheet.skipped) {
            (_, Some(fault)) if sheet.items.is_empty() => Err(fault.clone()),
            (Some((key, at)), _) if !has_order && !items.is_empty() => Err(lacks(key, at)),
            _ => Ok(()),
        }
    }
}

/// The target of `rel="next"` in any `Link` header.
fn next_link(reply: &Reply) -> Option<Word> {
    let links = reply.headers.get_all("link").into_iter().filter_map(|value| value.to_str().ok());
    let mut links = links.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let is_next = |parameter: &str| {
        let relations = parameter.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"));
        relations.is_some_and(|(_, all)| all.split(['"', ' ', ',']).any(|it| it.eq_ignore_ascii_case("next")))
    };
    links.find(|(_, parameters)| parameters.split(';').any(is_next)).map(|(url, _)| Word::text(url))
}

fn stray_next(body: &RawValue, depth: usize) -> Option<Text> {
    let members: Members = serde_json::from_str(body.get()).ok()?;
    members.into_iter().find_map(|(name, raw)| {
        let is_next = name.to_lowercase().contains("next") && raw.get().starts_with('"') && raw.get().len() > 2;
        is_next.then_some(name).or_else(|| stray_next(raw, depth.checked_sub(1)?))
    })
}
