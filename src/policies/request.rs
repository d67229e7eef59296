//! One request, as policies match it and as their expressions read it.

use std::cell::OnceCell;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    expression::Inputs,
    json::{entries, text},
    objects::{NAMESPACE_LABEL, selector::Labels},
};

const NO_AUTHORIZER: &str = "it asks the authorizer, which only a cluster has";
const NO_ACCOUNT: &str = "it reads request.userInfo, and the account of the controller is not known";

pub(crate) struct PolicyRequest<'a> {
    /// The `request` of an AdmissionReview. It has no `userInfo` if that is not known.
    request: &'a Value,
    /// `None` if it is not among the files.
    namespace: Option<&'a Value>,
    inputs: OnceCell<Inputs>,
}

impl<'a> PolicyRequest<'a> {
    pub fn new(request: &'a Value, namespace: Option<&'a Value>) -> Self {
        Self { request, namespace, inputs: OnceCell::new() }
    }

    pub(super) fn field(&self, name: &str) -> &'a str {
        text(&self.request[name])
    }

    /// `part` is `group`, `version` or `resource`.
    pub(super) fn resource(&self, part: &str) -> &'a str {
        text(&self.request["resource"][part])
    }

    pub(super) fn is_of_namespace(&self) -> bool {
        self.resource("resource") == "namespaces" && self.resource("group").is_empty()
    }

    pub(super) fn is_namespaced(&self) -> bool {
        !self.field("namespace").is_empty() && !self.is_of_namespace()
    }

    pub(super) fn lacks_namespace(&self) -> bool {
        self.is_namespaced() && self.namespace.is_none()
    }

    /// Of the object and of the old one, as far as there are any.
    pub(super) fn object_labels(&self) -> impl Iterator<Item = Labels> {
        let objects = ["object", "oldObject"].map(|field| &self.request[field]);
        objects.into_iter().filter(|object| !object.is_null()).map(labels)
    }

    /// `None` for an object that no namespace selector is about.
    pub(super) fn namespace_labels(&self) -> Option<Labels> {
        let mut labels = match self.namespace {
            _ if self.is_of_namespace() => self.object_labels().next()?,
            _ if !self.is_namespaced() => return None,
            namespace => namespace.map(labels).unwrap_or_default(),
        };
        labels.insert(NAMESPACE_LABEL.into(), self.field("namespace").into());
        Some(labels)
    }

    /// Made only once a policy matches.
    pub(super) fn inputs(&self) -> &Inputs {
        self.inputs.get_or_init(|| {
            let inputs = Inputs::default()
                .with("object", &self.request["object"])
                .with("oldObject", &self.request["oldObject"])
                .with("request", &self.attributes())
                .with("namespaceObject", &self.namespace_object())
                .with_unknown("authorizer", NO_AUTHORIZER);
            match &self.request["userInfo"] {
                Value::Null => inputs.with_unknown("request.userInfo", NO_ACCOUNT),
                user => inputs.with("request.userInfo", user),
            }
        })
    }

    /// Go leaves an empty text out.
    fn attributes(&self) -> Value {
        let options = match self.field("operation") {
            "CREATE" => "CreateOptions",
            "DELETE" => "DeleteOptions",
            _ => "UpdateOptions",
        };
        let mut attributes = json!({
            "requestKind": self.request["kind"],
            "requestResource": self.request["resource"],
            "dryRun": false,
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": options},
        });
        let is_attribute = |key: &str, value: &Value| !key.ends_with("bject") && !value.is_null() && value != "";
        for (key, value) in entries(self.request).filter(|(key, value)| is_attribute(key, value)) {
            attributes[key] = value.clone();
        }
        attributes
    }

    fn namespace_object(&self) -> Value {
        let Some(labels) = self.namespace_labels().filter(|_| self.is_namespaced()) else { return Value::Null };
        let mut object = json!({
            "metadata": {"name": self.field("namespace"), "labels": labels},
            "spec": {"finalizers": ["kubernetes"]},
            "status": {"phase": "Active"},
        });
        let given = self.namespace.into_iter().flat_map(|namespace| entries(&namespace["metadata"]));
        for (key, value) in given.filter(|(key, _)| *key != "labels") {
            object["metadata"][key] = value.clone();
        }
        object
    }
}

pub(super) fn labels(object: &Value) -> Labels {
    Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}
