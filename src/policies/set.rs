//! The policies, bindings and params that are in force.

use std::collections::{BTreeMap, HashMap};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    binding::{Binding, Params},
    decision::{Cause, Decision, Judgement},
    matching::Match,
    policy::{Objection, ParamKind, Policy, Spec},
    request::PolicyRequest,
};
use crate::{
    crds::policy::{FailurePolicy, Mode},
    expression::Inputs,
    json::{Path, text},
    objects::group_of,
};

pub(crate) const GROUP: &str = "admissionregistration.k8s.io";
pub(crate) const POLICY: &str = "ValidatingAdmissionPolicy";
pub(crate) const BINDING: &str = "ValidatingAdmissionPolicyBinding";

const CONVERTED: &str = "it is for another version of this kind, to which only a cluster can convert it";

#[derive(Default)]
pub(crate) struct Policies {
    policies: BTreeMap<String, Policy>,
    bindings: BTreeMap<String, Binding>,
    params: HashMap<ParamKind, Params>,
}

/// In any version, since all that have been served have the same fields.
pub(crate) fn is_of_kind(object: &Value, kind: &str) -> bool {
    object["kind"] == kind && group_of(text(&object["apiVersion"])) == GROUP
}

impl Policies {
    /// Takes in a policy or a binding, or says what the API server would refuse it for. It passes over all else.
    pub fn insert(&mut self, object: &Value) -> Result<(), (Path, String)> {
        let name = text(&object["metadata"]["name"]).to_owned();
        let in_spec = |(path, fault): (Path, String)| (Path::from("spec").join(path), fault);
        if is_of_kind(object, POLICY) {
            let policy = parse::<Spec>(&object["spec"]).and_then(Spec::compile).map_err(in_spec)?;
            policy.param_kind.iter().for_each(|kind| _ = self.params.entry(kind.clone()).or_default());
            self.policies.insert(name, policy);
        } else if is_of_kind(object, BINDING) {
            let binding = parse::<Binding>(&object["spec"]).map_err(in_spec)?;
            binding.check().map_err(in_spec)?;
            self.bindings.insert(name, binding);
        }
        Ok(())
    }

    /// Whether a policy that is known by now takes params of this object's kind.
    pub fn is_param(&self, object: &Value) -> bool {
        self.params.contains_key(&kind_of(object))
    }

    pub fn insert_param(&mut self, object: &Value) {
        let key = ["namespace", "name"].map(|field| text(&object["metadata"][field]).to_owned());
        self.params.entry(kind_of(object)).or_default().insert(key.into(), object);
    }

    /// Why a policy or a binding has no effect.
    pub fn warning(&self, object: &Value) -> Option<&'static str> {
        let is_bound = || self.bindings.values().any(|binding| object["metadata"]["name"] == binding.policy_name);
        if is_of_kind(object, POLICY) && !is_bound() {
            Some("no binding of it is among the files, so it was not applied")
        } else if is_of_kind(object, BINDING) && !self.policies.contains_key(text(&object["spec"]["policyName"])) {
            Some("its policy is not among the files, so it was not applied")
        } else {
            is_of_kind(object, "MutatingAdmissionPolicy")
                .then_some("it was not applied, so objects were judged without its edits")
        }
    }

    pub fn has_bindings(&self) -> bool {
        !self.bindings.is_empty()
    }

    pub fn judge(&self, request: &PolicyRequest<'_>) -> Judgement {
        let mut judgement = Judgement::default();
        // No policy can lock a cluster's admin out of the policies.
        if request.resource("group") == GROUP && request.resource("resource").contains("admissionpolic") {
            return judgement;
        }
        for (name, binding) in &self.bindings {
            if let Some(policy) = self.policies.get(&binding.policy_name) {
                self.apply(policy, (name, binding), request, &mut judgement);
            }
        }
        judgement
    }

    fn apply(
        &self,
        policy: &Policy,
        (name, binding): (&str, &Binding),
        request: &PolicyRequest<'_>,
        judgement: &mut Judgement,
    ) {
        let coverage = policy.constraints.covers(request);
        let both = [&policy.constraints, &binding.match_resources];
        judgement.is_judged |= coverage != Match::No;
        if coverage.min(binding.match_resources.covers(request)) == Match::No
            || !both.iter().all(|own| own.selects_object(request))
        {
            return;
        }
        if request.lacks_namespace()
            && (both.iter().any(|own| own.reads_namespace_labels()) || policy.reads("namespaceObject"))
        {
            let namespace = request.field("namespace");
            let warning =
                format!("the Namespace {namespace} is not among the files, so policies see none of its labels");
            judgement.warnings.push(warning);
        }
        if !both.iter().all(|own| own.selects_namespace(request)) {
            return;
        }
        let objections = match coverage {
            Match::Yes => self.evaluate(policy, (name, binding), request, &mut judgement.warnings),
            _ => vec![Objection { cause: Cause::Unknown, message: CONVERTED.into(), always_denies: false }],
        };
        judgement.decisions.extend(objections.into_iter().map(|Objection { cause, message, always_denies }| {
            Decision {
                policy: binding.policy_name.clone(),
                binding: name.to_owned(),
                mode: if always_denies { Mode::Enforce } else { binding.mode() },
                cause,
                message,
            }
        }));
    }

    /// Once for each of the binding's params.
    fn evaluate(
        &self,
        policy: &Policy,
        (name, binding): (&str, &Binding),
        request: &PolicyRequest<'_>,
        warnings: &mut Vec<String>,
    ) -> Vec<Objection> {
        let of_kind = policy.param_kind.as_ref().and_then(|kind| self.params.get_key_value(kind));
        let chosen = of_kind.and_then(|(kind, params)| {
            let chosen = binding.choose(params, request.field("namespace"))?;
            if !chosen.as_ref().is_ok_and(|chosen| !chosen.is_empty()) {
                let advice =
                    if kind.api_version.contains('.') { "; if that kind has no namespaces, add its CRD" } else { "" };
                warnings.push(format!("the binding '{name}' finds no {} among the files{advice}", kind.kind));
            }
            Some(chosen)
        });
        match chosen {
            None => policy.evaluate(request.inputs(), &Inputs::default().with("params", &Value::Null)),
            Some(Ok(chosen)) => chosen.iter().flat_map(|params| policy.evaluate(request.inputs(), params)).collect(),
            Some(Err(_)) if policy.failure_policy == FailurePolicy::Ignore => Vec::new(),
            Some(Err(fault)) => {
                let message = format!("failed to configure binding: {fault}");
                vec![Objection { cause: Cause::Error, message, always_denies: true }]
            }
        }
    }
}

fn kind_of(object: &Value) -> ParamKind {
    ParamKind { api_version: text(&object["apiVersion"]).into(), kind: text(&object["kind"]).into() }
}

fn parse<T: DeserializeOwned>(spec: &Value) -> Result<T, (Path, String)> {
    serde_path_to_error::deserialize(spec).map_err(|error| (Path::of_error(&error), error.inner().to_string()))
}
