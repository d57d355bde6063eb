//! Rule tables. The first row that fits a fault decides.

use std::ops::RangeInclusive;

use super::{Cause, Fault, code};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    Never,
    /// Within the call budget.
    Counted,
    /// After a few seconds, spending no budget.
    Uncounted,
}

/// What follows once the call layer has given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    Transaction,
    Park,
    Pause,
}

/// An empty list fits anything. An action left out is taken from the next row that fits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub statuses: Vec<RangeInclusive<u16>>,
    pub codes: Vec<String>,
    pub methods: Vec<String>,
    pub causes: Vec<Cause>,
    pub resend: Option<Resend>,
    pub then: Option<Then>,
}

impl Rule {
    fn new(resend: Resend, then: Then) -> Self {
        Self { resend: Some(resend), then: Some(then), ..Self::default() }
    }

    pub fn transient_statuses(statuses: &[RangeInclusive<u16>]) -> Self {
        Self { statuses: statuses.to_vec(), ..Self::new(Resend::Counted, Then::Transaction) }
    }

    pub fn transient_codes(codes: &[&str]) -> Self {
        Self { codes: codes.iter().map(|&code| code.into()).collect(), ..Self::new(Resend::Counted, Then::Transaction) }
    }

    fn fits(&self, fault: &Fault) -> bool {
        fn open_or<T>(list: &[T], test: impl Fn(&T) -> bool) -> bool {
            list.is_empty() || list.iter().any(test)
        }
        open_or(&self.statuses, |range| fault.status.is_some_and(|status| range.contains(&status)))
            && open_or(&self.codes, |code| code.eq_ignore_ascii_case(&fault.code))
            && open_or(&self.methods, |name| fault.method.as_ref().is_some_and(|used| used.eq_ignore_ascii_case(name)))
            && open_or(&self.causes, |&cause| cause == fault.cause)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rules(Vec<Rule>);

impl Rules {
    /// The profile's rules, then the rows that all systems share, then the vendor's.
    pub fn new(profile: &[Rule], vendor: Vec<Rule>) -> Self {
        let on = |causes: &[Cause], resend, then| Rule { causes: causes.to_vec(), ..Rule::new(resend, then) };
        let shared = [
            on(&[Cause::Unavailable], Resend::Never, Then::Pause),
            on(&[Cause::Crowded], Resend::Uncounted, Then::Transaction),
            Rule { resend: Some(Resend::Never), ..Rule::transient_codes(&[code::REPLY_TOO_LARGE]) },
            Rule { statuses: vec![403..=404], ..Rule::new(Resend::Never, Then::Park) },
            on(
                &[Cause::Locked, Cause::Stale, Cause::NotSent, Cause::NoAnswer, Cause::Garbled],
                Resend::Counted,
                Then::Transaction,
            ),
        ];
        Self(profile.iter().cloned().chain(shared).chain(vendor).collect())
    }

    pub fn decide(&self, fault: &Fault) -> (Resend, Then) {
        let fitting = || self.0.iter().filter(|rule| rule.fits(fault));
        (
            fitting().find_map(|rule| rule.resend).unwrap_or(Resend::Never),
            fitting().find_map(|rule| rule.then).unwrap_or(Then::Park),
        )
    }
}
