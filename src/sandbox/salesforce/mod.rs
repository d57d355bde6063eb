//! A Salesforce org: its rows, and what people do to them.

mod api;
mod query;
mod save;
mod schema;
mod soql;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

pub use schema::{Field, LINK_FIELD};

use super::{Fields, OrgQuirk, Rule};
use crate::record::{Clock, Id, Millis, Text, case_safe_id};
use schema::SObject;

type Trigger = Box<dyn FnMut(&Fields) -> Fields + Send>;

pub struct Org {
    objects: Vec<SObject>,
    rows: HashMap<Id, Row>,
    /// By object.
    by_stamp: BTreeSet<(usize, Millis, Id)>,
    /// Of rows that are not deleted.
    by_link: HashMap<(usize, Text), Id>,
    delete_log: Vec<(usize, Millis, Id)>,
    locators: Vec<query::Locator>,
    serial: u64,
    pub id: String,
    /// Stamps changes this long ago, as old rows and late commits are.
    pub backdate: Duration,
    pub page_size: usize,
    pub calls_used: u64,
    pub daily_limit: u64,
    /// Good for one login, which replaces it.
    pub refresh_token: String,
    pub quirks: Vec<OrgQuirk>,
    pub rule: Option<Rule>,
    /// Gives the fields to set after a write through the API.
    pub trigger: Option<Trigger>,
    /// Rows sent to the API, accepted or not.
    pub rows_sent: u64,
}

#[derive(Clone)]
struct Row {
    object: usize,
    id: Id,
    stamp: Millis,
    /// By field.
    values: Vec<Option<Text>>,
    is_hidden: bool,
}

impl Default for Org {
    fn default() -> Self {
        Self {
            objects: schema::standard(),
            rows: HashMap::new(),
            by_stamp: BTreeSet::new(),
            by_link: HashMap::new(),
            delete_log: Vec::new(),
            locators: Vec::new(),
            serial: 0,
            id: "00DSb0000000001MAA".into(),
            backdate: Duration::ZERO,
            page_size: 2000,
            calls_used: 0,
            daily_limit: 5_000_000,
            refresh_token: "first-refresh-token".into(),
            quirks: Vec::new(),
            rule: None,
            trigger: None,
            rows_sent: 0,
        }
    }
}

/// These stand for people at their keyboards, so a name or an id that is not there is a mistake in the caller.
impl Org {
    pub fn add_object(&mut self, name: &'static str, prefix: &'static str, fields: Vec<Field>) {
        self.objects.push(SObject::new(name, prefix, fields));
    }

    /// Only before the object has rows.
    pub fn add_field(&mut self, object: &str, field: Field) {
        let object = self.object(object).expect("a known object");
        self.objects[object].fields.push(field);
    }

    /// To the API, that is as if it had been hidden, or shown again.
    pub fn rename_field(&mut self, object: &str, old: &str, new: &str) {
        let object = self.object(object).map(|index| &mut self.objects[index]).expect("a known object");
        let field = object.field(old).expect("a known field");
        object.fields[field].name = new.into();
    }

    pub fn add(&mut self, object: &str, fields: &[(&str, &str)]) -> String {
        let row = self.blank_row(self.object(object).expect("a known object"));
        self.store(self.with(row, fields)).into()
    }

    /// An empty value clears its field.
    pub fn edit(&mut self, id: &str, fields: &[(&str, &str)]) {
        self.store(self.with(self.rows[id].clone(), fields));
    }

    /// As a formula's result changes: with no new stamp.
    pub fn edit_silently(&mut self, id: &str, fields: &[(&str, &str)]) {
        self.put(self.with(self.rows[id].clone(), fields));
    }

    pub fn delete(&mut self, id: &str) {
        self.edit_unless(OrgQuirk::RemovalsKeepStamp, id, &[("IsDeleted", "true")]);
        self.delete_log.push((self.rows[id].object, self.now(), id.into()));
    }

    pub fn undelete(&mut self, id: &str) {
        self.edit_unless(OrgQuirk::RemovalsKeepStamp, id, &[("IsDeleted", "false"), ("MasterRecordId", "")]);
        self.delete_log.retain(|(_, _, deleted)| deleted != id);
    }

    /// Deletes it past the Recycle Bin.
    pub fn purge(&mut self, id: &str) {
        self.delete(id);
        self.remove(id);
    }

    /// Takes it out of the integration user's sight, or puts it back.
    pub fn set_hidden(&mut self, id: &str, is_hidden: bool) {
        self.rows.get_mut(id).expect("a known id").is_hidden = is_hidden;
    }

    pub fn merge(&mut self, winner: &str, loser: &str) {
        self.edit_unless(OrgQuirk::RemovalsKeepStamp, loser, &[("MasterRecordId", winner)]);
        self.delete(loser);
        let children = self.rows.values().filter(|row| self.value(row, "AccountId") == Some(loser));
        for child in children.map(|row| row.id.clone()).collect::<Vec<_>>() {
            self.edit_unless(OrgQuirk::ReparentingKeepsStamp, &child, &[("AccountId", winner)]);
        }
        self.edit(winner, &[]);
    }

