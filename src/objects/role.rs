//! How an object comes to have pods: by itself, or through other objects.

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use crate::json::Json;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// It makes its pods.
    Pods,
    /// It makes its pods, and may itself be made by another workload.
    Child,
    /// It makes a pod for each node.
    Daemon,
    /// It keeps objects of the kind `child`, which together have its replicas.
    Owner { child: Kind, surge: fn(Json<'_>) -> Surge },
    /// It makes or adopts one `child`, and asks for nothing after that.
    Claim { child: Kind },
    /// It makes any number of `child`, as time passes.
    Schedule { child: Kind },
    /// Others refer to it for their pods.
    Template,
    /// A controller writes SandboxPools from it.
    Blueprint,
}

impl Role {
    pub fn child(self) -> Option<Kind> {
        match self {
            Self::Owner { child, .. } | Self::Claim { child } | Self::Schedule { child } => Some(child),
            Self::Pods | Self::Child | Self::Daemon | Self::Template | Self::Blueprint => None,
        }
    }
}

/// How many pods a rollout may run beyond its replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Surge {
    #[default]
    None,
    Pods(u32),
    Percent(u32),
}

impl Surge {
    pub fn is_none(&self) -> bool {
        *self == Self::None
    }

    /// Never more than the replicas themselves, since no rollout needs more.
    pub fn of(self, replicas: u64) -> u64 {
        match self {
            Self::None => 0,
            Self::Pods(pods) => replicas.min(pods.into()),
            Self::Percent(percent) => (replicas * u64::from(percent.min(100))).div_ceil(100),
        }
    }
}
