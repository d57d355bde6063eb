//! The direct reads of one round. Each record is read once, in bulk with the others.

use foldhash::HashMap;

use crate::engine::reading::intake::bury;
use crate::engine::reading::named::drop_void_keys;
use crate::engine::{Context, Trouble};
use crate::plan::{Link, Pair, Situation};
use crate::record::{Id, Presence, Record, Side, Sides};
use crate::store::Batch;

pub struct Reads<'a> {
    context: &'a Context,
    records: Sides<HashMap<Id, Record>>,
    /// Corrections to the state that the reads have shown to be due.
    pub tidying: Batch,
}

impl<'a> Reads<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, records: Sides::default(), tidying: Batch::default() }
    }

    pub async fn load(&mut self, side: Side, mut ids: Vec<Id>) -> Result<(), Trouble> {
        ids.retain(|id| !self.records[side].contains_key(id));
        ids.sort_unstable();
        ids.dedup();
        if ids.is_empty() {
            return Ok(());
        }
        let graves = self.context.state.graves(side);
        let buried = graves.get_sparse(&ids).await?;
        let mut records = if self.context.keeps_copies(side) {
            let copies = self.context.clues.copies(side).get_many(&ids).await?.into_iter().zip(&ids);
            copies.map(|(copy, id)| copy.unwrap_or_else(|| Record::absent(id.clone(), Presence::Unseen))).collect()
        } else {
            self.context.objects[side].read(&ids).await.map_err(|fault| Trouble::Read(side, fault))?
        };
        self.context.heft[side].note(&records);
        drop_void_keys(self.context, side, &mut records).await?;
        for ((id, mut record), grave) in ids.into_iter().zip(records).zip(buried) {
            match grave {
                // A purged record reads as one that we may not see. Only an earlier word tells them apart.
                Some(said) if record.presence == Presence::Unseen => record.presence = said,
                Some(_) if record.is_live() => graves.delete(&mut self.tidying, &id),
                Some(said) if said == record.presence => {}
                _ => bury(self.context, side, &record, &mut self.tidying),
            }
            self.records[side].insert(id, record);
        }
        Ok(())
    }

    pub fn get(&self, side: Side, id: &Id) -> Option<&Record> {
        self.records[side].get(id)
    }
}

impl Context {
    /// Gives each source of a mirror its copy, as a pair. One that cannot be looked up is taken to be there, under its key.
    pub(in crate::engine) async fn find_copies(&self, mut situations: Vec<&mut Situation>) -> Result<(), Trouble> {
        let Some(target) = situations.first().map(|situation| situation.side.other()) else { return Ok(()) };
        let keys: Vec<Id> = situations.iter().map(|situation| situation.source.id.clone()).collect();
        let (object, failed) = (&self.objects[target], |fault| Trouble::Read(target, fault));
        let found = match self.mapping.sync.sides[target].reach.finds {
            true => object.find(&keys).await.map_err(failed)?,
            false => keys.iter().map(|key| Some(Record { id: key.clone(), ..Record::default() })).collect(),
        };
        for (situation, copy) in situations.iter_mut().zip(found) {
            let own = &situation.source.id;
            if let Some(copy) = copy.filter(|copy| copy.is_live() && !copy.ended_keys.contains(own)) {
                let link = Link::new(situation.side, own.clone(), copy.id.clone());
                situation.pairs.push(Pair { target: Some(copy), ..Pair::new(link, true) });
            }
        }
        Ok(())
    }
}
