//! What a config entry lets pass.

use std::{
    collections::HashMap,
    fmt,
    sync::atomic::{AtomicBool, Ordering},
};

use k8s_openapi::jiff::{SignedDuration, Timestamp, civil::Date, tz::Offset};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::glob::{Glob, allows, may_allow};
use crate::{
    framework::{Accounts, Call, Violation},
    json::{Json, Object, Path, Segment, clip, not_null},
    objects::{
        Container, Pod,
        image::{Pattern, Reference},
    },
};

/// How long before its end an exemption brings a warning.
const NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

/// Every key that is given must match.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Exemption {
    /// The checks that are excused, by the names that a refusal has in brackets.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    pub checks: Option<Vec<String>>,
    /// Its namespace. Here and in the other lists of names, a `*` at the end stands for any text.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    namespaces: Option<Vec<Glob>>,
    /// The name of the workload, or of one that owns it or that it takes its template from.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    names: Option<Vec<Glob>>,
    /// The user who sends the request.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    users: Option<Vec<Glob>>,
    /// A group of that user.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    groups: Option<Vec<Glob>>,
    /// The pod's RuntimeClass.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    runtime_classes: Option<Vec<Glob>>,
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    images: Option<Vec<Pattern>>,
    /// The name of the container at fault.
    #[serde(deserialize_with = "not_null")]
    #[schemars(required)]
    containers: Option<Vec<Glob>>,
    /// The offending value, such as a capability, a port, a sysctl's name or a hostPath's path.
    #[serde(deserialize_with = "not_null")]
    #[schemars(with = "Vec<Value>")]
    values: Option<Vec<Scalar>>,
    /// A date, which stands for 00:00 UTC, or a time in RFC 3339.
    #[serde(deserialize_with = "not_null")]
    #[schemars(with = "String")]
    expires: Option<Expiry>,
    /// Why it is there. Messages about it say so.
    pub reason: Option<String>,
    /// Such as `plugins[2].exemptions[0]`.
    #[serde(skip)]
    pub path: String,
    #[serde(skip)]
    is_used: AtomicBool,
}

/// A text, a number or a boolean, as text.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Value")]
struct Scalar(String);

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("must be a text, a number or a boolean"),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Expiry {
    time: Timestamp,
    written: String,
}

impl TryFrom<String> for Expiry {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        // A date can be read from a time with no zone too, and would then be hours off.
        let time = if written.len() == "2027-03-01".len() {
            written.parse::<Date>().and_then(|date| Offset::UTC.to_timestamp(date.into()))
        } else {
            written.parse()
        };
        match time {
            Ok(time) => Ok(Self { time, written }),
            Err(_) => Err(format!("{written:?} is not a date like 2027-03-01, nor a time like 2027-03-01T12:00:00Z")),
        }
    }
}

/// What violations are about.
#[derive(Clone, Copy)]
pub(crate) struct Offender<'a> {
    /// Their paths lead into this.
    pub object: &'a Object,
    /// The object itself, or the pod that it would make.
    pub pod: Option<&'a Pod>,
    /// The containers whose images are not known, and may be any.
    pub assumed: &'a [&'a str],
}

impl Exemption {
    pub fn is_unconditional(&self) -> bool {
        let conditions = [&self.namespaces, &self.names, &self.users, &self.groups, &self.runtime_classes];
        self.is_of_whole_plugin() && conditions.iter().all(|condition| condition.is_none())
    }

    pub fn is_only_for(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_some_and(|globs| globs.iter().all(|glob| glob.is_exactly(namespace)))
    }

    /// Whether the plugin does not run at all where it applies.
    pub(crate) fn is_of_whole_plugin(&self) -> bool {
        self.checks.is_none() && self.images.is_none() && self.containers.is_none() && self.values.is_none()
    }

    pub(crate) fn goes_by_name_in(&self, namespace: &str) -> bool {
        self.names.is_some() && allows(self.namespaces.as_ref(), namespace)
    }

    pub fn goes_by_requester(&self) -> bool {
        self.users.is_some() || self.groups.is_some()
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        self.expires.as_ref().map(|expiry| expiry.time)
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expiry().is_some_and(|time| time <= now)
    }

    /// Such as "the exemption X expired on D", if it has an end.
    pub(crate) fn describe_expiry(&self, now: Timestamp) -> Option<String> {
        let verb = if self.has_expired(now) { "expired" } else { "expires" };
        Some(format!("the exemption {self} {verb} on {}", self.expires.as_ref()?.written))
    }

