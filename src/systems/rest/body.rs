//! What one write puts into its call.

use super::Resource;
use super::calls::{self, Filling, push_word};
use super::document::{self, Draft, Word};
use super::read::Original;
use super::write::UNNAMED;
use crate::profile::rest::{Pointer, Slot, Writing};
use crate::record::{Operation, Write};
use crate::retry::{Fault, code};
use crate::systems::json::{push_all, push_string};

pub struct Outgoing<'a> {
    resource: &'a Resource,
    writing: &'a Writing,
    write: &'a Write,
    original: Option<Original<'a>>,
}

/// What goes into a member of `{record}`.
enum Member<'a> {
    Column(usize, &'a crate::record::Value),
    Word(Word),
    Json(Vec<u8>),
}

impl<'a> Outgoing<'a> {
    pub fn new(resource: &'a Resource, writing: &'a Writing, write: &'a Write, original: Option<&'a str>) -> Self {
        Self { resource, writing, write, original: Original::of(original) }
    }

    /// Gives `use_it` the values of the placeholders.
    pub fn filled<T>(&self, use_it: impl FnOnce(calls::Fill) -> Result<T, Fault>) -> Result<T, Fault> {
        if self.write.id.starts_with(UNNAMED) && self.writing.uses(Slot::Id) {
            let message = "its create gave no id; say with `create.id` where the reply has one, or update by {key}";
            return Err(Fault::local(code::POINTER_NOT_FOUND, message));
        }
        let record = if self.write.operation <= Operation::Update { self.record()? } else { Vec::new() };
        use_it(&|slot| match slot {
            Slot::Record => Some(Filling::Json(&record)),
            slot => self.word(slot).map(Filling::Word),
        })
    }

    fn word(&self, slot: Slot) -> Option<Word> {
        let (fields, write) = (&self.resource.fields, self.write);
        let id = &fields.object.id;
        match slot {
            Slot::Id => self
                .original
                .as_ref()
                .and_then(|it| Word::of(document::at(it.json, id)))
                .or(Some(fields.word(&write.id, id))),
            Slot::Into => Some(fields.word(&write.into, id)),
            Slot::Key => Some(fields.word(&write.key, fields.link_field.as_ref().unwrap_or(id))),
            Slot::Version => self.original.as_ref()?.version.clone(),
            _ => Some(Word::text(write.token.clone())).filter(|token| !token.0.is_empty()),
        }
    }

    fn record(&self) -> Result<Vec<u8>, Fault> {
        let (fields, write) = (&self.resource.fields, self.write);
        let mut members: Vec<(&Pointer, Member)> = Vec::with_capacity(write.values.len() + 1);
        members.extend(
            write.values.iter().map(|(column, value)| (&fields.pointers[*column], Member::Column(*column, value))),
        );
        // A record that is replaced unread would otherwise lose its link field.
        let is_replaced = self.writing.is_whole && self.original.is_none() && !write.key.is_empty();
        if let Some(pointer) = fields.link_field.as_ref().filter(|_| write.store_key || is_replaced) {
            members.push((pointer, Member::Word(fields.word(&write.key, pointer))));
        }
        for (pointer, outline) in &self.writing.with {
            let json = calls::json(outline, &|slot| self.word(slot).map(Filling::Word))?;
            members.retain(|(earlier, _)| *earlier != pointer);
            members.extend(json.map(|json| (pointer, Member::Json(json))));
        }
        let push = |out: &mut Vec<u8>, member: Member| match member {
            Member::Column(column, value) => fields.push_value(out, column, value),
            Member::Word(word) => push_word(out, &word),
            Member::Json(json) => out.extend(json),
        };
        let mut out = Vec::with_capacity(48 * members.len());
        let original = self.original.as_ref().map(|original| original.json);
        let whole = original.filter(|_| self.writing.is_whole);
        if whole.is_none() && members.iter().all(|(pointer, _)| pointer.0.len() == 1) {
            push_all(&mut out, ("{", "}"), members, |out, (pointer, member)| {
                push_string(out, &pointer.0[0]);
                out.push(b':');
                push(out, member);
            });
            return Ok(out);
        }
        let mut draft = whole.map_or_else(Draft::empty, Draft::of);
        self.writing.omit.iter().for_each(|pointer| draft.set(&pointer.0, None));
        // Many APIs replace a nested object whole, so its other members go along.
        for (pointer, _) in members.iter().filter(|(pointer, _)| whole.is_none() && pointer.0.len() > 1) {
            let outer = Pointer::to(&pointer.0[0]);
            let held = original.and_then(|json| document::at(json, &outer));
            held.into_iter().for_each(|held| draft.set(&outer.0, Some(held.get().into())));
        }
        for (pointer, member) in members {
            let mut json = Vec::new();
            push(&mut json, member);
            draft.set(&pointer.0, Some(json));
        }
        draft.push(&mut out);
        Ok(out)
    }
}
