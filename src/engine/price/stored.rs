//! Prices a pool that is in the cluster, whatever today's plugins make of it and whatever limits it is past.

use super::{defaulting, surcharge};
use crate::{
    crds::policy::Mode,
    engine::{
        chain::{
            Chain,
            pass::{Change, Pass},
        },
        report::Report,
    },
    framework::{Call, Phase, PricedPod, Purpose},
    json::{JsonBuf, Path},
    objects::{ContainerKind, Pod, Pool, limits},
    resources::PodCost,
    review::Reason,
};

/// What one replica costs.
#[derive(Default)]
pub(crate) struct Price {
    /// For each pod set, how many pods it has, and what each costs.
    pub sets: Vec<(u32, PodCost)>,
    /// One of its pods, or of one with too many containers its last part.
    pub pod: Option<Pod>,
    /// Why the cost may be too low.
    pub failure: Option<String>,
}

pub(crate) async fn price(chain: &Chain, call: &Call, pool: &Pool) -> Price {
    let mut price = Price::default();
    for planned in chain.workloads.of(pool).pods(pool, &call.namespace) {
        let Some(count) = planned.origin.count else { continue };
        let mut cost = surcharge::recorded(chain, pool);
        for part in parts(&planned.pod) {
            let (priced, failure) = replica(chain, call, pool, part).await;
            let others = std::mem::replace(&mut cost, priced.cost);
            cost.add(&others);
            price.pod = Some(priced.pod);
            price.failure = price.failure.or(failure);
        }
        price.sets.push((count, cost));
    }
    price
}

/// If a step fails, the pod lacks only what that step would have added, and the text says which it was.
pub(crate) async fn replica(chain: &Chain, call: &Call, pool: &Pool, mut pod: Pod) -> (PricedPod, Option<String>) {
    let call = &Call { purpose: Purpose::Price, ..call.as_operator() };
    let pass = Pass { pool: Some(pool), ..Pass::new(call, Phase::Mutate, Change::Create) };
    defaulting::before_webhooks(&chain.handle, &call.namespace, &mut pod);
    let given = pod.clone();
    let mut report = Report::default();
    if let Err(refusal) = chain.converge(&pass, &mut pod, &mut report).await {
        report.record(&refusal, Mode::Audit);
        pod = given;
    }
    let defaulted = defaulting::after_webhooks(&chain.handle, &call.namespace, &mut pod).await;
    let failure = match report.objections.iter().find(|objection| objection.reason == Reason::InternalError) {
        Some(objection) => Some(format!("the plugin {} failed", objection.plugin)),
        None => defaulted.err().map(|error| error.to_string()),
    };
    (PricedPod::of(pod), failure)
}

/// A pod with too many containers to edit at once, as several pods that share them out. Together they cost
/// no less than it does.
fn parts(pod: &Pod) -> impl Iterator<Item = Pod> + Send {
    let spec = pod.spec_view();
    let longest = ContainerKind::ALL.map(|kind| spec.get(kind.field()).len()).into_iter().max().unwrap_or(0);
    (0..longest.max(1)).step_by(limits::MAX_CONTAINERS).map(move |first| {
        let mut part = pod.clone();
        for list in ContainerKind::ALL.map(ContainerKind::field) {
            let containers = spec.get(list);
            if longest > limits::MAX_CONTAINERS && containers.is_list() {
                let own =
                    (first..containers.len()).take(limits::MAX_CONTAINERS).map(|index| containers.item(index).to_buf());
                part.set_json(Path::from("spec").key(list), JsonBuf::list(own));
            }
        }
        part.take_edits();
        part
    })
}
