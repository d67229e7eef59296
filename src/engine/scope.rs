//! Where a config entry applies, and how hard. The manager applies these, so no plugin has to.

use std::collections::HashMap;

use serde::Deserialize;

use crate::{
    framework::{Call, Violation},
    json::{Object, not_null},
    objects::{
        Container, Pod,
        image::{Pattern, Reference},
        selector::{Labels, Selector},
    },
};

/// A name, or a prefix followed by `*`.
#[derive(Debug, Deserialize)]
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
    fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == name, |prefix| name.starts_with(prefix))
    }
}

/// An absent list places no condition. An empty one matches nothing.
fn allows(globs: Option<&Vec<Glob>>, name: &str) -> bool {
    globs.is_none_or(|globs| globs.iter().any(|glob| glob.matches(name)))
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Match {
    #[serde(deserialize_with = "not_null")]
    namespaces: Option<Vec<Glob>>,
    labels: Labels,
    label_selector: Selector,
}

impl Match {
    /// Either version of the object will do, so that the update that removes a label is judged too.
    pub(super) fn covers(&self, namespace: &str, object: &Object, old: Option<&Object>) -> bool {
        let is_labelled = |object: &Object| {
            self.labels.iter().all(|(key, value)| object.label(key) == Some(value))
                && self.label_selector.matches_by(|key| object.label(key))
        };
        allows(self.namespaces.as_ref(), namespace) && (is_labelled(object) || old.is_some_and(is_labelled))
    }
}

/// Every key that is given must match.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Exemption {
    #[serde(deserialize_with = "not_null")]
    pub checks: Option<Vec<String>>,
    #[serde(deserialize_with = "not_null")]
    namespaces: Option<Vec<Glob>>,
    #[serde(deserialize_with = "not_null")]
    users: Option<Vec<Glob>>,
    #[serde(deserialize_with = "not_null")]
    groups: Option<Vec<Glob>>,
    #[serde(deserialize_with = "not_null")]
    runtime_classes: Option<Vec<Glob>>,
    #[serde(deserialize_with = "not_null")]
    images: Option<Vec<Pattern>>,
}

impl Exemption {
    pub fn is_unconditional(&self) -> bool {
        let conditions = [&self.namespaces, &self.users, &self.groups, &self.runtime_classes];
        self.checks.is_none() && self.images.is_none() && conditions.iter().all(|condition| condition.is_none())
    }

    /// Whether the plugin is not to run at all.
    pub(super) fn skips(&self, call: &Call, pod: Option<&Pod>) -> bool {
        self.checks.is_none() && self.images.is_none() && self.covers(call, pod)
    }

    /// Drops the violations that are exempt. A fault of the pod as a whole is exempt by image only
    /// if every container is.
    pub(super) fn excuse<'a>(&self, violations: &mut Vec<Violation>, call: &Call, pod: Option<&'a Pod>) {
        if !self.covers(call, pod) {
            return;
        }
        let is_listed = |container: Container<'_>| {
            let patterns = self.images.iter().flatten();
            Reference::parse(container.image())
                .is_ok_and(|image| patterns.clone().any(|pattern| pattern.matches(&image)))
        };
        let whole_pod = self.images.is_none()
            || pod.is_some_and(|pod| pod.containers().next().is_some() && pod.containers().all(is_listed));
        let mut listed = HashMap::new();
        let mut is_listed =
            |container: Container<'a>| *listed.entry(container.image()).or_insert_with(|| is_listed(container));
        violations.retain(|violation| {
            let by_check =
                self.checks.as_ref().is_none_or(|checks| checks.iter().any(|check| check == violation.check));
            !(by_check
                && (whole_pod || pod.and_then(|pod| pod.container_at(&violation.path)).is_some_and(&mut is_listed)))
        });
    }

    fn covers(&self, call: &Call, pod: Option<&Pod>) -> bool {
        let class = pod.and_then(Pod::runtime_class);
        allows(self.namespaces.as_ref(), &call.namespace)
            && allows(self.users.as_ref(), &call.user.username)
            && (self.groups.is_none() || call.user.groups.iter().any(|group| allows(self.groups.as_ref(), group)))
            && (self.runtime_classes.is_none()
                || class.is_some_and(|class| allows(self.runtime_classes.as_ref(), class)))
    }
}
