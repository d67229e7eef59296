//! Reads a request's body within limits on its size, its time, and the bytes of all bodies at once.

use std::{ops::Deref, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::StatusCode,
};
use http_body_util::BodyExt;
use memmap2::MmapMut;
use tokio::time::timeout;

use super::{
    budget::{ALLOWANCE, Busy, Charge},
    bulk::BulkSwitch,
};

/// The largest review seen from an API server had 25.2 MB.
const MAX_BODY: usize = 32 << 20;
const READ: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum BodyError {
    #[error("the body is larger than {} MiB", MAX_BODY >> 20)]
    TooLarge,
    #[error(transparent)]
    Busy(#[from] Busy),
    #[error("the body did not arrive within {} s", READ.as_secs())]
    Slow,
    #[error("the body could not be read: {0}")]
    Broken(axum::Error),
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken(_) => StatusCode::BAD_REQUEST,
        }
    }
}

pub(super) enum Buffered {
    Small(Vec<u8>),
    /// The allocator keeps what is freed for a while, outside the budget. Mapped pages are taken as they are
    /// written, and given back on drop.
    Large {
        pages: MmapMut,
        length: usize,
    },
}

impl Deref for Buffered {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large { pages, length } => &pages[..*length],
        }
    }
}

pub(super) async fn read(mut request: Request, charge: &mut Charge<'_>) -> Result<Buffered, BodyError> {
    let bulk = BulkSwitch::turn_on_if_large(&request);
    let result = timeout(READ, collect(request.body_mut(), charge)).await.unwrap_or(Err(BodyError::Slow));
    drop(bulk);
    if matches!(result, Err(BodyError::TooLarge | BodyError::Busy(_))) {
        discard(request);
    }
    result
}

/// For a request that is refused unread. Closing with data unread resets the connection, and the client would miss
/// the answer.
pub(super) fn discard(mut request: Request) {
    let bulk = BulkSwitch::turn_on_if_large(&request);
    tokio::spawn(timeout(READ, async move {
        while let Some(Ok(_)) = request.body_mut().frame().await {}
        drop(bulk);
    }));
}

/// Bytes are charged as they arrive, so a client that only announces a large body holds nothing.
async fn collect(body: &mut Body, charge: &mut Charge<'_>) -> Result<Buffered, BodyError> {
    let announced =
        usize::try_from(body.size_hint().lower()).ok().filter(|&size| size <= MAX_BODY).ok_or(BodyError::TooLarge)?;
    let mut buffered = Buffered::Small(Vec::with_capacity(announced.min(ALLOWANCE)));
    while let Some(frame) = body.frame().await {
        if let Ok(data) = frame.map_err(BodyError::Broken)?.into_data() {
            append(&mut buffered, &data, charge)?;
        }
    }
    Ok(buffered)
}

fn append(buffered: &mut Buffered, data: &[u8], charge: &mut Charge<'_>) -> Result<(), BodyError> {
    let total = buffered.len() + data.len();
    if total > MAX_BODY {
        return Err(BodyError::TooLarge);
    }
    match buffered {
        Buffered::Small(bytes) if total <= ALLOWANCE => bytes.extend_from_slice(data),
        Buffered::Small(bytes) => {
            charge.grow_to(total)?;
            let mut pages = MmapMut::map_anon(MAX_BODY).map_err(|_| Busy)?;
            pages[..bytes.len()].copy_from_slice(bytes);
            pages[bytes.len()..total].copy_from_slice(data);
            *buffered = Buffered::Large { pages, length: total };
        }
        Buffered::Large { pages, length } => {
            charge.grow_to(total)?;
            pages[*length..total].copy_from_slice(data);
            *length = total;
        }
    }
    Ok(())
}
