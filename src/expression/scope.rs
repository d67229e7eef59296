//! Evaluates expressions that share their inputs, their variables and one limit on memory.

use cel::{
    Context,
    common::{
        types::{CelBool, CelInt, CelNull, CelString},
        value::{CowVal, Val},
    },
    context::VariableResolver,
};

use super::{
    compiled::Expression,
    failure::Failure,
    inputs::Inputs,
    meter::Meter,
    runtime::{ENV, Failed, METER, MeterValue},
};

pub(crate) struct Scope<'a> {
    context: Context<'a, 'a>,
    meter: &'a Meter,
}

/// All that a caller needs to know of a result.
#[derive(Debug, PartialEq)]
pub(crate) enum Scalar {
    Null,
    Bool(bool),
    Int(i64),
    Text(String),
    /// The name of its type.
    Other(String),
}

struct Resolver<'a> {
    inputs: &'a [&'a Inputs],
    meter: MeterValue,
}

impl Scope<'_> {
    /// Of two inputs with one name, the later counts.
    pub fn over<T>(inputs: &[&Inputs], work: impl FnOnce(&mut Scope<'_>) -> T) -> T {
        let resolver = Resolver { inputs, meter: MeterValue(Meter::new()) };
        let mut context = Context::with_env(ENV.clone());
        context.set_variable_resolver(&resolver);
        work(&mut Scope { context, meter: &resolver.meter.0 })
    }

    pub fn evaluate(&self, expression: &Expression) -> Result<Scalar, Failure> {
        self.resolve(expression).map(|value| Scalar::of(value.as_ref()))
    }

    /// Gives later expressions the value of this one. If it has none, only those fail that read it.
    pub fn define(&mut self, name: &str, expression: &Expression, explain: impl Fn(String) -> String) {
        let kept = self.resolve(expression).and_then(|value| {
            self.meter.charge_value(value.as_ref()).map_err(|error| Failure::from(&error))?;
            Ok(value.into_owned())
        });
        let value = kept.unwrap_or_else(|failure| match failure {
            Failure::Error(message) => Box::new(Failed(Failure::Error(explain(message)))),
            unknown => Box::new(Failed(unknown)),
        });
        self.context.add_variable_as_val(name, value);
    }
}

impl<'a> Scope<'a> {
    fn resolve<'e>(&'e self, expression: &'e Expression) -> Result<CowVal<'e, 'a>, Failure> {
        if expression.is_too_slow() {
            return Err(Meter::too_slow());
        }
        self.meter.start_expression();
        match expression.resolve(&self.context) {
            Err(_) if self.meter.is_late() => {
                expression.give_up();
                Err(Meter::too_slow())
            }
            // A value stands even after something unknown: `unknown || true` is true in any cluster.
            result => result.map_err(|error| self.meter.take_unknown().map_or(Failure::from(&error), Failure::Unknown)),
        }
    }
}

impl Scalar {
    fn of(value: &dyn Val) -> Self {
        if let Some(flag) = value.downcast_ref::<CelBool>() {
            Self::Bool(*flag.inner())
        } else if let Some(number) = value.downcast_ref::<CelInt>() {
            Self::Int(*number.inner())
        } else if let Some(text) = value.downcast_ref::<CelString>() {
            Self::Text(text.inner().to_owned())
        } else if value.downcast_ref::<CelNull>().is_some() {
            Self::Null
        } else {
            Self::Other(value.get_type().name().to_owned())
        }
    }
}

impl VariableResolver for Resolver<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        if name == METER {
            return self.meter.0.may_go_on().then_some(CowVal::Borrowed(&self.meter));
        }
        self.inputs.iter().rev().find_map(|inputs| Some(CowVal::Borrowed(inputs.get(name)?)))
    }
}
