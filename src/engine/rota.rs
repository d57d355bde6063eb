//! Stores tickets, and shares a queue's new failures among its members. Used while the desk is held.

use std::collections::HashMap;

use super::Context;
use crate::profile::Sharing;
use crate::retry::Ticket;
use crate::store::{Batch, StoreError};

pub struct Rota<'a> {
    context: &'a Context,
    /// By queue: how many failures it has shared out.
    turns: HashMap<&'a str, u64>,
    /// By member: their open failures.
    loads: HashMap<&'a str, i64>,
}

impl<'a> Rota<'a> {
    pub async fn load(context: &'a Context) -> Result<Self, StoreError> {
        let (store, mut rota) = (&context.state.store, Self { context, turns: HashMap::new(), loads: HashMap::new() });
        for (name, queue) in &context.engine.profile.queues {
            rota.turns.insert(name, store.turns().get(name).await?.unwrap_or(0));
            let names: Vec<String> = queue.members.iter().map(|member| member.to_lowercase()).collect();
            let loads = store.workloads().get_many(&names).await?.into_iter().map(|it| it.unwrap_or_default().failed);
            rota.loads.extend(queue.members.iter().map(String::as_str).zip(loads));
        }
        Ok(rota)
    }

    pub fn store(&mut self, batch: &mut Batch, old: Option<&Ticket>, mut new: Ticket) {
        let was_in = old.and_then(|old| old.failure.as_ref()).map(|failure| &failure.queue);
        let is_open = !new.is_completed;
        if let Some(failure) =
            new.failure.as_mut().filter(|it| is_open && it.assignee.is_none() && Some(&it.queue) != was_in)
        {
            failure.assignee = self.next_member(&failure.queue, batch);
        }
        self.context.state.set_ticket(batch, old, Some(&new));
    }

    fn next_member(&mut self, queue: &str, batch: &mut Batch) -> Option<String> {
        let mut queues = self.context.engine.profile.queues.iter();
        let (name, queue) = queues.find(|(name, _)| name.eq_ignore_ascii_case(queue))?;
        let turn = self.turns.entry(name).or_default();
        let member = match queue.sharing {
            Sharing::InTurn => queue.members.get(*turn as usize % queue.members.len()),
            Sharing::LeastLoaded => queue.members.iter().min_by_key(|member| self.loads.get(member.as_str())),
        }?;
        *turn += 1;
        self.context.state.store.turns().put(batch, name, turn);
        *self.loads.entry(member).or_default() += 1;
        Some(member.clone())
    }
}
