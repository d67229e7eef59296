//! A quota's sums as metrics. Only the leader has them, so that they add up.

use crate::{
    metrics::{Amounts, METRICS, Named},
    quota::resource::QuotaSnapshot,
    resources::ResourceList,
};

/// The series of one quota. They go with it.
#[derive(Default)]
pub(super) struct Gauges(Vec<(&'static Amounts, Named<2>)>);

impl Gauges {
    pub fn set(&mut self, quota: &QuotaSnapshot) {
        let none = ResourceList::default();
        let families = [
            (&METRICS.quota_limit, &quota.spec.hard),
            (&METRICS.quota_used, &quota.under_keys(&quota.status.used)),
            (&METRICS.quota_reserved, &quota.under_keys(&quota.reserved().booked)),
            (&METRICS.quota_running, &quota.status.running),
            (&METRICS.quota_ceiling, quota.status.ceiling.as_ref().unwrap_or(&none)),
        ];
        let mut outdated = Self(std::mem::take(&mut self.0));
        for (family, amounts) in families.into_iter().filter(|_| quota.fault.is_none()) {
            for (key, amount) in amounts.iter() {
                let labels = [("quota", quota.name.clone()), ("resource", key.to_owned())];
                family.get_or_create(&labels).set(amount.thousandths() / 1000.0);
                outdated.0.retain(|(own, old)| !(std::ptr::eq(*own, family) && *old == labels));
                self.0.push((family, labels));
            }
        }
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        for (family, labels) in &self.0 {
            family.remove(labels);
        }
    }
}
