//! What the API server's answer to a dry run means.
//!
//! Its admission plugins are told apart only by their words. Those are matched at the start of the message, where a
//! webhook or a policy that quotes a tenant's text cannot put them.

use crate::{
    framework::Violation,
    json::{Json, JsonBuf, Object, Path, clip},
    objects::Pod,
};

pub(super) const CHECK: &str = "cluster";
const MAX_WORDS: usize = 2048;
const MAX_FAULTS: usize = 100;
/// Stands for a name that was made up for the dry run.
const SOME_POD: &str = "<pod>";
/// How the API server's own plugins begin a refusal that is about their state, and not about the object.
const PASSING: [&str; 5] = [
    "not yet ready to handle request",
    "caches not synchronized",
    "error looking up service account ",
    "error resolving resource",
    "unable to create pods at this time",
];
/// All that a price, a quota's scope or a placement depends on, beside the containers.
const KEPT: [&str; 9] = [
    "activeDeadlineSeconds",
    "affinity",
    "nodeName",
    "nodeSelector",
    "overhead",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "tolerations",
];

pub(super) enum Answer {
    Admitted(Pod),
    Refused(Vec<Violation>),
    Missing(Reference),
    /// A ResourceQuota has the last word, so every policy has let the pod pass.
    QuotaIsFull(String),
    /// A pod of this name exists.
    NameIsTaken,
    NoNamespace,
    NamespaceIsGoing,
    NotAllowed(String),
    Failed(String),
}

/// What a pod names, and may be applied before.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reference {
    ServiceAccount,
    RuntimeClass,
    PriorityClass,
}

/// Rewrites what is said of one pod as a text that holds for all.
pub(super) struct Words<'a> {
    pub pod_name: &'a str,
    pub is_name_generated: bool,
}

impl Words<'_> {
    fn of(&self, text: &str) -> String {
        let text = clip(text, MAX_WORDS);
        if self.is_name_generated { text.replace(self.pod_name, SOME_POD) } else { text.to_owned() }
    }

    /// An unknown field comes with its path.
    pub fn warning(&self, text: &str) -> Violation {
        match text.strip_prefix("unknown field \"").and_then(|field| field.strip_suffix('"')) {
            Some(field) => Violation::new(CHECK, path_of(field), "is no field of a pod, and is ignored"),
            None => Violation::of_whole(CHECK, self.of(text)),
        }
    }
}

impl Answer {
    pub fn of(code: u16, body: Json<'_>, words: &Words<'_>) -> Self {
        if code == 201 {
            return Self::Admitted(trimmed(body));
        }
        let message = body.get("message").text();
        let forbidden = message.strip_prefix(&format!("pods {:?} is forbidden: ", words.pod_name));
        match (code, forbidden) {
            (403, Some(why)) => Self::of_admission_plugin(why, words),
            (403, None) if message.starts_with("pods is forbidden: User ") => Self::NotAllowed(words.of(message)),
            (404, _) if body.get("details").get("kind") == "namespaces" => Self::NoNamespace,
            (409, _) if body.get("reason") == "AlreadyExists" => Self::NameIsTaken,
            (422, Some(why)) => Self::of_admission_plugin(why, words),
            // The cluster wants a ResourceQuota for such pods, and the namespace has none.
            (500, None) if message.starts_with("insufficient quota to ") => {
                Self::Refused(vec![Violation::of_whole(CHECK, words.of(message))])
            }
            (408 | 409 | 429, _) => Self::Failed(format!("HTTP {code}: {}", words.of(message))),
            (422, None) if message.starts_with("Pod ") => Self::Refused(field_faults(body, words)),
            (400..500, _) if message.starts_with("admission webhook ") || matches!(code, 400 | 403 | 413 | 422) => {
                Self::Refused(vec![Violation::of_whole(CHECK, words.of(message))])
            }
            _ => Self::Failed(format!("HTTP {code}: {}", words.of(message))),
        }
    }

    fn of_admission_plugin(why: &str, words: &Words<'_>) -> Self {
        let is = |start: &str| why.starts_with(start);
        if is("error looking up service account ") && why.ends_with(" not found") {
            Self::Missing(Reference::ServiceAccount)
        } else if is("pod rejected: RuntimeClass ") && why.ends_with(" not found") {
            Self::Missing(Reference::RuntimeClass)
        } else if is("no PriorityClass with name ") {
            Self::Missing(Reference::PriorityClass)
        } else if is("exceeded quota: ") || is("status unknown for quota: ") {
            Self::QuotaIsFull(words.of(why))
        } else if is("unable to create new content in namespace ") {
            Self::NamespaceIsGoing
        } else if PASSING.into_iter().any(is) || is_unsynced_policy(why) {
            Self::Failed(words.of(why))
        } else if is("violates PodSecurity ") {
            Self::Refused(pod_security_faults(&words.of(why)))
        } else {
            Self::Refused(vec![Violation::of_whole(CHECK, words.of(why))])
        }
    }
}

impl Reference {
    pub fn kind(self) -> &'static str {
        match self {
            Self::ServiceAccount => "ServiceAccount",
            Self::RuntimeClass => "RuntimeClass",
            Self::PriorityClass => "PriorityClass",
        }
    }

    /// The field of a pod's spec that names it, and then those that go with it.
    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::ServiceAccount => &["serviceAccountName", "serviceAccount"],
            Self::RuntimeClass => &["runtimeClassName", "overhead"],
            Self::PriorityClass => &["priorityClassName", "priority", "preemptionPolicy"],
        }
    }
}

