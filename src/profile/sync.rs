//! The `syncs` tables.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use figment::value::Value;
use serde::Deserialize;

use super::Siblings;
use super::diagnose::Place;
use super::field::{Around, RawField};
use super::handler::{Handler, OnSuccess, RawHandler, RawOnSuccess, handlers};
use super::side::RawSide;
use super::units::{Interval, Span, choice};
use super::{ConflictPolicy, FieldProfile, ProfileError, SideProfile, SystemProfile, nearest};
use crate::record::{Direction, Side, Sides};

const MOST_FIELDS: usize = 2000;

#[derive(Clone, Debug)]
pub struct SyncProfile {
    pub name: String,
    pub sides: Sides<SideProfile>,
    /// It upserts whole records and keeps no links.
    pub is_mirror: bool,
    /// Each key is a list of indexes into `fields`.
    pub match_keys: Vec<Vec<usize>>,
    pub direction: Direction,
    pub create: Direction,
    pub first_conflict: ConflictPolicy,
    pub deletes: Consent,
    pub merges: Consent,
    pub max_destructive: u32,
    pub reconcile: Option<Duration>,
    /// The indexes of the syncs that may take over a link when its left record is converted.
    pub successors: Vec<usize>,
    /// The linked syncs that succeed it, or that it succeeds.
    pub kin: Vec<usize>,
    pub fields: Vec<FieldProfile>,
    pub on_fault: Vec<Handler>,
    pub on_success: Option<OnSuccess>,
}

impl SyncProfile {
    /// The side that a mirror copies from.
    pub fn mirrored(&self) -> Option<Side> {
        Side::BOTH.into_iter().find(|side| self.sides[side.other()].is_mirror)
    }

