//! Why an expression has no value.

use cel::{ExecutionError, Value};

use crate::json::clip;

/// In the place of a function's name, this marks an error as [`Failure::Unknown`].
const UNKNOWN: &str = "@unknown";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    /// It would fail in a cluster too.
    #[error("{0}")]
    Error(String),
    /// A cluster may well have a value for it.
    #[error("{0}")]
    Unknown(String),
}

/// In Kubernetes' words where we know them. The crate's own would quote whole values.
impl From<&ExecutionError> for Failure {
    fn from(error: &ExecutionError) -> Self {
        use ExecutionError::*;
        Self::Error(match error {
            FunctionError { function, message } if function == UNKNOWN => return Self::Unknown(message.clone()),
            FunctionError { message, .. } => clip(message, 1024).to_owned(),
            NoSuchKey(key) => format!("no such key: {}", clip(key, 320)),
            IndexOutOfBounds(Value::Int(index)) => format!("index out of bounds: {index}"),
            DivisionByZero(_) => "division by zero".into(),
            RemainderByZero(_) => "modulus by zero".into(),
            Overflow(..) => "integer overflow".into(),
            DuplicateKey(_) => "insert failed: the key already exists".into(),
            _ => "no such overload".into(),
        })
    }
}

impl From<Failure> for ExecutionError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Error(message) => Self::function_error("", message),
            Failure::Unknown(why) => Self::function_error(UNKNOWN, why),
        }
    }
}

/// For a function of the library.
pub(super) fn error(message: impl Into<String>) -> ExecutionError {
    Failure::Error(message.into()).into()
}
