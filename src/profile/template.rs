//! Templates: a field computed from the other side's fields, and a handler's text about a failure.

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::Environment;

use super::nearest;
use crate::record::{Record, Value};
use crate::retry::{Fault, Ticket, code};

/// Enough for any formatting, and soon spent by a runaway loop.
const FUEL: u64 = 20_000;
const NAME: &str = "template";
const FACTS: [&str; 8] =
    ["fault.code", "fault.message", "fault.status", "failure.id", "record.Id", "tenant", "sync", "direction"];

#[derive(Debug)]
pub struct Template {
    environment: Environment<'static>,
    /// Each variable, with the column that it reads.
    inputs: Vec<(String, usize)>,
}

impl Template {
    pub(super) fn new(source: String, mut column: impl FnMut(&str) -> Result<usize, String>) -> Result<Self, String> {
        let (environment, names) = compile(source, false)?;
        let inputs = names.into_iter().map(|name| column(&name).map(|index| (name, index)));
        Ok(Self { inputs: inputs.collect::<Result<_, _>>()?, environment })
    }

    /// Values go in as text, so that no decimal is rounded, and a blank as an empty one.
    pub fn render(&self, record: &Record) -> Result<Value, String> {
        if self.inputs.iter().any(|&(_, column)| *record.value(column) == Value::Unread) {
            return Ok(Value::Unread);
        }
        let inputs = self.inputs.iter().map(|(name, column)| (name.clone(), record.value(*column).to_string()));
        render(&self.environment, minijinja::Value::from_pairs(inputs)).map(Value::text)
    }
}

#[derive(Clone, Debug)]
pub struct Wording {
    environment: Arc<Environment<'static>>,
    /// Those of the source record that it names.
    fields: Vec<String>,
}

/// The failure that a wording is about.
pub struct Told<'a> {
    pub tenant: &'a str,
    pub ticket: &'a Ticket,
}

impl Wording {
    pub(super) fn new(source: String) -> Result<Self, String> {
        let (environment, names) = compile(source, true)?;
        let field = |name: &String| match name.strip_prefix("record.") {
            Some(field) if !field.contains('.') => Ok(field.into()),
            _ => Err(format!("`{name}` is neither a fact of the failure nor record.FIELD{}", nearest(name, FACTS))),
        };
        let fields = names.iter().filter(|name| !FACTS.contains(&name.as_str())).map(field);
        Ok(Self { fields: fields.collect::<Result<_, _>>()?, environment: Arc::new(environment) })
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(String::as_str)
    }

    pub fn render(&self, told: &Told, field: &dyn Fn(&str) -> Result<String, Fault>) -> Result<String, Fault> {
        let (Told { tenant, ticket }, fault) = (told, &told.ticket.fault);
        let mut record = BTreeMap::from([("Id".to_owned(), ticket.record.to_string())]);
        for name in &self.fields {
            record.insert(name.clone(), field(name)?);
        }
        let status = fault.status.map(|status| status.to_string()).unwrap_or_default();
        let fault = [("code", fault.code.clone()), ("message", fault.message.clone()), ("status", status)];
        let facts = [
            ("fault", minijinja::Value::from_pairs(fault)),
            ("failure", minijinja::Value::from_pairs([("id", ticket.id(tenant))])),
            ("record", minijinja::Value::from_pairs(record)),
            ("tenant", (*tenant).into()),
            ("sync", ticket.sync.as_str().into()),
            ("direction", ticket.source.outward().into()),
        ];
        render(&self.environment, minijinja::Value::from_pairs(facts))
            .map_err(|why| Fault::local(code::INVALID_VALUE, why))
    }
}

/// Also gives the variables that it reads, with their attributes if `dotted`.
fn compile(source: String, dotted: bool) -> Result<(Environment<'static>, Vec<String>), String> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    environment.add_template_owned(NAME, source).map_err(|error| error.to_string())?;
    let variables = environment.get_template(NAME).map_err(|error| error.to_string())?.undeclared_variables(dotted);
    let mut names: Vec<String> = variables.into_iter().collect();
    names.retain(|name| environment.globals().all(|(global, _)| global != name));
    names.sort();
    Ok((environment, names))
}

fn render(environment: &Environment, inputs: minijinja::Value) -> Result<String, String> {
    let text = environment.get_template(NAME).and_then(|template| template.render(inputs));
    text.map(|text| text.trim().into()).map_err(|error| error.to_string())
}
