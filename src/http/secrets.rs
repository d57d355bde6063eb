//! Vendors echo tokens in their errors, so every fault passes through here before anything else sees it.

use std::collections::VecDeque;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use crate::retry::Fault;

const TOKENS_REMEMBERED: usize = 32;
const LONGEST_MESSAGE: usize = 1000;
const LONGEST_CODE: usize = 100;
/// A vendor may cut a token short when it quotes it.
const TELLING_START: usize = 16;
const HIDDEN: &str = "[secret]";

pub struct Secrets {
    credentials: Vec<SecretString>,
    tokens: Mutex<VecDeque<SecretString>>,
}

impl Secrets {
    pub fn new(credentials: impl IntoIterator<Item = SecretString>) -> Self {
        let with_form_spelling = |secret: SecretString| {
            let encoded: String = url::form_urlencoded::byte_serialize(secret.expose_secret().as_bytes()).collect();
            [secret, encoded.into()]
        };
        Self { credentials: credentials.into_iter().flat_map(with_form_spelling).collect(), tokens: Mutex::default() }
    }

    pub fn remember(&self, token: &str) {
        let mut tokens = self.tokens.lock();
        tokens.push_front(token.into());
        tokens.truncate(TOKENS_REMEMBERED);
    }

    /// Also bounds the text, which is stored and shown.
    pub fn clean(&self, mut fault: Fault) -> Fault {
        let tokens = self.tokens.lock();
        for (text, longest) in [(&mut fault.code, LONGEST_CODE), (&mut fault.message, LONGEST_MESSAGE)] {
            let secrets = || self.credentials.iter().chain(tokens.iter()).map(ExposeSecret::expose_secret);
            // One too short to be secret would be found inside ordinary words.
            secrets().filter(|secret| secret.len() >= 4).for_each(|secret| hide(text, secret));
            text.truncate(text.floor_char_boundary(longest));
        }
        fault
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
        let secrets = Secrets::new(["s3cret+/=".into()]);
        secrets.remember("0123456789abcdefghijklmnop");
        let fault = Fault::local("X", "bad 0123456789abcdefghij..., s3cret+/= and s3cret%2B%2F%3D");
        assert_eq!(secrets.clean(fault).message, "bad [secret]..., [secret] and [secret]");
    }
}
