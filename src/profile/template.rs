//! A field computed from the other side's fields.

use minijinja::Environment;

use crate::record::{Record, Value};

/// Enough for any formatting, and soon spent by a runaway loop.
const FUEL: u64 = 20_000;
const NAME: &str = "template";

#[derive(Debug)]
pub struct Template {
    environment: Environment<'static>,
    /// Each variable, with the column that it reads.
    inputs: Vec<(String, usize)>,
}

impl Template {
    pub(super) fn new(source: String, mut column: impl FnMut(&str) -> Result<usize, String>) -> Result<Self, String> {
        let mut environment = Environment::new();
        environment.set_fuel(Some(FUEL));
        environment.add_template_owned(NAME, source).map_err(|error| error.to_string())?;
        let variables = environment.get_template(NAME).map_err(|error| error.to_string())?.undeclared_variables(false);
        let mut names: Vec<String> = variables.into_iter().collect();
        names.retain(|name| environment.globals().all(|(global, _)| global != name));
        names.sort();
        let inputs = names.into_iter().map(|name| column(&name).map(|index| (name, index)));
        Ok(Self { inputs: inputs.collect::<Result<_, _>>()?, environment })
    }

    /// Values go in as text, so that no decimal is rounded, and a blank as an empty one.
    pub fn render(&self, record: &Record) -> Result<Value, String> {
        if self.inputs.iter().any(|&(_, column)| *record.value(column) == Value::Unread) {
            return Ok(Value::Unread);
        }
        let inputs = self.inputs.iter().map(|(name, column)| (name.clone(), record.value(*column).to_string()));
        let template = self.environment.get_template(NAME).map_err(|error| error.to_string())?;
        let text = template.render(minijinja::Value::from_pairs(inputs)).map_err(|error| error.to_string())?;
        Ok(Value::text(text.trim()))
    }
}
