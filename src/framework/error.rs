//! A hook's refusal, and how it reaches the client.

use std::fmt;

use super::violation::Violation;
use crate::review::Reason;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A message lists this many violations, and counts the rest.
const SHOWN: usize = 40;

/// Why a hook refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Fewer replicas might fit. The client gets 403.
    InsufficientResources,
    /// No size will do. The client gets 400.
    InvalidSpec,
    /// Try later. The client gets 500, or under `failurePolicy: Ignore` a warning.
    Internal,
    /// Treated as [`ErrorKind::Internal`].
    Unknown,
}

impl ErrorKind {
    /// The kind of any error.
    ///
    /// The first [`Error`] in its chain of sources decides; [`Error::from_status`] makes one of an HTTP
    /// code. Every other error, the Kubernetes client's included, is `Internal`.
    pub fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut chain = std::iter::successors(Some(error), |error| error.source());
        chain.find_map(|error| error.downcast_ref::<Error>()).map_or(Self::Internal, Error::kind)
    }

    pub(crate) fn reason(self) -> Reason {
        match self {
            Self::InsufficientResources => Reason::InsufficientResources,
            Self::InvalidSpec => Reason::InvalidSpec,
            Self::Internal | Self::Unknown => Reason::InternalError,
        }
    }

    pub(crate) fn is_internal(self) -> bool {
        self.reason() == Reason::InternalError
    }
}

/// A hook's refusal: a message for the user, and perhaps a cause for the log.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    pub(crate) violations: Vec<Violation>,
    cause: Option<Cause>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), violations: Vec::new(), cause: None }
    }

    /// Fewer replicas might fit. poolgate finds out how many, and says so.
    pub fn insufficient_resources(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InsufficientResources, message)
    }

    /// The object is wrong at any size. For a fault in a field, prefer [`Error::violations`].
    pub fn invalid_spec(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidSpec, message)
    }

    /// The hook could not decide.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// An error whose kind follows from another service's HTTP code: 429 and 503 are
    /// InsufficientResources, 400 and 422 InvalidSpec, and all others Internal.
    pub fn from_status(code: u16, message: impl Into<String>) -> Self {
        match code {
            429 | 503 => Self::insufficient_resources(message),
            400 | 422 => Self::invalid_spec(message),
            _ => Self::internal(message),
        }
    }

    /// `Ok` if there are no violations, and otherwise an InvalidSpec error that lists them.
    ///
    /// Unlike a plain message, violations can be exempted one by one, and an update is refused
    /// only for those that the old object did not have.
    pub fn violations(violations: impl IntoIterator<Item = Violation>) -> Result<(), Self> {
        let violations = Vec::from_iter(violations);
        if violations.is_empty() { Ok(()) } else { Err(Self { violations, ..Self::invalid_spec("") }) }
    }

    /// Adds a cause, which is logged and never sent to the client.
    #[must_use]
    pub fn with_cause(mut self, cause: impl Into<Cause>) -> Self {
        self.cause = Some(cause.into());
        self
    }

    /// The error's kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn append(&mut self, text: &str) {
        self.message += text;
    }

    /// Says which part of a larger object it is about.
    pub(crate) fn about(self, title: &str) -> Self {
        Self { message: format!("{title}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        for (position, violation) in self.violations.iter().take(SHOWN).enumerate() {
            write!(f, "{}{violation}", if position == 0 { "" } else { "; " })?;
        }
        match self.violations.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}
