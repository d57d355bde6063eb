//! A system's `webhook` table: how its notices and answers prove that they come from it.

use serde::Deserialize;

use super::diagnose::Place;
use super::reference::RawReference;
use super::rest::{Pointer, header_name};
use super::units::choice;
use super::{ProfileError, Reference};

#[derive(Clone, Debug)]
pub struct Webhook {
    pub secret: Reference,
    pub proof: Proof,
    /// Where a notice names the records that changed.
    pub id: Option<Pointer>,
}

#[derive(Clone, Debug)]
pub enum Proof {
    /// The secret itself, in this header or in any usual place.
    Token { header: Option<String> },
    /// An HMAC of `signs`, in which `{body}` and `{Header-Name}` stand for parts of the request.
    Signature { header: String, hash: Hash, signs: String },
}

#[derive(Clone, Copy, Debug)]
pub enum Hash {
    Sha1,
    Sha256,
    Sha512,
}

choice!(RawHash: Hash { "sha256" => Hash::Sha256, "sha512" => Hash::Sha512, "sha1" => Hash::Sha1 });

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RawWebhook {
    token: Option<RawReference>,
    secret: Option<RawReference>,
    header: Option<String>,
    hash: Option<RawHash>,
    signs: Option<String>,
    id: Option<Pointer>,
}

impl RawWebhook {
    pub fn validate(self, place: &Place) -> Result<Webhook, ProfileError> {
        let header =
            self.header.as_deref().map(header_name).transpose().map_err(|why| place.at("header").error(why))?;
        let (secret, proof) = match (self.token, self.secret) {
            (Some(token), None) => {
                place.refuse(&[("hash", self.hash.is_some()), ("signs", self.signs.is_some())], "a token")?;
                (token.at(place.at("token")), Proof::Token { header })
            }
            (None, Some(secret)) => {
                let signs = self.signs.unwrap_or_else(|| "{body}".into());
                if !signs.contains("{body}") {
                    return Err(place.at("signs").error("the signature must cover {body}"));
                }
                let (header, hash) = (place.required("header", header)?, self.hash.map_or(Hash::Sha256, |raw| raw.0));
                (secret.at(place.at("secret")), Proof::Signature { header, hash, signs })
            }
            _ => return Err(place.error("give either a `token` that is sent as it is, or a `secret` that signs")),
        };
        Ok(Webhook { secret, proof, id: self.id })
    }
}
