//! A first sync between two objects, from their schemas alone: fields pair up by name, and the rest are listed.

use std::fmt::Write;

use crate::record::{Kind, Offer, Side, Sides};

/// Names that mean the same, once `plain` has had them.
const SYNONYMS: [&[&str]; 6] = [
    &["birthdate", "dob", "dateofbirth"],
    &["firstname", "givenname"],
    &["lastname", "familyname", "surname"],
    &["email", "emailaddress"],
    &["numberofemployees", "employees"],
    &["annualrevenue", "revenue"],
];
/// Each system keeps these for itself.
const OWN: [&str; 6] = ["id", "systemmodstamp", "isdeleted", "createddate", "lastmodifieddate", "masterrecordid"];

pub struct DraftSide<'a> {
    pub system: &'a str,
    pub object: &'a str,
    /// Of its system.
    pub kind: &'a str,
    /// The source of our crosswalks, if it keeps any.
    pub source: Option<&'a str>,
    pub offers: &'a [Offer],
}

fn plain(name: &str) -> String {
    let plain: String =
        name.trim_end_matches("__c").chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase();
    SYNONYMS.iter().find(|names| names.contains(&&*plain)).map_or(plain, |names| names[0].into())
}

/// Names come from a server, and go into a file.
fn quoted(text: &str) -> String {
    serde_json::json!(text).to_string().replace('\u{7f}', "\\u007f")
}

pub fn draft(name: &str, sides: Sides<DraftSide>) -> String {
    let mut text = format!(
        "\n[syncs.{}]\n",
        if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { name.into() } else { quoted(name) }
    );
    let link_fields = Sides::from_fn(|side| link_field(&sides[side], &sides[side.other()]));
    for side in Side::BOTH {
        let DraftSide { system, object, source, .. } = sides[side];
        let extra = link_fields[side].map(|it| ("link_field", it)).or(source.map(|it| ("source", it)));
        if extra.is_none() {
            text += "# Give this side a `link_field`, a unique text field for the counterpart's id, so that no record is created twice.\n";
        }
        let extra = extra.map(|(key, value)| format!(", {key} = {}", quoted(value))).unwrap_or_default();
        let _ =
            writeln!(text, "{} = {{ system = {}, object = {}{extra} }}", side.name(), quoted(system), quoted(object));
    }
    let mut unpaired = Sides::from_fn(|side| {
        let is_free =
            |it: &&Offer| Some(&*it.column.name) != link_fields[side] && !OWN.contains(&&*plain(&it.column.name));
        sides[side].offers.iter().filter(is_free).collect::<Vec<_>>()
    });
    let (mut lines, mut paired) = (String::new(), Vec::new());
    for left in std::mem::take(&mut unpaired.left) {
        let place = unpaired.right.iter().position(|right| plain(&right.column.name) == plain(&left.column.name));
        // An id means nothing on the other side until a person says which sync translates it.
        let Some(place) = place.filter(|_| left.column.refers_to.is_empty()) else {
            unpaired.left.push(left);
            continue;
        };
        let right = unpaired.right.remove(place);
        let is_fixed = |it: &Offer| !it.column.creatable && !it.column.updatable;
        let extra = match (is_fixed(left), is_fixed(right)) {
            (true, true) => continue,
            (true, _) => ", direction = \"to_right\"",
            (_, true) => ", direction = \"to_left\"",
            _ if !left.column.updatable || !right.column.updatable => ", on = \"create\"",
            _ if left.column.kind == Kind::Choices => ", list = true",
            _ => "",
        };
        let _ = writeln!(
            lines,
            "  {{ left = {}, right = {}{extra} }},",
            quoted(&left.column.name),
            quoted(&right.column.name)
        );
        paired.push(&left.column.name);
    }
    let keys_named = |wanted: &[&str]| -> Vec<String> {
        paired.iter().filter(|name| wanted.contains(&&*plain(name))).map(|name| format!("[{}]", quoted(name))).collect()
    };
    let mut keys = keys_named(&["email", "website"]);
    if keys.is_empty() {
        keys = keys_named(&["name"]);
    }
    text +=
        "# How to recognise a record that is on both sides already. With [], such a record would be created again.\n";
    let _ = write!(text, "match = [{}]\nfields = [\n{lines}", keys.join(", "));
    for side in Side::BOTH.into_iter().filter(|&side| !unpaired[side].is_empty()) {
        let _ = writeln!(text, "  # On the {} only. Name the other side's field to map one:", side.name());
        for Offer { column, is_required, .. } in &unpaired[side] {
            let note = if *is_required {
                "   required on create"
            } else if column.refers_to.is_empty() {
                ""
            } else {
                "   an id: add references = \"SYNC\""
            };
            let _ = writeln!(
                text,
                "  # {{ {} = {}, {} = \"\" }},{note}",
                side.name(),
                quoted(&column.name),
                side.other().name()
            );
        }
    }
    text + "]\n"
}

/// Another integration may own a field that could serve, so its name must say that it is for this one.
fn link_field<'a>(own: &DraftSide<'a>, other: &DraftSide) -> Option<&'a str> {
    let hints = ["tandem", other.system, if other.source.is_some() { other.kind } else { other.object }].map(plain);
    let names = own.offers.iter().filter(|it| it.can_link).map(|it| it.column.name.as_str());
    names.into_iter().find(|name| hints.iter().any(|hint| plain(name).contains(hint)))
}
