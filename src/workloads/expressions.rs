//! The CEL in the description of a kind.
//!
//! Invariant: an expression that fails makes nothing free. The workload is then active, and its set has a pod.

use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::{
    expression::{Expression, Inputs, Scalar, Scope},
    json::{Json, clip},
    objects::{Evaluation, PodSet, Rules, SetPlace},
};

#[derive(Debug)]
pub(super) struct Expressions {
    pub inactive: Option<Deferred>,
    /// One for each of the kind's set layouts.
    pub counts: Vec<Option<Deferred>>,
}

/// Compiled when it is first needed. The parser takes megabytes, and most clusters have no kind of the catalogue.
#[derive(Debug)]
pub(super) struct Deferred {
    source: String,
    inputs: &'static [&'static str],
    compiled: OnceLock<Result<Expression, String>>,
}

impl Deferred {
    pub fn new(source: &str, inputs: &'static [&'static str]) -> Self {
        Self { source: source.into(), inputs, compiled: OnceLock::new() }
    }

    pub fn compile(&self) -> Result<&Expression, String> {
        let compile = || {
            let expression = Expression::compile(&self.source, self.inputs)?;
            match expression.lacking_function() {
                Some(name) => Err(format!("calls {name}, which poolgate does not have")),
                None => Ok(expression.always_tried()),
            }
        };
        self.compiled.get_or_init(compile).as_ref().map_err(String::clone)
    }

    fn evaluate(&self, inputs: &[&Inputs]) -> Result<Scalar, String> {
        let expression = self.compile()?;
        Scope::over(inputs, |scope| scope.evaluate(expression)).map_err(|failure| failure.to_string())
    }
}

impl Rules for Expressions {
    fn evaluate(&self, object: Json<'_>, places: Vec<SetPlace>) -> Evaluation {
        let inputs = Inputs::default().with("object", &without_nulls(json!(object)));
        let mut evaluation = Evaluation::default();
        if let Some(expression) = &self.inactive {
            let why = match expression.evaluate(&[&inputs]) {
                Ok(Scalar::Bool(is_inactive)) => {
                    evaluation.is_inactive = is_inactive;
                    None
                }
                Ok(_) => Some("it gives no boolean".into()),
                Err(why) => Some(why),
            };
            let source = clip(&expression.source, 200);
            evaluation.warning = why.map(|why| format!("it is taken as active, since `{source}` failed: {why}"));
        }
        for SetPlace { layout, entry, template } in places {
            let mut pods = 1;
            if let Some(Some(expression)) = self.counts.get(layout) {
                let item = if entry.is_root() {
                    Inputs::default()
                } else {
                    Inputs::default().with("item", &without_nulls(json!(object.at(&entry))))
                };
                match count(expression, &[&inputs, &item]) {
                    Ok(count) => pods = count,
                    Err(why) => {
                        let fault = format!("its pods cannot be counted by `{}`: {why}", clip(&expression.source, 200));
                        evaluation.faults.push((if entry.is_root() { template.clone() } else { entry }, fault));
                    }
                }
            }
            evaluation.sets.push(PodSet { template, pods });
        }
        evaluation
    }
}

fn count(expression: &Deferred, inputs: &[&Inputs]) -> Result<u32, String> {
    match expression.evaluate(inputs)? {
        Scalar::Int(count) if count < 0 => Err(format!("it gives {count}")),
        Scalar::Int(count) => Ok(count.try_into().unwrap_or(u32::MAX)),
        _ => Err("it gives no whole number".into()),
    }
}

/// As the API server stores a custom resource. A file can have them.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let given = fields.into_iter().filter(|(_, value)| !value.is_null());
            given.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        scalar => scalar,
    }
}
