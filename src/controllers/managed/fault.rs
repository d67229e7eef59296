//! Why a ManagedResource is not ready.

/// The type of a failure, as `status.status` gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultType {
    ServiceAccount,
    /// Transient: it brings no event and no error in the log.
    WaitingForCacheSync,
    DependencyConfiguration,
    ControllerInstantiation,
    Template,
    TemplateReturn,
    Apply,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}: {message}", kind.as_str())]
pub(crate) struct Fault {
    pub kind: FaultType,
    pub message: String,
}

impl FaultType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ServiceAccount => "ServiceAccountError",
            Self::WaitingForCacheSync => "WaitingForCacheSync",
            Self::DependencyConfiguration => "DependencyConfigurationError",
            Self::ControllerInstantiation => "ControllerInstantiationError",
            Self::Template => "TemplateError",
            Self::TemplateReturn => "TemplateReturnError",
            Self::Apply => "ApplyError",
        }
    }

    pub fn of(self, message: impl ToString) -> Fault {
        Fault { kind: self, message: message.to_string() }
    }
}
