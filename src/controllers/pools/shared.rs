//! What the reconcilers of all pools share.

use std::sync::Arc;

use kube::Client;
use tokio::sync::{Semaphore, watch};

use super::{children::Children, pod::PodState, revision::Revision, view::Claim};
use crate::{cluster::Reporter, engine::Manager};

pub(super) struct Shared {
    pub client: Client,
    pub manager: watch::Receiver<Arc<Manager>>,
    pub reporter: Reporter,
    pub pods: Children<PodState>,
    pub claims: Children<Claim>,
    pub revisions: Children<Revision>,
    pub turns: Semaphore,
}
