//! Which requests a policy or a binding is for.

use serde::Deserialize;

use super::request::PolicyRequest;
use crate::objects::{NAMESPACE_LABEL, selector::Selector};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct MatchResources {
    namespace_selector: Selector,
    object_selector: Selector,
    pub resource_rules: Vec<Rule>,
    exclude_resource_rules: Vec<Rule>,
    match_policy: MatchPolicy,
}

#[derive(Default, Deserialize, PartialEq)]
enum MatchPolicy {
    Exact,
    #[default]
    Equivalent,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    #[serde(default)]
    resource_names: Vec<String>,
    #[serde(default)]
    scope: RuleScope,
}

#[derive(Default, Deserialize)]
enum RuleScope {
    Cluster,
    Namespaced,
    #[default]
    #[serde(rename = "*")]
    Any,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    No,
    /// The API server would convert the object first, if it serves that version.
    InAnotherVersion,
    Yes,
}

impl MatchResources {
    /// By the rules alone. With none, a binding is for all that its policy is.
    pub fn covers(&self, request: &PolicyRequest<'_>) -> Match {
        let best = |rules: &[Rule]| rules.iter().map(|rule| rule.covers(request, &self.match_policy)).max();
        match best(&self.exclude_resource_rules) {
            Some(Match::Yes) => Match::No,
            _ => best(&self.resource_rules).unwrap_or(Match::Yes),
        }
    }

    pub fn selects_object(&self, request: &PolicyRequest<'_>) -> bool {
        self.object_selector.is_empty() || request.object_labels().any(|labels| self.object_selector.matches(&labels))
    }

    pub fn selects_namespace(&self, request: &PolicyRequest<'_>) -> bool {
        self.namespace_selector.is_empty()
            || request.namespace_labels().is_none_or(|labels| self.namespace_selector.matches(&labels))
    }

    /// Whether it goes by more of a namespace than its name.
    pub fn reads_namespace_labels(&self) -> bool {
        let Selector { match_labels, match_expressions } = &self.namespace_selector;
        match_labels.keys().chain(match_expressions.iter().map(|own| &own.key)).any(|key| key != NAMESPACE_LABEL)
    }
}

impl Rule {
    fn covers(&self, request: &PolicyRequest<'_>, policy: &MatchPolicy) -> Match {
        let is = |pattern: &str, value: &str| pattern == "*" || pattern == value;
        let lists = |patterns: &[String], value: &str| patterns.iter().any(|pattern| is(pattern, value));
        let has_resource = |pattern: &String| {
            let (resource, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
            is(resource, request.resource("resource")) && is(subresource, request.field("subResource"))
        };
        let is_in_scope = match self.scope {
            RuleScope::Cluster => !request.is_namespaced(),
            RuleScope::Namespaced => request.is_namespaced(),
            RuleScope::Any => true,
        };
        let is_covered = is_in_scope
            && lists(&self.operations, request.field("operation"))
            && lists(&self.api_groups, request.resource("group"))
            && self.resources.iter().any(has_resource)
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == request.field("name")));
        match is_covered {
            true if lists(&self.api_versions, request.resource("version")) => Match::Yes,
            true if *policy == MatchPolicy::Equivalent && has_versions(request.resource("group")) => {
                Match::InAnotherVersion
            }
            _ => Match::No,
        }
    }
}

/// The groups that came with Kubernetes' first releases have only `v1` left, but for one.
fn has_versions(group: &str) -> bool {
    group.contains('.') || group == "autoscaling"
}
