//! What the policies say of one request.

use crate::crds::policy::Mode;

#[derive(Default)]
pub(crate) struct Judgement {
    /// Whether any bound policy is for this resource, whatever its selectors and conditions have made of the object.
    pub is_judged: bool,
    pub decisions: Vec<Decision>,
    /// What had to be assumed.
    pub warnings: Vec<String>,
}

pub(crate) struct Decision {
    pub policy: String,
    pub binding: String,
    pub mode: Mode,
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Invalid,
    Forbidden,
    /// An expression has failed, or the binding cannot be used.
    Error,
    Unknown,
}

impl Decision {
    /// In the API server's words, where it would have any.
    pub fn text(&self) -> String {
        let Self { policy, binding, message, .. } = self;
        let source = format!("ValidatingAdmissionPolicy '{policy}' with binding '{binding}'");
        match (self.cause, self.mode) {
            (Cause::Unknown, _) => format!("cannot tell what {source} would say: {message}"),
            (_, Mode::Enforce) => format!("{source} denied request: {message}"),
            (_, Mode::Warn | Mode::Audit) => format!("Validation failed for {source}: {message}"),
        }
    }
}
