//! ValidatingAdmissionPolicies, evaluated as the API server would. Only commands that read files use this.
//!
//! Invariant: what cannot be known without a cluster is a [`Cause::Unknown`], whatever the `failurePolicy`.

mod binding;
mod decision;
mod matching;
mod policy;
mod request;
mod set;

pub(crate) use decision::{Cause, Judgement};
pub(crate) use request::PolicyRequest;
pub(crate) use set::{BINDING, GROUP, POLICY, Policies, is_of_kind};
