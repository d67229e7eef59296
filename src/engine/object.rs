//! Judges an object as neither a pod nor a workload, such as a volume claim under a hard limit.

use std::ops::{Deref, DerefMut};

use futures::future::BoxFuture;

use super::{
    chain::{
        Chain,
        pass::{Change, Pass, Subject},
    },
    refusal::Refusal,
    report::Report,
};
use crate::{
    framework::{Call, Context, Error, Hook, Phase, Plugin},
    json::{Edit, Object},
    objects::{Pod, Pool},
    review::{Operation, Parsed, Request},
};

#[derive(Clone)]
struct PlainObject(Object);

/// What cannot be parsed passes. A built-in kind always can be, and a workload is refused by its own review.
pub(super) async fn admit(
    chain: &Chain,
    call: &Call,
    phase: Phase,
    request: &Request<'_, Parsed>,
    report: &mut Report,
) -> Result<Vec<Edit>, Refusal> {
    let read = |parsed: &Option<Parsed>| Some(PlainObject(Object::of(parsed.as_ref()?.as_ref().ok()?.clone())));
    let (Some(mut object), old) = (read(&request.object), read(&request.old_object)) else { return Ok(Vec::new()) };
    let change = match (request.operation, &old) {
        (Operation::Create, _) => Change::Create,
        (Operation::Update, Some(old)) => Change::Update(old),
        _ => return Ok(Vec::new()),
    };
    chain.run(&Pass::new(call, phase, change), &mut object, report).await?;
    report.is_judged = !report.headroom.is_empty();
    chain.reserve(call, report).await?;
    Ok(object.take_edits())
}

impl Subject for PlainObject {
    fn pod(&self) -> Option<&Pod> {
        None
    }

    fn pool(&self) -> Option<&Pool> {
        None
    }

    fn hook(_: Change<'_, Self>) -> Hook {
        Hook::WriteObject
    }

    fn call_hook<'a>(
        &'a mut self,
        plugin: &'a dyn Plugin,
        cx: &'a mut Context<'_>,
        pass: &'a Pass<'_, Self>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        plugin.pre_write_object(cx, self, pass.change.old().map(Deref::deref))
    }
}

impl Deref for PlainObject {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

impl DerefMut for PlainObject {
    fn deref_mut(&mut self) -> &mut Object {
        &mut self.0
    }
}
