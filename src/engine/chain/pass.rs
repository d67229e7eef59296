//! One pass of one object through the chain: what the object is, and how it is being changed.

use std::ops::DerefMut;

use futures::future::BoxFuture;

use crate::{
    framework::{Call, Context, Error, Hook, Phase, Plugin, Purpose, Sizing, Violation},
    json::Object,
    objects::{Pod, Pool},
    workloads::PlannedPod,
};

/// What a request does to an object, which decides its hook and what it must answer for.
pub(crate) enum Change<'a, S> {
    Create,
    /// A new pod in the place of this one, as when a template is edited. Old faults are excused.
    Replace(&'a S),
    /// An update that adds no replica and changes no pod. Old faults are excused, and it needs no room.
    Routine(&'a S),
    /// Old faults are excused.
    Update(&'a S),
    /// An update that brings more pods under the policy. It answers for its old faults too.
    Growth(&'a S),
    Delete,
}

impl<S> Clone for Change<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Change<'_, S> {}

impl<'a, S> Change<'a, S> {
    /// The object as it is stored, if this is an update.
    pub fn old(self) -> Option<&'a S> {
        match self {
            Self::Routine(old) | Self::Update(old) | Self::Growth(old) => Some(old),
            Self::Create | Self::Replace(_) | Self::Delete => None,
        }
    }

    /// The object whose faults are excused.
    pub fn inherits_from(self) -> Option<&'a S> {
        match self {
            Self::Replace(old) | Self::Routine(old) | Self::Update(old) => Some(old),
            Self::Create | Self::Growth(_) | Self::Delete => None,
        }
    }
}

pub(crate) struct Pass<'a, S> {
    pub call: &'a Call,
    pub phase: Phase,
    pub change: Change<'a, S>,
    /// For a pod, the pool that it belongs to.
    pub pool: Option<&'a Pool>,
    /// For a pod that a pool would make, the pool as it is stored.
    pub old_pool: Option<&'a Pool>,
    /// For a pool, its priced pods.
    pub sizing: Option<&'a Sizing>,
    /// For a pod that a pool would make, that pod before any hook, and where its fields were written.
    pub planned: Option<&'a PlannedPod>,
    /// Whether a plugin has objected to that pod, so that a dry run is asked only for how it would be stored.
    pub is_at_fault: bool,
    /// Takes it that the controller is exempt from each editing plugin that it may be exempt from.
    pub is_controller_exempt: bool,
    /// Leaves out every plugin that is no hard limit.
    pub only_limits: bool,
    /// For the kubelet's copy of a static pod, which takes no edit and so can lack none.
    pub is_mirror: bool,
    /// In a namespace that tries the policy, only a hard limit refuses.
    pub is_trial: bool,
}

impl<'a, S: Subject> Pass<'a, S> {
    pub fn new(call: &'a Call, phase: Phase, change: Change<'a, S>) -> Self {
        Self {
            call,
            phase,
            change,
            pool: None,
            old_pool: None,
            sizing: None,
            planned: None,
            is_at_fault: false,
            is_controller_exempt: false,
            only_limits: call.only_limits,
            is_mirror: false,
            is_trial: false,
        }
    }

    pub fn hook(&self) -> Hook {
        S::hook(self.change)
    }

    /// Whether a lack of room is a reason to refuse.
    pub fn needs_room(&self) -> bool {
        self.call.purpose != Purpose::Audit && !matches!(self.change, Change::Routine(_))
    }

    /// Rewrites paths in `subject` as paths in the object that the user wrote.
    pub fn trace(&self, violations: &mut [Violation], subject: &S) {
        let mut pool = subject.pool();
        if let Some(planned) = self.planned {
            planned.trace(violations, subject);
            pool = self.pool;
        }
        if let Some(pool) = pool {
            for Violation { path, message, .. } in violations {
                pool.sources().trace(path, message);
            }
        }
    }

    /// The pod that exemptions look at: the subject, or the one that it would make.
    pub fn pod_of(&self, subject: &'a S) -> Option<&'a Pod> {
        subject.pod().or_else(|| Some(&self.sizing?.new.first()?.pod))
    }
}

/// A pod or a pool.
pub(crate) trait Subject: Clone + DerefMut<Target = Object> + Send + Sync {
    fn pod(&self) -> Option<&Pod>;
    fn pool(&self) -> Option<&Pool>;
    fn hook(change: Change<'_, Self>) -> Hook;
    fn call_hook<'a>(
        &'a mut self,
        plugin: &'a dyn Plugin,
        cx: &'a mut Context<'_>,
        pass: &'a Pass<'_, Self>,
    ) -> BoxFuture<'a, Result<(), Error>>;
}

impl Subject for Pod {
    fn pod(&self) -> Option<&Pod> {
        Some(self)
    }

    fn pool(&self) -> Option<&Pool> {
        None
    }

    fn hook(change: Change<'_, Self>) -> Hook {
        if change.old().is_some() { Hook::UpdatePod } else { Hook::CreatePod }
    }

    fn call_hook<'a>(
        &'a mut self,
        plugin: &'a dyn Plugin,
        cx: &'a mut Context<'_>,
        pass: &'a Pass<'_, Self>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        match pass.change.old() {
            Some(old) => plugin.pre_update_pod(cx, self, old, pass.pool),
            None => plugin.pre_create_pod(cx, self, pass.pool),
        }
    }
}

impl Subject for Pool {
    fn pod(&self) -> Option<&Pod> {
        None
    }

    fn pool(&self) -> Option<&Pool> {
        Some(self)
    }

    fn hook(change: Change<'_, Self>) -> Hook {
        match change {
            Change::Create | Change::Replace(_) => Hook::CreatePool,
            Change::Routine(_) | Change::Update(_) | Change::Growth(_) => Hook::UpdatePool,
            Change::Delete => Hook::DeletePool,
        }
    }

    fn call_hook<'a>(
        &'a mut self,
        plugin: &'a dyn Plugin,
        cx: &'a mut Context<'_>,
        pass: &'a Pass<'_, Self>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        match pass.change {
            Change::Create | Change::Replace(_) => plugin.pre_create_pool(cx, self),
            Change::Routine(old) | Change::Update(old) | Change::Growth(old) => plugin.pre_update_pool(cx, self, old),
            Change::Delete => plugin.pre_delete_pool(cx, self),
        }
    }
}
