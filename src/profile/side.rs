//! A sync's `left` or `right`, and what its system can do for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::diagnose::Place;
use super::field::is_api_name;
use super::rest::{CreateBy, Pointer, RestObject, Slot};
use super::retry::RawTransaction;
use super::units::{OneOrMore, Scalar};
use super::{NestedPath, ProfileError, SystemKind, SystemProfile, nearest};
use crate::record::Text;
use crate::retry::Schedule;

#[derive(Clone, Debug)]
pub struct SideProfile {
    /// An index into the profile's systems.
    pub system: usize,
    pub object: String,
    pub link_field: Option<String>,
    pub merge_service: Option<String>,
    /// The source and the source table of our crosswalks.
    pub crosswalk: Option<(String, String)>,
    /// Of this sync, and of each that shares its entities.
    pub siblings: Vec<Siblings>,
    pub rest: Option<Arc<RestObject>>,
    pub reach: Reach,
    /// It is a mirror's target.
    pub is_mirror: bool,
    /// The fields to read, each once.
    pub columns: Vec<String>,
    /// The columns that the sync only reads.
    pub unwritten: Vec<usize>,
    pub two_way: Vec<usize>,
    /// The columns that hold several values.
    pub lists: Vec<usize>,
    /// Columns, each with the values that put a record in the sync.
    pub only: Vec<(usize, Vec<Text>)>,
    /// For changes going into this side.
    pub schedule: Schedule,
}

/// The crosswalks that an entity can have for other records of ours.
#[derive(Clone, Debug)]
pub struct Siblings {
    pub source: String,
    pub table: String,
    /// This side's columns that sync both ways for those records too, so that a clear is meant for them as well.
    pub columns: Vec<usize>,
}

/// What the planner and the engine must allow for on one side.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    pub lists: bool,
    /// It gives a record by its id. Without that, a source is known by its last poll and a target by our last write.
    pub reads: bool,
    /// It gives the record that holds a key.
    pub finds: bool,
    pub stamps: bool,
    /// It says the same of an id that it never had as of one that was deleted.
    pub forgets: bool,
    pub repeat: Repeat,
    /// A record that we create gets its counterpart's id.
    pub takes_ids: bool,
    /// An update replaces the record, and nothing can be read to fill it up with.
    pub needs_all_fields: bool,
    /// Each write carries a token that must outlast a restart.
    pub tokens: bool,
    /// How long an accepted write may wait for its answer.
    pub answers_within: Option<Duration>,
    /// Its answers are asked for.
    pub pulls: bool,
}

/// What makes it safe to send a create again that may have landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// It goes by a unique key.
    Key,
    /// It carries an idempotency key.
    Token,
    /// A lookup has not found it.
    Lookup,
    Never,
}

impl Reach {
    pub fn is_blind(&self) -> bool {
        !self.lists && !self.reads
    }

    fn of_vendor(is_keyed: bool) -> Self {
        Self {
            lists: true,
            reads: true,
            finds: is_keyed,
            stamps: true,
            forgets: false,
            repeat: if is_keyed { Repeat::Key } else { Repeat::Never },
            takes_ids: false,
            needs_all_fields: false,
            tokens: false,
            answers_within: None,
            pulls: false,
        }
    }

