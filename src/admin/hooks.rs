//! The routes that other systems call. Each system's `webhook` says how they prove who they are.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::access::{Answer, Refusal};
use crate::ops::{Fleet, Hook, OpError};
use crate::profile::{Hash, Proof, Webhook};

#[derive(Deserialize)]
struct Address {
    tenant: String,
    system: String,
    object: Option<String>,
}

type Parameters = Query<HashMap<String, String>>;

pub fn routes() -> Router<Arc<Fleet>> {
    Router::new()
        .route("/hooks/{tenant}/{system}", post(receive::<false>))
        .route("/hooks/{tenant}/{system}/{object}", post(receive::<false>))
        .route("/answers/{tenant}/{system}", post(receive::<true>))
        .route("/answers/{tenant}/{system}/{object}", post(receive::<true>))
}

async fn receive<const IS_ANSWER: bool>(
    State(fleet): State<Arc<Fleet>>,
    Path(Address { tenant, system, object }): Path<Address>,
    query: Parameters,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<serde_json::Value> {
    // A stranger cannot tell a wrong proof from a tenant that does not exist.
    if !fleet.tenants().webhook(&tenant, &system).is_some_and(|webhook| is_proven(webhook, &query, &headers, &body)) {
        return Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "no system at this address has a `webhook` with this token or signature",
        ));
    }
    let hook = Hook { tenant, system, object, is_answer: IS_ANSWER, body: String::from_utf8_lossy(&body).into() };
    fleet.perform(&hook, None, &|_| {}).await.map_err(refusal)?;
    Ok(Json(serde_json::json!({})))
}

/// Senders try again after a 503, and give up after a 409.
fn refusal(error: OpError) -> Refusal {
    match error {
        OpError::NotDone(_) | OpError::Elsewhere => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error),
        other => other.into(),
    }
}

fn is_proven(webhook: &Webhook, Query(query): &Parameters, headers: &HeaderMap, body: &[u8]) -> bool {
    let Ok(secret) = webhook.secret.secret() else { return false };
    let (secret, text) = (secret.expose_secret().as_bytes(), |name: &str| headers.get(name)?.to_str().ok());
    let is_any = |given: Vec<Vec<u8>>, expected: &[u8]| given.iter().any(|it| it.ct_eq(expected).into());
    match &webhook.proof {
        Proof::Token { header: name } => {
            let value = text(name.as_deref().unwrap_or(header::AUTHORIZATION.as_str())).unwrap_or_default().trim();
            let last_word = value.rsplit(' ').next().unwrap_or_default();
            let basic = BASE64_STANDARD.decode(last_word).unwrap_or_default();
            let password = basic.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default();
            let in_query = query.get("token").filter(|_| name.is_none()).map_or("", String::as_str);
            is_any(
                [value.as_bytes(), last_word.as_bytes(), password, in_query.as_bytes()].map(Vec::from).into(),
                secret,
            )
        }
        Proof::Signature { header, hash, signs } => {
            let algorithm = match hash {
                Hash::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
                Hash::Sha256 => hmac::HMAC_SHA256,
                Hash::Sha512 => hmac::HMAC_SHA512,
            };
            let mut signing = hmac::Context::with_key(&hmac::Key::new(algorithm, secret));
            for (index, part) in signs.split(['{', '}']).enumerate() {
                signing.update(match part {
                    _ if index % 2 == 0 => part.as_bytes(),
                    "body" => body,
                    name => text(name).unwrap_or_default().as_bytes(),
                });
            }
            // A label, as in `sha256=…` or `v1,…`, comes off with the split.
            let words = text(header).unwrap_or_default().split([' ', ',', '=']);
            let decoded =
                words.flat_map(|it| [hex::decode(it).ok(), base64::prelude::BASE64_STANDARD_NO_PAD.decode(it).ok()]);
            is_any(decoded.flatten().collect(), signing.sign().as_ref())
        }
    }
}
