//! Reads a request's body within limits on its size, its time, and the bytes of all bodies at once.

use std::{ops::Deref, sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use memmap2::MmapMut;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// The largest review seen from an API server had 25.2 MB.
const MAX_BODY: usize = 32 << 20;
const MAX_IN_FLIGHT: usize = 128 << 20;
/// This much of each body is outside the budget, so that large ones cannot starve ordinary ones.
const ALLOWANCE: usize = 64 << 10;
/// The API server sends more than this only by escaping. Parsing such a body can take as much again, twice over.
pub(super) const HUGE: usize = 8 << 20;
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

pub(super) enum Buffered {
    Small(Vec<u8>),
    /// The allocator keeps what is freed for a while, outside the budget. Mapped pages are taken as they are
    /// written, and given back on drop, as the charge is.
    Large {
        pages: MmapMut,
        length: usize,
        charge: OwnedSemaphorePermit,
    },
}

impl Deref for Buffered {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large { pages, length, .. } => &pages[..*length],
        }
    }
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
        let mut buffered = Buffered::Small(Vec::with_capacity(announced.min(ALLOWANCE)));
        while let Some(frame) = body.frame().await {
            if let Ok(data) = frame.map_err(BodyError::Broken)?.into_data() {
                self.append(&mut buffered, &data)?;
            }
        }
        Ok(buffered)
    }

    fn append(&self, buffered: &mut Buffered, data: &[u8]) -> Result<(), BodyError> {
        let total = buffered.len() + data.len();
        if total > MAX_BODY {
            return Err(BodyError::TooLarge);
        }
        match buffered {
            Buffered::Small(bytes) if total <= ALLOWANCE => bytes.extend_from_slice(data),
            Buffered::Small(bytes) => {
                let charge = self.charge(cost(total))?;
                let mut pages = MmapMut::map_anon(MAX_BODY).map_err(|_| BodyError::Busy)?;
                pages[..bytes.len()].copy_from_slice(bytes);
                pages[bytes.len()..total].copy_from_slice(data);
                *buffered = Buffered::Large { pages, length: total, charge };
            }
            Buffered::Large { pages, length, charge } => {
                charge.merge(self.charge(cost(total) - cost(*length))?);
                pages[*length..total].copy_from_slice(data);
                *length = total;
            }
        }
        Ok(())
    }

    fn charge(&self, bytes: usize) -> Result<OwnedSemaphorePermit, BodyError> {
        self.0.clone().try_acquire_many_owned(bytes as u32).map_err(|_| BodyError::Busy)
    }
}

/// What a body of this size takes of the budget.
fn cost(size: usize) -> usize {
    size.saturating_sub(ALLOWANCE) + 2 * size.saturating_sub(HUGE)
}
