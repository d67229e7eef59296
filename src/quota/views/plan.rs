//! Which views to write, with no I/O.
//!
//! Every view of a quota has its totals, so one change of usage outdates them all. Those writes come out of a budget.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::resource::{Share, View, ViewStatus};
use crate::{
    cluster::Write,
    objects::{Key, Stored},
    quota::{
        resource::{Coverage, QuotaSnapshot},
        state::State,
    },
};

/// How many views of one quota get new totals at once, after a quiet time.
const BURST: u32 = 500;
/// What each further one waits.
const INTERVAL: Duration = Duration::from_millis(50);
/// So that a pass ends soon, and the next can put more urgent writes first.
const MAX_WRITES: usize = 250;

/// What each namespace has booked, under one version of a quota's spec.
pub(super) struct Shares {
    spec: (String, Option<i64>),
    booked: BTreeMap<String, Share>,
    /// Those of its families that count in a namespace which is not in scope.
    global_families: Vec<String>,
}

impl Shares {
    /// By quota.
    pub fn of_all(state: &State) -> HashMap<String, Self> {
        let global = state.inventory.kinds.iter().filter(|(_, kind)| kind.is_global).map(|(_, kind)| kind.family);
        let global: BTreeSet<_> = global.collect();
        let of_quota = |quota: &Arc<QuotaSnapshot>| {
            let sums = state.current_count(quota)?.by_namespace.iter();
            let booked = sums.map(|(namespace, sum)| (namespace.clone(), Share::of(quota, sum))).collect();
            let global_families = global.iter().filter(|own| quota.counts_family(own)).map(|&own| own.into()).collect();
            Some((quota.name.clone(), Self { spec: (quota.uid.clone(), quota.generation), booked, global_families }))
        };
        state.directory.quotas().filter_map(of_quota).collect()
    }

    /// `None` for a namespace in which the quota counts nothing.
    fn families<'a>(&'a self, quota: &'a QuotaSnapshot, namespace: &Stored) -> Option<&'a [String]> {
        match quota.coverage(namespace.name(), Some(namespace.labels()))? {
            Coverage::Whole => Some(quota.spec.workloads.as_deref().unwrap_or_default()),
            Coverage::GlobalFamilies => Some(&*self.global_families).filter(|families| !families.is_empty()),
        }
    }
}

/// For each quota, when its budget will be whole again.
#[derive(Default)]
pub(super) struct Budgets(HashMap<String, Instant>);

impl Budgets {
    fn take(&mut self, quota: &str, now: Instant) -> bool {
        let whole_at = self.0.entry(quota.to_owned()).or_insert(now);
        let after = (*whole_at).max(now) + INTERVAL;
        if after > now + INTERVAL * BURST {
            return false;
        }
        *whole_at = after;
        true
    }
}

pub(super) struct Inputs<'a> {
    pub quotas: &'a [Arc<Stored>],
    pub counts: &'a HashMap<String, Shares>,
    pub namespaces: &'a [Arc<Stored>],
    pub views: &'a BTreeMap<Key, Arc<Stored>>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub writes: Vec<Write>,
    /// Whether some are left for a later pass.
    pub has_more: bool,
}

impl Plan {
    pub fn is_full(&self) -> bool {
        self.writes.len() == MAX_WRITES
    }
}

