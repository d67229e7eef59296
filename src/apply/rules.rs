//! The rules that the API server enforces by itself: ValidatingAdmissionPolicies, Pod Security labels, and the
//! commonest of its checks of a pod.
//!
//! They hold whatever poolgate's config is. A cluster would refuse a workload's pods only once its controller makes
//! them. Here the workload is refused.

use anyhow::Result;
use serde_json::Value;

use super::{
    created,
    created::Created,
    definitions::Definitions,
    kind_defaults,
    objections::{Objections, Subject},
    omitted::drop_unset,
    pod_security,
    pod_security::Standard,
    sent,
    step::is,
};
use crate::{
    engine::Manager,
    framework::Phase,
    json::{Object, Path, text},
    jsonnet::Admissions,
    objects::{Enforcement, Kind, Pod, Pool, excluded_namespaces},
    plugins::invalid_values,
    policies,
    policies::{Policies, PolicyRequest},
    replay,
    replay::{Outcome, call_admissions, is_sound},
    review::User,
    workloads::{Scope, WorkloadKind},
};

#[derive(Default)]
pub(super) struct Rules {
    policies: Policies,
    definitions: Definitions,
}

/// The rules, with what they need of the cluster.
#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub rules: &'a Rules,
    pub manager: &'a Manager,
    pub admissions: &'a Admissions,
}

impl Rules {
    /// Takes in a policy, a binding or a CRD, or says what the API server would refuse the object for.
    pub fn insert(&mut self, object: &Value) -> Result<(), (Path, String)> {
        if let Some(fault) = is(object, Kind::NAMESPACE).then(|| pod_security::label_fault(object)).flatten() {
            return Err(fault);
        }
        self.definitions.insert(object);
        if [policies::POLICY, policies::BINDING].iter().any(|kind| policies::is_of_kind(object, kind)) {
            let mut object = object.clone();
            drop_unset(&mut object);
            self.policies.insert(&object)?;
        }
        Ok(())
    }

    /// It passes over an object whose kind no policy takes params of.
    pub fn insert_param(&mut self, manager: &Manager, object: &Value) {
        if self.policies.is_param(object) {
            let param = self.complete(manager, object.clone());
            self.policies.insert_param(&param);
        }
    }

    pub fn is_param(&self, object: &Value) -> bool {
        self.policies.is_param(object)
    }

    pub fn warning(&self, object: &Value) -> Option<&'static str> {
        self.policies.warning(object)
    }

    /// As the API server is about to store it.
    fn complete(&self, manager: &Manager, object: Value) -> Value {
        let mut object = sent::for_admissions(manager, object);
        self.definitions.complete(&mut object);
        kind_defaults::fill_metadata(&mut object);
        kind_defaults::fill_kind(&mut object);
        object
    }
}

