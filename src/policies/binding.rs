//! A ValidatingAdmissionPolicyBinding, and the params that it chooses.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{matching::MatchResources, request::labels};
use crate::{
    crds::policy::Mode,
    expression::Inputs,
    json::Path,
    objects::{
        Key,
        selector::{Labels, Selector},
    },
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Binding {
    pub policy_name: String,
    param_ref: Option<ParamRef>,
    #[serde(default)]
    pub match_resources: MatchResources,
    validation_actions: Vec<Action>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ParamRef {
    name: Option<String>,
    namespace: Option<String>,
    selector: Option<Selector>,
    parameter_not_found_action: NotFound,
}

#[derive(Deserialize, PartialEq)]
enum NotFound {
    Allow,
    Deny,
}

#[derive(Deserialize, PartialEq)]
enum Action {
    Deny,
    Warn,
    Audit,
}

/// The objects of one `paramKind`.
#[derive(Default)]
pub(super) struct Params(BTreeMap<Key, (Labels, Inputs)>);

impl Params {
    pub fn insert(&mut self, key: Key, object: &Value) {
        self.0.insert(key, (labels(object), Inputs::default().with("params", object)));
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn is_cluster_scoped(&self) -> bool {
        self.0.keys().next().is_some_and(|(namespace, _)| namespace.is_empty())
    }
}

impl Binding {
    /// What the API server would refuse it for, beyond its types.
    pub fn check(&self) -> Result<(), (Path, String)> {
        if self.validation_actions.contains(&Action::Deny) && self.validation_actions.contains(&Action::Warn) {
            return Err(("validationActions".into(), "must not have both Deny and Warn".into()));
        }
        if self.param_ref.as_ref().is_some_and(|own| own.name.is_some() == own.selector.is_some()) {
            return Err(("paramRef".into(), "must have either a name or a selector".into()));
        }
        Ok(())
    }

    /// The strongest of its actions.
    pub fn mode(&self) -> Mode {
        match () {
            () if self.validation_actions.contains(&Action::Deny) => Mode::Enforce,
            () if self.validation_actions.contains(&Action::Warn) => Mode::Warn,
            () => Mode::Audit,
        }
    }

    /// The policy is evaluated once for each. `None` if it names no params. The error is in the API server's words.
    pub fn choose<'a>(&self, params: &'a Params, namespace: &str) -> Option<Result<Vec<&'a Inputs>, &'static str>> {
        let ParamRef { name, namespace: named, selector, parameter_not_found_action } = self.param_ref.as_ref()?;
        let namespace = match (named.as_deref(), params.is_cluster_scoped()) {
            (Some(_), true) => {
                return Some(Err("paramRef.namespace must not be provided for a cluster-scoped `paramKind`"));
            }
            (None, false) if namespace.is_empty() && !params.is_empty() => {
                return Some(Err(
                    "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources",
                ));
            }
            (None, true) => "",
            (named, false) => named.unwrap_or(namespace),
        };
        let chosen: Vec<_> = match (name, selector) {
            (Some(name), _) => params.0.get(&(namespace.into(), name.clone())).into_iter().collect(),
            (None, selector) => {
                let beside = params.0.range((namespace.to_owned(), String::new())..);
                let beside = beside.take_while(|((own, _), _)| own == namespace).map(|(_, param)| param);
                beside.filter(|(labels, _)| selector.iter().all(|selector| selector.matches(labels))).collect()
            }
        };
        if chosen.is_empty() && *parameter_not_found_action == NotFound::Deny {
            return Some(Err("no params found for policy binding with `Deny` parameterNotFoundAction"));
        }
        Some(Ok(chosen.into_iter().map(|(_, inputs)| inputs).collect()))
    }
}
