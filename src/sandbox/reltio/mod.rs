//! A Reltio tenant: its entities, its lagging index, and what stewards and other sources do to them.

mod api;
mod entity;
mod save;
mod scan;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Fields, HubQuirk, Rule};
use crate::record::{Clock, Id, Millis, Text};
use entity::{Crosswalk, CrosswalkKey, Entity, Item};

pub const TENANT_PATH: &str = "/reltio/api/SandboxTenant";

pub struct Hub {
    /// Each entity type's attributes, with their types.
    types: BTreeMap<&'static str, BTreeMap<String, &'static str>>,
    entities: HashMap<Id, Arc<Entity>>,
    /// What each merge's loser went into.
    winners: HashMap<Id, Id>,
    holders: HashMap<CrosswalkKey, Id>,
    /// What scans see, by `updatedTime`.
    index: BTreeMap<(Millis, Id), Arc<Entity>>,
    indexed_at: HashMap<Id, Millis>,
    unindexed: VecDeque<Event>,
    removals: Vec<Event>,
    cursors: HashMap<String, scan::Cursor>,
    /// Orders writes more finely than a clock can.
    sequence: u64,
    created: u64,
    /// Stamps changes this long ago.
    pub backdate: Duration,
    pub index_lag: Duration,
    pub quirks: Vec<HubQuirk>,
    pub rule: Option<Rule>,
    /// Items sent to the API, accepted or not.
    pub items_sent: u64,
}

#[derive(Clone)]
struct Event {
    kind: &'static str,
    entity: Arc<Entity>,
    visible_at: Millis,
}

impl Default for Hub {
    fn default() -> Self {
        let typed = |strings: &str, others: &[(&str, &'static str)]| {
            let strings = strings.split(' ').map(|name| (name, "String"));
            strings.chain(others.iter().copied()).map(|(name, kind)| (name.to_owned(), kind)).collect()
        };
        let individual = typed(
            "FirstName LastName Email Title Department Notes Origin Regions Label Role EmployerId ManagerId",
            &[
                ("DoB", "Date"),
                ("DoNotCall", "Boolean"),
                ("Score", "Number"),
                ("LastSeen", "Timestamp"),
                ("Phone", "Nested"),
            ],
        );
        let organization = typed(
            "Name Website Country ParentId",
            &[("Revenue", "Number"), ("Employees", "Int"), ("Address", "Reference")],
        );
        Self {
            types: [("Individual", individual), ("Organization", organization)].into(),
            entities: HashMap::new(),
            winners: HashMap::new(),
            holders: HashMap::new(),
            index: BTreeMap::new(),
            indexed_at: HashMap::new(),
            unindexed: VecDeque::new(),
            removals: Vec::new(),
            cursors: HashMap::new(),
            sequence: 0,
            created: 0,
            backdate: Duration::ZERO,
            index_lag: Duration::ZERO,
            quirks: Vec::new(),
            rule: None,
            items_sent: 0,
        }
    }
}

/// These stand for people at their keyboards, so a name or an id that is not there is a mistake in the caller.
/// `Phone[Work]` names the number in that row, and `A;B` is two values.
impl Hub {
    pub fn add_type(&mut self, name: &'static str, strings: &[&str]) {
        self.types.insert(name, strings.iter().map(|name| (name.to_string(), "String")).collect());
    }

    pub fn add_attribute(&mut self, entity_type: &str, name: &str, kind: &'static str) {
        self.types.get_mut(entity_type).expect("a known type").insert(name.into(), kind);
    }

    /// From another source.
    pub fn add(&mut self, entity_type: &str, values: &[(&str, &str)]) -> String {
        let mut entity = self.blank_entity(entity_type).expect("a known type");
        let key = CrosswalkKey { source: "ERP".into(), table: None, value: entity.id.clone() };
        self.supply(&mut entity, key, values);
        self.publish(entity, "CREATED").id.to_string()
    }

    /// As a steward. An empty value is removed from every source.
    pub fn edit(&mut self, id: &str, values: &[(&str, &str)]) {
        let mut entity = self.entity(id).expect("a known id").clone();
        let key = CrosswalkKey { source: "Reltio".into(), table: None, value: entity.id.clone() };
        self.supply(&mut entity, key, values);
        self.publish(entity, "UPDATED");
    }

    /// As an earlier tool would have left it.
    pub fn add_crosswalk(&mut self, id: &str, table: &str, value: &str) {
        let mut entity = self.entity(id).expect("a known id").clone();
        entity.crosswalk(CrosswalkKey { source: "Salesforce".into(), table: Some(table.into()), value: value.into() });
        self.publish(entity, "UPDATED");
    }

    pub fn delete(&mut self, id: &str) {
        let entity = self.entity(id).expect("a known id").clone();
        self.publish(entity, "DELETED");
    }

    pub fn merge(&mut self, winner: &str, loser: &str) {
        let [mut winner, loser] = [winner, loser].map(|id| self.entity(id).expect("a known id").clone());
        if winner.id != loser.id {
            winner.crosswalks.extend(
                loser
                    .crosswalks
                    .iter()
                    .map(|it| Crosswalk { origin: it.origin.clone().or(Some(loser.id.clone())), ..it.clone() }),
            );
            self.winners.insert(loser.id.clone(), winner.id.clone());
            self.publish(loser, "ENTITY_LOST_MERGE");
            self.publish(winner, "MERGED");
        }
    }

