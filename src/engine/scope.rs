//! Where a config entry applies, and how hard. The manager applies these, so no plugin has to.

use std::{collections::HashMap, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    framework::{Accounts, Call, Violation},
    json::{Object, Path, not_null},
    objects::{
        Container, Pod, Pool,
        image::{Pattern, Reference},
        selector::{Labels, Selector},
    },
    workloads::{Family, Workloads},
};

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
    fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == name, |prefix| name.starts_with(prefix))
    }

    /// Whether it matches `start`, or if that ends in a colon, some name that begins with it.
    fn may_match(&self, start: &str) -> bool {
        self.matches(start) || (start.ends_with(':') && self.0.starts_with(start))
    }
}

/// An absent list places no condition. An empty one matches nothing.
fn allows(globs: Option<&Vec<Glob>>, name: &str) -> bool {
    globs.is_none_or(|globs| globs.iter().any(|glob| glob.matches(name)))
}

fn may_allow(globs: Option<&Vec<Glob>>, starts: &[&str]) -> bool {
    globs.is_none_or(|globs| globs.iter().any(|glob| starts.iter().any(|start| glob.may_match(start))))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Match {
    #[serde(deserialize_with = "not_null")]
    namespaces: Option<Vec<Glob>>,
    labels: Labels,
    label_selector: Selector,
    #[serde(deserialize_with = "not_null")]
    workloads: Option<Vec<String>>,
    /// Those that `workloads` names.
    #[serde(skip)]
    families: Option<Vec<Arc<Family>>>,
}

impl Match {
    /// Looks up the names in `workloads`. An error has its path in the `match`.
    pub fn resolve(mut self, workloads: &Workloads) -> Result<Self, (Path, String)> {
        if let Some(names) = &self.workloads {
            let find = |(index, name): (_, &String)| {
                workloads.named(name).map_err(|fault| (Path::from("workloads").index(index), fault))
            };
            self.families = Some(names.iter().enumerate().map(find).collect::<Result<_, _>>()?);
        }
        Ok(self)
    }

    pub(super) fn names_families(&self) -> bool {
        self.families.is_some()
    }

    pub(super) fn has_family(&self, is_it: impl Fn(&Family) -> bool) -> bool {
        self.families.as_ref().is_none_or(|families| families.iter().any(|family| is_it(family)))
    }

    pub(super) fn has_family_of(&self, pool: &Pool) -> bool {
        self.has_family(|family| family.has_kind(pool.kind().group(), pool.kind().name))
    }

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
#[derive(Debug, Default, Deserialize, JsonSchema)]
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

    /// Whether the plugin may not run at all, if one of these accounts makes the request.
    pub(super) fn may_skip(&self, accounts: &Accounts, call: &Call, pod: Option<&Pod>) -> bool {
        self.checks.is_none() && self.images.is_none() && self.may_cover(accounts, call, pod)
    }

    /// Drops the violations that are exempt.
    pub(super) fn excuse(&self, violations: &mut Vec<Violation>, call: &Call, pod: Option<&Pod>) {
        if self.covers(call, pod) {
            let mut lists = self.lister(pod);
            violations.retain(|violation| !lists(violation));
        }
    }

    /// Tells whether a violation is one that `checks` and `images` list. A fault of the pod as a whole is
    /// listed by image only if every container is.
    pub(super) fn lister<'a>(&'a self, pod: Option<&'a Pod>) -> impl FnMut(&Violation) -> bool + 'a {
        let has_image = move |container: Container<'_>| {
            let mut patterns = self.images.iter().flatten();
            Reference::parse(container.image()).is_ok_and(|image| patterns.any(|pattern| pattern.matches(&image)))
        };
        let whole_pod = self.images.is_none()
            || pod.is_some_and(|pod| pod.containers().next().is_some() && pod.containers().all(has_image));
        let mut known = HashMap::new();
        move |violation| {
            if !self.has_check(violation) {
                return false;
            }
            let container = pod.and_then(|pod| pod.container_at(&violation.path));
            whole_pod || container.is_some_and(|own| *known.entry(own.image()).or_insert_with(|| has_image(own)))
        }
    }

    pub(super) fn has_check(&self, violation: &Violation) -> bool {
        self.checks.as_ref().is_none_or(|checks| checks.iter().any(|check| check == violation.check))
    }

    pub(super) fn may_cover(&self, accounts: &Accounts, call: &Call, pod: Option<&Pod>) -> bool {
        self.covers_place(call, pod)
            && may_allow(self.users.as_ref(), accounts.users)
            && may_allow(self.groups.as_ref(), accounts.groups)
    }

    fn covers(&self, call: &Call, pod: Option<&Pod>) -> bool {
        self.covers_place(call, pod)
            && allows(self.users.as_ref(), &call.user.username)
            && (self.groups.is_none() || call.user.groups.iter().any(|group| allows(self.groups.as_ref(), group)))
    }

    fn covers_place(&self, call: &Call, pod: Option<&Pod>) -> bool {
        let class = pod.and_then(Pod::runtime_class);
        allows(self.namespaces.as_ref(), &call.namespace)
            && (self.runtime_classes.is_none()
                || class.is_some_and(|class| allows(self.runtime_classes.as_ref(), class)))
    }
}
