//! scitix/Agent-Sandbox. Tenants write a SandboxEnv, from which the operator writes SandboxPools.

mod env;
mod gateway;
mod pool;
mod render;
pub(crate) mod rollout;

use self::{
    env::{Env, Template},
    pool::{IDLE_IMAGE, Operator},
};
use super::{
    family::{Family, Scope},
    kind::WorkloadKind,
};
use crate::objects::{Count, Layout, POOL_LABEL, Role, SANDBOX_POOL, SCITIX};

pub(crate) use pool::pod;

pub(super) fn family() -> Family {
    let blueprint =
        |kind| Layout { role: Role::Blueprint, ..Layout::new(SCITIX, kind, "spec.template", Count::fixed(0)) };
    let env = WorkloadKind::new(blueprint(render::ENV), Env);
    let template = WorkloadKind::new(blueprint(render::TEMPLATE), Template);
    let workloads = vec![
        sandbox_pool(),
        WorkloadKind { is_referable: true, ..env },
        WorkloadKind { is_referable: true, is_namespaced: false, images: vec![IDLE_IMAGE.into()], ..template },
    ];
    Family { scope: Scope::All, pod_label: Some(POOL_LABEL), ..Family::new(SCITIX, workloads) }
}

pub(crate) fn sandbox_pool() -> WorkloadKind {
    WorkloadKind {
        pool_label: Some(POOL_LABEL),
        images: vec![IDLE_IMAGE.into()],
        creator: None,
        ..WorkloadKind::new(SANDBOX_POOL.clone(), Operator)
    }
}