    /// Makes a merge's loser an entity of its own again.
    pub fn split(&mut self, loser: &str) {
        let mut winner = self.entity(loser).expect("a known id").clone();
        let taken = winner.crosswalks.extract_if(.., |it| it.origin.as_deref() == Some(loser));
        let crosswalks = taken.map(|it| Crosswalk { origin: None, ..it }).collect();
        self.winners.remove(loser);
        self.publish(Entity { id: loser.into(), crosswalks, ..winner.clone() }, "SPLITTED");
        self.publish(winner, "SPLITTED");
    }

    /// Its surviving values, with `Id`, and with `Live` and `Ended` for the values of its Salesforce crosswalks.
    pub fn get(&self, id: &str) -> Option<Fields> {
        self.entity(id).map(Entity::fields)
    }

    /// Those that have not ended, in the order that they were created.
    pub fn all(&self, entity_type: &str) -> Vec<Fields> {
        let mut entities: Vec<&Entity> = self.active(entity_type).collect();
        entities.sort_by_key(|entity| entity.number);
        entities.into_iter().map(Entity::fields).collect()
    }

    pub fn count(&self, entity_type: &str) -> usize {
        self.active(entity_type).count()
    }

    /// Of every type, deleted ones too.
    pub fn entities_created(&self) -> u64 {
        self.created
    }
}

impl Hub {
    fn has(&self, quirk: HubQuirk) -> bool {
        self.quirks.contains(&quirk)
    }

    fn now(&self) -> Millis {
        Clock::Wall.now() - self.backdate
    }

    fn active(&self, entity_type: &str) -> impl Iterator<Item = &Entity> {
        self.entities.values().map(|it| &**it).filter(move |it| it.kind == entity_type && it.ended_at().is_none())
    }

    /// A loser's id stands for its winner.
    fn entity(&self, id: &str) -> Option<&Entity> {
        let id = id.trim_start_matches("entities/");
        let last = std::iter::successors(Some(id), |id| self.winners.get(*id).map(Text::as_str)).last()?;
        self.entities.get(last).map(|entity| &**entity)
    }

    fn blank_entity(&mut self, entity_type: &str) -> Option<Entity> {
        let (kind, _) = self.types.get_key_value(entity_type.rsplit('/').next()?)?;
        let mut chance = fastrand::Rng::with_seed(self.sequence);
        self.sequence += 1;
        let id = std::iter::repeat_with(|| chance.alphanumeric()).take(8).collect();
        Some(Entity {
            id,
            kind,
            number: self.sequence,
            created: self.now(),
            updated: self.now(),
            crosswalks: Vec::new(),
        })
    }

    fn supply(&mut self, entity: &mut Entity, key: CrosswalkKey, values: &[(&str, &str)]) {
        for (name, value) in values {
            self.sequence += 1;
            let (name, row) =
                name.strip_suffix(']').and_then(|it| it.split_once('[')).map_or((*name, None), |(a, b)| (a, Some(b)));
            let is_replaced = |held: &entity::Supplied| held.attribute == name && held.item.row_type() == row;
            for crosswalk in entity.crosswalks.iter_mut().filter(|it| value.is_empty() || it.key == key) {
                crosswalk.values.retain(|held| !is_replaced(held));
            }
            let texts: Vec<&str> = if name == "Regions" { value.split(';').collect() } else { vec![value] };
            let item = |text: &str| match row {
                Some(row) => Item::Row([("Type".into(), row.into()), ("Number".into(), text.into())].into()),
                None => Item::Plain(text.into()),
            };
            entity.crosswalk(key.clone()).add(
                name,
                texts.into_iter().filter(|text| !text.is_empty()).map(item),
                self.sequence,
            );
        }
    }

    fn publish(&mut self, mut entity: Entity, kind: &'static str) -> Arc<Entity> {
        entity.updated = self.now();
        let entity = Arc::new(entity);
        let event = Event { kind, entity: entity.clone(), visible_at: Clock::Wall.now() + self.index_lag };
        if event.is_removal() {
            self.entities.remove(&entity.id);
            entity.crosswalks.iter().for_each(|crosswalk| drop(self.holders.remove(&crosswalk.key)));
        } else {
            self.created += u64::from(self.entities.insert(entity.id.clone(), entity.clone()).is_none());
            self.holders.extend(entity.crosswalks.iter().map(|crosswalk| (crosswalk.key.clone(), entity.id.clone())));
        }
        self.unindexed.push_back(event);
        self.catch_up();
        entity
    }

    fn catch_up(&mut self) {
        let now = Clock::Wall.now();
        while let Some(event) = self.unindexed.pop_front_if(|event| event.visible_at <= now) {
            let (id, at) = (event.entity.id.clone(), event.entity.updated);
            self.indexed_at.insert(id.clone(), at).map(|earlier| self.index.remove(&(earlier, id.clone())));
            if !event.is_removal() {
                self.index.insert((at, id), event.entity.clone());
            }
            self.removals.extend((event.is_removal() || event.kind == "SPLITTED").then_some(event));
        }
    }
}

impl Event {
    fn is_removal(&self) -> bool {
        matches!(self.kind, "DELETED" | "ENTITY_LOST_MERGE")
    }
}
