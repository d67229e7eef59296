//! Room that a plugin sets aside once the whole chain has passed, so that a refused pool is never charged.

use std::{collections::HashMap, fmt};

use async_trait::async_trait;
use tokio::time::Instant;

use super::{error::Error, headroom::Cap};
use crate::resources::ResourceList;

/// Amounts, by the name of the limit that they count against.
pub(crate) type Tally = HashMap<String, ResourceList>;

#[async_trait]
pub(crate) trait Reserve: fmt::Debug + Send + Sync {
    async fn reserve(self: Box<Self>, deadline: Instant) -> Result<(), ReserveError>;

    /// What it would take.
    fn amounts(&self) -> &Tally;
}

#[derive(Debug)]
pub(crate) enum ReserveError {
    /// Another request has taken the room since the hook looked.
    Full(Cap),
    Unavailable(Error),
}
