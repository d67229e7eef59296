//! What uses each quota, as a command has counted it.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{
    inventory::Cost,
    resource::{QuotaSnapshot, Subject},
    state::{Count, Quotas},
};
use crate::{objects::Kind, resources::ResourceList, store::Cache};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QuotaUsage {
    pub name: String,
    /// Every key that it has any limit for.
    #[serde(skip)]
    pub keys: Vec<String>,
    pub hard: ResourceList,
    pub per_namespace: Option<ResourceList>,
    pub per_user: Option<ResourceList>,
    pub used: ResourceList,
    pub running: ResourceList,
    pub namespaces: Vec<Consumer>,
    /// The part of `used` that is in none of those.
    pub used_elsewhere: ResourceList,
    pub workloads: Vec<Consumer>,
    /// In those namespaces.
    pub users: Vec<Consumer>,
}

/// A namespace, a workload or a user.
#[derive(Default, Serialize)]
pub(crate) struct Consumer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub used: ResourceList,
    pub running: ResourceList,
}

/// With a `namespace`, only the quotas that cover it, and only what is in it.
pub(crate) fn usage(cache: &Cache, namespace: Option<&str>) -> Vec<QuotaUsage> {
    each_count(cache, namespace, |quota, count| QuotaUsage::of(quota, count, namespace))
}

/// A line for each limit that is passed, as after an outage or a cut, or that this version's count would pass.
pub(crate) fn excesses(cache: &Cache, namespace: Option<&str>) -> Vec<String> {
    let of_quota = |quota: &QuotaSnapshot, count: &Count| {
        let is_shown = |subject: &Subject| !matches!(subject, Subject::Namespace(own) if namespace.is_some_and(|name| name != &**own));
        let shares = count
            .shares()
            .filter(|(subject, _)| is_shown(subject))
            .map(|(subject, sum)| (subject, sum.total.booked.clone()));
        let mut lines = Vec::new();
        for (subject, used) in
            [(Subject::Quota, total(&quota.status.used, &count.total.booked))].into_iter().chain(shares)
        {
            for (key, hard) in quota.limits_of(&subject).into_iter().flat_map(ResourceList::iter) {
                if used.amount(key) > hard {
                    lines.push(format!(
                        "{} is over its limit, {key}: {} of {hard} used",
                        quota.title(&subject),
                        used.amount(key)
                    ));
                }
            }
        }
        lines
    };
    each_count(cache, namespace, of_quota).concat()
}

fn each_count<T>(cache: &Cache, namespace: Option<&str>, each: impl Fn(&QuotaSnapshot, &Count) -> T) -> Vec<T> {
    let quotas = Quotas::of(cache);
    let mut state = quotas.lock();
    if let Some(name) = namespace {
        state.set_namespace(name, cache.get(Kind::NAMESPACE, "", name).as_deref());
    }
    state.count();
    let covers =
        |quota: &QuotaSnapshot| namespace.is_none_or(|name| state.directory.coverage(&quota.name, name).is_some());
    let shown = state.directory.quotas().filter(|quota| covers(quota));
    shown.filter_map(|quota| Some(each(quota, state.counter.get(&quota.name)?))).collect()
}

/// The status has what a tenant may not read, and the count what an earlier release did not count.
fn total(stored: &ResourceList, counted: &ResourceList) -> ResourceList {
    let mut total = stored.clone();
    total.raise_to(counted);
    total
}

impl QuotaUsage {
    fn of(quota: &QuotaSnapshot, count: &Count, namespace: Option<&str>) -> Self {
        let mut workloads = Vec::new();
        let [mut namespaces, mut users] = <[BTreeMap<&str, Consumer>; 2]>::default();
        let used = quota.under_keys(&total(&quota.status.used, &count.total.booked));
        let mut used_elsewhere = used.clone();
        for (id, (cost, user)) in &count.roots {
            if namespace.is_some_and(|name| name != id.namespace())
                || (cost.booked.is_empty() && cost.running.is_empty())
            {
                continue;
            }
            used_elsewhere.subtract(&cost.booked);
            namespaces.entry(id.namespace()).or_default().add(id.namespace(), cost);
            user.iter().for_each(|user| users.entry(user).or_default().add(user, cost));
            let (namespace, kind) = (Some(id.namespace().into()), Some(id.kind().into()));
            let mut workload =
                Consumer { namespace, kind, user: user.as_deref().map(String::from), ..Consumer::default() };
            workload.add(id.name(), cost);
            workloads.push(workload);
        }
        let largest_first = |mut all: Vec<Consumer>| {
            all.sort_by_cached_key(|own| Reverse(quota.largest_share(&own.used)));
            all
        };
        Self {
            name: quota.name.clone(),
            keys: quota.counted_keys().map(String::from).collect(),
            hard: quota.limits.clone(),
            per_namespace: quota.spec.per_namespace.as_ref().map(|own| own.hard.clone()),
            per_user: quota.spec.per_user.as_ref().map(|own| own.hard.clone()),
            running: quota.under_keys(&total(&quota.status.running, &count.total.running)),
            used,
            namespaces: largest_first(namespaces.into_values().collect()),
            used_elsewhere: used_elsewhere.nonzero(),
            workloads: largest_first(workloads),
            users: largest_first(users.into_values().collect()),
        }
    }
}

impl Consumer {
    fn add(&mut self, name: &str, cost: &Cost) {
        name.clone_into(&mut self.name);
        self.used.add(&cost.booked);
        self.running.add(&cost.running);
    }
}
