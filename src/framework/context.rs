//! What a hook knows about its request, and what it can say besides yes or no.

use std::sync::Arc;

use super::{
    call::{Call, Purpose},
    handle::Handle,
    headroom::{Cap, Headroom},
    hooks::Phase,
    reserve::Reserve,
    sizing::Sizing,
    violation::Violation,
};
use crate::{
    objects::{Intermediate, Kind, Pod, Pool},
    review::User,
};

/// What a hook has said, besides its result.
#[derive(Debug, Default)]
pub(crate) struct Output {
    pub warnings: Vec<String>,
    pub cap: Option<Cap>,
    pub reservation: Option<Box<dyn Reserve>>,
    pub headroom: Vec<Headroom>,
    /// Warnings about fields.
    pub advice: Vec<Violation>,
    pub returned_pod: Option<Arc<Pod>>,
    /// Whether the limit could not be read, so that less may fit.
    pub is_upper_bound: bool,
}

/// Where a pod comes from that no one has sent yet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planned<'a> {
    pub pool: &'a Pool,
    /// The keys of the labels that its controller adds.
    pub controller_labels: &'a [&'static str],
    /// What its controller makes first.
    pub intermediate: Option<fn(&Pool) -> Intermediate>,
    /// Whether the same pod was dry-run when its template was written.
    pub is_tried: bool,
    /// Whether a plugin has objected to it, and only how the cluster would store it is wanted.
    pub is_at_fault: bool,
}

/// The request that a hook is called for.
#[derive(Debug)]
pub struct Context<'a> {
    pub(crate) call: &'a Call,
    pub(crate) handle: &'a Handle,
    pub(crate) phase: Phase,
    pub(crate) sizing: Option<&'a Sizing>,
    pub(crate) planned: Option<Planned<'a>>,
    pub(crate) is_enforced: bool,
    pub(crate) injected: &'a [&'a str],
    pub(crate) output: Output,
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
        self.call.is_dry_run()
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

    /// Whether the pod is that of an update which changes only annotations.
    pub(crate) fn is_routine(&self) -> bool {
        self.call.purpose == Purpose::Annotate
    }

    /// Whether it was a plugin that put this container in the pod, and not its author. `preflight` sends a pod
    /// that has our edits already.
    pub(crate) fn was_injected_earlier(&self, container: &str) -> bool {
        self.call.purpose == Purpose::Preflight || self.call.injected_earlier.iter().any(|name| name == container)
    }

    /// Adds warnings, whose paths are rewritten as those of violations are.
    pub(crate) fn advise(&mut self, advice: Vec<Violation>) {
        self.output.advice.extend(advice);
    }

    /// Gives the planned pod as the API server would store it.
    pub(crate) fn set_returned_pod(&mut self, pod: Arc<Pod>) {
        self.output.returned_pod = Some(pod);
    }

    /// Whether a plugin of the chain puts a container of this name in the pod.
    pub(crate) fn is_injected(&self, container: &str) -> bool {
        self.injected.contains(&container)
    }

    /// For a limit whose objects the user of a command may not list.
    pub(crate) fn cannot_tell_room(&mut self, unread: Kind) {
        if self.call.purpose != Purpose::Audit {
            self.output.is_upper_bound = true;
            self.warn(format!("cannot tell how many replicas fit, since you may not list {}", unread.plural));
        }
    }

    /// Asks for room to be reserved once the whole chain has passed.
    pub(crate) fn reserve_if_admitted(&mut self, reservation: impl Reserve + 'static) {
        self.output.reservation = Some(Box::new(reservation));
    }

    /// Adds rows to the table that `poolgate probe` prints.
    pub(crate) fn report(&mut self, rows: Vec<Headroom>) {
        self.output.headroom.extend(rows);
    }
}
