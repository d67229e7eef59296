//! Reads a review's envelope. The objects in it stay unparsed text, but for pods on their way to hooks.
//!
//! Invariant: once a uid can be read, the caller gets an [`Envelope`] to answer in, whatever else
//! is wrong.

use std::borrow::Cow;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

use crate::json::{Bounded, clip};

const V1: &str = "admission.k8s.io/v1";
const V1BETA1: &str = "admission.k8s.io/v1beta1";
/// The API server's uids have 36 characters. The uid is echoed and logged, so it needs a bound.
const MAX_UID: usize = 256;

/// A body that cannot be answered with a review.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NotAReview {
    #[error("the body is not an AdmissionReview in JSON: {0}")]
    Syntax(String),
    #[error("the body is not an AdmissionReview: request.uid must be a string of 1 to {MAX_UID} bytes")]
    Uid,
    #[error("apiVersion must be {V1} or {V1BETA1}, and kind must be AdmissionReview")]
    Type,
}

/// What an answer must echo.
#[derive(Debug)]
pub(crate) struct Envelope {
    pub api_version: &'static str,
    pub uid: String,
}

#[derive(Debug)]
pub(crate) struct Review<'a> {
    pub envelope: Envelope,
    /// The request, or what is wrong with it.
    pub request: Result<Request<'a>, String>,
    /// The whole review, as it was written.
    pub text: &'a str,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "O: Deserialize<'de>"))]
pub(crate) struct Request<'a, O = &'a RawValue> {
    #[serde(borrow)]
    uid: Cow<'a, str>,
    pub operation: Operation,
    #[serde(default, borrow, deserialize_with = "or_default")]
    pub kind: GroupKind<'a>,
    #[serde(default, borrow, deserialize_with = "or_default")]
    pub resource: Resource<'a>,
    #[serde(default, deserialize_with = "or_default")]
    pub sub_resource: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub namespace: String,
    #[serde(default, deserialize_with = "or_default")]
    pub user_info: User,
    #[serde(default, deserialize_with = "or_default")]
    pub dry_run: bool,
    pub object: Option<O>,
    pub old_object: Option<O>,
    /// After [`Review::parse_for_hooks`], the two objects may be here in place of their text.
    #[serde(skip)]
    pub parsed: Mutex<Option<(Value, Option<Value>)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct GroupKind<'a> {
    #[serde(borrow)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Resource<'a> {
    #[serde(borrow)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub version: Cow<'a, str>,
    #[serde(borrow)]
    pub resource: Cow<'a, str>,
}

