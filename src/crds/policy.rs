//! Two settings that plugins and Jsonnet admissions share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What an objection leads to: a denial, a warning, or only an audit annotation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    #[default]
    Enforce,
    Warn,
    Audit,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Warn => "warn",
            Self::Audit => "audit",
        }
    }
}

/// What an internal error leads to: a denial, or a warning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}
