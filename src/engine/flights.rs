//! Writes that carry a token. It is on disk before the write is sent, and stays until the transaction ends, so a
//! resend carries the same one and an answer finds its record whenever it comes.
//! A write that is only accepted counts as one in doubt until it is answered.

use super::Context;
use super::settle::Verdict;
use crate::plan::{Link, Sent, Situation, Work};
use crate::profile::SideProfile;
use crate::record::{Id, Operation, Print, Side, Text, Write};
use crate::retry::{Cause, Ending, Fault, Receipt, code};
use crate::store::{Batch, Flight, Priority, StoreError, Success};
use crate::systems::Written;

/// A flight that the target has answered, or has yet to.
pub struct Landing {
    pub flight: Flight,
    pub receipt: Option<Receipt>,
    pub links: Vec<Link>,
}

/// Tokens are unique among the writes to one object.
pub fn scope(system: &str, object: &str) -> String {
    format!("{system}/{object}")
}

/// A random UUID, which is what most APIs ask of a key.
pub fn new_token() -> Text {
    uuid::Uuid::new_v4().hyphenated().to_string().into()
}

pub struct Flights<'a> {
    pub context: &'a Context,
    pub source: Side,
}

impl Flights<'_> {
    fn target(&self) -> &SideProfile {
        &self.context.mapping.sync.sides[self.source.other()]
    }

    fn scope(&self) -> String {
        scope(&self.context.remote(self.source.other()).profile.name, &self.target().object)
    }

    pub fn are_kept(&self) -> bool {
        self.target().reach.tokens && !self.context.dry
    }

    /// For each id, its flight and any answer to it.
    pub async fn load(&self, ids: &[Id]) -> Result<Vec<Option<(Flight, Option<Receipt>)>>, StoreError> {
        if !self.are_kept() {
            return Ok(Vec::new());
        }
        let (state, scope) = (&self.context.state, self.scope());
        let flights = state.flights(self.source).get_many(ids).await?;
        let tokens: Vec<&Text> = flights.iter().flatten().flat_map(|flight| &flight.answer_token).collect();
        let mut received = state.store.receipts(&scope).get_many(&tokens).await?.into_iter();
        let mut with_answer = |flight: Flight| {
            // A target may use one token for several writes, and an earlier answer is not this one's.
            let is_own = |at| at >= flight.sent_at || flight.answer_token.as_ref() == Some(&flight.token);
            let received = flight.answer_token.as_ref().and_then(|_| received.next()?).filter(|it| is_own(it.at));
            (flight, received.map(|it| it.receipt))
        };

        Ok(flights.into_iter().map(|flight| flight.map(&mut with_answer)).collect())
    }

    pub fn set(&self, batch: &mut Batch, id: &Id, old: Option<&Flight>, new: Option<&Flight>) {
        let scope = self.scope();
        self.context.state.set_flight(batch, self.source, &scope, id, old, new);
    }

    /// A create that may have landed keeps its token even when its values have changed.
    pub fn take_off(
        &self,
        old: Option<&Flight>,
        situation: &Situation,
        write: &Write,
        after: &Link,
        sent: &[Sent],
    ) -> Flight {
        let shown = format!("{:?}", (write.operation, &write.id, &write.into, write.store_key, &write.values));
        let (values, operation) = (Print::of(shown.as_bytes()), write.operation);
        let is_same = |old: &&Flight| {
            old.values == values
                || ([old.operation, operation] == [Operation::Create; 2] && !situation.doubts.is_empty())
        };
        let (link, sent) = (after.clone(), sent.to_vec());
        if let Some(old) = old.filter(is_same) {
            return Flight { values, link, sent, ..old.clone() };
        }
        let token = new_token();
        let answer_token = self.target().reach.answers_within.map(|_| token.clone());
        Flight {
            token,
            answer_token,
            values,
            operation,
            link,
            sent,
            sent_at: self.context.now(),
            deadline: None,
            is_overtaken: false,
        }
    }

    pub fn accepted(&self, batch: &mut Batch, id: &Id, old: &Flight, written: Written) -> Verdict {
        let deadline = self.context.now() + self.target().reach.answers_within.unwrap_or_default();
        let mut flight = Flight { deadline: Some(deadline), ..old.clone() };
        flight.link.ids[self.source.other()] = written.id;
        if written.token.is_some() {
            flight.answer_token = written.token;
            // Its answer may be here already, from before anything could be matched to it.
            self.look_again(batch, id);
        }
        self.set(batch, id, Some(old), Some(&flight));
        awaiting(&flight)
    }

    pub fn land(&self, batch: &mut Batch, id: &Id, Landing { flight, receipt, links }: &Landing) -> Verdict {
        let (state, target) = (&self.context.state, self.source.other());
        let Some(receipt) = receipt else {
            if flight.deadline.is_some_and(|deadline| deadline > self.context.now()) {
                if flight.is_overtaken {
                    self.set(batch, id, Some(flight), Some(flight));
                }
                return awaiting(flight);
            }
            self.set(batch, id, Some(flight), Some(&Flight { deadline: None, ..flight.clone() }));
            self.look_again(batch, id);
            let message = format!("the write was accepted, but no answer to {} came in time", token_of(flight));
            return Verdict::failed(Fault::new(Cause::NoAnswer, code::ANSWER_TIMEOUT, message), Ending::Permanent);
        };
        self.set(batch, id, Some(flight), None);
        if !self.context.mapping.sync.is_mirror {
            self.look_again(batch, id);
        } else if flight.is_overtaken {
            state.enqueue(batch, self.source, Priority::Live, vec![Work::Retry(id.clone())], self.context.now());
        }
        state.doubts(self.source).delete(batch, id);
        if let Some(fault) = &receipt.refusal {
            return Verdict::failed(Fault { operation: Some(flight.operation), ..fault.clone() }, Ending::Permanent);
        }
        let is_created = flight.operation == Operation::Create;
        let stored = links.iter().find(|link| link.ids == flight.link.ids || (is_created && link.is_active()));
        let mut link = stored.unwrap_or(&flight.link).clone();
        match stored {
            Some(_) if is_created => {}
            Some(_) => {
                link.confirm(&flight.sent);
                link.unconfirmed.retain(|write| write.fields != flight.sent);
                link.keyed[target] |= flight.link.keyed[target];
            }
            None => link.ids[target] = receipt.id.clone().unwrap_or(link.ids[target].clone()),
        }
        if !self.context.mapping.sync.is_mirror {
            state.set_link(batch, stored.or(links.first().filter(|_| self.source == Side::Left)), &link);
        }
        self.context.signals().written.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.report(batch, id, &link.ids[target], receipt.number.clone());
        Verdict::Answered
    }

    /// Leaves word for `on_success`.
    pub fn report(&self, batch: &mut Batch, id: &Id, counterpart: &Id, number: Option<Text>) {
        if self.context.mapping.sync.on_success.as_ref().is_some_and(|it| it.source == self.source) {
            self.context.state.report(batch, self.source, id, &Success { counterpart: counterpart.clone(), number });
        }
    }

    /// The record may have changed while it waited.
    fn look_again(&self, batch: &mut Batch, id: &Id) {
        self.context.state.enqueue(
            batch,
            self.source,
            Priority::Live,
            vec![Work::Check(id.clone())],
            self.context.now(),
        );
    }
}

fn token_of(flight: &Flight) -> &str {
    flight.answer_token.as_deref().unwrap_or_default()
}

fn awaiting(flight: &Flight) -> Verdict {
    let message = format!("the write was accepted, and waits for the answer to {}", token_of(flight));
    Verdict::failed(Fault::local(code::AWAITING_ANSWER, message), Ending::Awaiting(flight.deadline.unwrap_or_default()))
}
