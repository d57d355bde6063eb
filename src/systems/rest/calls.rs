//! Fills a request's placeholders. A value stays a value wherever it lands: in a path, a query, a header or a body.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::document::Word;
use crate::http::Call;
use crate::profile::rest::{Outline, Pattern, Piece, Request, Slot};
use crate::retry::{Fault, code};
use crate::systems::json::{push_all, push_string};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub enum Filling<'a> {
    Word(Word),
    /// An array in a body, and elsewhere a list with commas.
    Words(Vec<Word>),
    Json(&'a [u8]),
}

/// None leaves out the query parameter, the header or the member that holds the placeholder.
pub type Fill<'f, 'a> = &'f dyn Fn(Slot) -> Option<Filling<'a>>;

pub fn call(request: &Request, fill: Fill) -> Result<Call, Fault> {
    let path = text(&request.path, fill, true)?;
    let path = path.ok_or_else(|| unfit("the path has a placeholder with no value; a list's needs a `start`"))?;
    let mut call = with_headers(Call::new(request.method.clone(), path), request, fill)?;
    for (name, pattern) in &request.query {
        if let Some(value) = text(pattern, fill, false)? {
            call = call.query(name.clone(), value);
        }
    }
    Ok(call)
}

/// Adds all but the path and the query.
pub fn with_headers(mut call: Call, request: &Request, fill: Fill) -> Result<Call, Fault> {
    for (name, pattern) in &request.headers {
        match text(pattern, fill, false)? {
            Some(value) if value.contains(char::is_control) => {
                return Err(unfit(format!("{name} cannot hold this value")));
            }
            Some(value) => call = call.header(name.clone(), value),
            None => {}
        }
    }
    if let Some(outline) = &request.body {
        call = call.json(json(outline, fill)?.unwrap_or_default());
    }
    Ok(call.accepting(&request.accept))
}

fn unfit(why: impl Into<String>) -> Fault {
    Fault::local(code::INVALID_VALUE, why)
}

pub fn text(pattern: &Pattern, fill: Fill, is_path: bool) -> Result<Option<String>, Fault> {
    let mut whole = String::new();
    for piece in &pattern.0 {
        let (slot, words) = match piece {
            Piece::Text(text) => {
                whole.push_str(text);
                continue;
            }
            Piece::Slot(slot) => match fill(*slot) {
                Some(Filling::Word(word)) => (slot, vec![word]),
                Some(Filling::Words(words)) => (slot, words),
                Some(Filling::Json(_)) => return Err(unfit(format!("{{{}}} must be a whole value", slot.name()))),
                None => return Ok(None),
            },
        };
        // Every query language has its own escapes, so a value that would need one is refused.
        let quote = whole.chars().last().filter(|last| ['\'', '"'].contains(last));
        for (index, Word(word, _)) in words.iter().enumerate() {
            let ends_quote = quote.is_some_and(|quote| word.contains([quote, '\\']));
            if ends_quote || (is_path && ["", ".", ".."].contains(&word.as_str())) {
                return Err(unfit(format!("`{word}` cannot stand for {{{}}} in this call", slot.name())));
            }
            whole.extend((index > 0).then_some(','));
            if is_path { whole.extend(utf8_percent_encode(word, ESCAPED)) } else { whole.push_str(word) }
        }
    }
    Ok(Some(whole))
}

pub fn json(outline: &Outline, fill: Fill) -> Result<Option<Vec<u8>>, Fault> {
    let mut out = Vec::new();
    Ok(push_json(&mut out, outline, fill)?.then_some(out))
}

/// False if it is left out.
pub fn push_json(out: &mut Vec<u8>, outline: &Outline, fill: Fill) -> Result<bool, Fault> {
    match outline {
        Outline::Literal(json) => out.extend(json.as_bytes()),
        Outline::Text(Pattern(pieces)) if let [Piece::Slot(slot)] = pieces[..] => match fill(slot) {
            Some(Filling::Word(word)) => push_word(out, &word),
            Some(Filling::Words(words)) => push_all(out, ("[", "]"), &words, push_word),
            Some(Filling::Json(json)) => out.extend(json),
            None => return Ok(false),
        },
        Outline::Text(pattern) => {
            // The items of some batches are requests, each with a path.
            let is_path = matches!(pattern.0.first(), Some(Piece::Text(start)) if start.starts_with('/'));
            let Some(text) = text(pattern, fill, is_path)? else { return Ok(false) };
            push_string(out, &text);
        }
        Outline::List(items) => push_members(out, *b"[]", items.iter().map(|item| (None, item)), fill)?,
        Outline::Table(members) => push_members(out, *b"{}", members.iter().map(|(name, it)| (Some(name), it)), fill)?,
    }
    Ok(true)
}

fn push_members<'o>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    members: impl Iterator<Item = (Option<&'o String>, &'o Outline)>,
    fill: Fill,
) -> Result<(), Fault> {
    out.push(open);
    let start = out.len();
    for (name, member) in members {
        let before = out.len();
        out.extend((before > start).then_some(b','));
        if let Some(name) = name {
            push_string(out, name);
            out.push(b':');
        }
        if !push_json(out, member, fill)? {
            out.truncate(before);
        }
    }
    out.push(close);
    Ok(())
}

pub fn push_word(out: &mut Vec<u8>, Word(text, is_bare): &Word) {
    if *is_bare { out.extend(text.as_bytes()) } else { push_string(out, text) }
}
