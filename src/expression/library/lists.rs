//! `isSorted`, `sum`, `min`, `max`, `indexOf` and `lastIndexOf`, and the functions of lists that go with optionals.

use std::cmp::Ordering;

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        functions::Function,
        types::{CelBool, CelInt, CelList, CelOptional, DYN_TYPE, LIST_TYPE},
        value::{CowVal, Val},
    },
};

use crate::expression::failure::error;

type Evaluated<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    let methods: [(_, Function); 7] = [
        ("isSorted", is_sorted),
        ("sum", sum),
        ("min", |list| extreme(list, "min", Ordering::Less)),
        ("max", |list| extreme(list, "max", Ordering::Greater)),
        ("first", |list| Ok(optional(items(&list).first().cloned()))),
        ("last", |list| Ok(optional(items(&list).last().cloned()))),
        ("unwrapOpt", unwrap),
    ];
    for (name, method) in methods {
        env.add_member_overload(name, &format!("list.{name}()"), LIST_TYPE, Vec::new(), method)?;
    }
    env.add_member_overload("indexOf", "list.indexOf(dyn)", LIST_TYPE, vec![DYN_TYPE], |arguments| {
        Ok(index(items(&arguments).iter().position(|item| item.equals(arguments[1].as_ref()))))
    })?;
    env.add_member_overload("lastIndexOf", "list.lastIndexOf(dyn)", LIST_TYPE, vec![DYN_TYPE], |arguments| {
        Ok(index(items(&arguments).iter().rposition(|item| item.equals(arguments[1].as_ref()))))
    })?;
    env.add_overload("optional.unwrap", "optional.unwrap(list)", vec![LIST_TYPE], unwrap)
}

/// Those of the first argument.
fn items<'a, 'v>(arguments: &'a [CowVal<'_, 'v>]) -> &'a [Box<dyn Val + 'v>] {
    arguments.first().and_then(|list| list.downcast_ref::<CelList>()).map_or(&[], CelList::inner)
}

fn mismatch() -> ExecutionError {
    error("no such overload")
}

fn compare(one: &dyn Val, other: &dyn Val) -> Result<Ordering, ExecutionError> {
    one.as_comparer().ok_or_else(mismatch)?.compare(other)
}

fn is_sorted<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    for pair in items(&arguments).windows(2) {
        if compare(pair[0].as_ref(), pair[1].as_ref())?.is_gt() {
            return Ok(CowVal::owned(CelBool::from(false)));
        }
    }
    Ok(CowVal::owned(CelBool::from(true)))
}

fn sum<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let Some((first, others)) = items(&arguments).split_first() else { return Ok(CowVal::owned(CelInt::from(0))) };
    // Texts and lists can be added, but not summed. They are what cannot be subtracted.
    first.as_subtractor().ok_or_else(mismatch)?;
    let mut total = first.clone();
    for item in others {
        let next = total.as_adder().ok_or_else(mismatch)?.add(item.as_ref())?.into_owned();
        total = next;
    }
    Ok(total.into())
}

fn extreme<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>, name: &str, wins: Ordering) -> Evaluated<'b, 'v> {
    let mut best = items(&arguments).first().ok_or_else(|| error(format!("{name} called on empty list")))?;
    for item in items(&arguments) {
        if compare(item.as_ref(), best.as_ref())? == wins {
            best = item;
        }
    }
    Ok(best.clone().into())
}

fn unwrap<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let mut values = Vec::new();
    for item in items(&arguments) {
        values.extend(item.downcast_ref::<CelOptional>().ok_or_else(mismatch)?.option().map(Val::clone_as_boxed));
    }
    Ok(CowVal::owned(CelList::from(values)))
}

fn optional<'b, 'v>(item: Option<Box<dyn Val + 'v>>) -> CowVal<'b, 'v> {
    CowVal::owned(item.map_or_else(CelOptional::none, CelOptional::of))
}

fn index<'b, 'v>(position: Option<usize>) -> CowVal<'b, 'v> {
    CowVal::owned(CelInt::from(position.map_or(-1, |position| position as i64)))
}
