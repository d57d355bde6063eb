//! What both sandboxes share: a loopback server, tokens, and the means to make calls go wrong.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, Uri, header};
use axum::response::Response;
use axum::serve::ListenerExt;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::task::JoinSet;

const LARGEST_BODY: usize = 50 << 20;

pub struct Request {
    pub method: Method,
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Of the URL and the headers.
    pub head_size: usize,
    pub is_write: bool,
}

pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

/// Something that goes wrong with one call.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    /// Answered with this status and a page of HTML, and not carried out.
    Refuse(u16),
    /// Carried out, and then hung up on.
    LoseReply,
    /// Carried out this much later, whether or not the caller is still there.
    Stall(Duration),
    /// Every token dies just before it.
    ExpireTokens,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub calls: u64,
    pub write_calls: u64,
    pub logins: u64,
    pub refused: u64,
    pub replies_lost: u64,
}

#[derive(Default)]
pub struct Tokens {
    live: HashSet<String>,
    issued: u64,
}

pub trait Service: Send + 'static {
    const GZIPS: bool;

    fn is_write(method: &Method, path: &str) -> bool;

    fn answer(&mut self, request: &Request, tokens: &mut Tokens, own_url: &str) -> Answer;
}

type Weather = Box<dyn FnMut(&Request) -> Option<Mishap> + Send>;

struct Inner<S> {
    service: S,
    url: String,
    tokens: Tokens,
    latency: Duration,
    weather: Option<Weather>,
    traffic: Traffic,
}

/// It serves until it is dropped.
pub struct Sandbox<S> {
    pub url: String,
    inner: Arc<Mutex<Inner<S>>>,
    _server: JoinSet<io::Result<()>>,
}

impl Tokens {
    pub fn issue(&mut self) -> String {
        self.issued += 1;
        let token = format!("token-{:016x}{:016x}", fastrand::u64(..), self.issued);
        self.live.insert(token.clone());
        token
    }

    pub fn any_live(&self) -> Option<String> {
        self.live.iter().next().cloned()
    }

    pub fn is_live(&self, token: &str) -> bool {
        self.live.contains(token)
    }
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn bearer(&self) -> &str {
        self.header("authorization").strip_prefix("Bearer ").unwrap_or_default()
    }

    pub fn param(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn form(&self) -> HashMap<String, String> {
        url::form_urlencoded::parse(&self.body).into_owned().collect()
    }
}

impl Answer {
    pub fn json(status: u16, body: impl ToString) -> Self {
        Self::typed(status, "application/json;charset=UTF-8", body.to_string())
    }

    pub fn typed(status: u16, content_type: &str, body: String) -> Self {
        Self { status, headers: vec![("content-type", content_type.into())], body }
    }

    pub fn html(status: u16, text: &str) -> Self {
        Self::typed(status, "text/html", format!("<html><body>{text}</body></html>"))
    }
}

impl<S: Service> Sandbox<S> {
    pub async fn start(service: S) -> io::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let (tokens, traffic) = Default::default();
        let inner = Inner { service, url: url.clone(), tokens, latency: Duration::ZERO, weather: None, traffic };
        let inner = Arc::new(Mutex::new(inner));
        let router = axum::Router::new().fallback(serve::<S>).layer(DefaultBodyLimit::max(LARGEST_BODY));
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = JoinSet::from_iter([axum::serve(listener, router.with_state(inner.clone())).into_future()]);
        Ok(Self { url, inner, _server: server })
    }

    /// No call is answered while this is held.
    pub fn lock(&self) -> MappedMutexGuard<'_, S> {
        MutexGuard::map(self.inner.lock(), |inner| &mut inner.service)
    }

    pub fn traffic(&self) -> Traffic {
        let inner = self.inner.lock();
        Traffic { logins: inner.tokens.issued, ..inner.traffic }
    }

    pub fn set_latency(&self, latency: Duration) {
        self.inner.lock().latency = latency;
    }

    /// `weather` is asked about each call but logins.
    pub fn set_weather(&self, weather: impl FnMut(&Request) -> Option<Mishap> + Send + 'static) {
        self.inner.lock().weather = Some(Box::new(weather));
    }

    pub fn expire_tokens(&self) {
        self.inner.lock().tokens.live.clear();
    }
}

async fn serve<S: Service>(
    State(inner): State<Arc<Mutex<Inner<S>>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut request = Request {
        is_write: S::is_write(&method, uri.path()),
        method,
        path: uri.path().trim_end_matches('/').into(),
        query: url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
        head_size: uri.to_string().len()
            + headers.iter().map(|(name, it)| name.as_str().len() + it.len()).sum::<usize>(),
        headers,
        body: Vec::new(),
    };
    if request.header("content-encoding") != "gzip"
        || !S::GZIPS
        || GzDecoder::new(&body[..]).read_to_end(&mut request.body).is_err()
    {
        request.body = body.into();
    }
    let gzip = S::GZIPS && request.header("accept-encoding").contains("gzip");
    // Its own task, since a real server carries on when its caller hangs up.
    let answer =
        tokio::spawn(carry_out(inner, request)).await.unwrap_or_else(|_| Some(Answer::html(500, "Internal error")));
    let Some(answer) = answer else {
        return Response::new(Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>(io::Error::other(
            "lost",
        ))])));
    };
    let response = answer.headers.iter().fold(Response::builder(), |it, (name, value)| it.header(*name, value));
    let (response, body) = match gzip.then(|| gzipped(&answer.body)).flatten() {
        Some(body) => (response.header(header::CONTENT_ENCODING, "gzip"), body),
        None => (response, answer.body.into()),
    };
    response.status(answer.status).body(body.into()).unwrap_or_default()
}

async fn carry_out<S: Service>(inner: Arc<Mutex<Inner<S>>>, request: Request) -> Option<Answer> {
    let (latency, mishap) = {
        let inner = &mut *inner.lock();
        let weather = inner.weather.as_mut().filter(|_| !request.path.ends_with("/token"));
        inner.traffic.calls += 1;
        inner.traffic.write_calls += u64::from(request.is_write);
        (inner.latency, weather.and_then(|weather| weather(&request)))
    };
    let wait = if let Some(Mishap::Stall(stall)) = mishap { latency + stall } else { latency };
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
    let inner = &mut *inner.lock();
    match mishap {
        Some(Mishap::Refuse(status)) => {
            inner.traffic.refused += 1;
            return Some(Answer::html(status, "We are down for maintenance."));
        }
        Some(Mishap::ExpireTokens) => inner.tokens.live.clear(),
        Some(Mishap::LoseReply) => inner.traffic.replies_lost += 1,
        _ => {}
    }
    let answer = inner.service.answer(&request, &mut inner.tokens, &inner.url);
    (!matches!(mishap, Some(Mishap::LoseReply))).then_some(answer)
}

fn gzipped(text: &str) -> Option<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).ok()
}

/// As a JSON string.
pub fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}
