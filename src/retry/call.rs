//! Layer 1: whether, and when, to send a call again.

use std::time::Duration;

use super::{Cause, Fault, Landed, Resend, Rules, Then};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
const CROWDED_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backoff {
    Exponential,
    Fixed,
}

#[derive(Clone, Debug)]
pub struct CallPolicy {
    pub count: u32,
    pub lock_row_count: u32,
    pub delay: Duration,
    pub backoff: Backoff,
    pub timeout: Duration,
    pub rules: Rules,
}

/// The retries that one call, or one row of it, has spent.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallBudget {
    retries: u32,
    lock_retries: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Again(Duration),
    GiveUp(Then),
    /// It may have landed and is not safe to repeat.
    InDoubt,
}

impl CallPolicy {
    /// `roll` is in 0..1. Jitter lengthens a wait and never shortens it.
    pub fn after(&self, fault: &Fault, repeatable: bool, budget: &mut CallBudget, roll: f64) -> Step {
        if !repeatable && fault.landed() != Landed::No {
            return Step::InDoubt;
        }
        let (resend, then) = self.rules.decide(fault);
        let (spent, allowed) = match fault.cause {
            Cause::Locked => (&mut budget.lock_retries, self.lock_row_count),
            _ => (&mut budget.retries, self.count),
        };
        let wait = match resend {
            Resend::Uncounted => CROWDED_WAIT.mul_f64(1.0 + roll),
            Resend::Counted if *spent < allowed => {
                *spent += 1;
                self.wait(*spent - 1, roll)
            }
            _ => return Step::GiveUp(then),
        };
        Step::Again(wait.max(fault.retry_after.unwrap_or_default()))
    }

    fn wait(&self, earlier: u32, roll: f64) -> Duration {
        match self.backoff {
            Backoff::Fixed => self.delay,
            Backoff::Exponential => {
                let doubled = self.delay.saturating_mul(2u32.saturating_pow(earlier));
                doubled.min(LONGEST_BACKOFF.max(self.delay)).mul_f64(1.0 + roll / 4.0)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::retry::Rule;

    fn policy(rules: &[Rule]) -> CallPolicy {
        CallPolicy {
            count: 4,
            lock_row_count: 2,
            delay: Duration::from_millis(500),
            backoff: Backoff::Exponential,
            timeout: Duration::from_secs(1),
            rules: Rules::new(rules, vec![Rule::transient_statuses(&[500..=599])]),
        }
    }

    fn status(status: u16) -> Fault {
        Fault { status: Some(status), ..Fault::new(Cause::Refused, "X", "") }
    }

    #[test]
    fn waits_double_and_locks_have_a_budget_of_their_own() {
        let (policy, mut budget) = (policy(&[]), CallBudget::default());
        let locked = Fault::new(Cause::Locked, "UNABLE_TO_LOCK_ROW", "");
        let mut waits = |fault: &Fault| -> Vec<u128> {
            std::iter::from_fn(|| match policy.after(fault, true, &mut budget, 0.0) {
                Step::Again(wait) => Some(wait.as_millis()),
                _ => None,
            })
            .collect()
        };
        assert_eq!(waits(&status(503)), [500, 1000, 2000, 4000]);
        assert_eq!(waits(&locked), [500, 1000]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn no_rule_resends_a_write_that_may_have_landed(code in prop_oneof![Just(408), 500..600u16]) {
            let always = Rule { resend: Some(Resend::Counted), ..Rule::default() };
            prop_assert_eq!(policy(&[always]).after(&status(code), false, &mut CallBudget::default(), 0.5), Step::InDoubt);
        }

        #[test]
        fn retry_after_is_a_floor(seconds in 0..100_000u64, roll in 0.0..1.0) {
            let asked = Duration::from_secs(seconds);
            let fault = Fault { retry_after: Some(asked), ..status(503) };
            let step = policy(&[]).after(&fault, true, &mut CallBudget::default(), roll);
            prop_assert!(matches!(step, Step::Again(wait) if wait >= asked));
        }
    }
}
