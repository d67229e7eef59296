//! The dry runs that a plugin sends in the place of a controller, and how our own webhooks know them.
//!
//! Anyone may send a dry run with these marks. It stores nothing, so a forger only gets a wrong answer.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::Cause;
use crate::{json::Object, objects::Kind};

/// The `fieldManager` of each.
pub(crate) const PREFLIGHT_MANAGER: &str = "poolgate-preflight";

/// The API server, or a service that plays its part over files.
#[async_trait]
pub(crate) trait DryRunner: Send + Sync {
    /// Creates an object with `dryRun=All`, as [`PREFLIGHT_MANAGER`]. A refusal is a reply too.
    async fn dry_run(&self, kind: Kind, namespace: &str, object: Vec<u8>) -> Result<DryRunReply, Cause>;
}

pub(crate) struct DryRunReply {
    pub code: u16,
    pub body: String,
    pub warnings: Vec<String>,
}

/// What an owner reference would say. The owner may not exist yet, and other webhooks would look it up.
#[derive(Deserialize, Serialize)]
pub(crate) struct DryRunFor {
    /// The reference that the real object would have.
    pub owner: Value,
    /// Of the workload and of those that it stems from, if an exemption goes by them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<Vec<String>>,
}

impl DryRunFor {
    pub const ANNOTATION: &str = "poolgate.dev/dry-run-for";
    /// Far more than a reference and a few names need.
    const MAX_BYTES: usize = 4096;

    pub fn of(object: &Object) -> Option<Self> {
        serde_json::from_str(object.annotation(Self::ANNOTATION).filter(|text| text.len() <= Self::MAX_BYTES)?).ok()
    }
}
