//! `poolgate.dev/fit`: cuts a pool that asks for it, or that an autoscaler has raised, down to what fits.

use super::{other_clusters, probe, probe::Probe};
use crate::{
    engine::{chain::Chain, report::Report},
    framework::{Call, Purpose},
    objects::Pool,
};

/// On a pool, `"true"` asks for this.
pub(crate) const FIT_ANNOTATION: &str = "poolgate.dev/fit";

/// The controller manager has one account for each controller, or else one for all.
const AUTOSCALERS: [&str; 2] =
    ["system:serviceaccount:kube-system:horizontal-pod-autoscaler", "system:kube-controller-manager"];

/// If none of a new pool fit, or fewer than the pool has or must have, it is left for `/validate` to refuse.
pub(crate) async fn lower_replicas(
    chain: &Chain,
    call: &Call,
    pool: &mut Pool,
    old: Option<&Pool>,
    report: &mut Report,
) {
    let asked = pool.replicas();
    let had = old.map_or(0, Pool::replicas);
    let is_autoscaled = AUTOSCALERS.contains(&&*call.user.username);
    let is_wanted = pool.annotation(FIT_ANNOTATION).map_or(is_autoscaled, |value| value == "true");
    if !is_wanted || asked <= had || call.purpose == Purpose::Audit {
        return;
    }
    let Some(path) = pool.replicas_path().cloned() else { return };
    // A controller would put its own count back, and the two would fight.
    if pool.has_controller() {
        return;
    }
    let Probe { accepted, refusal: Some(refusal), .. } = probe::probe_change(chain, call, pool, old).await else {
        return;
    };
    let floor = pool.layout().count.floor.as_ref().map_or(0, |floor| pool.at(floor).as_count());
    if !refusal.is_shortage() || accepted < had.max(floor) || (accepted == 0 && old.is_none()) {
        return;
    }
    let hint = other_clusters::hint(chain, call, pool).await;
    let refusal = refusal.fitting(accepted, asked);
    pool.set_replicas(accepted);
    if let Some(twin) = pool.layout().count.twin.clone()
        && old.is_some_and(|old| old.at(&twin) != pool.at(&twin))
    {
        pool.set(twin, accepted);
    }
    report.edited.push("fit");
    report.cut = is_autoscaled.then(|| format!("{path} was set to {accepted} in place of {asked}. {refusal}{hint}"));
    report.warn(format!("{path} was lowered to {accepted}, as {FIT_ANNOTATION} asks. {refusal}{hint}"));
}
