//! Each quota's sums as metrics. Only the leader has them, so that they add up.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    metrics::{Amounts, METRICS, Named},
    quota::state::{Quotas, State},
    resources::ResourceList,
    scheduling,
};

/// A burst of changes makes one update.
const PAUSE: Duration = Duration::from_secs(1);

/// The series of one metric. They go with it.
struct Series<const N: usize> {
    family: &'static Amounts<N>,
    values: Values<N>,
}

pub(super) async fn follow(quotas: Arc<Quotas>) {
    let m = &*METRICS;
    let mut of_quotas =
        [&m.quota_limit, &m.quota_used, &m.quota_reserved, &m.quota_running, &m.quota_ceiling].map(Series::of);
    let mut of_namespaces = [&m.quota_namespace_used, &m.quota_namespace_running].map(Series::of);
    let mut changes = quotas.lock().signals.counts.subscribe();
    loop {
        scheduling::blocking(|| {
            let (by_quota, by_namespace) = measure(&quotas.lock());
            of_quotas.iter_mut().zip(by_quota).for_each(|(series, values)| series.replace(values));
            of_namespaces.iter_mut().zip(by_namespace).for_each(|(series, values)| series.replace(values));
        });
        sleep(PAUSE).await;
        let _ = changes.changed().await;
    }
}

type Values<const N: usize> = HashMap<Named<N>, f64>;

fn measure(state: &State) -> ([Values<2>; 5], [Values<3>; 2]) {
    let (mut by_quota, mut by_namespace) = <([Values<2>; 5], [Values<3>; 2])>::default();
    for quota in state.directory.quotas().filter(|quota| quota.fault.is_none()) {
        let name = || ("quota", quota.name.clone());
        let status = &quota.status;
        let lists = [
            &quota.limits,
            &quota.under_keys(&status.used),
            &quota.under_keys(&quota.reserved().booked),
            &status.running,
            &status.ceiling.clone().unwrap_or_default(),
        ];
        for (values, amounts) in by_quota.iter_mut().zip(lists) {
            insert(values, amounts, |resource| [name(), resource]);
        }
        for (namespace, sum) in state.current_count(quota).iter().flat_map(|count| &count.by_namespace) {
            for (values, amounts) in by_namespace.iter_mut().zip([&sum.total.booked, &sum.total.running]) {
                insert(values, amounts, |resource| [name(), ("tenant_namespace", namespace.clone()), resource]);
            }
        }
    }
    (by_quota, by_namespace)
}

fn insert<L: Eq + Hash>(
    values: &mut HashMap<L, f64>,
    amounts: &ResourceList,
    labels: impl Fn((&'static str, String)) -> L,
) {
    values.extend(amounts.iter().map(|(key, amount)| (labels(("resource", key.to_owned())), amount.as_f64())));
}

impl<const N: usize> Series<N> {
    fn of(family: &'static Amounts<N>) -> Self {
        Self { family, values: HashMap::new() }
    }

    fn replace(&mut self, values: Values<N>) {
        for gone in self.values.keys().filter(|labels| !values.contains_key(*labels)) {
            self.family.remove(gone);
        }
        for (labels, value) in &values {
            self.family.get_or_create(labels).set(*value);
        }
        self.values = values;
    }
}

impl<const N: usize> Drop for Series<N> {
    fn drop(&mut self) {
        self.replace(HashMap::new());
    }
}
