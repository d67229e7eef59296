//! Who is asking, where, and how long they will wait.

use tokio::time::Instant;

use crate::{
    framework::{Call, Purpose},
    review::{Parsed, Request},
};

pub(crate) fn call_of(request: &Request<'_, Parsed>, purpose: Purpose, deadline: Instant) -> Call {
    let mut namespace = request.namespace.as_str();
    // Only a review typed by hand lacks one.
    if namespace.is_empty() {
        let object = [&request.object, &request.old_object].into_iter().flatten().flatten().next();
        let own = object.map_or("", |object| object.view().get("metadata").get("namespace").text());
        namespace = if own.is_empty() { "default" } else { own };
    }
    let purpose = if request.dry_run && purpose == Purpose::Admit { Purpose::DryRun } else { purpose };
    let timeout = deadline.saturating_duration_since(Instant::now());
    Call { user: request.user_info.clone(), deadline, ..Call::new(purpose, namespace, timeout) }
}
