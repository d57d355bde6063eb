//! One entry of a sync's `fields`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::diagnose::Place;
use super::sync::{Outline, RawConflict, RawDirection};
use super::template::Template;
use super::units::{Scalar, choice};
use super::{ProfileError, SideProfile, nearest};
use crate::record::{Direction, Side, Sides, Text, Value};

#[derive(Clone, Debug)]
pub struct FieldProfile {
    pub ends: Sides<End>,
    pub direction: Direction,
    pub conflict: ConflictPolicy,
    pub on_create_only: bool,
    /// Pairs of equivalent values. Empty if values pass as they are.
    pub values: Vec<Sides<Text>>,
    pub list: bool,
    /// The index of the sync whose links translate this id.
    pub references: Option<usize>,
    /// Changes whenever what was stored about the field stops meaning the same.
    pub signature: String,
}

#[derive(Clone, Debug)]
pub enum End {
    /// An index into the side's columns.
    Column(usize),
    Constant(Value),
    Template(Arc<Template>),
}

impl End {
    pub fn column(&self) -> Option<usize> {
        if let End::Column(column) = self { Some(*column) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConflictPolicy {
    Latest,
    Keep(Side),
    Ask,
}

/// `Phone[Type=Work].Number`: one sub-attribute of the rows that a selector picks.
#[derive(Clone, Debug, PartialEq)]
pub struct NestedPath {
    pub attribute: String,
    pub selector: (String, String),
    pub leaf: String,
}

impl NestedPath {
    pub fn parse(name: &str) -> Option<Self> {
        let (attribute, rest) = name.split_once('[')?;
        let (selector, leaf) = rest.rsplit_once("].")?;
        let (key, value) = selector.split_once('=')?;
        let [attribute, key, leaf] = [attribute, key, leaf].map(|part| part.trim().to_owned());
        let value = value.trim().trim_matches(['\'', '"']).to_owned();
        let sound = [&attribute, &key, &leaf].iter().all(|part| is_api_name(part)) && !value.is_empty();
        sound.then_some(Self { attribute, selector: (key, value), leaf })
    }
}

/// What was typed as a bare number or flag stays one, in a field that has no type.
pub(super) fn bare_or_text(text: &str, is_bare: bool) -> Value {
    if is_bare { Value::Json(text.into()) } else { Value::text(text) }
}

/// These names go into queries, filters and URLs as they are.
pub(super) fn is_api_name(name: &str) -> bool {
    (1..=100).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

choice!(OnCreateOnly: bool { "create" => true, "always" => false });

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawField {
    left: Option<String>,
    right: Option<String>,
    value: Option<Scalar>,
    template: Option<String>,
    values: Option<BTreeMap<String, Scalar>>,
    #[serde(default)]
    list: bool,
    references: Option<String>,
    on: Option<OnCreateOnly>,
    direction: Option<RawDirection>,
    conflict: Option<RawConflict>,
}

/// What a field takes from its sync.
pub(super) struct Around<'a> {
    pub direction: Direction,
    pub conflict: ConflictPolicy,
    pub own: &'a Outline,
    pub syncs: &'a [Outline],
}

impl RawField {
    pub fn validate(
        self,
        sides: &mut Sides<SideProfile>,
        around: &Around,
        place: &Place,
    ) -> Result<FieldProfile, ProfileError> {
        let ends = self.ends(sides, place)?;
        let direction = self.direction.map_or(Direction::Both, |raw| raw.0);
        let direction = direction.filter(|from| around.direction.leaves(from) && ends[from.other()].column().is_some());
        if direction == Direction::Neither {
            return Err(place.error("this field would flow against its sync's `direction`, or its own"));
        }
        let values = self.value_pairs(direction, &place.at("values"))?;
        let references = self.references.as_ref().map(|name| around.parent(name, &place.at("references")));
        if references.is_some() {
            place.refuse(&[("values", !values.is_empty()), ("list", self.list)], "a reference")?;
        }
        let lower = |name: &Option<String>| name.as_deref().map(|name| name.trim().to_lowercase());
        let constant = self.value.as_ref().map(|value| &value.0);
        let signature = (lower(&self.left), lower(&self.right), constant, &self.template, self.list, &self.references);
        Ok(FieldProfile {
            ends,
            direction,
            conflict: self.conflict.map_or(around.conflict, |raw| raw.0),
            on_create_only: self.on.is_some_and(|on| on.0),
            values,
            list: self.list,
            references: references.transpose()?,
            signature: serde_json::json!(signature).to_string(),
        })
    }

    fn ends(&self, sides: &mut Sides<SideProfile>, place: &Place) -> Result<Sides<End>, ProfileError> {
        let mut column = |side: Side, name: &str| {
            sides[side].column(name).map(End::Column).map_err(|why| place.at(side.name()).error(why))
        };
        let (target, name) = match (&self.left, &self.right) {
            (Some(left), Some(right)) => {
                let computed = [("value", self.value.is_some()), ("template", self.template.is_some())];
                place.refuse(&computed, "a field with both `left` and `right`")?;
                return Ok(Sides { left: column(Side::Left, left)?, right: column(Side::Right, right)? });
            }
            (Some(left), None) => (Side::Left, left),
            (None, Some(right)) => (Side::Right, right),
            (None, None) => return Err(place.error("a field needs `left`, `right` or both")),
        };
        let own = column(target, name)?;
        let other = match (&self.value, &self.template) {
            (Some(constant), None) => End::Constant(bare_or_text(constant.0.as_str(), constant.1)),
            (None, Some(source)) => {
                let template = Template::new(source.clone(), |name| sides[target.other()].column(name));
                End::Template(Arc::new(template.map_err(|why| place.at("template").error(why))?))
            }
            _ => {
                let missing = target.other().name();
                return Err(place.error(format!("this field needs one of `{missing}`, `value` or `template`")));
            }
        };
        Ok(Sides::from(target, own, other))
    }

    fn value_pairs(&self, direction: Direction, place: &Place) -> Result<Vec<Sides<Text>>, ProfileError> {
        let Some(values) = &self.values else { return Ok(Vec::new()) };
        if values.is_empty() {
            return Err(place.error("this table cannot be empty"));
        }
        let mut lefts = BTreeMap::new();
        for (left, right) in values {
            if let Some(earlier) = lefts.insert(&right.0, left).filter(|_| direction.leaves(Side::Right)) {
                let fix = r#"make them differ, or set direction = "to_right""#;
                return Err(place.at(left).error(format!("`{earlier}` maps to the same value, so {fix}")));
            }
        }
        Ok(values
            .iter()
            .map(|(left, right)| Sides { left: left.trim().into(), right: right.0.trim().into() })
            .collect())
    }
}

impl Around<'_> {
    fn parent(&self, name: &str, place: &Place) -> Result<usize, ProfileError> {
        let Some(index) = self.syncs.iter().position(|sync| sync.name == name) else {
            let hint = nearest(name, self.syncs.iter().map(|sync| &sync.name));
            return Err(place.error(format!("no sync is named `{name}`{hint}")));
        };
        if self.syncs[index].is_mirror {
            return Err(place.error(format!("`{name}` is a mirror, which keeps no links to translate an id by")));
        }
        if self.syncs[index].systems != self.own.systems {
            return Err(place.error(format!("`{name}` must have the same left and right systems as this sync")));
        }
        Ok(index)
    }
}
