//! The org's objects, and how each type of field stores a value.

use serde_json::{Value as Json, json};

use crate::record::{Millis, Text, case_safe_id};

pub const LINK_FIELD: &str = "Reltio_Id__c";

/// Every object starts with these fields.
pub const ID: usize = 0;
pub const STAMP: usize = 1;
pub const IS_DELETED: usize = 2;
pub const LINK: usize = 3;

pub struct SObject {
    pub name: &'static str,
    pub prefix: &'static str,
    pub fields: Vec<Field>,
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    /// As describe names it.
    pub kind: &'static str,
    pub required: bool,
    pub createable: bool,
    pub updateable: bool,
    pub refers_to: Vec<&'static str>,
}

fn system(name: &str, kind: &'static str) -> Field {
    Field { createable: false, updateable: false, ..Field::new(name, kind) }
}

fn lookup(name: &str, to: &[&'static str]) -> Field {
    Field { refers_to: to.to_vec(), ..Field::new(name, "reference") }
}

pub fn standard() -> Vec<SObject> {
    let plain =
        |names: &[(&str, &'static str)]| names.iter().map(|(name, kind)| Field::new(name, kind)).collect::<Vec<_>>();

    let required = |name| Field { required: true, ..Field::new(name, "string") };

    let object = |name, prefix, own: Vec<Vec<Field>>| SObject::new(name, prefix, own.concat());
    let merges = vec![system("MasterRecordId", "reference")];
    let person =
        [vec![required("LastName")], plain(&[("FirstName", "string"), ("Email", "email"), ("Title", "string")])]
            .concat();
    let account = plain(&[
        ("Website", "url"),
        ("BillingCountryCode", "picklist"),
        ("BillingAddress", "address"),
        ("AnnualRevenue", "currency"),
        ("NumberOfEmployees", "int"),
    ]);
    let contact = plain(&[
        ("Phone", "phone"),
        ("MobilePhone", "phone"),
        ("Department", "string"),
        ("Description", "textarea"),
        ("Birthdate", "date"),
        ("DoNotCall", "boolean"),
        ("Score__c", "double"),
        ("LeadSource", "picklist"),
        ("Regions__c", "multipicklist"),
        ("Last_Seen__c", "datetime"),
    ]);
    let lookups = vec![lookup("AccountId", &["Account"]), lookup("ReportsToId", &["Contact"])];
    let converts = vec![system("IsConverted", "boolean"), system("ConvertedContactId", "reference")];
    vec![
        object(
            "Account",
            "001",
            vec![merges.clone(), vec![required("Name"), lookup("ParentId", &["Account"])], account],
        ),
        object("Contact", "003", vec![merges.clone(), person.clone(), contact, lookups]),
        object("Lead", "00Q", vec![merges, person, converts]),
        object("Supplier__c", "a00", vec![vec![required("Name")]]),
    ]
}

/// With no colon in the offset.
pub fn spelt(at: Millis) -> Text {
    format!("{:.0}", at.whole_second().timestamp()).replace('Z', ".000+0000").into()
}

impl SObject {
    pub fn new(name: &'static str, prefix: &'static str, own: Vec<Field>) -> Self {
        let first = [system("Id", "id"), system("SystemModstamp", "datetime"), system("IsDeleted", "boolean")];
        let shared = [Field::new(LINK_FIELD, "string"), lookup("OwnerId", &["Group", "User"])];
        Self { name, prefix, fields: first.into_iter().chain(shared).chain(own).collect() }
    }

    pub fn field(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name.eq_ignore_ascii_case(name))
    }

    pub fn is_mergeable(&self) -> bool {
        self.field("MasterRecordId").is_some()
    }

    pub fn describe(&self) -> Json {
        let field = |field: &Field| {
            let is_link = field.name == LINK_FIELD;
            json!({
                "name": field.name, "type": field.kind, "length": field.length(), "precision": if field.is_number() { 18 } else { 0 },
                "nillable": !field.required && field.kind != "boolean", "createable": field.createable, "updateable": field.updateable,
                "externalId": is_link, "unique": is_link, "caseSensitive": is_link, "referenceTo": field.refers_to,
            })
        };
        let fields: Vec<Json> = self.fields.iter().map(field).collect();
        json!({ "name": self.name, "keyPrefix": self.prefix, "mergeable": self.is_mergeable(), "replicateable": true, "fields": fields })
    }
}

impl Field {
    pub fn new(name: &str, kind: &'static str) -> Self {
        Self { name: name.into(), kind, required: false, createable: true, updateable: true, refers_to: Vec::new() }
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self.kind, "double" | "currency" | "int")
    }

    pub(super) fn length(&self) -> usize {
        match self.kind {
            "string" | "email" => 80,
            "phone" => 40,
            "textarea" => 131_072,
            _ => 255,
        }
    }

    /// Whether the API can read this text as a value of the field's type.
    pub(super) fn parses(&self, text: &str) -> bool {
        match self.kind {
            "boolean" => matches!(text, "true" | "false"),
            "int" => text.parse::<i32>().is_ok(),
            "double" | "currency" => text.parse::<f64>().is_ok_and(f64::is_finite),
            "date" => text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
            "datetime" => text.contains('T') && Millis::parse(text).is_some(),
            _ => true,
        }
    }

    pub(super) fn normalised(&self, text: &str, keeps_spelling: bool) -> Option<Text> {
        let text = if keeps_spelling { text } else { text.trim_ascii() };
        Some(match self.kind {
            "boolean" => if text == "true" { "true" } else { "false" }.into(),
            _ if text.is_empty() => return None,
            "email" => text.to_lowercase().into(),
            "reference" => case_safe_id(text).unwrap_or(text.into()),
            "datetime" => spelt(Millis::parse(text)?),
            "multipicklist" | "double" | "currency" if keeps_spelling => text.into(),
            "multipicklist" => text
                .split(';')
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
                .join(";")
                .into(),
            // Large numbers come back with an exponent, as from Java.
            "double" | "currency" => match text.parse::<f64>().ok()? {
                number if number.abs() >= 1e7 => format!("{number:E}").into(),
                number => format!("{number:?}").into(),
            },
            _ => text.into(),
        })
    }
}
