//! One request and its whole reply, or a fault that says whether the request can have arrived.

use std::error::Error;

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{DATE, HeaderMap, HeaderName, RETRY_AFTER};
use reqwest::{Method, RequestBuilder};
use url::Url;

use super::Route;
use crate::record::{Clock, Millis};
use crate::retry::{Cause, Fault, code};

const LARGEST_REPLY: usize = 64 << 20;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct Wire {
    route: Route,
    timeout: Duration,
    /// The server's latest `Date`, and when it arrived.
    date: Mutex<Option<(Millis, tokio::time::Instant)>>,
}

pub struct Reply {
    pub url: Url,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: bytes::Bytes,
}

impl Wire {
    pub fn new(route: Route, timeout: Duration) -> Self {
        Self { route, timeout, date: Mutex::default() }
    }

    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Fault> {
        Ok(self.route.client(&url)?.request(method, url).timeout(self.timeout))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Reply, Fault> {
        self.route.check_lease()?;
        let mut response = request.send().await.map_err(transport_fault)?;
        let headers = std::mem::take(response.headers_mut());
        let mut body = Vec::with_capacity(response.content_length().map_or(0, |length| length.min(1 << 22) as usize));
        while let Some(bytes) = response.chunk().await.map_err(transport_fault)? {
            if body.len() + bytes.len() > LARGEST_REPLY {
                let message = format!("the reply is over {} MiB", LARGEST_REPLY >> 20);
                return Err(Fault::new(Cause::Garbled, code::REPLY_TOO_LARGE, message));
            }
            body.extend_from_slice(&bytes);
        }
        Ok(Reply { url: response.url().clone(), status: response.status().as_u16(), headers, body: body.into() })
    }

    pub fn note_date(&self, reply: &Reply) {
        if let Some(date) = reply.date(DATE) {
            *self.date.lock() = Some((date, tokio::time::Instant::now()));
        }
    }

    /// The server's time, early by up to a second and a round trip, and never late.
    pub fn server_time(&self) -> Millis {
        self.date.lock().map_or_else(|| Clock::Wall.now(), |(date, at)| date + at.elapsed())
    }
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The fault of a refusal whose body says nothing that is understood.
    pub fn refusal(&self) -> Fault {
        let reason = reqwest::StatusCode::from_u16(self.status).ok().and_then(|status| status.canonical_reason());
        let message = format!("the server answered {} {}", self.status, reason.unwrap_or_default());
        let retry_after = self.header(RETRY_AFTER).and_then(|text| {
            let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            seconds.or_else(|| Some(self.date(RETRY_AFTER)?.since(self.date(DATE).unwrap_or(Clock::Wall.now()))))
        });
        Fault {
            status: Some(self.status),
            retry_after: retry_after.map(|wait| wait.min(LONGEST_RETRY_AFTER)),
            ..Fault::new(Cause::Refused, format!("HTTP_{}", self.status), message.trim_end())
        }
    }

    fn date(&self, name: HeaderName) -> Option<Millis> {
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(self.header(name)?).ok().map(Millis::from)
    }
}

fn transport_fault(error: reqwest::Error) -> Fault {
    let (cause, code) = match &error {
        error if error.is_connect() || error.is_builder() => (Cause::NotSent, code::NOT_CONNECTED),
        error if error.is_timeout() => (Cause::NoAnswer, code::TIMEOUT),
        _ => (Cause::NoAnswer, code::REPLY_LOST),
    };
    Fault::new(cause, code, describe(error))
}

/// With the host but not the URL, which can hold a query.
pub(super) fn describe(error: reqwest::Error) -> String {
    let host = error.url().map(|url| format!("{}: ", url.authority())).unwrap_or_default();
    let error = error.without_url();
    let innermost = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    format!("{host}{}", innermost.unwrap_or(&error))
}
