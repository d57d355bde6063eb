//! Any JSON API over HTTP, as its profile describes it.

mod answers;
mod body;
mod calls;
mod document;
mod faults;
mod feed;
mod fields;
mod login;
mod mark;
mod picker;
mod read;
mod sheet;
mod walk;
mod write;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::Method;
use tokio::sync::Semaphore;
use url::Url;

use super::{Feed, Object, Page, Pulled, Spelling, System, Traits, Vault, Window, Written, schema_mismatch};
use crate::http::{Call, Client, Route};
use crate::profile::rest::{Listing, Pointer, RestOptions, Slot};
use crate::profile::{Carrier, ProfileError, SideProfile, SystemProfile};
use crate::record::{Column, Id, Kind, Millis, Offer, Record, Write};
use crate::retry::{CallPolicy, Cause, Fault, code};
use fields::Fields;
use login::Api;
use walk::Walker;

pub use answers::{named_ids, receipts};
pub(super) use faults::rules;

#[derive(Clone)]
pub struct Rest {
    client: Client,
    api: Arc<Api>,
    concurrency: usize,
    /// Held from a single write's last look at its record until its reply.
    writing: Arc<Semaphore>,
    /// The query parameter that holds our key.
    secret_parameter: Option<String>,
}

struct Resource {
    rest: Rest,
    fields: Fields,
    list: Option<Arc<Walker>>,
    changes: Option<Arc<Walker>>,
    deletions: Option<Arc<Walker>>,
    pull: Option<Arc<Walker>>,
    /// Whether its list leaves out fields that a direct read shows. None until a record has shown which.
    lists_summaries: Mutex<Option<bool>>,
    /// The columns that sync both ways, each with whether the API has been seen to keep a value of ours in it.
    two_way: Vec<(usize, AtomicBool)>,
    is_mirror: bool,
    is_reported: bool,
}

impl Rest {
    pub fn new(
        profile: &SystemProfile,
        options: &RestOptions,
        vault: Vault,
        route: Route,
    ) -> Result<Self, ProfileError> {
        let api = Arc::new(Api::new(&profile.access, options, vault)?);
        Ok(Self {
            client: Client::new(profile, super::call_policy(profile), api.clone(), route),
            api,
            concurrency: profile.concurrency,
            writing: Arc::new(Semaphore::new(profile.concurrency)),
            secret_parameter: if let Carrier::Query(name) = &profile.access.carrier {
                Some(name.clone())
            } else {
                None
            },
        })
    }

    /// A URL that a reply gave, which our credentials may follow. It is stored, so it keeps none of them.
    fn own_url(&self, text: &str, from: Option<&Url>) -> Result<Url, Fault> {
        let own = &self.api.url;
        let foreign = |what: String| {
            Fault::new(
                Cause::Unexpected,
                code::FOREIGN_URL,
                format!("the next page is at {what}, and not at {}", own.origin().ascii_serialization()),
            )
        };
        if !text.contains(['/', '?']) {
            let message = "`next` gives a token and not a URL, so the call needs {cursor}";
            return Err(Fault::new(Cause::Unexpected, code::POINTER_NOT_FOUND, message));
        }
        let mut url = from.unwrap_or(own).join(text).map_err(|error| foreign(format!("a broken URL ({error})")))?;
        if url.origin() != own.origin() || !url.username().is_empty() {
            return Err(foreign(url.origin().ascii_serialization()));
        }
        if let Some((name, query)) = self.secret_parameter.as_ref().zip(url.query()) {
            let is_secret = |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key == *name);
            let kept = query.split('&').filter(|pair| !is_secret(pair)).collect::<Vec<_>>().join("&");
            url.set_query(Some(&kept));
        }
        Ok(url)
    }
}

#[async_trait]
impl System for Rest {
    fn policy(&self) -> &CallPolicy {
        self.client.policy()
    }

    fn time(&self) -> Millis {
        self.client.server_time()
    }

    fn client(&self) -> Option<&Client> {
        Some(&self.client)
    }

