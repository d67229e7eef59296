//! What the server and a worker say to each other over the worker's standard input and output.
//!
//! A message is two lengths, a JSON header, and a body of text, which so needs no escaping.

use std::{io, io::Read};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_HEADER: usize = 4 << 20;
const MAX_BODY: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Task {
    /// Only parse the template.
    Check,
    /// Parse it, and all that it imports.
    Link,
    /// The input is a review. A patch in the result is tried on its object.
    Admit,
    /// The input is the context and the trigger of a ManagedResource.
    Render,
}

impl Task {
    pub(super) fn max_output(self) -> usize {
        if self == Self::Render { 16 << 20 } else { 1 << 20 }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Output {
    pub json: String,
    /// If not, the result would have been the same for any other trigger.
    pub read_trigger: bool,
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum ToWorker {
    /// The body is the input.
    Run {
        task: Task,
        template: String,
        /// A server never asks, since a trace could put an object's body in its log.
        wants_traces: bool,
    },
    /// The body is the source of the file with this full path.
    Found(String),
    NotFound(String),
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum FromWorker {
    /// `importer` is a full path, or empty for the template.
    Import { importer: String, path: String },
    /// The body is what one call of `std.trace` said. It gets no answer.
    Trace,
    /// The body is the result, as JSON.
    Done { read_trigger: bool },
    /// The body says why.
    Failed,
}

pub(super) fn encode(header: &impl Serialize, body: &str) -> io::Result<Vec<u8>> {
    let header = serde_json::to_vec(header)?;
    let lengths = [header.len(), body.len()].map(|length| (length as u64).to_le_bytes());
    Ok([&lengths[0], &lengths[1], header.as_slice(), body.as_bytes()].concat())
}

pub(super) fn read<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<(T, String)> {
    let mut lengths = [[0; 8]; 2];
    from.read_exact(lengths.as_flattened_mut())?;
    let (mut header, mut body) = buffers(lengths)?;
    from.read_exact(&mut header)?;
    from.read_exact(&mut body)?;
    decode(&header, body)
}

pub(super) async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(T, String)> {
    let mut lengths = [[0; 8]; 2];
    from.read_exact(lengths.as_flattened_mut()).await?;
    let (mut header, mut body) = buffers(lengths)?;
    from.read_exact(&mut header).await?;
    from.read_exact(&mut body).await?;
    decode(&header, body)
}

fn buffers(lengths: [[u8; 8]; 2]) -> io::Result<(Vec<u8>, Vec<u8>)> {
    match lengths.map(|length| usize::try_from(u64::from_le_bytes(length))) {
        [Ok(header @ ..=MAX_HEADER), Ok(body @ ..=MAX_BODY)] => Ok((vec![0; header], vec![0; body])),
        _ => Err(io::Error::other("a message is too long")),
    }
}

fn decode<T: DeserializeOwned>(header: &[u8], body: Vec<u8>) -> io::Result<(T, String)> {
    Ok((serde_json::from_slice(header)?, String::from_utf8(body).map_err(io::Error::other)?))
}
