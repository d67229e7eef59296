//! Reviews of pools and of their Scale.

use std::sync::Arc;

use serde_json::json;

use super::{objects, objects::Objects};
use crate::{
    crds::policy::Mode,
    framework::{
        chain::Pass,
        context::Call,
        error::Error,
        handle::LedgerError,
        manager::Manager,
        plugin::{Hook, Phase},
        probe::{check_types, floor},
        verdict::{Refusal, Report},
    },
    json,
    json::{Edit, Object},
    objects::{FIT_ANNOTATION, Kind, Pool, Stored, limits, quota::Claim, shape},
    review::{Operation, Parsed, Request, Review},
};

impl Manager {
    pub(super) async fn judge_pool(
        &self,
        mut call: Call,
        phase: Phase,
        review: &Review<'_, Parsed>,
        request: &Request<'_, Parsed>,
        notes: &mut Report,
    ) -> Result<Vec<Edit>, Refusal> {
        if request.operation == Operation::Delete {
            if let Some(Ok(deleted)) = request.old_object.as_ref().or(request.object.as_ref()) {
                let mut pool = Pool::from(Object::of(deleted.clone()));
                objects::settle_namespace(&mut call, &pool);
                self.run(&Pass::new(&call, phase, Hook::DeletePool, None), &mut pool, notes).await?;
            }
            return Ok(Vec::new());
        }
        let Some(Objects { new: mut pool, old }) = objects::read(review, request, shape::POOL, &mut call)? else {
            return Ok(Vec::new());
        };
        self.admit_pool(&call, phase, &mut pool, old.as_ref(), notes).await?;
        Ok(pool.take_edits())
    }

    /// A Scale has no template and no labels, so it is judged as an update of its parent.
    pub(super) async fn judge_scale(
        &self,
        mut call: Call,
        phase: Phase,
        review: &Review<'_, Parsed>,
        request: &Request<'_, Parsed>,
        notes: &mut Report,
    ) -> Result<Vec<Edit>, Refusal> {
        let Some(Objects::<Pool> { new: mut scale, old: Some(old_scale) }) =
            objects::read(review, request, shape::POOL, &mut call)?
        else {
            return Ok(Vec::new());
        };
        let rises = scale.replicas() > old_scale.replicas();
        let name = Some(request.name.as_str()).filter(|name| !name.is_empty()).or(scale.name()).unwrap_or_default();
        let parent = match self.parent(&call, name, &old_scale).await {
            Ok(parent) => parent,
            Err(error) if rises => return Err(Refusal::own(error)),
            Err(_) => return Ok(Vec::new()),
        };
        if rises {
            check_types(&parent)?;
        }
        let (mut pool, old) = (parent.with_replicas(scale.replicas()), parent.with_replicas(old_scale.replicas()));
        self.admit_pool(&call, phase, &mut pool, Some(&old), notes).await?;
        if pool.replicas() != scale.replicas() {
            scale.set("spec.replicas", pool.replicas());
        }
        Ok(scale.take_edits())
    }

    /// A pool that is not cached may be of any size.
    pub(super) fn is_costly_to_scale(&self, request: &Request<'_, Parsed>) -> bool {
        const WORTH_A_LOOK: usize = 64 << 10;
        let Some(Ok(old_scale)) = &request.old_object else { return false };
        let version = old_scale.view().get("metadata").get("resourceVersion").text();
        let Some(parent) = self.cached_parent(&request.namespace, &request.name, version) else { return true };
        parent.text().len() > WORTH_A_LOOK || json::parse(parent.text()).is_ok_and(|pool| limits::is_costly(&pool))
    }

    /// The cached parent serves only if it is the very version being scaled.
    fn cached_parent(&self, namespace: &str, name: &str, version: &str) -> Option<Arc<Stored>> {
        self.handle.cache().get(Kind::POOL, namespace, name).filter(|cached| cached.version().to_string() == version)
    }

    async fn parent(&self, call: &Call, name: &str, scale: &Object) -> Result<Pool, Error> {
        let version = scale.meta("resourceVersion");
        let stored = match self.cached_parent(&call.namespace, name, version) {
            Some(cached) => Some(cached),
            None => self.handle.fetch(Kind::POOL, &call.namespace, name).await?,
        };
        let mut parent = match stored {
            Some(stored) => Pool::from(objects::within_limits(Some(&json::parse(stored.text())))?),
            None => {
                Pool::from(json!({"metadata": {"name": name, "namespace": call.namespace, "uid": scale.meta("uid")}}))
            }
        };
        parent.set("metadata.resourceVersion", version);
        Ok(parent)
    }