    async fn open(&self, side: &SideProfile, keys: Spelling) -> Result<Arc<dyn Object>, Fault> {
        let object = side.rest.clone().ok_or_else(|| schema_mismatch(format!("there is no object {}", side.object)))?;
        let fields = Fields::new(object.clone(), side, keys);
        let walker = |key: &str, listing: Option<&Listing>| {
            listing.map(|it| Walker::new(self, key, it, &object.time_zone, &fields.wanted(&it.record)))
        };
        let pull = object.answers.as_ref().and_then(|answers| answers.pull.as_ref());
        let mut resource = Resource {
            rest: self.clone(),
            list: walker("list", object.list.as_ref().filter(|_| side.reach.lists)),
            changes: walker("changes", object.changes.as_ref()),
            deletions: walker("deletions", object.deletions.as_ref().filter(|_| side.reach.lists)),
            pull: pull.map(|it| Walker::new(self, "pull", it, &object.time_zone, &[Some(it.record.clone())])),
            lists_summaries: Mutex::default(),
            two_way: side.two_way.iter().map(|&column| (column, AtomicBool::new(false))).collect(),
            is_mirror: side.is_mirror,
            is_reported: object.number.is_some() || object.answers.is_some(),
            fields,
        };
        resource.inspect(side).await?;
        Ok(Arc::new(resource))
    }

    /// The members of its first records.
    async fn offers(&self, object: &str) -> Result<Vec<Offer>, Fault> {
        let described = self
            .api
            .options
            .objects
            .get(object)
            .ok_or_else(|| schema_mismatch(format!("the system has no object {object}")))?;
        let Some(list) = &described.list else { return Ok(Vec::new()) };
        let names = Walker::sample(self, list, &described.time_zone)
            .await?
            .into_iter()
            .flat_map(|(_, record)| document::leaves(&record));
        let is_own = |name: &String| {
            [Some(&described.id), described.stamp.as_ref()].contains(&Pointer::parse(name).ok().as_ref())
        };
        let names = names.filter(|name| !is_own(name)).collect::<std::collections::BTreeSet<_>>();
        Ok(names.into_iter().map(|name| Column::writable(name, Kind::Untyped).into()).collect())
    }

    /// With nothing that is known to answer a GET, any reply but a server's error shows that it is up.
    async fn probe(&self, object: &str) -> Result<(), Fault> {
        let options = &self.api.options;
        let list = options.objects.get(object).and_then(|it| Some((it.list.as_ref()?, &it.time_zone)));
        let call = match (&options.health, list) {
            (Some(path), _) => Call::new(Method::GET, path),
            (None, Some((list, zone))) => {
                return self.client.probe(Walker::new(self, "list", list, zone, &[]).first_call(1)?).await;
            }
            (None, None) => Call::new(Method::GET, "/").accepting(&[100..=407, 409..=428, 430..=499, 501..=501]),
        };
        self.client.ping(call).await.map(drop)
    }
}

#[async_trait]
impl Object for Resource {
    fn columns(&self) -> &[Column] {
        &self.fields.columns
    }

    fn traits(&self) -> Traits {
        let object = &self.fields.object;
        Traits {
            changes: feed::cursor(self.list.as_ref().and(object.feed())),
            removals: feed::cursor(self.deletions.as_ref().map(|walker| &walker.listing)),
            resumes: true,
            finds_in_bulk: true,
            removes_in_bulk: object.delete.as_ref().is_some_and(|delete| delete.item.is_some()),
            writes_in_bulk: object.create.iter().chain(&object.update).any(|it| it.item.is_some()),
            changes_show_deletes: false,
            reads_in_bulk: object.read.as_ref().is_none_or(|read| read.request.uses(Slot::Ids)),
            page_size: object.feed().map_or(1000, |feed| feed.page_size),
        }
    }

    async fn page(&self, feed: Feed, _: Window, position: Option<&str>) -> Result<Page, Fault> {
        self.list_page(feed, position).await.map_err(|fault| self.rest.client.clean(fault))
    }

    async fn read(&self, ids: &[Id]) -> Result<Vec<Record>, Fault> {
        self.by_ids(ids).await
    }

    async fn find(&self, keys: &[Id]) -> Result<Vec<Option<Record>>, Fault> {
        self.by_keys(keys).await
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<Result<Written, Fault>>, Fault> {
        self.send(writes).await
    }

    async fn answers(&self, position: Option<&str>) -> Result<Pulled, Fault> {
        self.pull(position).await
    }
}
