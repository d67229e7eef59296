//! The reconcilers. Each is a pure plan and a thin apply, and all but the fleet run only on the leader.

pub(crate) mod admissions;
pub(crate) mod certificates;
mod crew;
pub(crate) mod fleet;
pub(crate) mod managed;
pub(crate) mod nodes;
pub(crate) mod pools;
pub(crate) mod quota;
mod report;
mod supervise;
pub(crate) mod webhooks;

use crew::{Crew, Latest};
use report::{Reporter, condition, write_status};
use supervise::Passes;
pub(crate) use supervise::supervise;

/// Why a pass failed. It is logged and counted, and the pass is tried again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PassError {
    #[error("{}", crate::cluster::describe(.0))]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Other(String),
}

impl PassError {
    fn other(error: impl ToString) -> Self {
        Self::Other(error.to_string())
    }

    /// Someone else wrote first, which is no fault.
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(error) if crate::cluster::code(error) == Some(409))
    }
}
