//! An object's describe, reduced to what one side of a sync needs.

use serde::Deserialize;

use crate::profile::{SideProfile, nearest};
use crate::record::{Column, Kind, Offer};

pub const STAMP: &str = "SystemModstamp";
/// These say what has become of a record. They are selected where the object has them.
const FATE: [&str; 4] = ["IsDeleted", "MasterRecordId", "IsConverted", "ConvertedContactId"];

#[derive(Deserialize)]
pub struct Described {
    name: String,
    #[serde(default)]
    mergeable: bool,
    #[serde(default)]
    replicateable: bool,
    fields: Vec<DescribedField>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DescribedField {
    name: String,
    r#type: String,
    precision: u32,
    nillable: Option<bool>,
    defaulted_on_create: bool,
    createable: bool,
    updateable: bool,
    external_id: bool,
    unique: bool,
    case_sensitive: bool,
    reference_to: Option<Vec<String>>,
}

pub struct Schema {
    pub name: String,
    pub columns: Vec<Column>,
    pub link_field: Option<String>,
    /// The fields that say which record this is, and what has become of it.
    pub essentials: Vec<String>,
    /// The essentials and the columns, each once.
    pub selected: Vec<String>,
    pub mergeable: bool,
    pub logs_deletes: bool,
}

impl Schema {
    pub fn new(described: &Described, side: &SideProfile) -> Result<Self, String> {
        let link_field = side.link_field.as_ref().map(|name| described.link_field(name)).transpose()?;
        let columns = side.columns.iter().map(|name| {
            described.field(name).map_or_else(|why| Ok(Column::missing(name, why)), DescribedField::column)
        });
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let mut essentials = vec!["Id".to_owned(), described.field(STAMP)?.name.clone()];
        essentials.extend(FATE.into_iter().filter(|name| described.field(name).is_ok()).map(String::from));
        essentials.extend(link_field.clone());
        let present = columns.iter().filter(|column| column.missing.is_none());
        let others = present.map(|column| &column.name).filter(|name| !essentials.contains(name));
        Ok(Self {
            name: described.name.clone(),
            selected: essentials.iter().chain(others).cloned().collect(),
            columns,
            link_field,
            essentials,
            mergeable: described.mergeable,
            logs_deletes: described.replicateable,
        })
    }
}

impl Described {
    pub fn offers(&self) -> Vec<Offer> {
        let offer = |field: &DescribedField| {
            let is_required = field.createable
                && field.nillable == Some(false)
                && !field.defaulted_on_create
                && field.r#type != "boolean";
            Some(Offer { column: field.column().ok()?, is_required, can_link: self.link_field(&field.name).is_ok() })
        };
        self.fields.iter().filter_map(offer).collect()
    }

    fn field(&self, name: &str) -> Result<&DescribedField, String> {
        self.fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let hint = nearest(name, self.fields.iter().map(|field| &field.name));
            format!("{} has no field {name} that this user can see{hint}", self.name)
        })
    }

    /// Upsert would take two ids that differ only in case for one, and write one record over another.
    fn link_field(&self, name: &str) -> Result<String, String> {
        let field = self.field(name)?;
        let needs = [
            (field.external_id, "an External ID"),
            (field.unique, "Unique"),
            (field.case_sensitive, "case sensitive"),
            (field.createable && field.updateable, "editable by this user"),
        ];
        let lacks: Vec<&str> = needs.into_iter().filter(|(has, _)| !has).map(|(_, what)| what).collect();
        if lacks.is_empty() {
            return Ok(field.name.clone());
        }
        Err(format!("the link field {}.{} must be {}", self.name, field.name, lacks.join(" and ")))
    }
}

impl DescribedField {
    fn column(&self) -> Result<Column, String> {
        let kind = match self.r#type.as_str() {
            "id" | "reference" => Kind::CaseSafeId,
            "email" => Kind::Email,
            "multipicklist" => Kind::Choices,
            "boolean" => Kind::Checkbox,
            "int" | "long" => Kind::Integer,
            "double" | "currency" | "percent" => Kind::Double(self.precision.clamp(18, 38) as u8),
            "date" => Kind::Date,
            "datetime" => Kind::WholeSeconds,
            "time" => Kind::Time,
            "address" | "location" => return Err(format!("{} is a compound field; map its parts", self.name)),
            "base64" => return Err(format!("{} holds a file, which cannot be mapped", self.name)),
            _ => Kind::Text,
        };
        Ok(Column {
            name: self.name.clone(),
            kind,
            creatable: self.createable,
            updatable: self.updateable,
            refers_to: self.reference_to.clone().unwrap_or_default(),
            missing: None,
        })
    }
}
