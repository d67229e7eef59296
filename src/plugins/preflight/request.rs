//! What is sent for a workload, and what makes that the same for two workloads.

use ring::digest;
use serde_json::{Value, json};

use super::owners::Owner;
use crate::{
    framework::{Context, DryRunFor, Handle, Planned},
    json::{Json, Object, Path},
    objects::{Intermediate, Kind, Pod, SURCHARGE_ANNOTATION},
};

pub(super) type Key = [u8; digest::SHA256_OUTPUT_LEN];

/// Some controllers pass a workload's annotations on. These two say nothing that the template does not.
const DERIVED: [&str; 2] = ["kubectl.kubernetes.io/last-applied-configuration", SURCHARGE_ANNOTATION];

pub(super) struct Request<'a> {
    pub namespace: &'a str,
    pod: &'a Pod,
    planned: Planned<'a>,
    intermediate: Option<Intermediate>,
    /// Only if an exemption goes by them.
    names: Option<&'a Vec<String>>,
}

/// The objects to dry-run, each with the owner that it would have and does not name.
pub(super) struct Plan {
    pub namespace: String,
    pub workload_name: String,
    pub intermediate: Option<(Intermediate, Owner)>,
    pub pod: (Object, Owner),
}

impl<'a> Request<'a> {
    pub fn new(cx: &Context<'a>, pod: &'a Pod, planned: Planned<'a>) -> Self {
        let intermediate = planned.intermediate.map(|build| build(planned.pool));
        Self { namespace: cx.namespace(), pod, planned, intermediate, names: cx.call.lookups.workload_names.get() }
    }

    pub fn workload_name(&self) -> &'a str {
        self.planned.pool.own_name()
    }

    /// The same for equal templates of workloads with different names, unless `name` is given. An edit of the
    /// namespace or of its LimitRanges changes it.
    pub fn key(&self, handle: &Handle, name: Option<&str>) -> Key {
        let cache = handle.cache();
        let mut policies = cache.list(Kind::LIMIT_RANGE, Some(self.namespace));
        policies.extend(cache.get(Kind::NAMESPACE, "", self.namespace));
        let versions: Vec<_> = policies.iter().map(|policy| policy.version()).collect();

        let workload = (self.planned.pool.kind().name, name, self.names);
        let intermediate = self.intermediate.as_ref().map(|own| self.written(own.object.view()));
        let parts = (self.namespace, versions, workload, intermediate, self.written(self.pod.view()));

        let mut key = Key::default();
        key.copy_from_slice(digest::digest(&digest::SHA256, &serde_json::to_vec(&parts).unwrap_or_default()).as_ref());
        key
    }

    /// What the author of the workload has a say in.
    fn written<'j>(&self, object: Json<'j>) -> impl serde::Serialize + 'j {
        let without = |map, keys: &[&str]| -> Vec<_> {
            object.get("metadata").get(map).entries().filter(|(key, _)| !keys.contains(key)).collect()
        };
        let finalizers = object.get("metadata").get("finalizers");
        (
            without("labels", self.planned.controller_labels),
            without("annotations", &DERIVED),
            finalizers,
            object.get("spec"),
        )
    }

    pub fn plan(&self) -> Plan {
        let intermediate = self.intermediate.clone().map(|mut own| {
            own.object.set("metadata.generateName", format!("{}-", self.workload_name()));
            own.object.set("metadata.namespace", self.namespace);
            let owner = self.disown(&mut own.object, own.owner.clone());
            (own, owner)
        });
        let mut pod = Object::of(self.pod.view().to_buf());
        let owner = self.disown(&mut pod, json!(self.pod.controller()));
        Plan {
            namespace: self.namespace.to_owned(),
            workload_name: self.workload_name().to_owned(),
            intermediate,
            pod: (pod, owner),
        }
    }

    /// Moves its owner to where only our own webhooks look.
    fn disown(&self, object: &mut Object, reference: Value) -> Owner {
        let owner = Owner::new(&reference, self.planned.pool);
        let mark = DryRunFor { owner: reference, names: self.names.cloned() };
        object.remove("metadata.ownerReferences");
        object.set(Path::from("metadata.annotations").key(DryRunFor::ANNOTATION), json!(mark).to_string());
        owner
    }
}