    /// Whether two records with the same id are counterparts.
    pub fn shares_ids(&self) -> bool {
        Side::BOTH.iter().any(|&side| self.sides[side].reach.takes_ids && self.direction.leaves(side.other()))
    }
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
choice!(RawMode: bool { "linked" => false, "mirror" => true });
choice!(RawConsent: Consent { "ask" => Consent::Ask, "propagate" => Consent::Propagate, "ignore" => Consent::Ignore });

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct RawReconcile(Option<Duration>);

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

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawSync {
    left: RawSide,
    right: RawSide,
    mode: Option<RawMode>,
    r#match: Option<Vec<Vec<String>>>,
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
    on_success: Option<RawOnSuccess>,
}

/// What one sync needs to know of another.
pub(super) struct Outline {
    pub name: String,
    pub systems: Sides<String>,
    pub is_mirror: bool,
    objects: Sides<String>,
}

pub(super) fn outlines(syncs: &BTreeMap<String, RawSync>) -> Vec<Outline> {
    syncs.iter().map(|(name, sync)| sync.outline(name)).collect()
}

pub(super) fn introduce_kin(syncs: &mut [SyncProfile]) {
    for index in 0..syncs.len() {
        let own = &syncs[index];
        let is_kin = |&other: &usize| {
            !own.is_mirror
                && !syncs[other].is_mirror
                && (own.successors.contains(&other) || syncs[other].successors.contains(&index))
        };
        let kin: Vec<usize> = (0..syncs.len()).filter(is_kin).collect();
        let siblings =
            kin.iter().chain([&index]).filter_map(|&other| siblings(&own.sides.right, &syncs[other].sides.right));
        (syncs[index].sides.right.siblings, syncs[index].kin) = (siblings.collect(), kin.clone());
    }
}

fn siblings(own: &SideProfile, other: &SideProfile) -> Option<Siblings> {
    let (source, table) = other.crosswalk.clone()?;
    let names: HashSet<&String> = other.two_way.iter().map(|&column| &other.columns[column]).collect();
    let columns = own.two_way.iter().copied().filter(|&column| names.contains(&own.columns[column])).collect();
    Some(Siblings { source, table, columns })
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
            is_mirror: self.mode.is_some_and(|mode| mode.0),
            systems: Sides::from_fn(|side| sides[side].system.clone()),
            objects: Sides::from_fn(|side| sides[side].object_name().to_lowercase()),
        }
    }

    fn is_mirror(&self, place: &Place) -> Result<bool, ProfileError> {
        if !self.mode.is_some_and(|mode| mode.0) {
            return Ok(false);
        } else if self.direction.is_none_or(|raw| raw.0 == Direction::Both) {
            return Err(place
                .at("mode")
                .error(r#"a mirror goes one way, so it needs direction = "to_right" or "to_left""#));
        }
        let keys = [
            ("match", self.r#match.is_some()),
            ("create", self.create.is_some()),
            ("conflict", self.conflict.is_some()),
            ("first_conflict", self.first_conflict.is_some()),
        ];
        place.refuse(&keys, "a mirror").map(|()| true)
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
        let (own, is_mirror) = (self.outline(name), self.is_mirror(place)?);
        let keys = if is_mirror { Vec::new() } else { place.required("match", self.r#match)? };
        let left_object = self.left.object_name().to_owned();
        let direction = self.direction.map_or(Direction::Both, |raw| raw.0);
        let mut sides = Sides {
            left: self.left.validate(None, direction.leaves(Side::Left), systems, &place.at("left"))?,
            right: self.right.validate(
                Some(left_object),
                direction.leaves(Side::Right),
                systems,
                &place.at("right"),
            )?,
        };
        Side::BOTH.into_iter().for_each(|side| sides[side].is_mirror = is_mirror && !direction.leaves(side));
        let has_stamps = sides.left.reach.stamps && sides.right.reach.stamps;
        let conflict =
            self.conflict.map_or(if has_stamps { ConflictPolicy::Latest } else { ConflictPolicy::Ask }, |raw| raw.0);
        let first_conflict = self.first_conflict.map_or(ConflictPolicy::Ask, |raw| raw.0);
        let around = Around { direction, conflict, own: &own, syncs };
        let fields = fields(self.fields, &mut sides, &around, &place.at("fields"))?;
        if let Some(index) = fields.iter().position(|field| is_mirror && field.on_create_only) {
            return Err(place
                .at("fields")
                .at(index)
                .at("on")
                .error("a mirror sends whole records, and cannot tell a create from an update"));
        }
        let mut two_way = fields.iter().filter(|field| field.direction == Direction::Both);
        if !has_stamps && two_way.any(|field| [field.conflict, first_conflict].contains(&ConflictPolicy::Latest)) {
            return Err(place.at("conflict").error("`latest` needs a `stamp` on both objects"));
        }
        for side in Side::BOTH {
            let (is_source, is_target) = (direction.leaves(side), direction.leaves(side.other()));
            let checked = sides[side].check_reach(is_source, is_target, !keys.is_empty());
            checked.map_err(|why| place.at(side.name()).error(why))?;
        }
        let keys = keys.iter().enumerate();
        let keys = keys.map(|(index, names)| match_key(names, &sides.left, &fields, &place.at("match").at(index)));
        let can_create = |target: Side| sides[target].rest.as_ref().is_none_or(|object| object.create.is_some());
        let create = self.create.map_or(Direction::Both, |raw| raw.0);
        Ok(SyncProfile {
            name: name.into(),
            is_mirror,
            match_keys: keys.collect::<Result<_, _>>()?,
            create: create.filter(|source| direction.leaves(source) && can_create(source.other())),
            on_success: self
                .on_success
                .map(|raw| raw.validate(name, direction, &sides, &place.at("on_success")))
                .transpose()?,
            sides,
            direction,
            first_conflict,
            deletes: self.deletes.map_or(Consent::Ask, |raw| raw.0),
            merges: self.merges.map_or(Consent::Ask, |raw| raw.0),
            max_destructive: self.max_destructive.unwrap_or(100),
            reconcile: self.reconcile.map_or(Some(Duration::from_secs(86_400)), |raw| raw.0),
            kin: Vec::new(),
            successors: (0..syncs.len()).filter(|&other| syncs[other].succeeds(&own)).collect(),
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
    let fields: Vec<FieldProfile> = raws.into_iter().enumerate().map(validate).collect::<Result<_, _>>()?;
    for side in Side::BOTH {
        let two_way = fields.iter().filter(|field| field.direction == Direction::Both && !field.on_create_only);
        sides[side].two_way = two_way.filter_map(|field| field.ends[side].column()).collect();
        sides[side].unwritten =
            (0..sides[side].columns.len()).filter(|&it| !written.contains(&(side, Some(it)))).collect();
    }
    sides.right.lists =
        fields.iter().filter(|field| field.list).filter_map(|field| field.ends.right.column()).collect();
    Ok(fields)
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
