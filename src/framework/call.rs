//! The facts of one request, and what is being asked.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::{sync::OnceCell, time::Instant};

use super::{hooks::Phase, reserve::Tally};
use crate::{
    objects::{Enforcement, selector::Labels},
    review::User,
};

/// The API server's default for a webhook.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub namespace: String,
    pub user: User,
    /// Set when the object is one that a controller will send. Then `user` is empty, and one of these will be it.
    pub controller: Option<&'static Accounts>,
    pub purpose: Purpose,
    pub attempt: Attempt,
    pub deadline: Instant,
    /// What the plugins that are not enforced may take of the time, all together.
    pub unenforced_share: Duration,
    /// Whether it is about a pool that the controller of another workload will write.
    pub is_member: bool,
    /// For a member of an object, what the members before it will take.
    pub planned: Option<Arc<Tally>>,
    /// For a pod that comes back to `/mutate`, the containers that our plugins put there the first time.
    pub injected_earlier: Vec<String>,
    /// Hooks that are not asked, such as those that have objected already when an audit asks the others.
    pub left_out: Vec<(&'static str, Phase)>,
    /// Whether it is sent for the sake of a hard limit alone, which brings no other plugin.
    pub only_limits: bool,
    /// One time for the whole request, by which exemptions expire.
    pub now: Timestamp,
    pub lookups: Arc<Lookups>,
}

/// What the request does not say. Each is read when the settings of an entry first need it.
#[derive(Debug, Default)]
pub(crate) struct Lookups {
    pub namespace_labels: OnceCell<Labels>,
    pub enforcement: OnceCell<Option<Enforcement>>,
    /// Of the workload, and of those that it stems from.
    pub workload_names: OnceCell<Vec<String>>,
}

/// The accounts that a controller may run as. A name that ends in a colon stands for all that begin with it.
#[derive(Debug)]
pub(crate) struct Accounts {
    pub users: &'static [&'static str],
    pub groups: &'static [&'static str],
}

impl Accounts {
    pub const ANY_SERVICE_ACCOUNT: Self = Self {
        users: &["system:serviceaccount:"],
        groups: &["system:serviceaccounts", "system:serviceaccounts:", "system:authenticated"],
    };
}

/// What is being asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// May this be stored? If so, its room is reserved.
    Admit,
    /// The same question, but nothing will be stored.
    DryRun,
    /// The same, for a dry run that a plugin has sent in the place of a workload's controller.
    Preflight,
    /// Would the pod be admitted with other annotations? Nothing else of it changes, so no one else is asked.
    Annotate,
    /// How many pods may exist? Being stored already gives a pool no right to room.
    Probe,
    /// Would this be admitted today? It is stored and counted already, so it needs no room.
    Audit,
    /// What does this stored pool's pod cost? It gets the edits of every enforced plugin that does not object.
    Price,
}

/// A hook may be called many times for one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// For the object as it was sent.
    First,
    /// For another count of replicas, or for the old object. Only the verdict is kept.
    Again,
}

impl Call {
    /// With no user behind it.
    pub fn new(purpose: Purpose, namespace: &str, timeout: Duration) -> Self {
        Self {
            namespace: namespace.to_owned(),
            user: User::default(),
            controller: None,
            purpose,
            attempt: Attempt::First,
            deadline: Instant::now() + timeout,
            unenforced_share: timeout / 4,
            is_member: false,
            planned: None,
            injected_earlier: Vec::new(),
            left_out: Vec::new(),
            only_limits: false,
            now: Timestamp::now(),
            lookups: Arc::default(),
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.purpose != Purpose::Admit || self.attempt == Attempt::Again
    }

    /// For an object that will not be stored, such as the pod that a pool would make.
    pub fn as_dry_run(&self) -> Self {
        let purpose = if self.purpose == Purpose::Admit { Purpose::DryRun } else { self.purpose };
        Self { purpose, ..self.clone() }
    }

    /// A pool's author does not create its pods, so what they are exempt from changes no pod's price.
    pub fn as_operator(&self) -> Self {
        Self { user: User::default(), ..self.clone() }
    }

    pub fn by_controller(&self, accounts: &'static Accounts) -> Self {
        Self { controller: Some(accounts), ..self.as_operator() }
    }

    pub fn again(&self) -> Self {
        Self { attempt: Attempt::Again, ..self.clone() }
    }
}
