//! Writes whose outcome is not known.

use crate::engine::Context;
use crate::plan::Unconfirmed;
use crate::record::Side;
use crate::store::{Batch, Intent, StoreError};

/// Remembers a write that may have landed.
pub(super) fn doubt(context: &Context, source: Side, intent: Intent, is_late: bool, batch: &mut Batch) {
    let write = Unconfirmed { target: source.other(), fields: intent.fields, at: context.now(), is_late };
    match intent.link {
        Some(left) => context.state.links().update(batch, left, move |link| Some(link?.doubting(write.clone()))),
        None => context
            .state
            .doubts(source)
            .update(batch, intent.source, move |doubts| Some(write.clone().added_to(doubts.unwrap_or_default()))),
    }
}

/// Intents that are still stored belong to writes that were in flight when the process stopped.
pub async fn recover(context: &Context, side: Side) -> Result<(), StoreError> {
    let mut batch = Batch::default();
    for (row, intents) in context.state.intents(side).pages(b"", 16).all().await? {
        intents.into_iter().for_each(|intent| doubt(context, side, intent, true, &mut batch));
        context.state.intents(side).delete(&mut batch, row);
    }
    context.state.store.commit(batch).await
}