    fn of_rest(object: &RestObject, has_link_field: bool, is_source: bool) -> Self {
        let (create, reads) = (object.create.as_ref(), object.read.is_some());
        let writings = || object.create.iter().chain(&object.update).chain(&object.delete).chain(&object.merge);
        Self {
            lists: object.list.is_some() && (reads || is_source),
            reads,
            finds: reads && (object.find.is_some() || create.is_some_and(|create| create.by == Some(CreateBy::Id))),
            stamps: object.stamp.is_some(),
            forgets: true,
            repeat: match create {
                Some(create) if create.by.is_some() => Repeat::Key,
                Some(create) if create.is_keyed() => Repeat::Token,
                _ if has_link_field && object.find.is_some() => Repeat::Lookup,
                _ => Repeat::Never,
            },
            takes_ids: create.is_some_and(|create| create.by == Some(CreateBy::Id)),
            needs_all_fields: !reads && object.update.as_ref().is_some_and(|update| update.is_whole),
            tokens: writings().any(|it| it.is_keyed() || it.is_correlated()),
            answers_within: object.answers.as_ref().map(|answers| answers.timeout),
            pulls: object.answers.as_ref().is_some_and(|answers| answers.pull.is_some()),
        }
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawSide {
    pub system: String,
    object: String,
    link_field: Option<String>,
    merge_service: Option<String>,
    source: Option<String>,
    source_table: Option<String>,
    #[serde(default)]
    only: BTreeMap<String, OneOrMore<Scalar>>,
    #[serde(default)]
    retry: RawSideRetry,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct RawSideRetry {
    transaction: RawTransaction,
}

impl RawSide {
    pub fn object_name(&self) -> &str {
        self.object.trim().trim_start_matches("configuration/entityTypes/")
    }

    /// `left_object` is given for the right side.
    pub fn validate(
        self,
        left_object: Option<String>,
        is_source: bool,
        systems: &[SystemProfile],
        place: &Place,
    ) -> Result<SideProfile, ProfileError> {
        let Some(system) = systems.iter().position(|system| system.name == self.system) else {
            let hint = nearest(&self.system, systems.iter().map(|system| &system.name));
            return Err(place.at("system").error(format!("no system is named `{}`{hint}", self.system)));
        };
        let name = |key: &str, name: &str| api_name(name).map_err(|why| place.at(key).error(why));
        if self.object.contains("relationTypes/") {
            return Err(place.at("object").error(format!("`{}` is a relation, which cannot be synced", self.object)));
        }
        let object = name("object", self.object_name())?;
        let of_reltio = [("source", self.source.is_some()), ("source_table", self.source_table.is_some())];
        let of_salesforce =
            [("merge_service", self.merge_service.is_some()), ("link_field", self.link_field.is_some())];
        let (crosswalk, rest) = match (&systems[system].kind, left_object) {
            (SystemKind::Salesforce(_), _) => place.refuse(&of_reltio, "Salesforce").map(|()| (None, None))?,
            (SystemKind::Rest(options), _) => {
                place.refuse(&[&of_reltio[..], &of_salesforce[..1]].concat(), "a REST API")?;
                let described = options.objects.get(&object).ok_or_else(|| {
                    let (system, hint) = (&self.system, nearest(&object, options.objects.keys()));
                    place.at("object").error(format!("there is no [systems.{system}.objects.{object}]{hint}"))
                });
                (None, Some(described?.clone()))
            }
            (SystemKind::Reltio, None) => {
                return Err(place.error("Reltio goes on the right, where several records can link to one entity"));
            }
            (SystemKind::Reltio, Some(left_object)) => {
                place.refuse(&of_salesforce, "Reltio")?;
                let source = place.required("source", self.source)?;
                let source = name("source", source.trim_start_matches("configuration/sources/"))?;
                (Some((source, self.source_table.unwrap_or(left_object))), None)
            }
        };
        if self.merge_service.as_ref().is_some_and(|path| !path.starts_with("/services/apexrest/")) {
            return Err(place.at("merge_service").error("expected a path that starts with /services/apexrest/"));
        }
        let has_link_field = self.link_field.is_some();
        let link_field = self.link_field.map(|it| if rest.is_some() { pointer_name(&it) } else { api_name(&it) });
        let mut side = SideProfile {
            system,
            object,
            link_field: link_field.transpose().map_err(|why| place.at("link_field").error(why))?,
            merge_service: self.merge_service,
            reach: match &rest {
                Some(object) => Reach::of_rest(object, has_link_field, is_source),
                None => Reach::of_vendor(has_link_field || crosswalk.is_some()),
            },
            crosswalk,
            siblings: Vec::new(),
            rest,
            is_mirror: false,
            columns: Vec::new(),
            unwritten: Vec::new(),
            two_way: Vec::new(),
            lists: Vec::new(),
            only: Vec::new(),
            schedule: self.retry.transaction.over(&systems[system].schedule),
        };
        for (field, values) in self.only {
            let column = side.column(&field).map_err(|why| place.at("only").at(&field).error(why))?;
            side.only.push((column, values.items.into_iter().map(|value| value.0.into()).collect()));
        }
        Ok(side)
    }
}

impl SideProfile {
    /// The index of this column, which is added if it is new.
    pub(super) fn column(&mut self, name: &str) -> Result<usize, String> {
        let name = match (&self.crosswalk, name.trim()) {
            (_, name) if self.rest.is_some() => pointer_name(name)?,
            (Some(_), name) if NestedPath::parse(name).is_some() => name.to_owned(),
            (Some(_), name) if name.contains(['.', '[']) => {
                return Err(format!(
                    "`{name}` must pick one row of a nested attribute, as Phone[Type=Work].Number does"
                ));
            }
            (None, name) if name.contains('.') => {
                return Err(format!("`{name}` is a field of another object; map the lookup with `references`"));
            }
            (_, name) => api_name(name)?,
        };
        if self.link_field.as_ref().is_some_and(|link| self.is_same_field(link, &name)) {
            return Err("the link field is written by Tandem, and cannot be mapped as well".into());
        }
        Ok(self.columns.iter().position(|known| self.is_same_field(known, &name)).unwrap_or_else(|| {
            self.columns.push(name);
            self.columns.len() - 1
        }))
    }

    pub fn is_same_field(&self, one: &str, other: &str) -> bool {
        match self.rest {
            Some(_) => Pointer::parse(one) == Pointer::parse(other),
            None => one.eq_ignore_ascii_case(other),
        }
    }

    /// The same object, for reading these fields in place of the mapped ones.
    pub fn with_only_columns(&self, names: &[String]) -> Result<Self, String> {
        let mut side = Self {
            columns: Vec::new(),
            unwritten: Vec::new(),
            two_way: Vec::new(),
            lists: Vec::new(),
            only: Vec::new(),
            ..self.clone()
        };
        names.iter().try_for_each(|name| side.column(name).map(drop))?;
        Ok(side)
    }

    /// Whether a record on this side can hold its counterpart's id.
    pub fn stores_key(&self) -> bool {
        self.link_field.is_some() || self.crosswalk.is_some()
    }

    /// What a sync asks of a REST object that the object's table does not offer.
    pub(super) fn check_reach(&self, is_source: bool, is_target: bool, is_matched: bool) -> Result<(), String> {
        if self.is_mirror && self.reach.repeat != Repeat::Key {
            return Err(r#"a mirror upserts by a key, so this side needs a `link_field` or, in a REST API, a create with by = "id" or "upsert""#.into());
        }
        let Some(object) = &self.rest else { return Ok(()) };
        let upserts = object.create.as_ref().is_some_and(|it| it.by == Some(CreateBy::Upsert) && !it.uses(Slot::Key));
        let is_unnamed = !self.is_mirror
            && object.answers.is_none()
            && object.create.as_ref().is_some_and(|it| it.item.is_some() && it.results.is_none());
        let needs = match self.reach {
            Reach { lists: false, .. } if is_source => {
                "a `list`, since its changes are synced; or give the sync a `direction`"
            }
            Reach { reads: false, .. } if is_source && is_target => "a `read`, to sync both ways",
            Reach { lists: false, .. } if is_matched => "a `list` and a `read`, for `match` to search",
            Reach { reads: false, .. } if !is_source && !self.only.is_empty() => "a `read`, for `only`",
            Reach { reads: true, takes_ids: false, .. } if is_target && is_unnamed => {
                "`create.results`, to learn the ids of a batch"
            }
            Reach { reads: true, finds: false, .. } if self.is_mirror => {
                "a `find`, by which its copies are compared and deleted; or leave out its `list` and `read`"
            }
            _ if is_target && upserts && self.link_field.is_none() => {
                "a `link_field` here, since it is created by upsert"
            }
            _ => return Ok(()),
        };
        Err(format!("the object `{}` needs {needs}", self.object))
    }
}

fn pointer_name(name: &str) -> Result<String, String> {
    if Pointer::parse(name)?.0.is_empty() { Err("name a field".into()) } else { Ok(name.trim().into()) }
}

fn api_name(name: &str) -> Result<String, String> {
    match name.trim() {
        name if is_api_name(name) => Ok(name.into()),
        name => Err(format!("`{name}` is not an API name, which has letters, digits, `_` and `-` only")),
    }
}
