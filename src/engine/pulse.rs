use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// Beats whenever something that one of a tenant's tasks may be waiting for has changed.
#[derive(Clone, Default)]
pub struct Pulse(Arc<Notify>);

impl Pulse {
    pub fn beat(&self) {
        self.0.notify_waiters();
    }

    /// Counts from now, though it is awaited later.
    pub fn next(&self) -> Notified<'_> {
        self.0.notified()
    }

    pub async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let next = self.next();
            if holds() {
                return;
            }
            next.await;
        }
    }
}
