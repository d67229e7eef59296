//! Each quota's limits, usage and reservations as metrics. Only the leader has them, so that they add up.

use std::collections::HashSet;

use super::book::Book;
use crate::{
    metrics::{Amounts, METRICS, Named},
    objects::Kind,
    store::Cache,
};

/// The series that have been set. They go with it.
#[derive(Default)]
pub(super) struct Gauges(HashSet<Named<2>>);

impl Gauges {
    pub fn set(&mut self, cache: &Cache) {
        let mut current = HashSet::new();
        for book in cache.list(Kind::QUOTA, None).iter().filter_map(|quota| quota.decode::<Book>().ok()) {
            let quota = book.quota();
            for (key, hard) in quota.spec.hard.iter() {
                let labels = [("quota", quota.name().to_owned()), ("resource", key.to_owned())];
                for (family, amount) in families().into_iter().zip([hard, quota.used(key), book.reserved().amount(key)])
                {
                    family.get_or_create(&labels).set(amount.thousandths() / 1000.0);
                }
                current.insert(labels);
            }
        }
        for labels in self.0.difference(&current) {
            for family in families() {
                family.remove(labels);
            }
        }
        self.0 = current;
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        families().into_iter().for_each(Amounts::clear);
    }
}

fn families() -> [&'static Amounts; 3] {
    [&METRICS.quota_limit, &METRICS.quota_used, &METRICS.quota_reserved]
}
