//! Ids that records held before Tandem met them, and that may name something else by now.

use crate::engine::{Context, Trouble};
use crate::plan::Clue;
use crate::record::{Id, Presence, Record, Side};
use crate::store::{Batch, StoreError};

/// For a page of history. A link field that names a merge's loser leads to the winner, which shows no sign of that
/// and would be created again. After `rebind --fresh`, an id that the new system lacks is void.
pub async fn check_named(context: &Context, side: Side, records: &[Record]) -> Result<(), Trouble> {
    let naming: Vec<&Record> = records.iter().filter(|record| record.is_live() && !record.keys.is_empty()).collect();
    let may_be_merged = side == Side::Left && !context.mapping.sync.sides.right.reach.forgets;
    if naming.is_empty() || !(may_be_merged || context.was_rebound) {
        return Ok(());
    }
    let links =
        context.state.links_of(side, &naming.iter().map(|record| record.id.clone()).collect::<Vec<_>>()).await?;
    let unlinked = naming.into_iter().zip(links).filter(|(_, links)| links.is_empty());
    let (holders, keys): (Vec<&Id>, Vec<Id>) =
        unlinked.flat_map(|(it, _)| it.keys.iter().map(|key| (&it.id, key.clone()))).unzip();
    let named = match context.objects[side.other()].read(&keys).await {
        Ok(named) => named,
        // Each is read again when its turn comes, where a record that spoils the read is found out.
        Err(fault) if fault.status == Some(400) => return Ok(()),
        Err(fault) => return Err(Trouble::Read(side.other(), fault)),
    };
    let (mut batch, forgets) = (Batch::default(), context.mapping.sync.sides[side.other()].reach.forgets);
    for (holder, named) in holders.into_iter().zip(named) {
        match named.presence {
            Presence::MergedInto(winner) if side == Side::Left => {
                context.clues.set_clue(&mut batch, side, Clue::inherited_by(&winner), holder, true);
            }
            Presence::Unseen | Presence::Deleted
                if context.was_rebound && (forgets || named.presence == Presence::Unseen) =>
            {
                context.clues.void_ids(side.other()).put(&mut batch, &named.id, &())
            }
            _ => {}
        }
    }
    Ok(context.clues.store.commit_lazily(batch).await?)
}

pub async fn drop_void_keys(context: &Context, side: Side, records: &mut [Record]) -> Result<(), StoreError> {
    if context.was_rebound {
        let keys: Vec<Id> = records.iter().flat_map(|record| record.keys.clone()).collect();
        let mut void = context.clues.void_ids(side.other()).get_many(&keys).await?.into_iter();
        records.iter_mut().for_each(|record| record.keys.retain(|_| void.next().flatten().is_none()));
    }
    Ok(())
}
