//! Finds several pointers in one pass over a document, and in the same pass over each item of one array in it.

use std::fmt;

use foldhash::HashMap;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::profile::rest::Pointer;
use crate::record::Text;

#[derive(Default)]
pub struct Picker {
    /// The pointers, by their place in the list, that end here.
    ends: Vec<usize>,
    below: HashMap<Text, Picker>,
    /// For the items of the array that is here.
    each: Option<Box<Picker>>,
    count: usize,
}

pub type Picked<'a> = Vec<Option<&'a RawValue>>;

#[derive(Default)]
pub struct Harvest<'a> {
    pub picked: Picked<'a>,
    /// What was picked of each item, one item after another. None unless an array, or a null, was there.
    pub items: Option<Picked<'a>>,
    /// Something else was in the array's place.
    pub is_misplaced: bool,
}

impl Picker {
    /// A pointer that is none finds nothing.
    pub fn new<'p>(pointers: impl IntoIterator<Item = Option<&'p Pointer>>) -> Self {
        let mut root = Self::default();
        for pointer in pointers {
            let place = root.count;
            root.count += 1;
            pointer.into_iter().for_each(|pointer| root.node(pointer).ends.push(place));
        }
        root
    }

    pub fn with_items(mut self, array: &Pointer, each: Picker) -> Self {
        self.node(array).each = Some(Box::new(each));
        self
    }

    fn node(&mut self, pointer: &Pointer) -> &mut Picker {
        pointer.0.iter().fold(self, |node, step| node.below.entry(step.into()).or_default())
    }

    pub fn pick<'a>(&self, document: &'a RawValue) -> Picked<'a> {
        // It has been parsed once already, so this cannot fail.
        self.harvest(document.get()).map_or_else(|_| vec![None; self.count], |harvest| harvest.picked)
    }

    pub fn harvest<'a>(&self, document: &'a str) -> serde_json::Result<Harvest<'a>> {
        let (mut harvest, mut input) = (Harvest::default(), serde_json::Deserializer::from_str(document));
        let mut picked = vec![None; self.count];
        Picking { node: self, picked: &mut picked, harvest: &mut harvest }.deserialize(&mut input)?;
        input.end().map(|()| Harvest { picked, ..harvest })
    }
}

struct Picking<'p, 'a> {
    node: &'p Picker,
    picked: &'p mut [Option<&'a RawValue>],
    harvest: &'p mut Harvest<'a>,
}

impl<'a> Picking<'_, 'a> {
    fn at<'s>(&'s mut self, node: &'s Picker) -> Picking<'s, 'a> {
        Picking { node, picked: self.picked, harvest: self.harvest }
    }

    fn scalar<E>(self) -> Result<(), E> {
        self.harvest.is_misplaced |= self.node.each.is_some();
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Picking<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, input: D) -> Result<(), D::Error> {
        if self.node.ends.is_empty() {
            return input.deserialize_any(self);
        }
        let raw = <&RawValue>::deserialize(input)?;
        self.node.ends.iter().for_each(|&place| self.picked[place] = Some(raw));
        if !self.node.below.is_empty() || self.node.each.is_some() {
            let _ = serde_json::Deserializer::from_str(raw.get()).deserialize_any(self);
        }
        Ok(())
    }
}

impl<'a> Visitor<'a> for Picking<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some(node) = members.next_key_seed(Name(self.node))? {
            match node {
                Some(node) => members.next_value_seed(self.at(node))?,
                None => members.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        self.scalar()
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        let node = self.node;
        if let Some(each) = &node.each {
            let mut all = Vec::new();
            loop {
                let start = all.len();
                all.resize(start + each.count, None);
                if items
                    .next_element_seed(Picking { node: each, picked: &mut all[start..], harvest: self.harvest })?
                    .is_none()
                {
                    all.truncate(start);
                    self.harvest.items = Some(all);
                    return Ok(());
                }
            }
        }
        for index in 0usize.. {
            let item = match node.below.get(index.to_string().as_str()) {
                Some(node) => items.next_element_seed(self.at(node))?,
                None => items.next_element::<IgnoredAny>()?.map(drop),
            };
            let Some(()) = item else { break };
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        if self.node.each.is_some() {
            self.harvest.items = Some(Vec::new());
        }
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.scalar()
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.scalar()
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        self.scalar()
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.scalar()
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        self.scalar()
    }
}

/// Reads a member's name, and gives what is wanted under it.
struct Name<'p>(&'p Picker);

impl<'a, 'p> DeserializeSeed<'a> for Name<'p> {
    type Value = Option<&'p Picker>;

    fn deserialize<D: Deserializer<'a>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_str(self)
    }
}

impl<'p> Visitor<'_> for Name<'p> {
    type Value = Option<&'p Picker>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.0.below.get(name))
    }
}
