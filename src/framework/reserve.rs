//! Room that a plugin sets aside once the whole chain has passed, so that a refused pool is never charged.

use std::fmt;

use async_trait::async_trait;
use tokio::time::Instant;

use super::{error::Error, headroom::Headroom};

#[async_trait]
pub(crate) trait Reserve: fmt::Debug + Send + Sync {
    async fn reserve(self: Box<Self>, deadline: Instant) -> Result<(), ReserveError>;
}

#[derive(Debug)]
pub(crate) enum ReserveError {
    /// Another request has taken the room since the hook looked.
    Full(Box<Headroom>),
    Unavailable(Error),
}
