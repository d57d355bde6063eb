//! A small REST API with no schema, which can be asked for its records in each of the usual styles.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value as Json, json};
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::mock::param;
use crate::world::World;

/// However many are asked for.
const LARGEST_PAGE: usize = 3;

type Hook = Box<dyn FnMut(&mut Stock, &Request) -> Option<ResponseTemplate> + Send>;

#[derive(Default)]
pub struct Stock {
    pub records: BTreeMap<String, Json>,
    /// The id of each change, and whether it was a delete.
    events: Vec<(Json, bool)>,
    /// By idempotency key.
    replies: BTreeMap<String, ResponseTemplate>,
    hook: Option<Hook>,
}

pub struct Shop {
    pub server: MockServer,
    stock: Arc<Mutex<Stock>>,
}

pub fn ok(body: Json) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

pub fn body(request: &Request) -> Json {
    request.body_json().unwrap_or_default()
}

pub fn header(request: &Request, name: &str) -> String {
    request.headers.get(name).map(|value| value.to_str().unwrap().into()).unwrap_or_default()
}

fn id_of(record: &Json) -> String {
    record["id"].as_str().map_or_else(|| record["id"].to_string(), String::from)
}

impl Stock {
    /// Stores the whole record, under the next number if it has no id.
    pub fn put(&mut self, mut record: Json) -> Json {
        let seq = self.events.len() + 1;
        record["id"] = record.get("id").cloned().unwrap_or(json!(seq));
        let stamp = self.records.values().filter_map(|it| it["at"].as_i64()).max().unwrap_or(0) + 1;
        (record["seq"], record["at"]) = (json!(seq), json!(stamp.max(jiff::Timestamp::now().as_millisecond())));
        self.events.push((record["id"].clone(), false));
        self.records.insert(id_of(&record), record.clone());
        record
    }

    pub fn edit(&mut self, id: &str, changes: Json) -> Json {
        let mut record = self.records[id].clone();
        changes.as_object().unwrap().iter().for_each(|(name, value)| record[name] = value.clone());
        self.put(record)
    }

    pub fn remove(&mut self, id: &str) {
        let record = self.records.remove(id).unwrap();
        self.events.push((record["id"].clone(), true));
    }

    pub fn serve(&mut self, request: &Request) -> ResponseTemplate {
        let key = header(request, "idempotency-key");
        let reply = self.replies.get(&key).cloned().unwrap_or_else(|| self.route(request));
        self.replies.extend((!key.is_empty()).then(|| (key, reply.clone())));
        reply
    }

    fn route(&mut self, request: &Request) -> ResponseTemplate {
        let step = request.url.path().split('/').nth(2).unwrap_or_default();
        let id = percent_encoding::percent_decode_str(step).decode_utf8().unwrap().into_owned();
        let version = self.records.get(&id).map(|record| format!("\"{}\"", record["seq"]));
        let is_stale = ![version.clone(), Some(String::new())].contains(&Some(header(request, "if-match")));
        match (request.method.as_str(), version) {
            ("GET", _) if request.url.path() == "/events" => {
                self.events_since(param(request, "since").parse().unwrap_or(0))
            }
            ("GET", _) if id.is_empty() => self.list(request),
            ("GET", Some(version)) => ok(self.records[&id].clone()).insert_header("etag", version),
            ("POST", _) => ok(self.put(body(request))),
            (_, Some(_)) if is_stale => ResponseTemplate::new(412),
            ("PUT", _) => {
                let mut record = body(request);
                record["id"] = record.get("id").cloned().unwrap_or(json!(id));
                ok(self.put(record))
            }
            ("PATCH", Some(_)) => ok(self.edit(&id, body(request))),
            ("DELETE", Some(_)) => {
                self.remove(&id);
                ResponseTemplate::new(204)
            }
            _ => ResponseTemplate::new(404),
        }
    }

    fn events_since(&self, from: usize) -> ResponseTemplate {
        let events: Vec<_> =
            self.events.iter().skip(from).take(LARGEST_PAGE).map(|(id, _)| json!({ "of": id })).collect();
        ok(json!({ "token": (from + events.len()).to_string(), "events": events }))
    }

    fn list(&self, request: &Request) -> ResponseTemplate {
        let number = |name: &str| param(request, name).parse::<i64>().ok();
        let fits = |it: &&Json| {
            it["at"].as_i64() > number("since")
                && it["seq"].as_i64() > number("after")
                && ["", it["crm"].as_str().unwrap_or_default()].contains(&&*param(request, "crm"))
        };
        let mut all: Vec<&Json> = self.records.values().filter(fits).collect();
        all.sort_by_key(|it| it["seq"].as_i64());
        let size = number("limit").map_or(LARGEST_PAGE, |limit| LARGEST_PAGE.min(limit as usize));
        let from = number("offset").or(number("page").map(|page| (page - 1) * size as i64)).unwrap_or(0) as usize;
        let page: Vec<_> = all.iter().skip(from).take(size).collect();
        let last = page.last().filter(|_| from + size < all.len()).map(|it| it["seq"].to_string());
        let next = last.as_ref().map(|seq| format!("/items?after={seq}&key={}", param(request, "key")));
        let reply = ok(json!({ "data": page, "meta": { "then": next, "cursor": last } }));
        match next.filter(|_| param(request, "links") == "yes") {
            Some(next) => {
                reply.insert_header("link", format!(r#"</items>; rel="first", <{next}&links=yes>; rel="next""#))
            }
            None => reply,
        }
    }
}

impl Shop {
    pub async fn start() -> Self {
        let (server, stock) = (MockServer::builder().start().await, Arc::<Mutex<Stock>>::default());
        let shared = stock.clone();
        let respond = move |request: &Request| {
            let stock = &mut *shared.lock();
            let mut hook = stock.hook.take();
            let reply = hook.as_mut().and_then(|hook| hook(stock, request));
            stock.hook = hook;
            reply.unwrap_or_else(|| stock.serve(request))
        };
        Mock::given(any()).respond_with(respond).mount(&server).await;
        Self { server, stock }
    }

    /// A world whose contacts sync with this shop's items, which `object` describes.
    pub async fn beside_crm(object: &str) -> (World, Self) {
        let (mut world, shop) = (World::new().await, Self::start().await);
        world.profile.truncate(world.profile.find("[systems.mdm]").unwrap());
        world.profile += &format!(
            r#"[systems.shop]
kind = "rest"
url = "{}"
{}

[systems.shop.objects.items]
stamp = "/at"
{object}

[syncs.items]
left = {{ system = "crm", object = "Contact" }}
right = {{ system = "shop", object = "items" }}
match = []
fields = [
  {{ left = "LastName", right = "name" }},
  {{ left = "Title", right = "job.title" }},
]
"#,
            shop.server.uri(),
            crate::world::FAST
        );
        (world, shop)
    }

    pub fn lock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock()
    }

    /// `hook` sees each call first, and may answer it.
    pub fn intercept(&self, hook: impl FnMut(&mut Stock, &Request) -> Option<ResponseTemplate> + Send + 'static) {
        self.lock().hook = Some(Box::new(hook));
    }

    pub async fn calls(&self, method: &str) -> Vec<Request> {
        self.server.received_requests().await.unwrap().into_iter().filter(|it| it.method.as_str() == method).collect()
    }

    pub fn values(&self, field: &str) -> Vec<Json> {
        self.lock().records.values().map(|record| record[field].clone()).collect()
    }
}

/// The list that most tests use.
pub const BY_STAMP: &str = r#"list = { query = { since = "{since}" }, items = "/data", next = "/meta/then" }"#;
