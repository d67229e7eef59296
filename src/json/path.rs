//! The place of a field in an object, for messages and for patches.

use std::{borrow::Cow, fmt, fmt::Write};

use super::quote::clip;

/// The place of a field in an object.
///
/// ```
/// use poolgate::Path;
///
/// let label = Path::from("metadata.labels").key("example.com/team");
/// assert_eq!(label.to_string(), r#"metadata.labels["example.com/team"]"#);
/// assert_eq!(label.pointer(), "/metadata/labels/example.com~1team");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(pub(crate) Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Segment {
    Key(Cow<'static, str>),
    Index(usize),
}

impl Path {
    /// The path of one key below this one. The key may hold any character, dots included.
    #[must_use]
    pub fn key(mut self, key: impl Into<Cow<'static, str>>) -> Self {
        self.0.push(Segment::Key(key.into()));
        self
    }

    /// The path of one item of the list at this one.
    #[must_use]
    pub fn index(mut self, index: usize) -> Self {
        self.0.push(Segment::Index(index));
        self
    }

    /// This path followed by another.
    #[must_use]
    pub fn join(mut self, rest: impl Into<Path>) -> Self {
        self.0.extend(rest.into().0);
        self
    }

    /// The path as an RFC 6901 pointer.
    pub fn pointer(&self) -> String {
        let mut pointer = String::with_capacity(96);
        for segment in &self.0 {
            pointer.push('/');
            match segment {
                Segment::Index(index) => {
                    let _ = write!(pointer, "{index}");
                }
                Segment::Key(key) if key.bytes().any(|byte| matches!(byte, b'~' | b'/')) => {
                    pointer.push_str(&key.replace('~', "~0").replace('/', "~1"));
                }
                Segment::Key(key) => pointer.push_str(key),
            }
        }
        pointer
    }

    /// Where deserialising failed.
    pub(crate) fn of_error<E>(error: &serde_path_to_error::Error<E>) -> Self {
        use serde_path_to_error::Segment::{Enum, Map, Seq, Unknown};
        error.path().iter().fold(Self::default(), |path, step| match step {
            Seq { index } => path.index(*index),
            Map { key } | Enum { variant: key } => path.key(key.clone()),
            Unknown => path,
        })
    }

    pub(crate) fn starts_with(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_empty()
    }
}

/// Splits at dots. Use [`Path::key`] for a key that has dots of its own.
impl From<&'static str> for Path {
    fn from(dotted: &'static str) -> Self {
        let mut segments = Vec::with_capacity(6);
        let keys = dotted.split('.').filter(|key| !key.is_empty());
        segments.extend(keys.map(|key| Segment::Key(key.into())));
        Self(segments)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        for (position, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Index(index) => write!(f, "[{index}]")?,
                Segment::Key(key) if key.is_empty() || !key.chars().all(is_plain) => {
                    write!(f, "[{:?}]", clip(key, 320))?;
                }
                Segment::Key(key) if position == 0 => f.write_str(clip(key, 320))?,
                Segment::Key(key) => write!(f, ".{}", clip(key, 320))?,
            }
        }
        Ok(())
    }
}
