//! Label selectors, checked when they are read so that matching cannot fail.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::Json;

pub(crate) type Labels = BTreeMap<String, String>;

/// Labels in one allocation, for objects that are kept by the ten thousand. No key or value has a line break.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PackedLabels(Box<str>);

impl PackedLabels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn match_with(&self, selector: &Selector) -> bool {
        selector.matches_by(|key| self.get(key))
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for PackedLabels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(labels: I) -> Self {
        Self(labels.into_iter().flat_map(|(key, value)| [key, "=", value, "\n"]).collect::<String>().as_str().into())
    }
}

const VALUES_RULE: &str = "In and NotIn need values, and Exists and DoesNotExist take none";

/// A label selector. An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(transform = allow_pruning)]
pub(crate) struct Selector {
    /// Labels that must all be present, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: Labels,
    /// Requirements that must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "with_values")]
    #[schemars(with = "Vec<Requirement>")]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = allow_pruning)]
pub(crate) struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

fn with_values<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Requirement>, D::Error> {
    let requirements = Vec::<Requirement>::deserialize(deserializer)?;
    if !requirements.iter().all(Requirement::is_valid) {
        return Err(serde::de::Error::custom(VALUES_RULE));
    }
    Ok(requirements)
}

/// A CRD may not say `additionalProperties: false`; the API server prunes unknown fields itself.
pub(crate) fn allow_pruning(schema: &mut schemars::Schema) {
    schema.remove("additionalProperties");
}

/// Has the API server refuse what could not be read. A selector that is stored already passes while it
/// stays as it is: before Kubernetes 1.33, its object's status could not be written otherwise.
pub(crate) fn validations() -> serde_json::Value {
    let rule = "!has(self.matchExpressions) \
        || self.matchExpressions.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values) && size(e.values) > 0)) \
        || (oldSelf.hasValue() && oldSelf.value() == self)";
    serde_json::json!([{"rule": rule, "optionalOldSelf": true, "message": VALUES_RULE}])
}

impl Selector {
    /// Without the parts that cannot be read, so it selects all that its author could have meant.
    pub fn widest(json: Json<'_>) -> Self {
        let expressions = json.get("matchExpressions").items().filter_map(|json| Requirement::deserialize(json).ok());
        Self {
            match_labels: Labels::deserialize(json.get("matchLabels")).unwrap_or_default(),
            match_expressions: expressions.filter(Requirement::is_valid).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_by(|key| labels.get(key).map(String::as_str))
    }

    pub fn matches_by<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.holds(label(&requirement.key)))
    }

    /// As the `labelSelector` of a request.
    pub fn query(&self) -> String {
        let selector = kube::core::Selector::try_from(LabelSelector::from(self.clone()));
        selector.map(|selector| selector.to_string()).unwrap_or_default()
    }

    /// This selector, narrowed by one more requirement.
    pub fn and(mut self, key: &str, operator: Operator, values: &[&str]) -> Self {
        let values = values.iter().map(|&value| value.to_owned()).collect();
        self.match_expressions.push(Requirement { key: key.to_owned(), operator, values });
        self
    }
}

impl From<Selector> for LabelSelector {
    fn from(Selector { match_labels, match_expressions }: Selector) -> Self {
        let expressions = match_expressions.into_iter().map(|Requirement { key, operator, values }| {
            LabelSelectorRequirement { key, operator: format!("{operator:?}"), values: non_empty(values) }
        });
        Self {
            match_labels: (!match_labels.is_empty()).then_some(match_labels),
            match_expressions: non_empty(expressions.collect()),
        }
    }
}

fn non_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

impl Requirement {
    fn is_valid(&self) -> bool {
        matches!(self.operator, Operator::In | Operator::NotIn) != self.values.is_empty()
    }

    pub fn holds(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}
