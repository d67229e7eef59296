//! The name of an object of any kind.

use std::sync::Arc;

use crate::objects::{Kind, Owner, group_of};

/// Such as `team-a/Deployment.apps/web`. Two objects can have it, but only one after the other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id(Arc<str>);

impl Id {
    pub fn new(namespace: &str, kind: Kind, name: &str) -> Self {
        Self::of_reference(namespace, kind.api_version, kind.name, name)
    }

    pub fn of_pod(namespace: &str, name: &str) -> Self {
        Self::new(namespace, Kind::POD, name)
    }

    pub fn of_reference(namespace: &str, api_version: &str, kind: &str, name: &str) -> Self {
        Self(format!("{namespace}/{kind}.{}/{name}", group_of(api_version)).into())
    }

    /// For the owner of the object with this id.
    pub fn of_owner(&self, owner: &Owner) -> Self {
        Self::of_reference(self.namespace(), &owner.api_version, &owner.kind, &owner.name)
    }

    /// `kind` is as [`kind_key`] gives it.
    pub fn of_key(namespace: &str, kind: &str, name: &str) -> Self {
        Self(format!("{namespace}/{kind}/{name}").into())
    }

    /// For an object under review. Two whose names are still to be generated are not the same.
    pub fn of_maybe_unnamed(namespace: &str, kind: Kind, name: &str) -> Self {
        let name = if name.is_empty() { &format!("{:016x}", fastrand::u64(..)) } else { name };
        Self::new(namespace, kind, name)
    }

    /// It sorts just before the ids of a namespace, or of a kind in one.
    pub fn start_of(prefix: &str) -> Self {
        Self(format!("{prefix}/").into())
    }

    pub fn starts_with(&self, start: &Self) -> bool {
        self.0.starts_with(&*start.0)
    }

    pub fn namespace(&self) -> &str {
        self.part(0)
    }

    /// As [`kind_key`] gives it.
    pub fn kind_key(&self) -> &str {
        self.part(1)
    }

    /// Such as `Deployment`.
    pub fn kind(&self) -> &str {
        self.kind_key().split('.').next().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.part(2)
    }

    fn part(&self, index: usize) -> &str {
        self.0.splitn(3, '/').nth(index).unwrap_or_default()
    }
}

/// Such as `Deployment.apps`, for every version of it.
pub(crate) fn kind_key(kind: Kind) -> String {
    format!("{}.{}", kind.name, kind.group())
}
