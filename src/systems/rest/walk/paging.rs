//! What follows a page. Only the API's own word, or a page with nothing new, is the end.

use std::sync::atomic::Ordering;

use super::{Turn, Walker};
use crate::profile::rest::{Location, Order, Paging, Slot};
use crate::record::{Clock, Print, StampFormat};
use crate::retry::{Cause, Fault, code};
use crate::systems::rest::mark::Mark;
use crate::systems::rest::sheet::Sheet;

/// Fewer records than this with one stamp are not taken for a page that was cut short.
const SUSPICIOUS_TIES: usize = 10;

impl Walker {
    /// None at the end.
    pub(super) async fn next_turn<T>(&self, sheet: &Sheet<T>, mark: &Mark, turn: &Turn) -> Result<Option<Turn>, Fault> {
        let mut next = Turn {
            made: Clock::Wall.now(),
            pages: turn.pages + 1,
            items: turn.items + sheet.count as u64,
            url: None,
            ..turn.clone()
        };
        // Other ways of paging filter the list, so that its total may be of what is left.
        let counted = if self.shifts() { next.items } else { sheet.count as u64 };
        if sheet.more == Some(false) || sheet.total.is_some_and(|total| counted >= total) {
            return Ok(None);
        }
        self.next_was_seen.fetch_or(sheet.next.is_some(), Ordering::Relaxed);
        match (&self.listing.paging, &sheet.next) {
            (Paging::Url(_) | Paging::Unstated, Some(url)) => {
                next.url = Some(self.rest.own_url(&url.0, Some(&sheet.url))?.into())
            }
            (Paging::Cursor(_), cursor @ Some(_)) if sheet.count > 0 || *cursor != turn.cursor => {
                next.cursor = cursor.clone()
            }
            (Paging::Url(at) | Paging::Cursor(at), _) => return self.confirm_end(sheet, mark, at).await.map(|()| None),
            _ if sheet.count == 0 => return Ok(None),
            (Paging::Unstated, None) if turn.url.is_some() => return Ok(None),
            (Paging::Unstated, None) => return self.by_since(sheet, mark, turn, next).await,
            (Paging::Keyset(at), _) => {
                next.cursor = Some(sheet.last_key.clone().ok_or_else(|| sheet.lacks("after", at))?);
                next.after_stamp = sheet.last_stamp.clone();
            }
            (Paging::Offset | Paging::Pages { .. }, _) => {}
        }
        Ok(Some(next))
    }

    /// A last page and a mistyped `next` look alike, until the API is made to show a page that is not its last.
    async fn confirm_end<T>(&self, sheet: &Sheet<T>, mark: &Mark, at: &Location) -> Result<(), Fault> {
        if sheet.more == Some(true) {
            return Err(sheet.lacks("next", at));
        } else if sheet.count < 2 || self.next_was_seen.load(Ordering::Relaxed) {
            return Ok(());
        } else if !self.listing.request.uses(Slot::Limit) {
            return sheet.stray_next.as_ref().map_or(Ok(()), |_| Err(sheet.lacks("next", at)));
        }
        let first = self.fetch(self.call(mark, &Turn::default(), 1)?, &|_| Ok(())).await?;
        self.next_was_seen.store(first.next.is_some() || first.count > 1, Ordering::Relaxed);
        if first.count == 1 && first.next.is_none() { Err(first.lacks("next", at)) } else { Ok(()) }
    }

    /// With no paging of its own, a listing that is in order goes on from its last item.
    async fn by_since<T>(
        &self,
        sheet: &Sheet<T>,
        mark: &Mark,
        turn: &Turn,
        mut next: Turn,
    ) -> Result<Option<Turn>, Fault> {
        let is_full = self.listing.request.uses(Slot::Limit) && sheet.count >= self.listing.page_size;
        let is_cut = is_full || sheet.more == Some(true) || (sheet.total.is_some() && sheet.span.is_none());
        let stuck = |why: &str| {
            let message = format!("{why}; say how the list pages. Its replies are {}", sheet.shape());
            Err(Fault::new(Cause::Unexpected, code::CURSOR_STUCK, message))
        };
        let (asked, step) = match (&self.listing.order, sheet.span) {
            (Order::Token(_), _) if sheet.token.is_some() && sheet.token != mark.token => return Ok(Some(next)),
            (Order::Token(_), _) if sheet.token.is_some() => {
                return stuck("a page has records, but its `sync_token` has not moved");
            }
            (Order::Stamp { .. }, Some(_)) => (turn.from, 0),
            (Order::Sequence { overlap, .. }, Some(_)) => (turn.from, i64::from(*overlap == 0)),
            _ if is_cut || sheet.stray_next.is_some() => {
                return stuck("there is more than this page, and no way to ask for it");
            }
            _ => return Ok(None),
        };
        let (first, last) = sheet.span.unwrap_or_default();
        if !sheet.is_ascending {
            let is_cut = is_cut || sheet.stray_next.is_some();
            return if is_cut {
                stuck("a full page is not in ascending order, so {since} cannot move on")
            } else {
                Ok(None)
            };
        }
        if asked.is_none_or(|asked| last.saturating_add(step) > asked)
            && mark.highest.is_some() | sheet.highest.is_some()
        {
            next.from = Some(last.saturating_add(step));
            return Ok(Some(next));
        }
        if is_cut || (first == last && sheet.count >= SUSPICIOUS_TIES && self.has_later(mark, last).await?) {
            return stuck("a whole page does not move {since}: its records share one value, or the API ignores it");
        }
        Ok(None)
    }

    async fn has_later(&self, mark: &Mark, value: i64) -> Result<bool, Fault> {
        let grain = mark.highest.as_ref().and_then(|it| it.format.as_ref()).map_or(1, StampFormat::grain);
        let beyond = Turn { from: Some(value.saturating_add(grain + 1)), ..Turn::default() };
        let sheet = self.fetch(self.call(mark, &beyond, 1)?, &|_| Ok(())).await?;
        Ok(sheet.span.is_some_and(|(_, last)| last > value))
    }

    pub(super) fn unless_looping<T>(&self, sheet: &Sheet<T>, turn: &Turn, next: Turn) -> Result<Turn, Fault> {
        let way = || Print::of(format!("{:?}{:?}", next.url, next.cursor).as_bytes());
        let print = if sheet.count == 0 {
            way()
        } else {
            sheet.token.iter().fold(sheet.print, |print, token| print.then(token.0.as_bytes()))
        };
        if [turn.prints.0, turn.prints.1].contains(&print)
            || (sheet.count == 0 && next.pages - turn.items.min(next.pages) > 10_000)
        {
            let message = format!(
                "page {} repeats an earlier one, so the API may not know the paging that it was asked for. Its replies are {}",
                next.pages,
                sheet.shape()
            );
            return Err(Fault::new(Cause::Unexpected, code::PAGE_LOOP, message));
        }
        Ok(Turn { prints: (print, if next.pages.is_power_of_two() { print } else { turn.prints.1 }), ..next })
    }
}
