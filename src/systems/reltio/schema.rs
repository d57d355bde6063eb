//! The tenant's configuration, reduced to one side's attributes. Without it they are taken on trust.

use serde::Deserialize;

use crate::profile::{NestedPath, SideProfile, nearest};
use crate::record::{Column, Kind, Offer};

const DEEPEST_INHERITANCE: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Configuration {
    entity_types: Vec<Definition>,
}

/// Of an entity type or an attribute.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    #[serde(alias = "URI")]
    uri: String,
    name: Option<String>,
    r#type: String,
    #[serde(rename = "extendsTypeURI")]
    extends: Option<String>,
    attributes: Vec<Definition>,
}

/// Where a column's values are.
pub enum Path {
    Simple(String),
    Nested(NestedPath),
}

pub struct Schema {
    pub name: String,
    pub columns: Vec<Column>,
    pub paths: Vec<Path>,
}

impl Path {
    pub fn attribute(&self) -> &str {
        match self {
            Path::Simple(name) => name,
            Path::Nested(path) => &path.attribute,
        }
    }
}

impl Definition {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_else(|| self.uri.rsplit('/').next().unwrap_or_default())
    }

    fn kind(&self) -> Result<Kind, String> {
        Ok(match self.r#type.as_str() {
            "String" | "Blob" | "URL" => Kind::Text,
            "Boolean" => Kind::Boolean,
            "Int" | "Long" => Kind::Integer,
            "Number" | "Double" | "Float" | "Dollar" => Kind::Decimal,
            "Date" => Kind::Date,
            "Timestamp" => Kind::DateTime,
            "Nested" => return Err(format!("{0} is nested; pick a row, as in {0}[Type=Work].Number", self.name())),
            _ => Kind::Untyped,
        })
    }
}

/// None if there is nothing to check `name` against. Its case must be exact: a name that worked only while the
/// configuration could be read would, without it, make every value look cleared.
fn pick<'a>(among: &[&'a Definition], name: &str, lacks: &str) -> Result<Option<&'a Definition>, String> {
    match among.iter().find(|each| each.name() == name) {
        None if !among.is_empty() => Err(format!("{lacks} {name}{}", nearest(name, among.iter().map(|e| e.name())))),
        found => Ok(found.copied()),
    }
}

impl Configuration {
    /// With those that it inherits.
    fn attributes(&self, entity_type: &str) -> Result<Vec<&Definition>, String> {
        let types: Vec<&Definition> = self.entity_types.iter().collect();
        let own = pick(&types, entity_type, "the tenant has no entity type")?;
        let parent = |child: &&Definition| types.iter().find(|each| Some(&each.uri) == child.extends.as_ref()).copied();
        Ok(std::iter::successors(own, parent).take(DEEPEST_INHERITANCE).flat_map(|each| &each.attributes).collect())
    }

    /// A nested attribute with a `Type` is offered by its `Work` row.
    pub fn offers(&self, entity_type: &str) -> Result<Vec<Offer>, String> {
        let mut columns = Vec::new();
        for outer in self.attributes(entity_type)?.into_iter().filter(|it| it.r#type != "Reference") {
            columns.extend(outer.kind().map(|kind| Column::writable(outer.name(), kind)));
            let is_typed = outer.attributes.iter().any(|it| it.name() == "Type");
            for leaf in outer.attributes.iter().filter(|it| is_typed && it.name() != "Type") {
                columns.extend(
                    leaf.kind()
                        .map(|kind| Column::writable(format!("{}[Type=Work].{}", outer.name(), leaf.name()), kind)),
                );
            }
        }
        Ok(columns.into_iter().map(Offer::from).collect())
    }
}

impl Schema {
    pub fn new(configuration: &Configuration, side: &SideProfile) -> Result<Self, String> {
        let attributes = configuration.attributes(&side.object)?;
        let name = side.object.clone();
        let lacks = format!("{name} has no attribute");

        let (mut columns, mut paths) = (Vec::new(), Vec::new());
        for column in &side.columns {
            let path = NestedPath::parse(column).map_or_else(|| Path::Simple(column.clone()), Path::Nested);
            columns.push(match definitions(&path, &attributes, &lacks) {
                Ok((outer, leaf)) => Column::writable(column, kind_of(&path, outer, leaf)?),
                Err(why) => Column::missing(column, why),
            });
            paths.push(path);
        }
        Ok(Self { name, columns, paths })
    }

    pub fn type_uri(&self) -> String {
        format!("configuration/entityTypes/{}", self.name)
    }
}

type Defined<'a> = Option<&'a Definition>;

/// Of the attribute, and of the part of it that holds the value.
fn definitions<'a>(
    path: &Path,
    attributes: &[&'a Definition],
    lacks: &str,
) -> Result<(Defined<'a>, Defined<'a>), String> {
    let outer = pick(attributes, path.attribute(), lacks)?;
    let Path::Nested(path) = path else { return Ok((outer, outer)) };
    let inner: Vec<&Definition> = outer.into_iter().flat_map(|outer| &outer.attributes).collect();
    let lacks = format!("{} has no sub-attribute", path.attribute);
    pick(&inner, &path.selector.0, &lacks)?;
    Ok((outer, pick(&inner, &path.leaf, &lacks)?))
}

fn kind_of(path: &Path, outer: Defined, leaf: Defined) -> Result<Kind, String> {
    let name = path.attribute();
    if [outer, leaf].iter().flatten().any(|it| it.r#type == "Reference") {
        return Err(format!("{name} is a reference attribute, which cannot be mapped"));
    }
    if matches!(path, Path::Nested(_)) && outer.is_some_and(|it| it.kind().is_ok_and(|kind| kind != Kind::Untyped)) {
        return Err(format!("{name} is not a nested attribute"));
    }
    leaf.map_or(Ok(Kind::Untyped), Definition::kind)
}
