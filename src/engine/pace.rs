//! How much of a lane's work is in hand at once: as many calls as its target allows, unless the records are heavy.

use super::Context;
use crate::profile::Repeat;
use crate::record::{Side, fitting};

pub const BATCH_BYTES: usize = 4 << 20;
const BYTES_IN_FLIGHT: usize = 12 << 20;
const BYTES_SET_ASIDE: usize = 32 << 20;
const MOST_SET_ASIDE: usize = 20_000;
/// Attempts that are sleeping between calls hold no turn, so there can be this many for each that is sending.
const ATTEMPTS_PER_SENDER: usize = 4;

#[derive(Clone, Copy)]
pub struct Pace {
    pub batch_size: usize,
    /// A turn lasts from a batch's reads to the commit of its write.
    pub turns: usize,
    /// A heavy batch takes several.
    pub turns_per_batch: u32,
    pub most_set_aside: usize,
}

impl Pace {
    /// For changes that leave `side`, going by the records seen lately.
    pub fn of(context: &Context, side: Side) -> Self {
        let (sync, target) = (&context.mapping.sync, &context.remote(side.other()).profile);
        // A few more than the calls allowed, so that commits leave no call slot idle.
        let spare = if sync.is_mirror { 1 } else { target.concurrency.div_ceil(2) };
        let (mut turns, mut batch_size) = (target.concurrency + spare, target.batch_size);
        // A crash puts a whole batch in doubt. Where each is a call and a doubt needs a person, only those in flight may be.
        if sync.create.leaves(side)
            && sync.sides[side.other()].reach.repeat == Repeat::Never
            && !context.objects[side.other()].traits().writes_in_bulk
        {
            turns = target.concurrency.min(2);
            batch_size = batch_size.min(target.concurrency / turns);
        }
        let weight = context.record_weight();
        let batch_size = fitting(weight, BATCH_BYTES, batch_size);
        Self {
            batch_size,
            turns,
            turns_per_batch: turns.div_ceil(fitting(weight * batch_size, BYTES_IN_FLIGHT, turns)) as u32,
            most_set_aside: fitting(weight, BYTES_SET_ASIDE, MOST_SET_ASIDE),
        }
    }

    fn senders(&self) -> usize {
        self.turns / self.turns_per_batch as usize
    }

    pub fn most_attempts(&self) -> usize {
        self.senders() * ATTEMPTS_PER_SENDER
    }

    pub fn records_in_flight(&self) -> usize {
        self.senders() * self.batch_size
    }
}