pub(super) fn plan(inputs: &Inputs<'_>, budgets: &mut Budgets, now: Instant) -> Plan {
    let mut wanted = HashSet::new();
    let mut unknown = HashSet::new();
    let mut urgent = Vec::new();
    let mut outdated = Vec::new();
    for quota in inputs.quotas {
        let snapshot = QuotaSnapshot::of(quota);
        let shares =
            inputs.counts.get(quota.name()).filter(|own| own.spec == (snapshot.uid.clone(), snapshot.generation));
        // Its views stay as they are, rather than show room that may not be there.
        let Some(shares) = shares.filter(|_| snapshot.is_counted() && snapshot.fault.is_none()) else {
            unknown.insert(quota.name());
            continue;
        };
        for namespace in inputs.namespaces {
            let Some(families) = shares.families(&snapshot, namespace) else { continue };
            wanted.insert((namespace.name(), quota.name()));
            let share = shares.booked.get(namespace.name());
            let status = ViewStatus::new(&snapshot, families, share);
            let stored = inputs.views.get(&(namespace.name().to_owned(), quota.name().to_owned()));
            let view = stored.and_then(|stored| Some((stored.version(), stored.decode::<View>().ok()?)));
            let write = |status| (quota, namespace.name(), status, share.is_some());
            match view {
                Some((_, view)) if view.status == status => {}
                Some((version, view)) if view.status.differs_only_in_totals(&status) => {
                    outdated.push((version, write(status)))
                }
                // Such a namespace takes no new object.
                None if namespace.is_terminating() => {}
                _ => urgent.push(write(status)),
            }
        }
    }
    // A namespace that has workloads is one that a tenant may be looking at.
    urgent.sort_by_key(|(.., has_share)| !has_share);
    outdated.sort_by_key(|(version, _)| *version);
    budgets.0.retain(|_, whole_at| *whole_at > now);

    let is_spare = |(namespace, name): &&Key| !unknown.contains(&**name) && !wanted.contains(&(&**namespace, &**name));
    let spare: Vec<_> = inputs.views.keys().filter(is_spare).collect();
    let due = urgent.len() + spare.len() + outdated.len();
    let put = |(quota, namespace, status, _): (&Arc<Stored>, _, ViewStatus, _)| {
        Write::Put(status.into_view(quota, namespace))
    };
    let affordable = outdated.into_iter().filter(|(_, (quota, ..))| budgets.take(quota.name(), now));
    let writes = urgent.into_iter().map(put);
    let writes = writes.chain(spare.into_iter().map(|key| Write::Delete(key.clone())));
    let writes: Vec<_> = writes.chain(affordable.map(|(_, write)| put(write))).take(MAX_WRITES).collect();
    Plan { has_more: writes.len() < due, writes }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::resources::Quantity;

    fn stored(object: &Value) -> Arc<Stored> {
        Stored::from_value(object).unwrap().into()
    }

    struct World {
        namespaces: Vec<Arc<Stored>>,
        views: BTreeMap<Key, Arc<Stored>>,
        budgets: Budgets,
        version: u64,
    }

    impl World {
        /// Applies passes until one writes nothing, with all of `used` in the last namespace. Returns where they wrote.
        fn settle(&mut self, used: u32, now: Instant) -> Vec<String> {
            let status = json!({"used": {"pools": used}});
            let quotas =
                [stored(&json!({"metadata": {"name": "q"}, "spec": {"hard": {"pools": 999}}, "status": status}))];
            let share = Share { used: [("pools", Quantity::from(used))].into_iter().collect(), largest: Vec::new() };
            let booked = [("n2999".into(), share)].into();
            let shares = Shares { spec: (String::new(), None), booked, global_families: vec!["scitix".into()] };
            let counts = HashMap::from([("q".into(), shares)]);
            let mut written = Vec::new();
            loop {
                let inputs =
                    Inputs { quotas: &quotas, counts: &counts, namespaces: &self.namespaces, views: &self.views };
                let writes = plan(&inputs, &mut self.budgets, now).writes;
                if writes.is_empty() {
                    return written;
                }
                for write in writes {
                    let Write::Put(mut view) = write else { panic!("a view is deleted") };
                    self.version += 1;
                    view["metadata"]["resourceVersion"] = self.version.to_string().into();
                    let view = stored(&view);
                    written.push(view.namespace().to_owned());
                    self.views.insert(view.key(), view);
                }
            }
        }
    }

    #[test]
    fn a_busy_quota_of_many_namespaces_costs_a_bounded_rate_and_the_one_that_changed_comes_first() {
        let namespaces = (0..3000).map(|index| stored(&json!({"metadata": {"name": format!("n{index}")}}))).collect();
        let mut world = World { namespaces, views: BTreeMap::new(), budgets: Budgets::default(), version: 0 };
        let start = Instant::now();
        assert_eq!(world.settle(0, start).len(), 3000);
        assert_eq!(world.settle(0, start).len(), 0);

        let first = world.settle(1, start);
        assert_eq!((first.len(), first[0].as_str()), (501, "n2999"));
        let next = world.settle(2, start + Duration::from_secs(1));
        assert_eq!((next.len(), next[0].as_str()), (21, "n2999"));
        assert!(next[1..].iter().all(|namespace| !first.contains(namespace)));
    }
}
