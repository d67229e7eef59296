//! A SandboxPool owns no workload and refers to none, so its two versions say all.

use super::outcome::{Assessment, cap, is_passed};
use crate::{
    framework::Headroom,
    quota::{claim::Claim, resource::SandboxQuota},
    resources::{Quantity, ResourceList},
};

pub(super) fn assess(quota: &SandboxQuota, claim: &Claim, mut headroom: Vec<Headroom>) -> Assessment {
    let old = claim.old.as_ref().filter(|old| quota.selects_pool(&old.labels));
    let mut rise = ResourceList::default();
    for row in &mut headroom {
        let key = &row.resource;
        let paid = old.map_or(Quantity::ZERO, |old| old.amount(key));
        rise.set(key, claim.new.amount(key) - paid);
        // What the pool already pays for stays its own, even over quota.
        let room = if claim.is_probe { row.hard - (row.used - paid) } else { (row.hard - row.used) + paid };
        let (fixed, each) = claim.new.rate(key);
        row.each = each;
        row.fit = if fixed > room { 0 } else { (room - fixed).fits(each) };
    }
    // A limit on pools refuses even a pool of no replicas.
    let passed = headroom.iter().filter(|row| row.fit < claim.new.replicas || is_passed(row, &rise));
    let shortage = passed.min_by_key(|row| row.fit).map(cap);
    Assessment { rise: rise.nonzero(), headroom, shortage, judges_pods: true, ..Assessment::default() }
}