    /// Notes that it has let something pass. Returns a warning if its end is near.
    pub(crate) fn record_use(&self, now: Timestamp) -> Option<String> {
        if !self.is_used() {
            self.is_used.store(true, Ordering::Relaxed);
        }
        if now.duration_until(self.expiry()?) > NOTICE {
            return None;
        }
        self.describe_expiry(now)
    }

    /// Whether it has let anything pass since the config was read.
    pub fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    /// Whether it is for this request, whatever the time.
    pub(crate) fn covers(&self, call: &Call, pod: Option<&Pod>) -> bool {
        self.covers_place(call, pod)
            && allows(self.users.as_ref(), &call.user.username)
            && (self.groups.is_none() || call.user.groups.iter().any(|group| allows(self.groups.as_ref(), group)))
    }

    /// As [`Self::covers`], if one of these accounts makes the request.
    pub(crate) fn may_cover(&self, accounts: &Accounts, call: &Call, pod: Option<&Pod>) -> bool {
        self.covers_place(call, pod)
            && may_allow(self.users.as_ref(), accounts.users)
            && may_allow(self.groups.as_ref(), accounts.groups)
    }

    fn covers_place(&self, call: &Call, pod: Option<&Pod>) -> bool {
        let class = pod.and_then(Pod::runtime_class);
        let mut names = call.lookups.workload_names.get().into_iter().flatten();
        allows(self.namespaces.as_ref(), &call.namespace)
            && (self.names.is_none() || names.any(|name| allows(self.names.as_ref(), name)))
            && (self.runtime_classes.is_none()
                || class.is_some_and(|class| allows(self.runtime_classes.as_ref(), class)))
    }

    /// Tells whether a violation is one that it lists. A fault of the pod as a whole is listed by container or by
    /// image only if every container is. An image volume is no container, and is listed only by its own image.
    pub(crate) fn lister<'a>(&'a self, offender: Offender<'a>) -> impl FnMut(&Violation) -> bool + 'a {
        let Offender { object, pod, assumed } = offender;
        let mut images = HashMap::new();
        let mut has_container = move |container: Container<'a>| {
            let name = container.name();
            let image = container.image();
            allows(self.containers.as_ref(), name)
                && (assumed.contains(&name) || *images.entry(image).or_insert_with(|| self.has_image(image)))
        };
        let has_whole_pod = (self.images.is_none() && self.containers.is_none())
            || pod.is_some_and(|pod| pod.containers().next().is_some() && pod.containers().all(&mut has_container));
        move |violation| {
            let path = &violation.path;
            let has_offender = match volume_image(object, path) {
                Some(image) => self.containers.is_none() && self.has_image(image),
                None => has_whole_pod || pod.and_then(|pod| pod.container_at(path)).is_some_and(&mut has_container),
            };
            has_offender && self.has_check(violation) && self.has_value(object, path)
        }
    }

    fn has_check(&self, violation: &Violation) -> bool {
        self.checks.as_ref().is_none_or(|checks| checks.iter().any(|check| check == violation.check))
    }

    fn has_image(&self, image: &str) -> bool {
        let Some(patterns) = &self.images else { return true };
        Reference::parse(image).is_ok_and(|image| patterns.iter().any(|pattern| pattern.matches(&image)))
    }

    fn has_value(&self, object: &Object, path: &Path) -> bool {
        let Some(values) = &self.values else { return true };
        let value = offending_value(object, path);
        if value.is_object() || value.is_list() {
            return false;
        }
        Scalar::try_from(Value::from(value)).is_ok_and(|own| values.iter().any(|listed| listed.0 == own.0))
    }
}

/// The image of the image volume that `path` leads to, or into.
fn volume_image<'a>(object: &'a Object, path: &Path) -> Option<&'a str> {
    let list = path.0.iter().rposition(|segment| matches!(segment, Segment::Key(key) if key == "volumes"))?;
    let image = object.at(&Path(path.0.get(..list + 2)?.to_vec())).get("image");
    image.is_object().then(|| image.get("reference").text())
}

fn offending_value<'a>(object: &'a Object, path: &Path) -> Json<'a> {
    let value = object.at(path);
    match path.0.as_slice() {
        [.., Segment::Key(field)] if field == "hostPath" => value.get("path"),
        [.., Segment::Key(list), Segment::Index(_)] if list == "sysctls" => value.get("name"),
        // On the host's network, the API server will copy it from there.
        [port @ .., Segment::Key(field)] if field == "hostPort" && value.as_count() == 0 => {
            object.at(&Path(port.to_vec())).get("containerPort")
        }
        _ => value,
    }
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reason {
            Some(reason) => write!(f, "{} ({})", self.path, clip(reason.trim(), 200)),
            None => f.write_str(&self.path),
        }
    }
}