impl Judge<'_> {
    /// `outcome` is what the webhooks have made of `sent`.
    pub async fn judge(self, sent: &Value, old: Option<&Value>, user: &User, outcome: &mut Outcome) -> Result<()> {
        self.validate(old, outcome);
        let namespace = self.namespace(text(&sent["metadata"]["namespace"]));
        let standards = namespace.as_ref().map(Standard::all_of).unwrap_or_default();
        if !self.rules.policies.has_bindings() && standards.is_empty() {
            return Ok(());
        }
        let gets_edits = self.gets_edits(sent, namespace.as_ref());
        let mut object = if gets_edits { outcome.object.clone() } else { self.mutated(sent.clone(), user).await? };
        let mut objections = Objections::new(outcome);

        let mut pod = Pod::from(object.clone());
        if is(&object, Kind::POD) && is_sound(&pod) && old.is_none_or(|old| has_new_images(&pod, old)) {
            self.manager.apply_late_api_defaults(&mut pod).await?;
            object = pod.json().clone();
            objections.add_standards(Subject::Itself, &standards, &pod, None);
        }
        let request = self.request(object.clone(), old, Some(user));
        objections.add(Subject::Itself, self.rules.policies.judge(&PolicyRequest::new(&request, namespace.as_ref())));

        let Some(workload) = self.workload_of(&object).filter(|workload| workload.is_namespaced) else { return Ok(()) };
        let pool = workload.pool(Object::new(object));
        let is_routine = is_routine(workload, &pool, old);
        let members = self.manager.members(&pool).await.list.filter(|member| member.cluster.is_some());
        for pool in [pool].into_iter().chain(members.map(|member| member.pool)) {
            let creation = Creation { namespace: namespace.as_ref(), standards: &standards, gets_edits, is_routine };
            self.judge_what_it_makes(&pool, creation, &mut objections).await?;
        }
        Ok(())
    }

    fn validate(self, old: Option<&Value>, outcome: &mut Outcome) {
        let object = Object::new(outcome.object.clone());
        let of_template = |object: &Object, template: Path| {
            let at = template.key("spec");
            invalid_values(object.at(&at), &at)
        };
        if is(object.json(), Kind::POD) {
            Objections::new(outcome).add_invalid(Subject::Itself, of_template(&object, Path::default()));
        } else if let Some(workload) = self.workload_of(object.json()) {
            let places = workload.layout.places(object.view()).into_iter();
            let violations = places.flat_map(|place| of_template(&object, place.template)).collect();
            let is_routine = is_routine(workload, &workload.pool(object), old);
            Objections::new(outcome).add_invalid(Subject::Made { kind: Kind::POD, is_routine }, violations);
        }
    }

    /// For an AdmissionReview among the files, whose object is complete.
    pub fn judge_review(self, request: &Value, outcome: &mut Outcome) {
        let namespace = self.namespace(text(&request["namespace"]));
        let mut request = request.clone();
        request["object"] = outcome.object.clone();
        let mut objections = Objections::new(outcome);
        let pod = Pod::from(request["object"].clone());
        if request["operation"] == "CREATE" && is(&request["object"], Kind::POD) && is_sound(&pod) {
            let standards = namespace.as_ref().map(Standard::all_of).unwrap_or_default();
            objections.add_standards(Subject::Itself, &standards, &pod, None);
        }
        objections.add(Subject::Itself, self.rules.policies.judge(&PolicyRequest::new(&request, namespace.as_ref())));
    }

    async fn judge_what_it_makes(
        self,
        pool: &Pool,
        creation: Creation<'_>,
        objections: &mut Objections<'_>,
    ) -> Result<()> {
        let Creation { namespace, standards, gets_edits, is_routine } = creation;
        for made in self.manager.made_by(pool, gets_edits).await {
            for Created { kind, object, user } in created::all(pool, &made) {
                let subject = Subject::Made { kind, is_routine };
                let object = self.mutated(object, user.as_ref().unwrap_or(&User::default())).await?;
                if kind == Kind::POD {
                    objections.add_standards(subject, standards, &Pod::from(object.clone()), Some(&made));
                }
                let request = self.request(object, None, user.as_ref());
                objections.add(subject, self.rules.policies.judge(&PolicyRequest::new(&request, namespace)));
            }
        }
        Ok(())
    }

    /// With the edits of the Admissions.
    async fn mutated(self, object: Value, user: &User) -> Result<Value> {
        if self.admissions.all().is_empty() {
            return Ok(object);
        }
        let object = sent::for_admissions(self.manager, object);
        let mut review = replay::review(object, None, user, &self.manager.chain.workloads);
        let handle = self.manager.handle();
        call_admissions(self.admissions, handle, Phase::Mutate, &mut review, &mut Outcome::default()).await?;
        Ok(review["request"]["object"].take())
    }

    fn request(self, object: Value, old: Option<&Value>, user: Option<&User>) -> Value {
        if !self.rules.policies.has_bindings() {
            return Value::Null;
        }
        let complete = |object| self.rules.complete(self.manager, object);
        let plural = self.rules.definitions.plural_of(&object);
        let known = user.cloned().unwrap_or_default();
        let mut review =
            replay::review(complete(object), old.cloned().map(complete), &known, &self.manager.chain.workloads);
        let mut request = review["request"].take();
        if let Some(plural) = plural {
            request["resource"]["resource"] = plural.into();
        }
        if user.is_none() {
            request["userInfo"] = Value::Null;
        }
        request
    }

    /// The plugins judge every file. But a cluster's policies see their edits only where the webhooks are called.
    fn gets_edits(self, object: &Value, namespace: Option<&Value>) -> bool {
        let is_global =
            self.manager.chain.workloads.families().filter(|family| family.scope == Scope::All).any(|family| {
                self.workload_of(object).is_some_and(|workload| workload.layout.family == family.name)
                    || family.pod_label.is_some_and(|key| object["metadata"]["labels"][key].is_string())
            });
        let is_enforced = |namespace: &Value| {
            Enforcement::of(&serde_json::from_value(namespace["metadata"]["labels"].clone()).unwrap_or_default())
                == Some(Enforcement::Enforce)
        };
        let is_excluded = excluded_namespaces(self.admissions.home()).contains(&text(&object["metadata"]["namespace"]));
        !is_excluded && (is_global || namespace.is_some_and(is_enforced))
    }

    fn namespace(self, name: &str) -> Option<Value> {
        self.manager.handle().cache().get(Kind::NAMESPACE, "", name)?.parse().ok()
    }

    fn workload_of(&self, object: &Value) -> Option<&WorkloadKind> {
        self.manager.chain.workloads.by_type(text(&object["apiVersion"]), text(&object["kind"]))
    }
}

/// Where a workload's pods are made.
#[derive(Clone, Copy)]
struct Creation<'a> {
    namespace: Option<&'a Value>,
    standards: &'a [Standard],
    gets_edits: bool,
    is_routine: bool,
}

fn is_routine(workload: &WorkloadKind, pool: &Pool, old: Option<&Value>) -> bool {
    old.is_some_and(|old| workload.is_routine(pool, &workload.pool(Object::new(old.clone()))))
}

/// Pod Security passes over any other update of a pod.
fn has_new_images(pod: &Pod, old: &Value) -> bool {
    !pod.containers().map(|own| own.image()).eq(Pod::from(old.clone()).containers().map(|own| own.image()))
}
