use serde::Deserialize;

use super::Reply;
use crate::retry::{Cause, Fault, code};

#[derive(Deserialize)]
struct OAuthError {
    error: String,
    error_description: Option<String>,
}

/// A token endpoint's refusal. One that is about the credentials pauses the system: retries would lock the account.
pub fn login_fault(reply: &Reply) -> Fault {
    let refusal = reply.refusal();
    if matches!(reply.status, 406 | 408 | 420 | 429 | 500..) {
        return refusal;
    }
    let message = match serde_json::from_slice(&reply.body) {
        Ok(OAuthError { error, error_description: Some(description) }) => format!("{error}: {description}"),
        Ok(OAuthError { error, .. }) => error,
        Err(_) => refusal.message.clone(),
    };
    Fault { cause: Cause::Unavailable, code: code::LOGIN_REFUSED.into(), message, ..refusal }
}