fn is_unsynced_policy(why: &str) -> bool {
    let said = why.strip_prefix("ValidatingAdmissionPolicy ").and_then(|rest| rest.split_once("denied request: "));
    said.is_some_and(|(_, said)| said.starts_with("failed to configure ") && said.contains("not yet synced"))
}

fn field_faults(status: Json<'_>, words: &Words<'_>) -> Vec<Violation> {
    let fault = |cause: Json<'_>| match cause.get("field").text() {
        "" => Violation::of_whole(CHECK, words.of(cause.get("message").text())),
        // The pod's name is not in the template.
        field @ ("metadata.name" | "metadata.generateName") => {
            Violation::of_whole(CHECK, words.of(&format!("the pod's {field}: {}", cause.get("message").text())))
        }
        field => Violation::new(CHECK, path_of(field), words.of(cause.get("message").text())),
    };
    let causes = status.get("details").get("causes");
    if causes.is_empty() {
        return vec![Violation::of_whole(CHECK, words.of(status.get("message").text()))];
    }
    causes.items().take(MAX_FAULTS).map(fault).collect()
}

/// One for each failed check, so that an update which fixes some of them brings no new fault.
fn pod_security_faults(message: &str) -> Vec<Violation> {
    let Some((level, checks)) = message.split_once("\": ") else { return vec![Violation::of_whole(CHECK, message)] };
    let fault = |check: &str| Violation::of_whole(CHECK, format!("{level}\": {}", check.trim_start_matches(", ")));
    checks.split_inclusive(')').map(fault).collect()
}

/// From such as `spec.containers[0].resources.limits[nvidia.com/gpu]`.
fn path_of(field: &str) -> Path {
    let mut path = Path::default();
    for part in clip(field, MAX_WORDS).split_inclusive(']') {
        let (keys, subscript) = part.split_once('[').unwrap_or((part, ""));
        for key in keys.split('.').filter(|key| !key.is_empty()) {
            path = path.key(key.to_owned());
        }
        if let Some(subscript) = subscript.strip_suffix(']') {
            path = match subscript.parse() {
                Ok(index) => path.index(index),
                Err(_) => path.key(subscript.to_owned()),
            };
        }
    }
    path
}

fn trimmed(pod: Json<'_>) -> Pod {
    let pick = |owner: Json<'_>, fields: &[&'static str]| -> Vec<_> {
        let given = fields.iter().filter(|field| !owner.get(field).is_null());
        given.map(|&field| (field, owner.get(field).to_buf())).collect()
    };
    let spec = pod.get("spec");
    let mut fields = pick(spec, &KEPT);
    for list in ["initContainers", "containers"] {
        let container = |container| JsonBuf::object(pick(container, &["name", "resources", "restartPolicy"]));
        fields.push((list, JsonBuf::list(spec.get(list).items().map(container))));
    }
    Object::of(JsonBuf::object([("spec", JsonBuf::object(fields))])).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(code: u16, message: &str) -> Option<String> {
        let status = JsonBuf::from(&json!({"message": message}));
        match Answer::of(code, status.view(), &Words { pod_name: "a-8s2b4", is_name_generated: true }) {
            Answer::Refused(faults) => Some(faults.iter().map(|fault| format!("{fault}\n")).collect()),
            _ => None,
        }
    }

    #[test]
    fn a_policy_that_quotes_the_words_of_a_full_quota_is_a_refusal_all_the_same() {
        let full = r#"pods "a-8s2b4" is forbidden: exceeded quota: q"#;
        assert_eq!(refusal(403, full), None);
        let quoted = refusal(403, &format!(r#"admission webhook "w" denied the request: {full}"#)).unwrap();
        assert!(quoted.contains(r#"pods "<pod>" is forbidden"#), "{quoted}");
    }

    #[test]
    fn throttling_and_a_failed_webhook_are_no_refusal() {
        assert_eq!(refusal(429, "Too many requests"), None);
        assert_eq!(refusal(500, r#"admission webhook "w" denied the request: it broke"#), None);
    }

    #[test]
    fn what_lasts_is_a_refusal_and_what_passes_is_none_whatever_the_code() {
        assert!(refusal(500, "insufficient quota to match these scopes: [{PriorityClass In [a]}]").is_some());
        let policy = "ValidatingAdmissionPolicy 'p' with binding 'b' denied request";
        for (code, why) in [
            (403, "not yet ready to handle request".to_owned()),
            (403, "error looking up service account ns/a: connection refused".to_owned()),
            (
                422,
                format!(
                    "{policy}: failed to configure binding: paramKind kind `K` not yet synced to use for admission"
                ),
            ),
        ] {
            assert_eq!(refusal(code, &format!(r#"pods "a-8s2b4" is forbidden: {why}"#)), None, "{why}");
        }
        assert_eq!(refusal(429, r#"admission webhook "w" denied the request: slow down"#), None);
        assert!(refusal(422, &format!(r#"pods "a-8s2b4" is forbidden: {policy}: not yet synced"#)).is_some());
    }

    #[test]
    fn a_field_keeps_a_key_that_has_dots() {
        let path = path_of("spec.containers[1].resources.limits[nvidia.com/gpu]");
        assert_eq!(path.pointer(), "/spec/containers/1/resources/limits/nvidia.com~1gpu");
    }
}
