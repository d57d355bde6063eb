//! One call, before it has a session.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use bytes::Bytes;
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{Reply, Wire};
use crate::profile::Carrier;
use crate::retry::{Cause, Fault, code};

type Name = Cow<'static, str>;

pub struct Session {
    pub token: SecretString,
    pub carrier: Carrier,
    /// What the paths of calls are appended to.
    pub base: Url,
    /// For every call that does not give its own.
    pub headers: Vec<(String, SecretString)>,
}

impl Session {
    pub fn anonymous(base: Url) -> Self {
        Self { token: SecretString::default(), carrier: Carrier::Nothing, base, headers: Vec::new() }
    }

    pub fn bearer(token: String, base: Url) -> Self {
        let carrier = Carrier::Header { name: "Authorization".into(), prefix: "Bearer ".into() };
        Self { token: token.into(), carrier, ..Self::anonymous(base) }
    }
}

/// Makes a body from the session's token.
type SignedBody = Box<dyn Fn(&str) -> String + Send + Sync>;

pub struct Call {
    pub(super) method: Method,
    pub(super) path: String,
    /// In place of the session's base and the path.
    url: Option<Url>,
    query: Vec<(Name, String)>,
    headers: Vec<(Name, Name)>,
    body: Option<Bytes>,
    signed_body: Option<SignedBody>,
    /// Empty for any 2xx.
    accepted: Vec<RangeInclusive<u16>>,
    pub(super) repeatable: bool,
}

impl Call {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        let (query, headers, accepted) = Default::default();
        Self {
            method,
            path: path.into(),
            url: None,
            query,
            headers,
            body: None,
            signed_body: None,
            accepted,
            repeatable: true,
        }
    }

    pub fn to(method: Method, url: Url) -> Self {
        Self { url: Some(url.clone()), ..Self::new(method, url.path()) }
    }

    /// Adds to the path one segment, which may hold any text.
    pub fn segment(mut self, text: &str) -> Self {
        self.path.push('/');
        self.path.extend(url::form_urlencoded::byte_serialize(text.as_bytes()).map(|part| part.replace('+', "%20")));
        self
    }

    pub fn query(mut self, name: impl Into<Name>, value: impl Into<String>) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }

    /// A later one replaces an earlier one of the same name.
    pub fn header(mut self, name: impl Into<Name>, value: impl Into<Name>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// JSON, unless a header says otherwise.
    pub fn json(self, body: impl Into<Bytes>) -> Self {
        Self { body: Some(body.into()), ..self }
    }

    pub fn signed_body(self, make: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self { signed_body: Some(Box::new(make)), ..self }
    }

    pub fn accepting(self, statuses: &[RangeInclusive<u16>]) -> Self {
        Self { accepted: statuses.to_vec(), ..self }
    }

    /// For a read that moves a cursor on the server: sent again, it could skip a page.
    pub fn unrepeatable(self) -> Self {
        Self { repeatable: false, ..self }
    }

    pub(super) fn accepts(&self, reply: &Reply) -> bool {
        if self.accepted.is_empty() {
            reply.is_success()
        } else {
            self.accepted.iter().any(|it| it.contains(&reply.status))
        }
    }

    pub fn request(&self, session: &Session, wire: &Wire) -> Result<RequestBuilder, Fault> {
        let token = session.token.expose_secret();
        let request = wire.request(self.method.clone(), self.whole_url(session)?)?.headers(self.all_headers(session)?);
        Ok(match (&self.signed_body, &self.body) {
            (Some(make), _) => request.body(make(token)),
            (None, Some(body)) => request.body(body.clone()),
            (None, None) if self.method == Method::POST => request.header(CONTENT_LENGTH, "0"),
            (None, None) => request,
        })
    }

    fn whole_url(&self, session: &Session) -> Result<Url, Fault> {
        let mut url = match &self.url {
            Some(url) => url.clone(),
            None if self.path.is_empty() => session.base.clone(),
            None => Url::parse(&format!("{}{}", session.base.as_str().trim_end_matches('/'), self.path))
                .map_err(Fault::malformed)?,
        };
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(&self.query);
        if let Carrier::Query(name) = &session.carrier {
            query.append_pair(name, session.token.expose_secret());
        }
        // Not every server reads `+` as a space.
        let parts = [url.query().unwrap_or_default().to_owned(), query.finish().replace('+', "%20")];
        let query = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        Ok(url)
    }

    fn all_headers(&self, session: &Session) -> Result<HeaderMap, Fault> {
        let mut headers = HeaderMap::new();
        let mut set = |name: &str, value: &str, is_secret: bool| {
            let unfit =
                || Fault::new(Cause::NotSent, code::NOT_CONNECTED, format!("the header {name} cannot hold its value"));
            let mut value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| unfit())?;
            value.set_sensitive(is_secret);
            headers.insert(HeaderName::try_from(name).map_err(|_| unfit())?, value);
            Ok::<_, Fault>(())
        };
        self.body.iter().try_for_each(|_| set("content-type", "application/json", false))?;
        session.headers.iter().try_for_each(|(name, value)| set(name, value.expose_secret(), true))?;
        self.headers.iter().try_for_each(|(name, value)| set(name, value, false))?;
        if let Carrier::Header { name, prefix } = &session.carrier {
            set(name, &format!("{prefix}{}", session.token.expose_secret()), true)?;
        }
        Ok(headers)
    }
}
