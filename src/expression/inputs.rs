//! What expressions read, converted once for all of them.

use std::collections::HashMap;

use cel::common::{
    types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString},
    value::Val,
};
use serde_json::Value;

use super::{failure::Failure, runtime::Failed};

#[derive(Default)]
pub(crate) struct Inputs(Vec<(&'static str, Box<dyn Val>)>);

impl Inputs {
    pub fn with(mut self, name: &'static str, value: &Value) -> Self {
        self.0.push((name, convert(value)));
        self
    }

    /// An expression whose value depends on this input is [`Failure::Unknown`].
    pub fn with_unknown(mut self, name: &'static str, why: &str) -> Self {
        self.0.push((name, Box::new(Failed(Failure::Unknown(why.to_owned())))));
        self
    }

    pub(super) fn get(&self, name: &str) -> Option<&(dyn Val + 'static)> {
        self.0.iter().rfind(|(own, _)| *own == name).map(|(_, value)| value.as_ref())
    }
}

/// As in Kubernetes, a whole number is an `int`, and never a `uint`.
fn convert(value: &Value) -> Box<dyn Val> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => Box::new(CelInt::from(whole)),
            None => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.clone())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(convert).collect::<Vec<_>>())),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (CelMapKey::from(key.clone()), convert(value)));
            Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
        }
    }
}
