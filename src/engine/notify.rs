//! Posts to a chat webhook. The body has `text` alone, since some chat webhooks refuse any other key.

use std::time::Duration;

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;

use crate::http::{Route, Wire};
use crate::profile::Reference;
use crate::retry::{Fault, Ticket, code};

const TIMEOUT: Duration = Duration::from_secs(10);
const WAITS: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const MOST_LISTED: usize = 10;
const LONGEST_MESSAGE: usize = 200;

pub async fn send(url: &Reference, text: &str) -> Result<(), Fault> {
    let url = url.url().map_err(|error| Fault::local(code::NOT_CONNECTED, error.to_string()))?;
    let (wire, body) = (Wire::new(Route::default(), TIMEOUT), serde_json::json!({ "text": escaped(text) }).to_string());
    let mut waits = WAITS.into_iter();
    loop {
        let request = wire.request(Method::POST, url.clone())?.header(CONTENT_TYPE, "application/json");
        let fault = match wire.send(request.body(body.clone())).await {
            Ok(reply) if reply.is_success() => return Ok(()),
            Ok(reply) => reply.refusal(),
            Err(fault) => fault,
        };
        match waits.next().filter(|_| matches!(fault.status, None | Some(408 | 429 | 500..))) {
            Some(wait) => tokio::time::sleep(fault.retry_after.unwrap_or_default().clamp(wait, LONGEST_WAIT)).await,
            None => return Err(fault),
        }
    }
}

pub fn digest(tenant: &str, failures: &[Ticket]) -> String {
    let Some(ticket) = failures.first() else { return String::new() };
    let (count, direction) = (failures.len(), ticket.source.outward());
    let noun = if count == 1 { "record" } else { "records" };
    let mut text = format!("Tandem: {count} {noun} of {tenant} failed in {}, going {direction}.", ticket.sync);
    for ticket in failures.iter().take(MOST_LISTED) {
        let message: String = ticket.fault.message.chars().take(LONGEST_MESSAGE).collect();
        text += &format!("\n{}, record {}: {}: {message}", ticket.id(tenant), ticket.record, ticket.fault.code);
    }
    if count > MOST_LISTED {
        text += &format!("\nand {} more.", count - MOST_LISTED);
    }
    text
}

/// Chat services read these as links and mentions, and a message can quote a record's text.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
