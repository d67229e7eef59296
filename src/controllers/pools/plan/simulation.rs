//! Random histories of a pool, with a world that is slow, and that fails pods and writes.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::{
    controllers::pools::pod::{LIFECYCLE_LABEL, REVISION_LABEL, SURGE_LABEL},
    objects::PHASE_LABEL,
    workloads::scitix::rollout::{Rollout, Share, UpdateStrategy, UpdateType},
};

const HOLD: &str = "hold";
const ANY: Missing = Missing { regular: u32::MAX, surge: u32::MAX };

#[derive(Default)]
struct World {
    replicas: u32,
    rollout: Rollout,
    pods: Vec<PodState>,
    claims: Vec<Claim>,
    /// Revisions are a letter and a digit. Those of one letter differ only in their images.
    update: String,
    current: String,
    now: i64,
    made: u32,
}

fn set(pod: &mut PodState, key: &str, value: Option<&str>) {
    match value {
        Some(value) => pod.labels.insert(key.into(), value.into()),
        None => pod.labels.remove(key),
    };
}

impl World {
    fn new(rng: &mut Rng) -> Self {
        let mut share =
            |most| [None, Some(Share::Count(rng.u32(..most))), Some(Share::Percent(rng.u32(..=100)))][rng.usize(..3)];
        let max_unavailable = share(4);
        let max_surge = share(4);
        let r#type = [UpdateType::ReCreate, UpdateType::InPlaceIfPossible][rng.usize(..2)];
        let update_strategy = UpdateStrategy { r#type, max_unavailable, max_surge, ..UpdateStrategy::default() };
        let mut rollout = Rollout { update_strategy, min_ready_seconds: rng.u32(..3), ..Rollout::default() };
        for hold in [&mut rollout.lifecycle.pre_delete, &mut rollout.lifecycle.in_place_update] {
            hold.finalizers_handler.extend((rng.u8(..4) == 0).then(|| HOLD.to_owned()));
        }
        Self { replicas: rng.u32(..12), rollout, update: "a0".into(), current: "a0".into(), ..Self::default() }
    }

    fn meddle(&mut self, rng: &mut Rng) {
        let pod = rng.choice(0..self.pods.len()).map(|index| &mut self.pods[index]);
        match (rng.u8(..30), pod) {
            (0, _) => self.replicas = rng.u32(..12),
            (1 | 2, _) => self.update = format!("{}{}", ["a", "b"][rng.usize(..2)], rng.u8(..2)),
            (3, _) => self.rollout.update_strategy.partition = rng.bool().then(|| Share::Count(rng.u32(..6))),
            (4, _) => self.rollout.update_strategy.paused ^= true,
            (5..=7, Some(pod)) if pod.serving_since().is_some() => set(pod, PHASE_LABEL, Some("running")),
            (8..=10, Some(pod)) => set(pod, PHASE_LABEL, Some("idle")),
            (11, Some(pod)) => pod.has_finished = true,
            (12, Some(pod)) => pod.ready_since = None,
            (13, Some(pod)) => self.rollout.scale_strategy.pods_to_delete = vec![pod.name.clone()],
            _ => {}
        }
    }

    /// The kubelet, and whoever answers the lifecycle hooks.
    fn tick(&mut self, rng: &mut Rng) {
        self.now += 1;
        self.pods.retain(|pod| !pod.is_terminating || rng.bool());
        for pod in self.pods.iter_mut().filter(|_| rng.bool()) {
            pod.swapped = pod.swapped.map(|_| true);
            pod.ready_since = pod.gate_open_since.and(pod.ready_since.or(Some(self.now)));
            if pod.lifecycle().is_some() {
                pod.finalizers.clear();
            }
        }
    }

    /// One pass, with every step checked. Returns how many steps there were.
    fn reconcile(&mut self, rng: &mut Rng, fails_one_in: u32) -> usize {
        let in_place = (0..2).map(|digit| format!("{}{digit}", &self.update[..1])).collect();
        let pods = self.pods.clone();
        let claims = self.claims.clone();
        let rollout = self.rollout.clone();
        let update = self.update.clone();
        let view = View {
            replicas: self.replicas,
            rollout: &rollout,
            pods: &pods,
            claims: &claims,
            update: &update,
            in_place: &in_place,
            now: self.now,
        };
        let steps = plan(&view, if rng.u32(..fails_one_in) == 0 { Missing::default() } else { ANY });
        let available = |pods: &[PodState]| count(pods.iter().filter(|pod| view.is_available(pod)));
        let is_shrinking =
            count(view.regular()) > view.replicas || count(pods.iter().filter(|pod| pod.is_surge())) > view.max_surge();
        for step in steps.iter().filter(|_| rng.u32(..fails_one_in) != 0) {
            let before = available(&self.pods);
            self.apply(step, &rollout);
            let floor = view.replicas.saturating_sub(view.max_unavailable());
            assert!(is_shrinking || available(&self.pods) >= before.min(floor), "{step:?} passes maxUnavailable");
            assert!(
                !matches!(step, Step::Create(_)) || count(self.pods.iter()) <= view.replicas + view.max_surge(),
                "{step:?} passes maxSurge"
            );
        }
        if self.pods.iter().all(|pod| view.is_updated(pod)) {
            self.current = update.clone();
        }
        steps.len()
    }

    fn apply(&mut self, step: &Step<'_>, rollout: &Rollout) {
        let target = match step {
            Step::Create(new) => return self.create(new),
            Step::DeleteClaim(claim) => {
                assert!(self.pods.iter().all(|pod| pod.label(INSTANCE_LABEL) != claim.instance));
                return self.claims.retain(|own| own.name != claim.name);
            }
            Step::Delete { pod, .. } | Step::Mark(pod, _) | Step::UpdateInPlace(pod) | Step::Open(pod) => pod,
        };
        let pod = self.pods.iter_mut().find(|pod| pod.name == target.name).unwrap();
        assert!(!pod.is_claimed() || matches!(step, Step::Open(_)), "{step:?} touches a claimed pod");
        match step {
            Step::Delete { with_claims, .. } => {
                assert!(!pod.is_held_by(&rollout.lifecycle.pre_delete));
                pod.is_terminating = true;
                self.claims.retain(|claim| !with_claims || claim.instance != pod.label(INSTANCE_LABEL));
            }
            Step::Mark(_, state) => set(pod, LIFECYCLE_LABEL, state.map(|state| format!("{state:?}")).as_deref()),
            Step::UpdateInPlace(_) => {
                assert!(!pod.is_held_by(&rollout.lifecycle.in_place_update));
                pod.swapped = Some(false);
                pod.gate_open_since = None;
                set(pod, REVISION_LABEL, Some(&self.update));
                set(pod, LIFECYCLE_LABEL, None);
            }
            _ => (pod.swapped, pod.gate_open_since) = (None, Some(self.now)),
        }
    }

    fn create(&mut self, new: &NewPod) {
        self.made += 1;
        let name = format!("p{}", self.made);
        let instance = new.instance.clone().unwrap_or_else(|| {
            self.claims.push(Claim { name: name.clone(), instance: name.clone(), is_terminating: false });
            name.clone()
        });
        assert!(self.pods.iter().all(|pod| pod.label(INSTANCE_LABEL) != instance), "two pods share claims");
        let mut pod =
            PodState { name, created: self.now, has_gate: true, finalizers: vec![HOLD.into()], ..PodState::default() };
        set(&mut pod, INSTANCE_LABEL, Some(&instance));
        set(&mut pod, REVISION_LABEL, Some(if new.is_updated { &self.update } else { &self.current }));
        set(&mut pod, SURGE_LABEL, new.is_surge.then_some("true"));
        self.pods.push(pod);
    }

    /// Runs undisturbed until nothing has needed doing for a while, and returns the instances.
    fn converge(&mut self, rng: &mut Rng) -> BTreeSet<String> {
        self.rollout.update_strategy.paused = false;
        self.pods.iter_mut().for_each(|pod| set(pod, PHASE_LABEL, Some("idle")));
        let mut quiet = 0;
        let settles = (0..2000).any(|_| {
            self.tick(rng);
            quiet = if self.reconcile(rng, u32::MAX) == 0 { quiet + 1 } else { 0 };
            quiet > 5 && self.pods.iter().all(|pod| pod.is_available(self.rollout.min_ready_seconds + 2, self.now))
        });
        assert!(
            settles && count(self.pods.iter()) == self.replicas && self.pods.iter().all(|pod| !pod.is_surge()),
            "{:#?}",
            self.pods
        );
        let partition = self.rollout.update_strategy.partition.map_or(0, |share| share.rounded_up(self.replicas));
        assert!(count(self.pods.iter().filter(|pod| pod.label(REVISION_LABEL) != self.update)) <= partition);
        let instances: BTreeSet<_> = self.pods.iter().map(|pod| pod.label(INSTANCE_LABEL).to_owned()).collect();
        assert_eq!(instances, self.claims.iter().map(|claim| claim.instance.clone()).collect());
        instances
    }
}

#[test]
fn a_thousand_histories_keep_their_budgets_spare_claimed_pods_and_converge() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let mut world = World::new(rng);
        for _ in 0..80 {
            world.meddle(rng);
            world.tick(rng);
            world.reconcile(rng, 10);
        }
        let instances = world.converge(rng);

