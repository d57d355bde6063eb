//! A JSON Schema of profiles, for editors. It is derived from the types that read them, so it cannot drift.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::handler::{RawPark, RawRetry};
use super::reference::RawReference;
use super::rest::{Flag, Location, Pointer};
use super::retry::Count;
use super::sync::RawReconcile;
use super::units::{Interval, OneOrMore, Rate, Scalar, Share, Span, Statuses};

pub fn json_schema() -> serde_json::Value {
    // A base may supply any key, and TOML has no null.
    let for_toml = RecursiveTransform(|schema: &mut Schema| {
        schema.remove("required");
        schema.remove("default");
        if let Some(types) = schema.get_mut("type").and_then(|it| it.as_array_mut()) {
            types.retain(|name| name != "null");
        }
        if let Some(choices) = schema.get_mut("anyOf").and_then(|it| it.as_array_mut()) {
            choices.retain(|choice| choice["type"] != "null");
        }
    });
    let mut schema =
        SchemaSettings::draft07().with_transform(for_toml).into_generator().into_root_schema_for::<super::RawProfile>();
    schema.insert("title".into(), "A Tandem profile".into());
    if let Some(keys) = schema.get_mut("properties") {
        keys["extends"] =
            serde_json::json!({ "type": "string", "description": "A base profile, by its path from this one" });
    }
    schema.into()
}

macro_rules! written_as {
    ($($type:ty => |$of:pat_param| $schema:tt),* $(,)?) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).trim_start_matches("Raw").into()
            }

            fn json_schema($of: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

/// Stands for one of a handler's `steps`.
pub(super) struct Step;

written_as! {
    Span => |_| { "type": "string", "description": "A duration", "examples": ["500ms", "30s", "5m", "90d"] },
    Interval => |of| { "allOf": [of.subschema_for::<Span>()] },
    RawReconcile => |of| { "anyOf": [of.subschema_for::<Span>(), { "const": "never" }] },
    Rate => |_| { "type": "string", "description": "The most calls in a span", "examples": ["25/s", "600/m"] },
    Share => |_| { "type": "string", "examples": ["20%"] },
    Scalar => |_| { "type": ["string", "integer", "boolean"] },
    Statuses => |_| { "type": ["integer", "string"], "examples": [503, "200-206", "5xx"] },
    Count => |_| { "anyOf": [{ "type": "integer", "minimum": 0 }, { "const": "endless" }] },
    Pointer => |_| { "type": "string", "description": "A JSON pointer", "examples": ["/data/id"] },
    Location => |of| { "anyOf": [of.subschema_for::<Pointer>(), table([("header", of.subschema_for::<String>())])] },
    Flag => |of| { "anyOf": [
        of.subschema_for::<Pointer>(),
        table([("at", of.subschema_for::<Pointer>()), ("is", of.subschema_for::<OneOrMore<Scalar>>())]),
    ] },
    RawReference => |of| { "anyOf": [
        { "type": "string" },
        table([("env", of.subschema_for::<String>()), ("file", of.subschema_for::<String>())]),
    ] },
    Step => |of| { "anyOf": [{ "enum": ["complete", "raise", "park"] }, table([
        ("retry", of.subschema_for::<RawRetry>()),
        ("write_back", of.subschema_for::<std::collections::BTreeMap<String, Scalar>>()),
        ("notify", of.subschema_for::<RawReference>()),
        ("park", json_schema!({ "anyOf": [{ "type": "string" }, of.subschema_for::<RawPark>()] })),
    ])] },
}

fn table<const N: usize>(keys: [(&str, Schema); N]) -> Schema {
    json_schema!({ "type": "object", "additionalProperties": false, "properties": std::collections::BTreeMap::from(keys) })
}

impl<T: JsonSchema> JsonSchema for OneOrMore<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMore{}", T::schema_name()).into()
    }

    fn json_schema(of: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [of.subschema_for::<T>(), of.subschema_for::<Vec<T>>()] })
    }
}

/// Stands for a table that `false` turns off.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum Switched<T> {
    Table(T),
    Switch(bool),
}
