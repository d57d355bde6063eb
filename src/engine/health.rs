//! Whether a system is up. An outage is no record's fault: while it lasts, work is held and nothing is counted.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::pulse::Pulse;
use crate::http::Client;
use crate::profile::SystemProfile;
use crate::retry::{Cause, Fault, code};
use crate::systems::System;

const LONGEST_PROBE_WAIT: Duration = Duration::from_secs(300);

pub struct Remote {
    pub profile: SystemProfile,
    pub api: Arc<dyn System>,
    /// Every object that is synced here.
    objects: Vec<String>,
    /// The fault that paused it, and an object to probe.
    pause: parking_lot::Mutex<Option<(Fault, String)>>,
    /// When the latest probe that succeeded began.
    answered: tokio::sync::Mutex<Option<Instant>>,
    pulse: Pulse,
    /// Rung to probe now.
    hurry: tokio::sync::Notify,
}

/// The waits before each look at something that is broken: `first`, doubling up to five minutes.
pub fn patience(first: Duration) -> impl Iterator<Item = Duration> {
    let capped = |wait: Duration| wait.min(LONGEST_PROBE_WAIT);
    std::iter::successors(Some(capped(first)), move |wait| Some(capped(*wait * 2)))
}

pub fn by_hand(reason: &str) -> Fault {
    Fault::new(Cause::Unavailable, code::PAUSED_BY_HAND, format!("{reason}; `tandem resume` ends it"))
}

impl Remote {
    pub(super) fn new(profile: &SystemProfile, api: Arc<dyn System>, objects: Vec<String>, pulse: Pulse) -> Self {
        Self {
            profile: profile.clone(),
            api,
            objects,
            pause: Default::default(),
            answered: Default::default(),
            pulse,
            hurry: Default::default(),
        }
    }

    pub fn pause_reason(&self) -> Option<String> {
        self.pause_fault().map(|fault| fault.to_string())
    }

    pub(super) fn pause_fault(&self) -> Option<Fault> {
        self.pause.lock().as_ref().map(|(fault, _)| fault.clone())
    }

    /// A person's pause, which no probe lifts. Without a reason it ends, and so does any other pause.
    pub fn hold(&self, reason: Option<&str>) {
        let fault = reason.map(by_hand);
        self.api.client().into_iter().for_each(|client| client.hold(fault.clone()));
        match fault {
            Some(fault) => self.pause(fault, self.objects.first().map_or("", String::as_str)),
            None => self.resume(),
        }
    }

    pub(super) fn renew_login(&self) {
        self.api.client().into_iter().for_each(Client::renew_login);
        self.hurry.notify_waiters();
    }

    pub fn calls_made(&self) -> u64 {
        self.api.client().map_or(0, Client::calls_made)
    }

    pub(super) fn count_retry(&self, layer: &'static str, fault: &Fault) {
        self.api.client().into_iter().for_each(|client| client.count_retry(layer, fault));
    }

    pub(super) fn pause(&self, fault: Fault, object: &str) {
        let (code, system, is_held) =
            (fault.code.clone(), &self.profile.name, self.api.client().is_some_and(Client::is_held));
        let mut pause = self.pause.lock();
        // A call may fail just after a person has paused its system, or has resumed it.
        if is_held == (code == code::PAUSED_BY_HAND) && pause.replace((fault, object.into())).is_none() {
            tracing::warn!(system, code, "paused; `tandem status` has the reason");
        }
        drop(pause);
        self.pulse.beat();
    }

    pub(super) fn resume(&self) {
        if self.pause.lock().take().is_some() {
            tracing::info!(system = self.profile.name, "resumed");
        }
        self.pulse.beat();
    }

    /// Asked after a call has failed. One probe answers for every call that had failed before it began.
    pub(super) async fn is_down(&self, object: &str) -> bool {
        let asked = Instant::now();
        let mut answered = self.answered.lock().await;
        if self.pause.lock().is_none() && answered.is_none_or(|began| began <= asked) {
            let began = Instant::now();
            match self.probe(object).await {
                Ok(()) => *answered = Some(began),
                Err(fault) => self.pause(fault, object),
            }
        }
        self.pause.lock().is_some()
    }

    /// A server that finds fault with the question is up, and so is one that forbids only some objects.
    async fn probe(&self, object: &str) -> Result<(), Fault> {
        let mut outcome = self.api.probe(object).await;
        for other in self.objects.iter().filter(|other| *other != object) {
            if outcome.as_ref().is_err_and(|fault| fault.cause == Cause::Refused && fault.denies_access()) {
                outcome = self.api.probe(other).await;
            }
        }
        outcome.or_else(|fault| match (fault.cause, fault.status) {
            (Cause::Crowded, _) | (Cause::Refused | Cause::Schema, Some(400)) => Ok(()),
            _ => Err(fault),
        })
    }

    /// Probes whenever it is paused, for ever.
    pub(super) async fn watch_over(&self) {
        loop {
            self.pulse.until(|| self.pause.lock().is_some()).await;
            for wait in patience(self.profile.poll) {
                let Some((fault, object)) = self.pause.lock().clone() else { break };
                tokio::select! {
                () = tokio::time::sleep(wait.max(fault.retry_after.unwrap_or_default())) => {}
                () = self.hurry.notified() => {}
                () = self.pulse.until(|| self.pause.lock().is_none()) => break,
                }
                match self.probe(&object).await {
                    Ok(()) if self.api.client().is_some_and(Client::is_held) => {}
                    Ok(()) => self.resume(),
                    Err(fault) => self.pause(fault, &object),
                }
            }
        }
    }
}