        // One more rollout, undisturbed: it stops at the partition, and every instance keeps its claims.
        let held = rng.u32(..=world.replicas);
        world.update = "c0".into();
        world.rollout.update_strategy.partition = Some(Share::Count(held));
        assert_eq!(world.converge(rng), instances, "seed {seed}");
        assert_eq!(count(world.pods.iter().filter(|pod| pod.label(REVISION_LABEL) != "c0")), held, "seed {seed}");
    }
}

#[test]
fn a_scale_down_takes_the_pods_that_matter_least() {
    let ready =
        |name: &str| PodState { name: name.into(), is_scheduled: true, ready_since: Some(0), ..PodState::default() };
    let mut pods = vec![
        ready("old"),
        PodState { created: 9, ..ready("new") },
        PodState { deletion_cost: -1, ..ready("cheap") },
        PodState { ready_since: None, ..ready("unready") },
        PodState { is_pending: true, ready_since: None, ..ready("pending") },
        PodState { name: "unscheduled".into(), is_pending: true, ..PodState::default() },
        ready("named"),
        ready("claimed"),
    ];
    set(&mut pods[7], PHASE_LABEL, Some("starting"));
    let mut rollout = Rollout::default();
    rollout.scale_strategy.pods_to_delete = vec!["named".into(), "claimed".into()];
    let view = View {
        replicas: 0,
        rollout: &rollout,
        pods: &pods,
        claims: &[],
        update: "",
        in_place: &HashSet::new(),
        now: 10,
    };
    let order: Vec<_> = plan(&view, ANY)
        .into_iter()
        .map(|step| if let Step::Delete { pod, .. } = step { pod.name.as_str() } else { "?" })
        .collect();
    assert_eq!(order, ["named", "unscheduled", "pending", "unready", "cheap", "new", "old"]);
}

#[test]
fn a_scale_down_keeps_the_partition_and_the_updated_pods_beyond_it() {
    for (partition, old_left) in [(Share::Percent(50), 3), (Share::Count(5), 5), (Share::Count(0), 1)] {
        let rng = &mut Rng::with_seed(0);
        let mut world = World { replicas: 10, update: "a0".into(), current: "a0".into(), ..World::default() };
        world.converge(rng);
        world.update = "b0".into();
        world.rollout.update_strategy.partition = Some(Share::Count(5));
        world.converge(rng);

        world.replicas = 6;
        world.rollout.update_strategy.partition = Some(partition);
        world.reconcile(rng, u32::MAX);
        let left =
            |revision| count(world.pods.iter().filter(|pod| pod.is_active() && pod.label(REVISION_LABEL) == revision));
        assert_eq!((left("a0"), left("b0")), (old_left, 6 - old_left), "{partition:?}");
    }
}
