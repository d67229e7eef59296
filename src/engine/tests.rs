//! The engine, seen through plugins that do what their arguments say.

mod chain;
mod limits;
mod probe;
mod updates;

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use async_trait::async_trait;
use serde::Deserialize;

use super::{Manager, ProbeKind};
use crate::{
    framework::{Context, Error, ErrorKind, Handle, Hook, Hooks, Phase, Plugin, Registry, RegistryError},
    json::Path,
    objects::{Pod, Pool},
    testing::Gate,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Puppet {
    /// Sets this annotation to the keys of those already there.
    annotate: Option<String>,
    /// `panic`, `hang`, `replace`, `start`, or an HTTP code.
    fail: Option<String>,
    /// A shortage above this many replicas, an Internal error at exactly `broken`, or a cap.
    room: Option<u32>,
    broken: Option<u32>,
    cap: Option<(u32, String)>,
    #[serde(skip)]
    calls: Arc<AtomicU32>,
}

impl Puppet {
    fn size(&self, cx: &mut Context<'_>, pool: &Pool) -> Result<(), Error> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        if let Some((replicas, reason)) = &self.cap {
            cx.cap(*replicas, reason);
        }
        match pool.replicas() {
            count if Some(count) == self.broken => Err(Error::internal("broken")),
            count if self.room.is_some_and(|room| count > room) => Err(Error::insufficient_resources("full")),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Plugin for Puppet {
    fn name(&self) -> &'static str {
        "puppet"
    }

    fn hooks(&self) -> Hooks {
        Hooks::mutate(&[Hook::CreatePod]) | Hooks::validate(&[Hook::CreatePool, Hook::UpdatePool, Hook::DeletePool])
    }

    async fn start(&self, _: &Handle) -> Result<(), Error> {
        if self.fail.as_deref() == Some("start") { Err(Error::internal("no")) } else { Ok(()) }
    }

    async fn pre_create_pod(&self, _: &mut Context<'_>, pod: &mut Pod, pool: Option<&Pool>) -> Result<(), Error> {
        if let Some(key) = &self.annotate {
            let seen = crate::json::entries(&pod.json()["metadata"]["annotations"]).map(|(key, _)| key.as_str());
            let seen: String = seen.chain(pool.and_then(|pool| pool.name())).collect();
            pod.set(Path::from("metadata.annotations").key(key.clone()), seen);
        }
        match self.fail.as_deref() {
            None => Ok(()),
            Some("panic") => panic!("a bug"),
            Some("replace") => {
                *pod = pod.json().clone().into();
                Ok(())
            }
            Some("hang") => std::future::pending().await,
            Some(code) => Err(Error::from_status(code.parse().unwrap(), "refused").with_cause("a secret cause")),
        }
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        self.size(cx, pool)
    }

    async fn pre_update_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, _: &Pool) -> Result<(), Error> {
        self.size(cx, pool)
    }

    async fn pre_delete_pool(&self, cx: &mut Context<'_>, pool: &Pool) -> Result<(), Error> {
        Err(Error::invalid_spec(format!(
            "{} may not delete {}/{}",
            cx.user().username,
            cx.namespace(),
            pool.meta("name")
        )))
    }
}

fn registry() -> Registry {
    let mut registry = Registry::builtin();
    registry.register("puppet", |_, args| args.parse::<Puppet>()).unwrap();
    registry
}

/// A chain of puppets, one for each set of arguments.
fn puppets(policy: &str, args: &[&str]) -> Gate {
    let entries: Vec<_> = args.iter().map(|args| format!("{{name: puppet, args: {{{args}}}}}")).collect();
    Gate::build(
        &registry(),
        &format!("failurePolicy: {policy}\nplugins: [{}]", entries.join(", ")),
        [crate::testing::pool(1, PLAIN)],
    )
}

const PLAIN: &str = "containers: [{name: a, image: a}]";
const PRIVILEGED: &str = "containers: [{name: a, image: a, securityContext: {privileged: true}}]";
