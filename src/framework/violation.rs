//! A fault in one field.

use std::fmt;

use crate::{
    json,
    json::{Edit, Path},
    objects::limits::Excess,
};

/// The check of a violation that stands for an edit made in the validating phase.
pub(crate) const MISSING_EDIT: &str = "missing-edit";

/// A field that breaks a rule.
#[derive(Clone, Debug)]
pub struct Violation {
    pub(crate) check: &'static str,
    pub(crate) path: Path,
    pub(crate) message: String,
    /// Whether it is in no one field, so that only its words tell it from another.
    pub(crate) is_of_whole: bool,
}

impl Violation {
    /// `check` is the name that exemptions use. `message` follows the path, and says what to change.
    ///
    /// Point `path` at the offending value itself, in the object as the hook was given it: two
    /// violations are the same when their check, container, field and value are.
    pub fn new(check: &'static str, path: impl Into<Path>, message: impl Into<String>) -> Self {
        Self { check, path: path.into(), message: message.into(), is_of_whole: false }
    }

    pub(crate) fn of_whole(check: &'static str, message: impl Into<String>) -> Self {
        Self { is_of_whole: true, ..Self::new(check, Path::default(), message) }
    }

    pub(crate) fn too_large((path, limit): Excess) -> Self {
        Self::new("size", path, limit)
    }

    pub(crate) fn missing(edit: Edit) -> Self {
        let message = match &edit.after {
            Some(value) => format!("must be {}; /mutate would have set it", json::quote(value.view())),
            None => "must be removed; /mutate would have removed it".to_owned(),
        };
        Self::new(MISSING_EDIT, edit.path, message)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { check, path, message, .. } = self;
        if path.is_root() { write!(f, "{message} [{check}]") } else { write!(f, "{path}: {message} [{check}]") }
    }
}
