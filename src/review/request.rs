//! Reads a review, with its objects parsed for hooks, or left as text for a Jsonnet worker.
//!
//! Invariant: once a uid can be read, the caller gets an [`Envelope`] to answer in, whatever else
//! is wrong.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{
    json,
    json::{JsonBuf, Unreadable, clip},
};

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
pub(crate) struct Review<'a, O = &'a RawValue> {
    pub envelope: Envelope,
    /// The request, or what is wrong with it.
    pub request: Result<Request<'a, O>, String>,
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
    #[serde(default, borrow, deserialize_with = "or_default")]
    pub options: Options<'a>,
    pub object: Option<O>,
    pub old_object: Option<O>,
}

/// An object of a review, or why it is past the parser's limits.
pub(crate) type Parsed = Result<JsonBuf, Unreadable>;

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
    pub version: Cow<'a, str>,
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

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Options<'a> {
    #[serde(borrow)]
    pub field_manager: Cow<'a, str>,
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
struct UidOnly<'a> {
    #[serde(borrow)]
    uid: Option<&'a RawValue>,
}

impl<'a> Review<'a> {
    pub fn parse(text: &'a str) -> Result<Self, NotAReview> {
        if let Ok(outer) = serde_json::from_str::<Outer<Request<'a>>>(text) {
            let envelope = outer.envelope(&outer.request.uid)?;
            return Ok(Self { envelope, request: Ok(outer.request), text });
        }
        // The slow way round, only to save the uid and to name the field at fault.
        let outer: Outer<UidOnly<'a>> =
            serde_json::from_str(text).map_err(|error| NotAReview::Syntax(describe(&error)))?;
        let uid: Option<String> = outer.request.uid.and_then(|uid| serde_json::from_str(uid.get()).ok());
        let envelope = outer.envelope(&uid.unwrap_or_default())?;
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let request = serde_path_to_error::deserialize::<_, Outer<Request<'a>>>(&mut deserializer)
            .map(|outer| outer.request)
            .map_err(|error| format!("{}: {}", error.path(), describe(error.inner())));
        Ok(Self { envelope, request, text })
    }

    pub fn with_parsed_objects(self) -> Review<'a, Parsed> {
        let request = self.request.map(|request| request.map_objects(|text| json::parse(text.get())));
        Review { envelope: self.envelope, request, text: self.text }
    }
}

impl<'a> Review<'a, Parsed> {
    /// Parses the objects in the same pass as the envelope, since keeping them as text scans them twice.
    pub fn parse_whole(text: &'a str) -> Result<Self, NotAReview> {
        let Ok(outer) = serde_json::from_str::<Outer<Request<'a, JsonBuf>>>(text) else {
            return Review::parse(text).map(Review::with_parsed_objects);
        };
        let envelope = outer.envelope(&outer.request.uid)?;
        Ok(Self { envelope, request: Ok(outer.request.map_objects(Ok)), text })
    }

    /// The object and the old object as they were written, for the rare review that needs a second look.
    pub fn object_texts(&self) -> [Option<&'a RawValue>; 2] {
        match Review::parse(self.text).map(|review| review.request) {
            Ok(Ok(request)) => [request.object, request.old_object],
            _ => [None, None],
        }
    }
}

impl<'a, O> Request<'a, O> {
    fn map_objects<T>(self, convert: impl Fn(O) -> T) -> Request<'a, T> {
        Request {
            uid: self.uid,
            operation: self.operation,
            kind: self.kind,
            resource: self.resource,
            sub_resource: self.sub_resource,
            name: self.name,
            namespace: self.namespace,
            user_info: self.user_info,
            dry_run: self.dry_run,
            options: self.options,
            object: self.object.map(&convert),
            old_object: self.old_object.map(&convert),
        }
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
        let objects = |review: Review<'_, Parsed>| {
            let request = review.request.unwrap();
            format!("{:?}", [request.object.unwrap(), request.old_object.unwrap()])
        };
        let in_two_passes = Review::parse(text).unwrap().with_parsed_objects();
        assert_eq!(objects(Review::parse_whole(text).unwrap()), objects(in_two_passes));

        let deep =
            text.replacen(r#""containers""#, &format!(r#""x":{}{},"containers""#, "[".repeat(101), "]".repeat(101)), 1);
        assert!(objects(Review::parse_whole(&deep).unwrap()).contains("nested more than 100 levels"));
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
