//! The `syncs` tables.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use figment::value::Value;
use serde::Deserialize;

use super::diagnose::Place;
use super::field::{Around, RawField, is_api_name};
use super::handler::{Handler, RawHandler, handlers};
use super::retry::RawTransaction;
use super::units::{Interval, OneOrMore, Scalar, Span, choice};
use super::{ConflictPolicy, FieldProfile, NestedPath, ProfileError, SystemKind, SystemProfile, nearest};
use crate::record::{Direction, Side, Sides, Text};
use crate::retry::Schedule;

const MOST_FIELDS: usize = 2000;

#[derive(Clone, Debug)]
pub struct SyncProfile {
    pub name: String,
    pub sides: Sides<SideProfile>,
    /// Each key is a list of indexes into `fields`.
    pub match_keys: Vec<Vec<usize>>,
    pub direction: Direction,
    pub create: Direction,
    pub first_conflict: ConflictPolicy,
    pub deletes: Consent,
    pub merges: Consent,
    pub max_destructive: u32,
    pub reconcile: Option<Duration>,
    /// The index of the sync that takes over a link when its left record is converted.
    pub successor: Option<usize>,
    pub fields: Vec<FieldProfile>,
    pub on_fault: Vec<Handler>,
}

#[derive(Clone, Debug)]
pub struct SideProfile {
    /// An index into the profile's systems.
    pub system: usize,
    pub object: String,
    pub link_field: Option<String>,
    pub merge_service: Option<String>,
    /// The source and the source table of our crosswalks.
    pub crosswalk: Option<(String, String)>,
    /// The fields to read, each once.
    pub columns: Vec<String>,
    /// Columns, each with the values that put a record in the sync.
    pub only: Vec<(usize, Vec<Text>)>,
    /// For changes going into this side.
    pub schedule: Schedule,
}

/// Whether a delete or a merge is carried to the other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    Ask,
    Propagate,
    Ignore,
}

choice!(RawDirection: Direction {
    "both" => Direction::Both,
    "to_right" => Direction::ToRight,
    "to_left" => Direction::ToLeft,
});
choice!(RawCreate: Direction {
    "both" => Direction::Both,
    "to_right" => Direction::ToRight,
    "to_left" => Direction::ToLeft,
    "none" => Direction::Neither,
});
choice!(RawConflict: ConflictPolicy {
    "latest" => ConflictPolicy::Latest,
    "left" => ConflictPolicy::Keep(Side::Left),
    "right" => ConflictPolicy::Keep(Side::Right),
    "ask" => ConflictPolicy::Ask,
});
choice!(RawConsent: Consent { "ask" => Consent::Ask, "propagate" => Consent::Propagate, "ignore" => Consent::Ignore });

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct RawReconcile(Option<Duration>);

