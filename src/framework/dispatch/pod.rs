//! Reviews of pods and of their subresources.

use super::{objects, objects::Objects};
use crate::{
    crds::policy::Mode,
    framework::{
        chain::Pass,
        context::Call,
        error::Error,
        manager::Manager,
        plugin::{Hook, Phase},
        verdict::{Refusal, Report},
        violation::Violation,
    },
    json::{Edit, Path},
    objects::{Kind, POOL_LABEL, Pod, Pool, shape},
    review::{Operation, Parsed, Request, Review},
};

impl Manager {
    pub(super) async fn judge_pod(
        &self,
        mut call: Call,
        phase: Phase,
        review: &Review<'_, Parsed>,
        request: &Request<'_, Parsed>,
        notes: &mut Report,
    ) -> Result<Vec<Edit>, Refusal> {
        let hook = match request.operation {
            Operation::Create => Hook::CreatePod,
            Operation::Update => Hook::UpdatePod,
            Operation::Delete | Operation::Connect => return Ok(Vec::new()),
        };
        if hook == Hook::CreatePod && !self.hooks.has(phase, hook) {
            return Ok(Vec::new());
        }
        let Some(Objects::<Pod> { new: mut pod, old }) = objects::read(review, request, shape::POD, &mut call)? else {
            return Ok(Vec::new());
        };
        let (label, old_label) = (pod.label(POOL_LABEL), old.as_ref().and_then(|old| old.label(POOL_LABEL)));
        if let Some(pool) = old_label.filter(|_| phase == Phase::Validate && label != old_label) {
            let message = format!("must stay {pool:?}: a pod cannot leave its pool; delete the pod instead");
            Error::violations([Violation::new("pool-label", Path::from("metadata.labels").key(POOL_LABEL), message)])
                .map_err(Refusal::own)?;
        }
        if !self.hooks.has(phase, hook) && label == old_label {
            return Ok(Vec::new());
        }

        // A pod that joins a pool was out of scope until now, so its past excuses nothing.
        let inherits = label == old_label;
        let pool = match self.pool_of(&call, label).await {
            Ok(pool) => pool,
            Err(error) => self.settle(Refusal::own(error), Mode::Enforce, notes).map(|()| None)?,
        };
        let pass = Pass { inherits, pool: pool.as_ref(), ..Pass::new(&call, phase, hook, old.as_ref()) };
        self.converge(&pass, &mut pod, notes).await?;
        if phase == Phase::Validate && old.is_some() && !inherits {
            self.run(&Pass { hook: Hook::CreatePod, old: None, ..pass }, &mut pod, notes).await?;
        }
        Ok(pod.take_edits())
    }

    async fn pool_of(&self, call: &Call, label: Option<&str>) -> Result<Option<Pool>, Error> {
        let Some(name) = label else { return Ok(None) };
        let stored = self.handle.stored(Kind::POOL, &call.namespace, name).await?;
        Ok(stored.map(|stored| stored.pool()))
    }
}
