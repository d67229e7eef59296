//! Where the fields of a derived object were written, so that a message can point there.

use std::collections::HashMap;

use crate::json::Path;

/// By the path in the derived object. The longest path that has a source decides.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sources(HashMap<Path, Source>);

#[derive(Clone, Debug)]
struct Source {
    written_at: Path,
    elsewhere: Option<Elsewhere>,
}

/// Another object than the one that is being judged.
#[derive(Clone, Debug)]
pub(crate) struct Elsewhere {
    /// The field of the judged object that leads to it.
    pub field: Path,
    /// Such as `the SandboxTemplate "builder"`.
    pub title: String,
}

impl Sources {
    pub fn add(&mut self, path: impl Into<Path>, written_at: impl Into<Path>) {
        self.add_in(None, path, written_at);
    }

    pub fn add_in(&mut self, elsewhere: Option<&Elsewhere>, path: impl Into<Path>, written_at: impl Into<Path>) {
        self.0.insert(path.into(), Source { written_at: written_at.into(), elsewhere: elsewhere.cloned() });
    }

    /// Rewrites a fault of the derived object as one of the object that its author wrote.
    pub fn trace(&self, path: &mut Path, message: &mut String) {
        if self.0.is_empty() {
            return;
        }
        let mut prefix = path.clone();
        let source = loop {
            match self.0.get(&prefix) {
                Some(source) => break source,
                None if prefix.is_root() => return,
                None => drop(prefix.0.pop()),
            }
        };
        let written_at = source.written_at.clone().join(Path(path.0.split_off(prefix.0.len())));
        match &source.elsewhere {
            None => *path = written_at,
            Some(Elsewhere { field, title }) => {
                *message = format!("in {title}, {written_at}: {message}");
                *path = field.clone();
            }
        }
    }
}
