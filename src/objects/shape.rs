//! The types of the fields that plugins read.
//!
//! Plugins take a mistyped field for an absent one, so `privileged: "true"` would pass them. This
//! check runs first and refuses it. Null is absent, and fields that are not listed are left alone.

use crate::{
    json,
    json::{Json, Path, Segment, Type},
    resources::Quantity,
};

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Text,
    Bool,
    Integer,
    /// An int32 that is not negative.
    Count,
    Amount,
    List(&'static Shape),
    Map(&'static Shape),
    Fields(&'static [(&'static str, Shape)]),
}

use Shape::{Amount, Bool, Count, Fields, Integer, List, Map, Text};

const ANY_OBJECT: Shape = Fields(&[]);
const PROFILE: Shape = Fields(&[("type", Text)]);
const SE_LINUX: Shape = Fields(&[("type", Text), ("user", Text), ("role", Text)]);
const WINDOWS: Shape = Fields(&[("hostProcess", Bool)]);
const RESOURCES: Shape = Fields(&[("requests", Map(&Amount)), ("limits", Map(&Amount))]);
const HOST: Shape = Fields(&[("host", Text)]);
const HANDLER: Shape = Fields(&[("httpGet", HOST), ("tcpSocket", HOST)]);

pub(crate) const METADATA: Shape = Fields(&[
    ("name", Text),
    ("generateName", Text),
    ("namespace", Text),
    ("labels", Map(&Text)),
    ("annotations", Map(&Text)),
]);

const CONTAINER_SECURITY: Shape = Fields(&[
    ("privileged", Bool),
    ("allowPrivilegeEscalation", Bool),
    ("capabilities", Fields(&[("add", List(&Text)), ("drop", List(&Text))])),
    ("procMount", Text),
    ("runAsNonRoot", Bool),
    ("runAsUser", Integer),
    ("seccompProfile", PROFILE),
    ("appArmorProfile", PROFILE),
    ("seLinuxOptions", SE_LINUX),
    ("windowsOptions", WINDOWS),
]);

pub(crate) const CONTAINER: Shape = Fields(&[
    ("name", Text),
    ("image", Text),
    ("resources", RESOURCES),
    ("securityContext", CONTAINER_SECURITY),
    ("env", List(&Fields(&[("name", Text)]))),
    ("volumeMounts", List(&Fields(&[("name", Text), ("mountPath", Text)]))),
    ("ports", List(&Fields(&[("hostPort", Integer), ("containerPort", Integer)]))),
    ("restartPolicy", Text),
    ("livenessProbe", HANDLER),
    ("readinessProbe", HANDLER),
    ("startupProbe", HANDLER),
    ("lifecycle", Fields(&[("postStart", HANDLER), ("preStop", HANDLER)])),
]);

const POD_SECURITY: Shape = Fields(&[
    ("runAsNonRoot", Bool),
    ("runAsUser", Integer),
    ("seccompProfile", PROFILE),
    ("appArmorProfile", PROFILE),
    ("seLinuxOptions", SE_LINUX),
    ("windowsOptions", WINDOWS),
    ("sysctls", List(&Fields(&[("name", Text)]))),
]);

const VOLUME: Shape = Fields(&[
    ("name", Text),
    ("projected", Fields(&[("sources", List(&ANY_OBJECT))])),
    ("image", Fields(&[("reference", Text)])),
]);

const POD_SPEC: Shape = Fields(&[
    ("containers", List(&CONTAINER)),
    ("initContainers", List(&CONTAINER)),
    ("ephemeralContainers", List(&CONTAINER)),
    ("volumes", List(&VOLUME)),
    ("securityContext", POD_SECURITY),
    ("hostNetwork", Bool),
    ("hostPID", Bool),
    ("hostIPC", Bool),
    ("hostUsers", Bool),
    ("automountServiceAccountToken", Bool),
    ("runtimeClassName", Text),
    ("nodeName", Text),
    ("nodeSelector", Map(&Text)),
    ("tolerations", List(&ANY_OBJECT)),
    ("resources", RESOURCES),
    ("overhead", Map(&Amount)),
    ("os", Fields(&[("name", Text)])),
]);

