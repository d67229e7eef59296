//! How an object comes to have pods: by itself, or through other objects.

use super::kind::Kind;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// It makes its pods.
    Pods,
    /// It makes its pods, and may itself be made by another workload.
    Child,
    /// It makes a pod for each node.
    Daemon,
    /// It keeps objects of these kinds, which have its pods. One that hangs from a pod names it by `label`.
    Owner { children: &'static [Kind], label: Option<&'static str> },
    /// It makes or adopts one `child`, and asks for nothing after that.
    Claim { child: &'static Kind },
    /// It makes any number of `child`, as time passes.
    Schedule { child: &'static Kind },
    /// Others refer to it for their pods.
    Template,
    /// A controller writes SandboxPools from it.
    Blueprint,
}

impl Role {
    /// Whether the object's own count is not that of its pods, so that a limit has to say how many of those fit.
    pub fn limit_says_how_many_pods_fit(self) -> bool {
        matches!(self, Self::Template | Self::Daemon)
    }

    pub fn children(self) -> &'static [Kind] {
        match self {
            Self::Owner { children, .. } => children,
            Self::Claim { child } | Self::Schedule { child } => std::slice::from_ref(child),
            Self::Pods | Self::Child | Self::Daemon | Self::Template | Self::Blueprint => &[],
        }
    }

    pub fn has_children(self) -> bool {
        !self.children().is_empty()
    }
}
