//! The tenant's configuration, reduced to one side's attributes. Without it they are taken on trust.

use serde::Deserialize;

use crate::profile::{NestedPath, SideProfile, nearest};
use crate::record::{Column, Kind};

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
fn pick<'a>(among: &[&'a Definition], name: &str, what: &str) -> Result<Option<&'a Definition>, String> {
    match among.iter().find(|each| each.name() == name) {
        Some(found) if found.r#type == "Reference" => {
            Err(format!("{name} is a reference attribute, which cannot be mapped"))
        }
        None if !among.is_empty() => Err(format!("{what} {name}{}", nearest(name, among.iter().map(|e| e.name())))),
        found => Ok(found.copied()),
    }
}

impl Schema {
    pub fn new(configuration: &Configuration, side: &SideProfile) -> Result<Self, String> {
        let types: Vec<&Definition> = configuration.entity_types.iter().collect();
        let own = pick(&types, &side.object, "the tenant has no entity type")?;
        let parent = |child: &&Definition| types.iter().find(|each| Some(&each.uri) == child.extends.as_ref()).copied();
        let line = std::iter::successors(own, parent).take(DEEPEST_INHERITANCE);
        let attributes: Vec<&Definition> = line.flat_map(|each| &each.attributes).collect();
        let name = side.object.clone();
        let lacks = format!("{name} has no attribute");

        let (mut columns, mut paths) = (Vec::new(), Vec::new());
        for column in &side.columns {
            let (path, leaf) = match NestedPath::parse(column) {
                Some(path) => nested(path, &attributes, &lacks)?,
                None => pick(&attributes, column, &lacks).map(|found| (Path::Simple(column.clone()), found))?,
            };
            columns.push(Column::writable(column, leaf.map_or(Ok(Kind::Untyped), Definition::kind)?));
            paths.push(path);
        }
        Ok(Self { name, columns, paths })
    }

    pub fn type_uri(&self) -> String {
        format!("configuration/entityTypes/{}", self.name)
    }
}

fn nested<'a>(
    path: NestedPath,
    attributes: &[&'a Definition],
    lacks: &str,
) -> Result<(Path, Option<&'a Definition>), String> {
    let outer = pick(attributes, &path.attribute, lacks)?;
    if outer.is_some_and(|outer| outer.kind().is_ok_and(|kind| kind != Kind::Untyped)) {
        return Err(format!("{} is not a nested attribute", path.attribute));
    }
    let inner: Vec<&Definition> = outer.into_iter().flat_map(|outer| &outer.attributes).collect();
    let lacks = format!("{} has no sub-attribute", path.attribute);
    pick(&inner, &path.selector.0, &lacks)?;
    let leaf = pick(&inner, &path.leaf, &lacks)?;
    Ok((Path::Nested(path), leaf))
}
