//! The functions that a rewritten expression calls. No one can write their names, and each takes the meter first.

use std::sync::{Arc, LazyLock};

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        functions::Function,
        types::{CelMap, CelOptional, CelString, DYN_TYPE},
        value::CowVal,
    },
};

use super::{
    failure::Failure,
    library,
    library::opaque::opaque,
    meter::{MAX_ITERATIONS, Meter},
};

/// A variable. Reading it fails once a limit has been passed.
pub(super) const METER: &str = "@meter";

pub(super) const READ: &str = "@read";
pub(super) const FIELDS: &str = "@fields";
pub(super) const BUILD: &str = "@build";
pub(super) const LOOP: &str = "@loop";
pub(super) const CALL: &str = "@call";
pub(super) const METHOD: &str = "@method";
pub(super) const LACKING: &str = "@lacking";

/// The most that a function takes, with the value that it is called on.
pub(super) const MAX_ARGUMENTS: usize = 4;

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // A function that could not be added is one that we lack, and the tests call each.
    if let Err(error) = library::register(&mut env, MAX_ITERATIONS).and_then(|()| register(&mut env)) {
        tracing::error!(%error, "cannot add a function to CEL");
    }
    Arc::new(env)
});

/// Stands in the place of a variable that has no value. It fails only the expressions that read it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Failed(pub Failure);
opaque!(Failed, "poolgate.Failed");

#[derive(Clone, Debug)]
pub(super) struct MeterValue(pub Meter);
opaque!(MeterValue, "poolgate.Meter");

impl PartialEq for MeterValue {
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

type Evaluated<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn register(env: &mut Env) -> Result<(), DeclarationError> {
    let mut add = |name, arguments: usize, function: Function| {
        env.add_overload(
            name,
            &format!("{name}/{arguments}"),
            Vec::from_iter((0..=arguments).map(|_| DYN_TYPE)),
            function,
        )
    };
    add(READ, 1, read)?;
    add(FIELDS, 1, fields)?;
    add(BUILD, 1, build)?;
    add(LOOP, 1, iterate)?;
    add(LACKING, 2, lacking)?;
    for arguments in 1..=MAX_ARGUMENTS {
        add(CALL, 1 + arguments, |arguments| call(arguments, false))?;
        add(METHOD, 1 + arguments, |arguments| call(arguments, true))?;
    }
    Ok(())
}

/// The meter, and the argument after it.
fn take_two<'b, 'v>(arguments: &mut Vec<CowVal<'b, 'v>>) -> Result<(Meter, CowVal<'b, 'v>), ExecutionError> {
    let mut both = arguments.drain(..2);
    let meter = both.next().and_then(|meter| Some(meter.downcast_ref::<MeterValue>()?.0.clone()));
    meter.zip(both.next()).ok_or(ExecutionError::MissingArgumentOrTarget)
}

fn read<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let (meter, value) = take_two(&mut arguments)?;
    match value.downcast_ref::<Failed>() {
        Some(Failed(failure)) => Err(meter.fail(failure.clone())),
        None => Ok(value),
    }
}

/// To Kubernetes, a null or a number is a map with no keys: `has(oldObject.spec)` is false on a creation.
fn fields<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let (_, value) = take_two(&mut arguments)?;
    let has_fields = match value.downcast_ref::<CelOptional>() {
        Some(optional) if optional.option().is_some_and(|inner| inner.as_indexer().is_none()) => {
            return Ok(CowVal::owned(CelOptional::none()));
        }
        Some(_) => true,
        None => value.as_indexer().is_some(),
    };
    Ok(if has_fields { value } else { CowVal::owned(CelMap::default()) })
}

fn build<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let (meter, value) = take_two(&mut arguments)?;
    meter.charge_value(value.as_ref()).map(|()| value)
}

fn iterate<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let (meter, range) = take_two(&mut arguments)?;
    meter.charge_loop(range.as_ref()).map(|()| range)
}

/// Its last argument is what the function was called on. If that is unknown, it has said why already.
fn lacking<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let (meter, name) = take_two(&mut arguments)?;
    Err(meter.fail(Failure::Unknown(format!("it calls {}, which poolgate does not have", text(&name)))))
}

/// Calls a function whose work may grow with the product of its arguments' sizes, unless that is too much.
fn call<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>, is_method: bool) -> Evaluated<'b, 'v> {
    let (meter, name) = take_two(&mut arguments)?;
    let name = text(&name);
    let function = ENV.function(name).and_then(|function| function.find_overload(is_method, &arguments));
    let (Some(function), [first, others @ ..]) = (function, arguments.as_slice()) else {
        return Err(ExecutionError::no_such_overload(name, Vec::new()));
    };
    for other in others.iter().chain((name == "distinct").then_some(first)) {
        meter.charge_pairs(name, first.as_ref(), other.as_ref())?;
    }
    function(arguments).map_err(|error| meter.fail(Failure::from(&error)))
}

fn text<'a>(value: &'a CowVal<'_, '_>) -> &'a str {
    value.downcast_ref::<CelString>().map_or("", CelString::inner)
}
