//! The answer to a review. One finishing step stamps the uid, the code and the patch type.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::request::Envelope;
use crate::json::clip;

const MAX_MESSAGE: usize = 16 * 1024;
/// Past 4,096 characters of warnings in all, the API server cuts each to 256.
const MAX_WARNING: usize = 1024;
const MAX_WARNINGS: usize = 32;
/// Room for an answer with a few edits.
const ORDINARY_SIZE: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Response {
    pub denial: Option<Denial>,
    /// RFC 6902 operations, as JSON text. Not sent with a denial.
    pub patch: Option<String>,
    pub warnings: Vec<String>,
    pub audit: BTreeMap<&'static str, String>,
    /// Whether an admission could not decide, whatever its mode has made of that. It is not sent.
    pub has_failed: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Denial {
    pub reason: Reason,
    pub message: String,
}

/// There is no 409 and no 422: after those, `kubectl apply --force` deletes the live object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum Reason {
    InvalidSpec,
    InsufficientResources,
    Forbidden,
    InternalError,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidSpec => "InvalidSpec",
            Self::InsufficientResources => "InsufficientResources",
            Self::Forbidden => "Forbidden",
            Self::InternalError => "InternalError",
        }
    }

    pub fn code(self) -> u16 {
        match self {
            Self::InvalidSpec => 400,
            Self::InsufficientResources | Self::Forbidden => 403,
            Self::InternalError => 500,
        }
    }
}

impl Response {
    pub fn denied(reason: Reason, message: impl Into<String>) -> Self {
        let denial = Some(Denial { reason, message: message.into() });
        Self { denial, ..Self::default() }
    }

    /// One word for logs and metrics.
    pub fn result(&self) -> &'static str {
        match (&self.denial, &self.patch) {
            (Some(denial), _) if denial.reason == Reason::InternalError => "error",
            (Some(_), _) => "denied",
            (None, Some(_)) => "patched",
            (None, None) => "allowed",
        }
    }

    pub fn to_json(&self, envelope: &Envelope) -> Vec<u8> {
        let patch = if self.denial.is_none() { self.patch.as_ref() } else { None };
        let warnings = self.warnings.iter().take(MAX_WARNINGS);
        let review = WireReview {
            api_version: envelope.api_version,
            kind: "AdmissionReview",
            response: WireResponse {
                uid: &envelope.uid,
                allowed: self.denial.is_none(),
                status: self.denial.as_ref().map(|denial| WireStatus {
                    status: "Failure",
                    code: denial.reason.code(),
                    reason: denial.reason.as_str(),
                    message: printable(&denial.message, MAX_MESSAGE),
                }),
                patch_type: patch.map(|_| "JSONPatch"),
                patch: patch.map(|patch| STANDARD.encode(patch)),
                warnings: warnings.map(|text| printable(text, MAX_WARNING)).collect(),
                audit_annotations: &self.audit,
            },
        };
        let mut json = Vec::with_capacity(ORDINARY_SIZE);
        // Strings, numbers and maps with string keys always serialise.
        let _ = serde_json::to_writer(&mut json, &review);
        json
    }
}

/// Text that is safe to show: bounded, with control characters written as escapes.
///
/// kubectl prints a message's control characters as they are, and the API server drops a warning
/// that has any.
pub(crate) fn printable(text: &str, limit: usize) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.len() <= limit && !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    for c in clip(text, limit).chars() {
        if is_unsafe(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    if text.len() > limit {
        safe.push_str("...");
    }
    safe.into()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WireReview<'a> {
    api_version: &'a str,
    kind: &'a str,
    response: WireResponse<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WireResponse<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<WireStatus<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<Cow<'a, str>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    audit_annotations: &'a BTreeMap<&'static str, String>,
}

#[derive(Serialize)]
struct WireStatus<'a> {
    status: &'a str,
    code: u16,
    reason: &'a str,
    message: Cow<'a, str>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_denial_carries_no_patch_and_no_control_character() {
        let mut response = Response::denied(Reason::InvalidSpec, "a\u{1b}[2Jb");
        response.patch = Some("[]".into());
        response.warnings.push("two\nlines".into());
        let envelope = Envelope { api_version: "admission.k8s.io/v1", uid: "u".into() };
        let review: Value = serde_json::from_slice(&response.to_json(&envelope)).unwrap();
        let status = json!({"status": "Failure", "code": 400, "reason": "InvalidSpec", "message": "a\\u{1b}[2Jb"});
        let expected = json!({"uid": "u", "allowed": false, "status": status, "warnings": ["two\\nlines"]});
        assert_eq!(review["response"], expected);
    }
}
