//! What a hook knows about its request, and what it can say besides yes or no.

use std::time::Duration;

use tokio::time::Instant;

use super::{handle::Handle, plugin::Phase, replica::Sizing};
use crate::{
    objects::quota::{Claim, Headroom},
    review::User,
};

/// The facts of one request.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub namespace: String,
    pub user: User,
    pub dry_run: bool,
    pub deadline: Instant,
    /// What the plugins that are not enforced may take of the time, all together.
    pub unenforced_share: Duration,
    pub purpose: Purpose,
    /// The object is in the cluster already, so its room is its own.
    pub existing: bool,
    /// The question is how many pods may exist, so being stored already gives a pool no right to room.
    pub strict: bool,
}

/// What a pass through the chain is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A verdict, with its warnings.
    Judge,
    /// Whether another count would pass, which only the enforced plugins decide.
    Search,
    /// The pod of a stored pool. It gets the edits of every enforced plugin that does not object.
    Price,
}

impl Call {
    /// A question of poolgate's own, with no user behind it and nothing to store.
    pub fn trial(namespace: &str, timeout: Duration) -> Self {
        Self {
            namespace: namespace.to_owned(),
            user: User::default(),
            dry_run: true,
            deadline: Instant::now() + timeout,
            unenforced_share: timeout / 4,
            purpose: Purpose::Judge,
            existing: false,
            strict: false,
        }
    }

    /// A pool's author does not create its pods, so what they are exempt from changes no pod's price.
    pub(super) fn as_operator(&self) -> Self {
        Self { user: User::default(), ..self.clone() }
    }
}

/// The most replicas that a plugin has room for.
#[derive(Clone, Debug)]
pub(super) struct Cap {
    pub replicas: u32,
    pub reason: String,
}

#[derive(Debug, Default)]
pub(super) struct Output {
    pub warnings: Vec<String>,
    pub cap: Option<Cap>,
    pub claim: Option<Claim>,
    pub headroom: Vec<Headroom>,
}

/// The request that a hook is called for.
#[derive(Debug)]
pub struct Context<'a> {
    pub(super) call: &'a Call,
    pub(super) handle: &'a Handle,
    pub(super) phase: Phase,
    pub(super) sizing: Option<&'a Sizing>,
    pub(super) injected: &'a [&'a str],
    pub(super) output: Output,
}

impl<'a> Context<'a> {
    /// The phase that the hook runs in.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The object's namespace. Its own `metadata.namespace` may be absent.
    pub fn namespace(&self) -> &'a str {
        &self.call.namespace
    }

    /// Who is asking. For a pool's pods that is the operator, not the tenant. For the pod that a pool
    /// would make, it is no one in the mutating phase, and the pool's author in the validating one.
    pub fn user(&self) -> &'a User {
        &self.call.user
    }

    /// Whether nothing will be stored: a dry run, a probe, or the pod that a pool would make.
    pub fn dry_run(&self) -> bool {
        self.call.dry_run
    }

    /// Access to the cluster.
    pub fn handle(&self) -> &'a Handle {
        self.handle
    }

    /// Adds a warning, which kubectl prints whatever the verdict.
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.output.warnings.push(warning.into());
    }

    /// In a pool hook, says that at most `replicas` fit, and why.
    ///
    /// The smallest cap of the chain wins, and a pool that asks for more is refused as
    /// InsufficientResources. An update that neither adds replicas nor changes the pods passes.
    pub fn cap(&mut self, replicas: u32, reason: impl Into<String>) {
        if self.output.cap.as_ref().is_none_or(|cap| replicas < cap.replicas) {
            self.output.cap = Some(Cap { replicas, reason: reason.into() });
        }
    }

    /// The priced pods of the pool. `None` on an update that adds nothing and changes no pod.
    pub(crate) fn sizing(&self) -> Option<&'a Sizing> {
        self.sizing
    }

    /// Whether a plugin of the chain puts a container of this name in the pod.
    pub(crate) fn is_injected(&self, container: &str) -> bool {
        self.injected.contains(&container)
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.call.strict
    }

    /// Asks for room to be reserved once the whole chain has passed.
    pub(crate) fn claim(&mut self, claim: Claim) {
        self.output.claim = Some(claim);
    }

    /// Adds rows to the table that `poolgate probe` prints.
    pub(crate) fn report(&mut self, rows: Vec<Headroom>) {
        self.output.headroom.extend(rows);
    }
}