impl TryFrom<Value> for RawReconcile {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        if value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("never")) {
            return Ok(Self(None));
        }
        let every = Span::try_from(value).and_then(Interval::try_from);
        every.map(|every| Self(Some(every.0))).map_err(|_| r#"expected a duration such as "24h", or "never""#)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawSync {
    left: RawSide,
    right: RawSide,
    r#match: Vec<Vec<String>>,
    direction: Option<RawDirection>,
    create: Option<RawCreate>,
    conflict: Option<RawConflict>,
    first_conflict: Option<RawConflict>,
    deletes: Option<RawConsent>,
    merges: Option<RawConsent>,
    max_destructive: Option<u32>,
    reconcile: Option<RawReconcile>,
    fields: Vec<RawField>,
    #[serde(default)]
    on_fault: Vec<RawHandler>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RawSide {
    system: String,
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct RawSideRetry {
    transaction: RawTransaction,
}

/// What one sync needs to know of another.
pub(super) struct Outline {
    pub name: String,
    pub systems: Sides<String>,
    objects: Sides<String>,
}

pub(super) fn outlines(syncs: &BTreeMap<String, RawSync>) -> Vec<Outline> {
    syncs.iter().map(|(name, sync)| sync.outline(name)).collect()
}

impl Outline {
    /// Salesforce converts a Lead into a Contact, and nothing else into anything.
    fn succeeds(&self, earlier: &Outline) -> bool {
        (earlier.objects.left.as_str(), self.objects.left.as_str()) == ("lead", "contact")
            && (&self.systems, &self.objects.right) == (&earlier.systems, &earlier.objects.right)
    }
}

impl RawSync {
    fn outline(&self, name: &str) -> Outline {
        let sides = Sides { left: &self.left, right: &self.right };
        Outline {
            name: name.into(),
            systems: Sides::from_fn(|side| sides[side].system.clone()),
            objects: Sides::from_fn(|side| sides[side].object_name().to_lowercase()),
        }
    }

    pub fn validate(
        self,
        name: &str,
        systems: &[SystemProfile],
        syncs: &[Outline],
        place: &Place,
    ) -> Result<SyncProfile, ProfileError> {
        if !(1..=MOST_FIELDS).contains(&self.fields.len()) {
            return Err(place.at("fields").error(format!("a sync maps 1 to {MOST_FIELDS} fields")));
        }
        let own = self.outline(name);
        let left_object = self.left.object_name().to_owned();
        let mut sides = Sides {
            left: self.left.validate(None, systems, &place.at("left"))?,
            right: self.right.validate(Some(left_object), systems, &place.at("right"))?,
        };
        let direction = self.direction.map_or(Direction::Both, |raw| raw.0);
        let conflict = self.conflict.map_or(ConflictPolicy::Latest, |raw| raw.0);
        let around = Around { direction, conflict, own: &own, syncs };
        let fields = fields(self.fields, &mut sides, &around, &place.at("fields"))?;
        let keys = self.r#match.iter().enumerate();
        let keys = keys.map(|(index, names)| match_key(names, &sides.left, &fields, &place.at("match").at(index)));
        Ok(SyncProfile {
            name: name.into(),
            match_keys: keys.collect::<Result<_, _>>()?,
            sides,
            direction,
            create: self.create.map_or(Direction::Both, |raw| raw.0).filter(|source| direction.leaves(source)),
            first_conflict: self.first_conflict.map_or(ConflictPolicy::Ask, |raw| raw.0),
            deletes: self.deletes.map_or(Consent::Ask, |raw| raw.0),
            merges: self.merges.map_or(Consent::Ask, |raw| raw.0),
            max_destructive: self.max_destructive.unwrap_or(100),
            reconcile: self.reconcile.map_or(Some(Duration::from_secs(86_400)), |raw| raw.0),
            successor: syncs.iter().position(|other| other.succeeds(&own)),
            fields,
            on_fault: handlers(self.on_fault, place)?,
        })
    }
}

fn fields(
    raws: Vec<RawField>,
    sides: &mut Sides<SideProfile>,
    around: &Around,
    place: &Place,
) -> Result<Vec<FieldProfile>, ProfileError> {
    let mut written = HashSet::new();
    let validate = |(index, raw): (usize, RawField)| {
        let field = raw.validate(sides, around, &place.at(index))?;
        for target in Side::BOTH.into_iter().filter(|target| field.direction.leaves(target.other())) {
            if !written.insert((target, field.ends[target].column())) {
                return Err(place.at(index).at(target.name()).error("an earlier field already writes to this one"));
            }
        }
        Ok(field)
    };
    raws.into_iter().enumerate().map(validate).collect()
}

fn match_key(
    names: &[String],
    left: &SideProfile,
    fields: &[FieldProfile],
    place: &Place,
) -> Result<Vec<usize>, ProfileError> {
    if names.is_empty() {
        return Err(place.error("a key needs a field; write `match = []` for no keys"));
    }
    let left_name = |field: &FieldProfile| {
        let plain_pair = field.ends.right.column().is_some() && field.references.is_none() && !field.list;
        field.ends.left.column().filter(|_| plain_pair).map(|column| left.columns[column].as_str())
    };
    let find = |name: &String| {
        let found =
            fields.iter().position(|field| left_name(field).is_some_and(|n| n.eq_ignore_ascii_case(name.trim())));
        found.ok_or_else(|| {
            let hint = nearest(name, fields.iter().filter_map(left_name));
            place.error(format!("`{name}` is not the left name of a mapped pair (lists and references aside){hint}"))
        })
    };
    names.iter().map(find).collect()
}

impl RawSide {
    fn object_name(&self) -> &str {
        self.object.trim().trim_start_matches("configuration/entityTypes/")
    }

    /// `left_object` is given for the right side.
    fn validate(
        self,
        left_object: Option<String>,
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
        let crosswalk = match (&systems[system].kind, left_object) {
            (SystemKind::Salesforce(_), _) => {
                let keys = [("source", self.source.is_some()), ("source_table", self.source_table.is_some())];
                place.refuse(&keys, "Salesforce").map(|()| None)?
            }
            (SystemKind::Reltio, None) => {
                return Err(place.error("Reltio goes on the right, where several records can link to one entity"));
            }
            (SystemKind::Reltio, Some(left_object)) => {
                let keys = [("link_field", self.link_field.is_some()), ("merge_service", self.merge_service.is_some())];
                place.refuse(&keys, "Reltio")?;
                let source = place.required("source", self.source)?;
                let source = name("source", source.trim_start_matches("configuration/sources/"))?;
                Some((source, self.source_table.unwrap_or(left_object)))
            }
        };
        if self.merge_service.as_ref().is_some_and(|path| !path.starts_with("/services/apexrest/")) {
            return Err(place.at("merge_service").error("expected a path that starts with /services/apexrest/"));
        }
        let mut side = SideProfile {
            system,
            object,
            link_field: self.link_field.map(|field| name("link_field", &field)).transpose()?,
            merge_service: self.merge_service,
            crosswalk,
            columns: Vec::new(),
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
        if self.link_field.as_ref().is_some_and(|link| link.eq_ignore_ascii_case(&name)) {
            return Err("the link field is written by Tandem, and cannot be mapped as well".into());
        }
        Ok(self.columns.iter().position(|known| known.eq_ignore_ascii_case(&name)).unwrap_or_else(|| {
            self.columns.push(name);
            self.columns.len() - 1
        }))
    }

    /// The same object, for reading these fields in place of the mapped ones.
    pub fn with_only_columns(&self, names: &[String]) -> Result<Self, String> {
        let mut side = Self { columns: Vec::new(), only: Vec::new(), ..self.clone() };
        names.iter().try_for_each(|name| side.column(name).map(drop))?;
        Ok(side)
    }

    /// Whether a record on this side can hold its counterpart's id.
    pub fn stores_key(&self) -> bool {
        self.link_field.is_some() || self.crosswalk.is_some()
    }
}

fn api_name(name: &str) -> Result<String, String> {
    match name.trim() {
        name if is_api_name(name) => Ok(name.into()),
        name => Err(format!("`{name}` is not an API name, which has letters, digits, `_` and `-` only")),
    }
}
