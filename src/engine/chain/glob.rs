//! Names in a config.

use schemars::JsonSchema;
use serde::Deserialize;

/// A name, or a prefix followed by `*`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Glob(String);

/// A `*` anywhere else would match nothing, and so switch a plugin off in silence.
impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.strip_suffix('*').unwrap_or(&text).contains('*') {
            true => Err(format!("{text:?} may have a * only at its end")),
            false => Ok(Self(text)),
        }
    }
}

impl Glob {
    pub fn is_exactly(&self, name: &str) -> bool {
        self.0 == name
    }

    fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == name, |prefix| name.starts_with(prefix))
    }

    /// Whether it matches `start`, or if that ends in a colon, some name that begins with it.
    fn may_match(&self, start: &str) -> bool {
        self.matches(start) || (start.ends_with(':') && self.0.starts_with(start))
    }
}

/// An absent list places no condition. An empty one matches nothing.
pub(crate) fn allows(globs: Option<&Vec<Glob>>, name: &str) -> bool {
    globs.is_none_or(|globs| globs.iter().any(|glob| glob.matches(name)))
}

pub(crate) fn may_allow(globs: Option<&Vec<Glob>>, starts: &[&str]) -> bool {
    globs.is_none_or(|globs| globs.iter().any(|glob| starts.iter().any(|start| glob.may_match(start))))
}
