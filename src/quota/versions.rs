//! How far a writer of the ledger had seen each kind. No one who has seen less may build on what it wrote.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// A resourceVersion by FAMILY/KIND.GROUP.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Versions(BTreeMap<String, String>);

impl Versions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_family(&self, family: &str) -> bool {
        self.read(0).any(|(own, ..)| own == family)
    }

    pub fn has_kinds_of(&self, other: &Self) -> bool {
        self.0.keys().eq(other.0.keys())
    }

    /// The family, the kind and the version. One that is later than the `quota` that holds it comes from the backup
    /// of another cluster, and reads as 0.
    pub fn read(&self, quota: u64) -> impl Iterator<Item = (&str, &str, u64)> {
        self.0.iter().filter_map(move |(key, version)| {
            let (family, kind) = key.split_once('/')?;
            Some((family, kind, version.parse().ok().filter(|version| *version <= quota).unwrap_or(0)))
        })
    }

    pub fn of_kind(&self, kind: &str, quota: u64) -> u64 {
        self.read(quota).find(|(_, own, _)| *own == kind).map_or(0, |(.., version)| version)
    }

    /// These kinds, each at its version or at ours, whichever is later.
    pub fn raised<'a>(&self, kinds: impl Iterator<Item = (&'a str, &'a str, u64)>, quota: u64) -> Self {
        let raise = |(family, kind, version): (_, _, u64)| {
            (format!("{family}/{kind}"), version.max(self.of_kind(kind, quota)).to_string())
        };
        Self(kinds.map(raise).collect())
    }
}