    /// Gives the Contact that the Lead has become.
    pub fn convert(&mut self, lead: &str) -> String {
        let fields = self.fields(&self.rows[lead]);
        let shared =
            ["FirstName", "LastName", "Email", "Title"].map(|name| (name, fields.get(name).map_or("", |it| it)));
        let contact = self.add("Contact", &shared);
        self.edit(lead, &[("IsConverted", "true"), ("ConvertedContactId", &contact)]);
        contact
    }

    /// Deleted rows too, until they are purged.
    pub fn get(&self, id: &str) -> Option<Fields> {
        self.rows.get(id).map(|row| self.fields(row))
    }

    /// In the order that they were created.
    pub fn all(&self, object: &str) -> Vec<Fields> {
        let mut rows: Vec<&Row> = self.live_rows(object).collect();
        rows.sort_by_key(|row| &row.id);
        rows.into_iter().map(|row| self.fields(row)).collect()
    }

    pub fn count(&self, object: &str) -> usize {
        self.live_rows(object).count()
    }

    /// Of every object, deleted ones too.
    pub fn rows_created(&self) -> u64 {
        self.serial
    }
}

impl Org {
    fn has(&self, quirk: OrgQuirk) -> bool {
        self.quirks.contains(&quirk)
    }

    fn edit_unless(&mut self, keeps_stamp: OrgQuirk, id: &str, fields: &[(&str, &str)]) {
        if self.has(keeps_stamp) { self.edit_silently(id, fields) } else { self.edit(id, fields) }
    }

    fn now(&self) -> Millis {
        (Clock::Wall.now() - self.backdate).whole_second()
    }

    fn object(&self, name: &str) -> Option<usize> {
        self.objects.iter().position(|object| object.name.eq_ignore_ascii_case(name))
    }

    fn live_rows(&self, object: &str) -> impl Iterator<Item = &Row> {
        let object = self.object(object);
        self.rows.values().filter(move |row| Some(row.object) == object && !row.is_deleted())
    }

    fn visible(&self, id: &str) -> Option<&Row> {
        self.rows.get(&case_safe_id(id)?).filter(|row| !row.is_hidden)
    }

    fn value<'a>(&self, row: &'a Row, name: &str) -> Option<&'a str> {
        row.values[self.objects[row.object].field(name)?].as_deref()
    }

    fn fields(&self, row: &Row) -> Fields {
        let named = self.objects[row.object].fields.iter().zip(&row.values);
        named.filter_map(|(field, value)| Some((field.name.clone(), value.as_ref()?.to_string()))).collect()
    }

    fn blank_row(&self, object: usize) -> Row {
        let values = self.objects[object].fields.iter().map(|field| (field.kind == "boolean").then(|| "false".into()));
        Row { object, id: Id::default(), stamp: Millis(0), values: values.collect(), is_hidden: false }
    }

    fn with(&self, mut row: Row, fields: &[(&str, &str)]) -> Row {
        let object = &self.objects[row.object];
        for (name, value) in fields {
            let index = object.field(name).expect("a known field");
            row.values[index] = object.fields[index].normalised(value, self.has(OrgQuirk::KeepsSpelling));
        }
        row
    }

    fn store(&mut self, mut row: Row) -> Id {
        if row.id.is_empty() {
            self.serial += 1;
            let number = if self.has(OrgQuirk::IdsDescend) { 9_999_999_999 - self.serial } else { self.serial };
            row.id = case_safe_id(&format!("{}Sb{number:010}", self.objects[row.object].prefix)).unwrap_or_default();
        }
        row.stamp = self.now();
        row.values[schema::ID] = Some(row.id.clone());
        row.values[schema::STAMP] = Some(schema::spelt(row.stamp));
        self.put(row)
    }

    fn put(&mut self, row: Row) -> Id {
        self.remove(&row.id);
        self.by_stamp.insert((row.object, row.stamp, row.id.clone()));
        if let Some(link) = row.link() {
            self.by_link.insert(link, row.id.clone());
        }
        self.rows.entry(row.id.clone()).or_insert(row).id.clone()
    }

    fn remove(&mut self, id: &str) {
        if let Some(old) = self.rows.remove(id) {
            old.link().map(|link| self.by_link.remove(&link));
            self.by_stamp.remove(&(old.object, old.stamp, old.id));
        }
    }
}

impl Row {
    fn is_deleted(&self) -> bool {
        self.values[schema::IS_DELETED].as_deref() == Some("true")
    }

    fn link(&self) -> Option<(usize, Text)> {
        self.values[schema::LINK].clone().filter(|_| !self.is_deleted()).map(|link| (self.object, link))
    }
}
