//! Vendors echo tokens in their errors, so every fault passes through here before anything else sees it.

use std::collections::VecDeque;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use crate::profile::{ProfileError, Reference};
use crate::retry::{Cause, Fault, code};

const TOKENS_REMEMBERED: usize = 32;
const LONGEST_MESSAGE: usize = 1000;
const LONGEST_CODE: usize = 100;
/// A vendor may cut a token short when it quotes it.
const TELLING_START: usize = 16;
const HIDDEN: &str = "[secret]";

#[derive(Default)]
pub struct Secrets {
    credentials: Mutex<Vec<SecretString>>,
    tokens: Mutex<VecDeque<SecretString>>,
}

impl Secrets {
    /// Its present value, which is hidden from now on. One that cannot be had pauses the system.
    pub fn look_up(&self, reference: &Reference) -> Result<String, Fault> {
        let secret = reference.secret()?.expose_secret().to_owned();
        self.keep(&secret);
        Ok(secret)
    }

    pub fn keep(&self, credential: &str) {
        let encoded: String = url::form_urlencoded::byte_serialize(credential.as_bytes()).collect();
        let mut known = self.credentials.lock();
        for spelling in [credential, &encoded, &encoded.replace('+', "%20")] {
            if known.iter().all(|it| it.expose_secret() != spelling) {
                known.push(spelling.into());
            }
        }
    }

    pub fn remember(&self, token: &str) {
        let mut tokens = self.tokens.lock();
        tokens.push_front(token.into());
        tokens.truncate(TOKENS_REMEMBERED);
    }

    /// Also bounds the text, which is stored and shown.
    pub fn clean(&self, mut fault: Fault) -> Fault {
        let (credentials, tokens) = (self.credentials.lock(), self.tokens.lock());
        for (text, longest) in [(&mut fault.code, LONGEST_CODE), (&mut fault.message, LONGEST_MESSAGE)] {
            let secrets = || credentials.iter().chain(tokens.iter()).map(ExposeSecret::expose_secret);
            // One too short to be secret would be found inside ordinary words.
            secrets().filter(|secret| secret.len() >= 4).for_each(|secret| hide(text, secret));
            text.truncate(text.floor_char_boundary(longest));
        }
        fault
    }
}

impl From<ProfileError> for Fault {
    fn from(error: ProfileError) -> Self {
        Fault::new(Cause::Unavailable, code::LOGIN_REFUSED, error.to_string())
    }
}

fn hide(text: &mut String, secret: &str) {
    let start = &secret[..secret.floor_char_boundary(TELLING_START)];
    let mut from = 0;
    while let Some(at) = text[from..].find(start).map(|found| from + found) {
        let shared = text[at..].chars().zip(secret.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8());
        text.replace_range(at..at + shared.sum::<usize>(), HIDDEN);
        from = at + HIDDEN.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_cut_and_encoded_secrets_are_hidden() {
        let secrets = Secrets::default();
        secrets.keep("s3cret+/=");
        secrets.remember("0123456789abcdefghijklmnop");
        let fault = Fault::local("X", "bad 0123456789abcdefghij..., s3cret+/= and s3cret%2B%2F%3D");
        assert_eq!(secrets.clean(fault).message, "bad [secret]..., [secret] and [secret]");
    }
}