pub(crate) const POD: Shape = Fields(&[("metadata", METADATA), ("spec", POD_SPEC)]);

pub(crate) const SCALE: Shape = Fields(&[("metadata", METADATA), ("spec", Fields(&[("replicas", Count)]))]);

impl Shape {
    /// Every mistyped field of `value`, and what is wrong with it.
    pub fn check(self, value: Json<'_>) -> Vec<(Path, String)> {
        let mut faults = Vec::new();
        self.walk(value, &mut faults);
        for (path, _) in &mut faults {
            path.0.reverse();
        }
        faults
    }

    /// As [`Self::check`], for the field of `object` at `path`, if it has one.
    pub fn check_at(self, object: Json<'_>, path: &Path) -> Vec<(Path, String)> {
        let mut value = object;
        for (depth, segment) in path.0.iter().enumerate() {
            if matches!(segment, Segment::Key(_)) && !value.is_object() && !value.is_null() {
                return Vec::from_iter(ANY_OBJECT.fault(value).map(|fault| (Path(path.0[..depth].to_vec()), fault)));
            }
            value = value.step(segment).unwrap_or(Json::NULL);
        }
        if value.is_null() {
            return Vec::new();
        }
        self.check(value).into_iter().map(|(field, fault)| (path.clone().join(field), fault)).collect()
    }

    /// Paths are built backwards, on the way out, so that a sound object allocates nothing.
    fn walk(self, value: Json<'_>, faults: &mut Vec<(Path, String)>) {
        let mut descend = |shape: Self, value: Json<'_>, segment: &dyn Fn() -> Segment| {
            if matches!(shape, Text) && value.as_str().is_some() {
                return;
            }
            let known = faults.len();
            shape.walk(value, faults);
            faults[known..].iter_mut().for_each(|(path, _)| path.0.push(segment()));
        };
        match self {
            Fields(fields) if value.is_object() => {
                for (key, value) in value.entries().filter(|(_, value)| !value.is_null()) {
                    if let Some(&(name, shape)) = fields.iter().find(|(name, _)| *name == key) {
                        descend(shape, value, &|| Segment::Key(name.into()));
                    }
                }
            }
            Map(shape) if value.is_object() => {
                for (key, value) in value.entries().filter(|(_, value)| !value.is_null()) {
                    descend(*shape, value, &|| Segment::Key(key.to_owned().into()));
                }
            }
            List(shape) if value.is_list() => {
                for (index, item) in value.items().enumerate() {
                    descend(*shape, item, &|| Segment::Index(index));
                }
            }
            _ => faults.extend(self.fault(value).map(|fault| (Path::default(), fault))),
        }
    }

    fn fault(self, value: Json<'_>) -> Option<String> {
        let expected = match (self, value.r#type()) {
            (Text, Type::String(_)) | (Bool, Type::Bool(_)) => return None,
            (Integer, Type::Number(number)) if number.is_i64() => return None,
            (Count, Type::Number(number)) if number.as_u64().is_some_and(|count| i32::try_from(count).is_ok()) => {
                return None;
            }
            (Count, Type::Number(number)) => {
                return Some(format!("must be a whole number from 0 to {}, not {number}", i32::MAX));
            }
            (Amount, _) => {
                return Quantity::from_json(value).err().map(|error| format!("{} {error}", json::quote(value)));
            }
            (Text, _) => "a string",
            (Bool, _) => "true or false",
            (Integer | Count, _) => "a whole number",
            (List(_), _) => "a list",
            (Map(_) | Fields(_), _) => "an object",
        };
        Some(format!("must be {expected}, not {}", value.type_name()))
    }
}
