//! Templates: a field computed from the other side's fields, and a text about how a transaction ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::Environment;

use super::field::bare_or_text;
use super::{Scalar, nearest};
use crate::record::{Record, Side, Value};
use crate::retry::{Fault, Ticket, code};

/// Enough for any formatting, and soon spent by a runaway loop.
const FUEL: u64 = 20_000;
const NAME: &str = "template";
const FACTS: [&str; 4] = ["record.Id", "tenant", "sync", "direction"];
pub(super) const FAULT_FACTS: [&str; 4] = ["fault.code", "fault.message", "fault.status", "failure.id"];
pub(super) const SUCCESS_FACTS: [&str; 2] = ["target.id", "target.number"];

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
    is_bare: bool,
}

/// What a wording is about.
pub struct Told<'a> {
    pub tenant: &'a str,
    pub sync: &'a str,
    pub source: Side,
    pub record: &'a str,
    pub event: Event<'a>,
}

pub enum Event<'a> {
    Failure(&'a Ticket),
    /// The counterpart's id, and the target's own number for it.
    Success {
        id: &'a str,
        number: &'a str,
    },
}

impl Wording {
    pub(super) fn new(Scalar(source, is_bare): Scalar, facts: &[&str]) -> Result<Self, String> {
        let ((environment, names), facts) = (compile(source, true)?, [facts, &FACTS].concat());
        let field = |name: &String| match name.strip_prefix("record.") {
            Some(field) if !field.contains('.') => Ok(field.into()),
            _ => {
                Err(format!("`{name}` is neither a fact that is known here nor record.FIELD{}", nearest(name, &facts)))
            }
        };
        let fields = names.iter().filter(|name| !facts.contains(&name.as_str())).map(field);
        Ok(Self { fields: fields.collect::<Result<_, _>>()?, environment: Arc::new(environment), is_bare })
    }

    /// What it has rendered, as a field's value.
    pub fn value(&self, rendered: &str) -> Value {
        bare_or_text(rendered, self.is_bare)
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(String::as_str)
    }

    pub fn render(&self, told: &Told, field: &dyn Fn(&str) -> Result<String, Fault>) -> Result<String, Fault> {
        let mut record = BTreeMap::from([("Id".to_owned(), told.record.to_owned())]);
        for name in &self.fields {
            record.insert(name.clone(), field(name)?);
        }
        let mut facts = vec![
            ("record", minijinja::Value::from_pairs(record)),
            ("tenant", told.tenant.into()),
            ("sync", told.sync.into()),
            ("direction", told.source.outward().into()),
        ];
        match told.event {
            Event::Failure(ticket @ Ticket { fault, .. }) => {
                let status = fault.status.map(|status| status.to_string()).unwrap_or_default();
                let fault = [("code", fault.code.clone()), ("message", fault.message.clone()), ("status", status)];
                facts.push(("fault", minijinja::Value::from_pairs(fault)));
                facts.push(("failure", minijinja::Value::from_pairs([("id", ticket.id(told.tenant))])));
            }
            Event::Success { id, number } => {
                facts.push(("target", minijinja::Value::from_pairs([("id", id), ("number", number)])))
            }
        }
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
