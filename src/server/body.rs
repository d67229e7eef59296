//! Reads a request's body within limits on its size, its time, and the bytes of all bodies at once.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// The largest review seen from an API server had 25.2 MB.
const MAX_BODY: usize = 32 << 20;
const MAX_IN_FLIGHT: usize = 128 << 20;
/// This much of each body is outside the budget, so that large ones cannot starve ordinary ones.
const ALLOWANCE: usize = 64 << 10;
/// Each buffer that a body outgrows stays resident for a while, outside the budget. So they are few and small.
const GROWTH: usize = 8;
const READ: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum BodyError {
    #[error("the body is larger than {} MiB", MAX_BODY >> 20)]
    TooLarge,
    #[error("too many large bodies are being read; try again")]
    Busy,
    #[error("the body did not arrive within {} s", READ.as_secs())]
    Slow,
    #[error("the body could not be read: {0}")]
    Broken(axum::Error),
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken(_) => StatusCode::BAD_REQUEST,
        }
    }
}

pub(super) struct Budget(Arc<Semaphore>);

/// A body, which counts against the budget until it is dropped.
#[derive(Default)]
pub(super) struct Buffered {
    pub bytes: Vec<u8>,
    charge: Option<OwnedSemaphorePermit>,
}

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_IN_FLIGHT)))
    }
}

impl Budget {
    pub async fn read(&self, mut body: Body) -> Result<Buffered, BodyError> {
        let result = timeout(READ, self.collect(&mut body)).await.unwrap_or(Err(BodyError::Slow));
        if matches!(result, Err(BodyError::TooLarge | BodyError::Busy)) {
            // Closing with data unread resets the connection, and the client would miss the answer.
            tokio::spawn(timeout(READ, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
        result
    }

    /// Bytes are charged as they arrive, so a client that only announces a large body holds nothing.
    async fn collect(&self, body: &mut Body) -> Result<Buffered, BodyError> {
        let announced = usize::try_from(body.size_hint().lower())
            .ok()
            .filter(|&size| size <= MAX_BODY)
            .ok_or(BodyError::TooLarge)?;
        let mut buffered = Buffered { bytes: Vec::with_capacity(announced.min(ALLOWANCE)), charge: None };
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(BodyError::Broken)?.into_data() else { continue };
            let length = buffered.bytes.len() + data.len();
            if length > MAX_BODY {
                return Err(BodyError::TooLarge);
            }
            if length > buffered.bytes.capacity() {
                let most = if announced >= length { announced } else { MAX_BODY };
                self.grow(&mut buffered, (length * GROWTH).min(most))?;
            }
            buffered.bytes.extend_from_slice(&data);
        }
        Ok(buffered)
    }

    fn grow(&self, buffered: &mut Buffered, capacity: usize) -> Result<(), BodyError> {
        let charged = buffered.charge.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let more = capacity.saturating_sub(ALLOWANCE + charged) as u32;
        let permit = self.0.clone().try_acquire_many_owned(more).map_err(|_| BodyError::Busy)?;
        match &mut buffered.charge {
            Some(charge) => charge.merge(permit),
            None => buffered.charge = Some(permit),
        }
        buffered.bytes.reserve_exact(capacity - buffered.bytes.len());
        Ok(())
    }
}
