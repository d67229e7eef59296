//! A problem in a file.

use std::{fmt, sync::Arc};

/// A problem in a file, with its line where that is known.
#[derive(Debug, thiserror::Error)]
pub(crate) struct FileError {
    pub file: Arc<str>,
    pub line: Option<usize>,
    pub message: String,
}

impl FileError {
    pub fn new(file: &str, line: Option<usize>, message: impl fmt::Display) -> Self {
        Self { file: file.into(), line, message: message.to_string() }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.replace(char::is_control, "?");
        match self.line {
            Some(line) => write!(f, "{file}: line {line}: {}", self.message),
            None => write!(f, "{file}: {}", self.message),
        }
    }
}