    async fn admit_pool(
        &self,
        call: &Call,
        phase: Phase,
        pool: &mut Pool,
        old: Option<&Pool>,
        notes: &mut Report,
    ) -> Result<(), Refusal> {
        let mut result = match phase {
            Phase::Mutate => self.mutate_pool(call, pool, old, notes).await,
            Phase::Validate => self.validate_pool(call, pool, old, notes).await,
        };
        let is_short = result.as_ref().map_or_else(Refusal::is_shortage, |()| notes.shortage.is_some());
        if is_short && let Some(hint) = self.room_elsewhere(call, pool).await {
            match (&mut result, notes.shortage) {
                (Err(refusal), _) => refusal.error = Error::insufficient_resources(format!("{}{hint}", refusal.error)),
                (Ok(()), Some(warning)) => notes.warnings[warning].push_str(&hint),
                (Ok(()), None) => {}
            }
        }
        result
    }

    async fn mutate_pool(
        &self,
        call: &Call,
        pool: &mut Pool,
        old: Option<&Pool>,
        notes: &mut Report,
    ) -> Result<(), Refusal> {
        let needs_room = !is_routine(pool, old) && !call.existing;
        if let Err(first) = self.edit_pool(call, pool, old, needs_room, notes).await {
            return self
                .search(call, pool, old, None, floor(pool, old), first)
                .await
                .verdict(pool.replicas())
                .map_or(Ok(()), Err);
        }
        self.fit(call, pool, old, notes).await;
        Ok(())
    }

    async fn validate_pool(
        &self,
        call: &Call,
        pool: &mut Pool,
        old: Option<&Pool>,
        notes: &mut Report,
    ) -> Result<(), Refusal> {
        if is_routine(pool, old) {
            return self.try_pool(call, pool, old, None, notes).await;
        }
        let (asked, floor) = (pool.replicas(), floor(pool, old));
        let sizing = self.size(call, pool, old, notes).await;
        let sizing =
            sizing.map_err(|refusal| if refusal.is_shortage() { refusal.fitting(floor, asked) } else { refusal })?;
        if let Err(first) = self.try_pool(call, pool, old, Some(&sizing), notes).await {
            return self.search(call, pool, old, Some(&sizing), floor, first).await.verdict(asked).map_or(Ok(()), Err);
        }
        match notes.claim.take() {
            Some((plugin, claim)) if !call.dry_run => self.reserve(call, plugin, claim, notes).await,
            _ => Ok(()),
        }
    }

    /// The last step, so that a pool which any plugin refuses is never charged.
    async fn reserve(
        &self,
        call: &Call,
        plugin: &'static str,
        claim: Claim,
        notes: &mut Report,
    ) -> Result<(), Refusal> {
        let Some(backend) = self.handle.backend() else { return Ok(()) };
        let asked = claim.new.replicas;
        let refusal = |error| Refusal { plugin, error, cap: None };
        match backend.reserve(claim, call.deadline).await {
            Ok(()) => Ok(()),
            Err(LedgerError::Full(row)) => {
                Err(refusal(Error::insufficient_resources(row.to_string())).fitting(row.fit, asked))
            }
            Err(LedgerError::Unavailable(error)) => self.settle(refusal(error), Mode::Enforce, notes),
        }
    }

    /// Cuts a pool that asks for it down to what fits. If no more fit, `/validate` refuses it.
    async fn fit(&self, call: &Call, pool: &mut Pool, old: Option<&Pool>, notes: &mut Report) {
        let (asked, had) = (pool.replicas(), old.map_or(0, Pool::replicas));
        // A controller would put its own count back, and the two would fight.
        if pool.annotation(FIT_ANNOTATION) != Some("true") || pool.has_controller() || asked <= had || call.existing {
            return;
        }
        let mut probe = self.probe_change(call, pool, old).await;
        if let Some(refusal) = probe.verdict(asked).filter(|refusal| refusal.is_shortage() && probe.accepted > had) {
            pool.set("spec.replicas", probe.accepted);
            notes.edited.push("fit");
            let hint = self.room_elsewhere(call, &pool.with_replicas(asked)).await.unwrap_or_default();
            notes.warn(format!(
                "spec.replicas was lowered to {}, as {FIT_ANNOTATION} asks. {refusal}{hint}",
                probe.accepted
            ));
        }
    }

    async fn room_elsewhere(&self, call: &Call, pool: &Pool) -> Option<String> {
        let mut room = self.handle.elsewhere().get()?.room(call, pool).await;
        room.retain(|(_, fit)| *fit > 0);
        room.sort_by_key(|(_, fit)| std::cmp::Reverse(*fit));
        let places: Vec<_> = room.iter().take(5).map(|(cluster, fit)| format!("{cluster} ({fit} replicas)")).collect();
        (!places.is_empty()).then(|| format!(". There is room in other clusters: {}", places.join(", ")))
    }
}

/// An update that adds no replica and changes no pod: a finalizer, an annotation, a scale-down.
fn is_routine(pool: &Pool, old: Option<&Pool>) -> bool {
    old.is_some_and(|old| pool.replicas() <= old.replicas() && pool.same_pods_as(old))
}
