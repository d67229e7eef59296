//! The functions of the built-in library that are written in Rust. They run in the worker.

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::{
    json::{JsonBuf, quote, text},
    objects::image::Reference,
    resources::{PodResources, Quantity},
};

/// `call` is a JSON list of the function's name and its arguments.
pub(super) fn call(call: &str) -> Result<Value, String> {
    let call: Vec<Value> = serde_json::from_str(call).map_err(|error| error.to_string())?;
    let (name, arguments) = call.split_first().ok_or("no function is named")?;
    run(text(name), arguments).map_err(|fault| format!("{}: {fault}", text(name)))
}

fn run(name: &str, arguments: &[Value]) -> Result<Value, String> {
    Ok(match (name, arguments) {
        ("quantity.compare", [a, b]) => json!(quantity(a)?.cmp(&quantity(b)?) as i8),
        ("quantity.add", [a, b]) => json!(quantity(a)? + quantity(b)?),
        ("quantity.sub", [a, b]) => {
            if quantity(a)? < quantity(b)? {
                return Err(format!("{} is less than {}, and no quantity is negative", shown(a), shown(b)));
            }
            json!(quantity(a)? - quantity(b)?)
        }
        ("quantity.mul", [a, times]) => {
            let count = times.as_u64().and_then(|times| u32::try_from(times).ok());
            json!(quantity(a)? * count.ok_or_else(|| format!("{} is not a count", shown(times)))?)
        }
        ("quantity.sum", [Value::Array(amounts)]) => {
            let mut sum = Quantity::ZERO;
            for amount in amounts {
                sum = sum + quantity(amount)?;
            }
            json!(sum)
        }
        ("quantity.podRequest" | "quantity.podLimit", [pod, Value::String(resource)]) if pod["spec"].is_object() => {
            let cost = PodResources::of(JsonBuf::from(&pod["spec"]).view()).cost();
            json!(if name == "quantity.podRequest" { cost.requests } else { cost.limits }.amount(resource))
        }
        ("regexMatch", [Value::String(pattern), Value::String(text)]) => {
            let regex = Regex::new(pattern).map_err(|error| format!("{}: {error}", quote(pattern.as_str())))?;
            json!(regex.is_match(text))
        }
        ("parseImage", [given @ Value::String(image)]) => {
            let image = Reference::parse(image).map_err(|error| format!("{} {error}", shown(given)))?;
            let (registry, repository) = image.name.split_once('/').unwrap_or_default();
            json!({"registry": registry, "repository": repository, "tag": image.tag, "digest": image.digest})
        }
        _ => return Err(format!("cannot take {}", arguments.iter().map(shown).collect::<Vec<_>>().join(" and "))),
    })
}

fn quantity(value: &Value) -> Result<Quantity, String> {
    Quantity::from_json(JsonBuf::from(value).view()).map_err(|error| format!("{} {error}", shown(value)))
}

fn shown(value: &Value) -> String {
    quote(JsonBuf::from(value).view())
}
