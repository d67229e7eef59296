//! A ValidatingAdmissionPolicy: its expressions, and what they make of one request and one param.

use serde::Deserialize;
use serde_json::Value;

use super::{decision::Cause, matching::MatchResources};
use crate::{
    crds::policy::FailurePolicy,
    expression::{Expression, Failure, Inputs, Scalar, Scope},
    json::Path,
};

const INPUTS: [&str; 6] = ["object", "oldObject", "request", "request.userInfo", "namespaceObject", "authorizer"];
/// A longer result of `messageExpression` is not used.
const MAX_MESSAGE: usize = 5 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Spec {
    param_kind: Option<ParamKind>,
    match_constraints: MatchResources,
    #[serde(default)]
    failure_policy: FailurePolicy,
    #[serde(default)]
    match_conditions: Vec<Named>,
    #[serde(default)]
    variables: Vec<Named>,
    #[serde(default)]
    validations: Vec<ValidationSpec>,
    #[serde(default)]
    audit_annotations: Vec<AuditAnnotation>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ParamKind {
    pub api_version: String,
    pub kind: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
    expression: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ValidationSpec {
    expression: String,
    #[serde(default)]
    message: String,
    message_expression: Option<String>,
    reason: Option<StatusReason>,
}

#[derive(Deserialize)]
enum StatusReason {
    Unauthorized,
    Forbidden,
    Invalid,
    RequestEntityTooLarge,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct AuditAnnotation {
    #[serde(rename = "key")]
    _key: String,
    value_expression: String,
}

pub(super) struct Policy {
    pub param_kind: Option<ParamKind>,
    pub constraints: MatchResources,
    pub failure_policy: FailurePolicy,
    conditions: Vec<Expression>,
    /// Each with the name by which it is read.
    variables: Vec<(String, Expression)>,
    validations: Vec<Validation>,
    annotations: Vec<Expression>,
}

struct Validation {
    expression: Expression,
    message: String,
    message_expression: Option<Expression>,
    cause: Cause,
}

/// What is said against a request.
pub(super) struct Objection {
    pub cause: Cause,
    pub message: String,
    /// A failed audit annotation refuses the request even under a binding that only warns.
    pub always_denies: bool,
}

impl Spec {
    /// The path of a fault starts at the spec.
    pub fn compile(self) -> Result<Policy, (Path, String)> {
        if self.match_constraints.resource_rules.is_empty() {
            return Err(("matchConstraints.resourceRules".into(), "is required".into()));
        }
        if self.validations.is_empty() && self.audit_annotations.is_empty() {
            return Err(("validations".into(), "is required, unless there are auditAnnotations".into()));
        }
        let names: Vec<_> = self.variables.iter().map(|variable| format!("variables.{}", variable.name)).collect();
        let inputs = INPUTS.into_iter().chain(self.param_kind.as_ref().map(|_| "params"));
        let declared: Vec<_> = inputs.chain(names.iter().map(String::as_str)).collect();
        // It may read the first `variables` of them.
        let compile = |source: &str, variables: usize, (list, index, field): (&'static str, usize, &'static str)| {
            let declared = &declared[..declared.len() - names.len() + variables];
            Expression::compile(source, declared).map_err(|fault| (Path::from(list).index(index).key(field), fault))
        };

        let mut policy = Policy {
            param_kind: self.param_kind,
            constraints: self.match_constraints,
            failure_policy: self.failure_policy,
            conditions: Vec::new(),
            variables: Vec::new(),
            validations: Vec::new(),
            annotations: Vec::new(),
        };
        for (index, own) in self.match_conditions.iter().enumerate() {
            policy.conditions.push(compile(&own.expression, 0, ("matchConditions", index, "expression"))?);
        }
        for (index, own) in self.variables.iter().enumerate() {
            let expression = compile(&own.expression, index, ("variables", index, "expression"))?;
            policy.variables.push((names[index].clone(), expression));
        }
        for (index, own) in self.validations.into_iter().enumerate() {
            let compile = |source: &str, field| compile(source, names.len(), ("validations", index, field));
            let message_expression = own.message_expression.filter(|source| !source.is_empty());
            policy.validations.push(Validation {
                expression: compile(&own.expression, "expression")?,
                message: own.message,
                message_expression: message_expression
                    .map(|source| compile(&source, "messageExpression"))
                    .transpose()?,
                cause: match own.reason {
                    Some(StatusReason::Forbidden | StatusReason::Unauthorized) => Cause::Forbidden,
                    Some(StatusReason::Invalid | StatusReason::RequestEntityTooLarge) | None => Cause::Invalid,
                },
            });
        }
        for (index, own) in self.audit_annotations.iter().enumerate() {
            let place = ("auditAnnotations", index, "valueExpression");
            policy.annotations.push(compile(&own.value_expression, names.len(), place)?);
        }
        Ok(policy)
    }
}

impl Policy {
    pub fn reads(&self, input: &str) -> bool {
        let variables = self.variables.iter().map(|(_, expression)| expression);
        let validations = self.validations.iter().map(|validation| &validation.expression);
        self.conditions.iter().chain(variables).chain(validations).any(|expression| expression.reads(input))
    }

    pub fn evaluate(&self, request: &Inputs, params: &Inputs) -> Vec<Objection> {
        let mut objections = match self.matches(request, params) {
            Ok(false) => Vec::new(),
            Ok(true) => self.validate(request, params),
            // If nothing is wrong with the request, it does not matter whether the policy is for it.
            Err(Failure::Unknown(_)) if self.validate(request, params).iter().all(|own| self.ignores(own)) => {
                Vec::new()
            }
            Err(failure) => vec![failure.into()],
        };
        objections.retain(|objection| !self.ignores(objection));
        objections
    }

    fn ignores(&self, objection: &Objection) -> bool {
        objection.cause == Cause::Error && self.failure_policy == FailurePolicy::Ignore
    }

    /// One false condition is enough, whatever becomes of the others.
    fn matches(&self, request: &Inputs, params: &Inputs) -> Result<bool, Failure> {
        if self.conditions.is_empty() {
            return Ok(true);
        }
        let no_namespace = Inputs::default().with("namespaceObject", &Value::Null);
        let results: Vec<_> = Scope::over(&[request, params, &no_namespace], |scope| {
            self.conditions.iter().map(|condition| evaluate(scope, condition)).collect()
        });
        if results.contains(&Ok(Scalar::Bool(false))) {
            return Ok(false);
        }
        let (unknown, errors): (Vec<_>, Vec<_>) =
            results.into_iter().filter_map(Result::err).partition(|failure| matches!(failure, Failure::Unknown(_)));
        match (errors.as_slice(), unknown.first()) {
            ([], None) => Ok(true),
            ([], Some(failure)) | ([failure], _) => Err(failure.clone()),
            _ => {
                let errors: Vec<_> = errors.iter().map(Failure::to_string).collect();
                Err(Failure::Error(format!("[{}]", errors.join(", "))))
            }
        }
    }

    fn validate(&self, request: &Inputs, params: &Inputs) -> Vec<Objection> {
        Scope::over(&[request, params], |scope| {
            for (name, expression) in &self.variables {
                let own = name.trim_start_matches("variables.");
                scope.define(name, expression, |error| {
                    format!("composited variable {own:?} fails to evaluate: {error}")
                });
            }
            let refusals = self.validations.iter().filter_map(|validation| validation.objection(scope));
            // An annotation only goes to the audit log, so it is no loss if its value is unknown.
            let errors = self.annotations.iter().filter_map(|annotation| match evaluate(scope, annotation) {
                Err(error @ Failure::Error(_)) => Some(Objection { always_denies: true, ..error.into() }),
                _ => None,
            });
            refusals.chain(errors).collect()
        })
    }
}

impl Validation {
    fn objection(&self, scope: &Scope<'_>) -> Option<Objection> {
        match evaluate(scope, &self.expression) {
            Ok(Scalar::Bool(true)) => None,
            Ok(_) => Some(Objection { cause: self.cause, message: self.message(scope), always_denies: false }),
            Err(failure) => Some(failure.into()),
        }
    }

    fn message(&self, scope: &Scope<'_>) -> String {
        let is_usable = |text: &str| !text.is_empty() && text.len() <= MAX_MESSAGE && !text.contains('\n');
        match self.message_expression.as_ref().map(|expression| scope.evaluate(expression)) {
            Some(Ok(Scalar::Text(text))) if is_usable(text.trim()) => text.trim().to_owned(),
            _ if !self.message.trim().is_empty() => self.message.trim().to_owned(),
            _ => format!("failed expression: {}", self.expression.source().trim()),
        }
    }
}

impl From<Failure> for Objection {
    fn from(failure: Failure) -> Self {
        let (cause, message) = match failure {
            Failure::Error(message) => (Cause::Error, message),
            Failure::Unknown(why) => (Cause::Unknown, why),
        };
        Self { cause, message, always_denies: false }
    }
}

fn evaluate(scope: &Scope<'_>, expression: &Expression) -> Result<Scalar, Failure> {
    scope.evaluate(expression).map_err(|failure| match failure {
        Failure::Error(error) => {
            Failure::Error(format!("expression '{}' resulted in error: {error}", expression.source()))
        }
        unknown => unknown,
    })
}
