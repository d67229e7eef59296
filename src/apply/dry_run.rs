//! Answers `preflight` with the Admissions among the files. `rules` has the other policies, which need no plugin.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{omitted::drop_unset, wire};
use crate::{
    cluster::NAME,
    framework::{Cause, DryRunReply, DryRunner, Handle, Phase},
    jsonnet::Admissions,
    objects::Kind,
    replay,
    replay::{Outcome, call_admissions},
    workloads::Workloads,
};

pub(super) struct AdmissionsOnly {
    pub admissions: Arc<Admissions>,
    pub handle: Handle,
    pub workloads: Workloads,
}

#[async_trait]
impl DryRunner for AdmissionsOnly {
    async fn dry_run(&self, kind: Kind, _: &str, object: Vec<u8>) -> Result<DryRunReply, Cause> {
        let mut object: Value = serde_json::from_slice(&object)?;
        drop_unset(&mut object);
        if kind == Kind::POD {
            wire::fill_pod(&mut object);
            wire::write_quantities(&mut object);
        }
        let account = format!("system:serviceaccount:{}:{NAME}", self.admissions.home());
        let mut review = replay::review(object, None, &replay::requester(Some(&account), &[]), &self.workloads);
        review["request"]["dryRun"] = true.into();

        let mut outcome = Outcome::default();
        for phase in [Phase::Mutate, Phase::Validate] {
            call_admissions(&self.admissions, &self.handle, phase, &mut review, &mut outcome).await?;
        }
        let (code, body) = match outcome.denial {
            Some(denial) => (denial.reason.code(), json!({"message": denial.message})),
            None => (201, review["request"]["object"].take()),
        };
        Ok(DryRunReply { code, body: body.to_string(), warnings: outcome.warnings })
    }
}
