//! What the API server's answer to a dry run means.
//!
//! Its admission plugins are told apart only by their words. Those are matched at the start of the message, where a
//! webhook or a policy that quotes a tenant's text cannot put them.

use super::words::Words;
use crate::{
    framework::Violation,
    json::{Json, Object},
};

/// How the API server's own plugins begin a refusal that is about their state, and not about the object.
const PASSING: [&str; 5] = [
    "not yet ready to handle request",
    "caches not synchronized",
    "error looking up service account ",
    "error resolving resource",
    "unable to create pods at this time",
];

pub(super) enum Answer {
    Admitted(Object),
    /// By Kubernetes itself or by our own plugins, which need no owner to judge it.
    Refused(Vec<Violation>),
    /// By a policy or by another webhook.
    Denied(Violation),
    Missing(Reference),
    /// A ResourceQuota has the last word, so every policy has let the pod pass.
    QuotaIsFull(String),
    /// An object of this name exists.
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

impl Answer {
    pub fn of(code: u16, body: Json<'_>, words: &Words<'_>) -> Self {
        if code == 201 {
            return Self::Admitted(Object::of(body.to_buf()));
        }
        let message = body.get("message").text();
        let resource = [words.kind.plural, words.kind.group()].join(".");
        let about_resource = message.strip_prefix(resource.trim_end_matches('.')).unwrap_or_default();
        if let Some(why) = about_resource.strip_prefix(&format!(" {:?} is forbidden: ", words.name)) {
            return Self::of_admission_plugin(why, words);
        }
        let webhook = message.strip_prefix("admission webhook \"").and_then(|rest| Some(rest.split_once('"')?.0));
        match (code, webhook) {
            (403, None) if about_resource.starts_with(" is forbidden: User ") => Self::NotAllowed(words.of(message)),
            (404, None) if body.get("details").get("kind") == "namespaces" => Self::NoNamespace,
            (404, None) => Self::NotAllowed(format!("the cluster does not serve {}", words.kind.plural)),
            (409, None) if body.get("reason") == "AlreadyExists" => Self::NameIsTaken,
            (422, None) if message.starts_with(words.kind.name) => Self::Refused(words.field_faults(body)),
            // The cluster wants a ResourceQuota for such pods, and the namespace has none.
            (500, None) if message.starts_with("insufficient quota to ") => Self::Refused(vec![words.fault(message)]),
            (408 | 409 | 429, _) => Self::Failed(format!("HTTP {code}: {}", words.of(message))),
            (400..500, Some(webhook)) if is_our_chain(webhook) => Self::Refused(vec![words.fault(message)]),
            (400..500, Some(_)) | (400 | 403 | 413 | 422, None) => Self::Denied(words.fault(message)),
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
            Self::Refused(words.pod_security_faults(why))
        } else if is("ValidatingAdmissionPolicy ") {
            Self::Denied(words.fault(why))
        } else {
            Self::Refused(vec![words.fault(why)])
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

/// The webhooks of Jsonnet admissions are ours too, but those are policies like any other.
fn is_our_chain(webhook: &str) -> bool {
    webhook.strip_suffix(".poolgate.dev").is_some_and(|name| !name.ends_with("admission"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        json::{JsonBuf, Path},
        objects::Kind,
    };

    fn refusal(code: u16, message: &str) -> Option<String> {
        let status = JsonBuf::from(&json!({"message": message}));
        let words = Words { kind: Kind::POD, name: "a-8s2b4", is_name_generated: true, template: &Path::default() };
        match Answer::of(code, status.view(), &words) {
            Answer::Refused(faults) => Some(faults.iter().map(|fault| format!("{fault}\n")).collect()),
            Answer::Denied(fault) => Some(fault.to_string()),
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
}