/// Who made a request, as the API server authenticated them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct User {
    /// For a service account, `system:serviceaccount:NAMESPACE:NAME`.
    pub username: String,
    /// The groups that the user is in.
    #[serde(deserialize_with = "or_default")]
    pub groups: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Outer<R> {
    api_version: Option<String>,
    kind: Option<String>,
    request: R,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct UidOnly {
    #[serde(default)]
    uid: Value,
}

impl<'a> Review<'a> {
    /// As [`Self::parse`], but a pod that the API server sent is parsed in the same pass as the
    /// envelope. Keeping an object as text scans it twice, which is a quarter of a review's cost.
    pub fn parse_for_hooks(text: &'a str) -> Result<Self, NotAReview> {
        Self::parse_pod(text).map_or_else(|| Self::parse(text), Ok)
    }

    /// `None` for all that is unusual, which the other way then explains.
    fn parse_pod(text: &'a str) -> Option<Self> {
        clip(text, 512).contains(r#""resource":"pods""#).then_some(())?;
        let outer: Outer<Request<'a, Bounded>> = serde_json::from_str(text).ok()?;
        let envelope = outer.envelope(&outer.request.uid).ok()?;
        let read = outer.request;
        let Bounded(object) = read.object.filter(|object| object.0.is_object() && read.resource.resource == "pods")?;
        let request = Request {
            uid: read.uid,
            operation: read.operation,
            kind: read.kind,
            resource: read.resource,
            sub_resource: read.sub_resource,
            name: read.name,
            namespace: read.namespace,
            user_info: read.user_info,
            dry_run: read.dry_run,
            object: None,
            old_object: None,
            parsed: Mutex::new(Some((object, read.old_object.map(|Bounded(old)| old)))),
        };
        Some(Self { envelope, request: Ok(request), text })
    }

    pub fn parse(text: &'a str) -> Result<Self, NotAReview> {
        if let Ok(outer) = serde_json::from_str::<Outer<Request<'a>>>(text) {
            let envelope = outer.envelope(&outer.request.uid)?;
            return Ok(Self { envelope, request: Ok(outer.request), text });
        }
        // The slow way round, only to save the uid and to name the field at fault.
        let outer: Outer<UidOnly> = serde_json::from_str(text).map_err(|error| NotAReview::Syntax(describe(&error)))?;
        let envelope = outer.envelope(outer.request.uid.as_str().unwrap_or_default())?;
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let request = serde_path_to_error::deserialize::<_, Outer<Request<'a>>>(&mut deserializer)
            .map(|outer| outer.request)
            .map_err(|error| format!("{}: {}", error.path(), describe(error.inner())));
        Ok(Self { envelope, request, text })
    }
}

impl<R> Outer<R> {
    fn envelope(&self, uid: &str) -> Result<Envelope, NotAReview> {
        let api_version = match (self.api_version.as_deref(), self.kind.as_deref()) {
            (None | Some(V1), None | Some("AdmissionReview")) => V1,
            (Some(V1BETA1), None | Some("AdmissionReview")) => V1BETA1,
            _ => return Err(NotAReview::Type),
        };
        if uid.is_empty() || uid.len() > MAX_UID {
            return Err(NotAReview::Uid);
        }
        Ok(Envelope { api_version, uid: uid.to_owned() })
    }
}

/// serde quotes a mistyped string whole, and it may be megabytes long.
fn describe(error: &serde_json::Error) -> String {
    clip(&error.to_string(), 300).to_owned()
}

fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_field_keeps_the_uid_and_names_the_field() {
        let review = Review::parse(r#"{"request":{"dryRun":"no","uid":"u","operation":"CREATE"}}"#).unwrap();
        assert_eq!(review.envelope.uid, "u");
        assert!(review.request.unwrap_err().starts_with("request.dryRun: invalid type"));
    }

    #[test]
    fn both_ways_of_parsing_give_the_same_pod() {
        let text = include_str!("../../tests/fixtures/reviews/pod-update-image.validate.json");
        let text = serde_json::from_str::<Value>(text).unwrap().to_string().replacen(
            '{',
            r#"{"hint":{"resource":"pods"},"#,
            1,
        );
        let (fast, slow) =
            (Review::parse_for_hooks(&text).unwrap().request.unwrap(), Review::parse(&text).unwrap().request.unwrap());
        let parse = |raw: Option<&RawValue>| crate::json::parse(raw.unwrap().get()).unwrap();
        assert_eq!(fast.parsed.into_inner(), Some((parse(slow.object), Some(parse(slow.old_object)))));

        let deep = text.replacen(r#""spec":{"#, &format!(r#""spec":{{"x":{}{},"#, "[".repeat(101), "]".repeat(101)), 1);
        assert!(Review::parse_for_hooks(&deep).unwrap().request.unwrap().object.is_some());
    }

    #[test]
    fn a_body_with_no_uid_is_no_review() {
        for (body, reason) in [
            ("", "EOF"),
            ("3", "expected an object"),
            ("{}", "missing field `request`"),
            (r#"{"request":{"uid":7}}"#, "request.uid"),
            (r#"{"request":{"uid":"","operation":"CREATE"}}"#, "request.uid"),
            (r#"{"apiVersion":"v9","request":{"uid":"u"}}"#, "apiVersion must be"),
        ] {
            let error = Review::parse(body).unwrap_err().to_string();
            assert!(error.contains(reason), "{body}: {error}");
        }
    }
}
