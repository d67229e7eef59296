//! Three replicas and an API server, in simulated time. Decisions, ledger and counter are the real ones.
//!
//! Watches stall, writes are reordered or lose their answers, requests are stored late or never, replicas crash and
//! the leader changes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{app, bare_pod, listed_replica, node_of, owned_by, quota};
use crate::{
    objects::Role,
    quota::{
        admission::{Decision, Goal, QuotaRequest, Step},
        count::{History, Outlook},
        inventory::{Id, Node, POD_KEY},
        ledger::{Account, Attempt},
        resource::{QuotaSnapshot, QuotaStatus},
        state::{Counter, Quotas, State, Write},
    },
    testing::with,
};

const LIMIT: u32 = 40;
const TICK: Duration = Duration::from_millis(10);
const TTL: Duration = Duration::from_secs(4);
const REVIEW_TIME: Duration = Duration::from_secs(9);
const SET_KEY: &str = "StatefulSet.apps";
const KINDS: [&str; 2] = [POD_KEY, SET_KEY];

/// A workload that books so many CPUs, or a pod that runs them in no one's place.
#[derive(Clone)]
struct Item {
    id: Id,
    node: Node,
    cpus: u32,
}

#[derive(Default)]
struct ApiServer {
    version: u64,
    objects: BTreeMap<Id, (Item, u64)>,
    /// Each write with its version, and whether the object exists after it.
    log: Vec<(u64, Item, bool)>,
    quotas: Vec<Arc<QuotaSnapshot>>,
}

struct Replica {
    quotas: Quotas,
    /// How far each watch has read: those of [`KINDS`], and that of the quota.
    cursors: [usize; 3],
    stalled_until: [Instant; 3],
    deciding: Vec<(Decision<'static>, Item)>,
    /// The quota that it has read, and the status that it is writing.
    writing: Option<(Arc<QuotaSnapshot>, QuotaStatus)>,
}

struct World {
    rng: Rng,
    now: Instant,
    api: ApiServer,
    replicas: Vec<Replica>,
    leader: (usize, History),
    count_in_flight: Option<(Arc<QuotaSnapshot>, QuotaStatus)>,
    /// What has been admitted, and when it will be stored.
    admitted: Vec<(Instant, Item)>,
    granted: usize,
    has_faults: bool,
    /// Plants the fault of retiring a grant as soon as its object is seen.
    retires_early: bool,
}

impl Item {
    fn new(name: &str, cpus: u32, is_pod: bool) -> Self {
        let pod = || owned_by(&app("StatefulSet", &format!("gone-{name}"), 0, 0), bare_pod(name, cpus));
        let object = if is_pod { pod() } else { app("StatefulSet", name, 1, cpus) };
        let (id, node) = node_of(&with(&object, "metadata: {annotations: {poolgate.dev/user: alice}}"));
        Self { id, node, cpus }
    }
}

impl ApiServer {
    fn quota(&self) -> Arc<QuotaSnapshot> {
        self.quotas.last().unwrap().clone()
    }

    fn write(&mut self, item: Item, exists: bool) {
        self.version += 1;
        self.log.push((self.version, item.clone(), exists));
        if exists {
            self.objects.insert(item.id.clone(), (item, self.version));
        } else {
            self.objects.remove(&item.id);
        }
    }

    /// Returns whether the swap has landed.
    fn replace_status(&mut self, read: &QuotaSnapshot, status: QuotaStatus) -> bool {
        let is_current = read.version == self.quota().version;
        if is_current {
            self.version += 1;
            self.quotas.push(Arc::new(QuotaSnapshot { version: self.version, status, ..read.clone() }));
        }
        is_current
    }

    fn cpus(&self, kind: &str) -> u32 {
        self.objects.values().filter(|(item, _)| item.id.kind_key() == kind).map(|(item, _)| item.cpus).sum()
    }
}

impl Replica {
    fn start(api: &ApiServer, rng: &mut Rng, now: Instant) -> Self {
        let quotas = listed_replica(&rng.u64(..).to_string(), api.version);
        let mut state = quotas.lock();
        state.set_quota("q", Some(api.quota()));
        api.objects.values().for_each(|(item, version)| deliver(&mut state, *version, item, true, now));
        drop(state);
        let cursors = [api.log.len(), api.log.len(), api.quotas.len()];
        Self { quotas, cursors, stalled_until: [now; 3], deciding: Vec::new(), writing: None }
    }
}

fn deliver(state: &mut State, version: u64, item: &Item, exists: bool, now: Instant) {
    state.apply(
        Write { id: item.id.clone(), uid: item.node.uid(), version, node: exists.then(|| item.node.clone()) },
        now,
    );
    state.inventory.kinds.get_mut(item.id.kind_key()).unwrap().progress.saw(version);
}

impl World {
    fn new(seed: u64, retires_early: bool) -> Self {
        Self::under(&format!("hard: {{cpu: {LIMIT}}}"), seed, retires_early)
    }

    fn under(limits: &str, seed: u64, retires_early: bool) -> Self {
        let stored =
            with(&quota("cpu: 1M"), &format!("{{metadata: {{generation: 1}}, spec: {{surge: 0%, {limits}}}}}"));
        let api = ApiServer { quotas: vec![Arc::new(stored.into())], ..ApiServer::default() };
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let replicas = (0..3).map(|_| Replica::start(&api, &mut rng, now)).collect();
        let (leader, count_in_flight, admitted) = Default::default();
        Self { rng, now, api, replicas, leader, count_in_flight, admitted, granted: 0, has_faults: true, retires_early }
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn fault_one_in(&mut self, times: u32) -> bool {
        self.has_faults && self.one_in(times)
    }

    fn tick(&mut self) {
        self.now += TICK;
        for index in 0..self.replicas.len() {
            if self.fault_one_in(1500) {
                self.replicas[index] = Replica::start(&self.api, &mut self.rng, self.now);
            }
            self.watch(index);
            self.decide(index);
            self.write_ledger(index);
        }
        for (_, item) in self.admitted.extract_if(.., |(time, _)| *time <= self.now) {
            self.api.write(item, true);
        }
        self.count();
    }

    fn send(&mut self, item: Item) {
        let request =
            Box::leak(Box::new(QuotaRequest::new(item.id.clone(), None, item.node.clone(), Role::Pods, self.now)));
        let decision = Decision::new(request, Goal::Reserve, self.now + REVIEW_TIME);
        self.replicas[self.rng.usize(..3)].deciding.push((decision, item));
    }

    fn watch(&mut self, index: usize) {
        for watch in 0..3 {
            if self.fault_one_in(150) {
                self.replicas[index].stalled_until[watch] = self.now + TICK * self.rng.u32(..100);
            }
            let Replica { quotas, cursors, stalled_until, .. } = &mut self.replicas[index];
            if self.now < stalled_until[watch] || self.rng.bool() {
                continue;
            }
            let mut state = quotas.lock();
            let Some(kind) = KINDS.get(watch) else {
                self.api.quotas[cursors[watch]..].iter().for_each(|quota| state.advance_quota(quota.clone()));
                cursors[watch] = self.api.quotas.len();
                continue;
            };
            for (version, item, exists) in
                self.api.log[cursors[watch]..].iter().filter(|own| own.1.id.kind_key() == *kind)
            {
                if self.retires_early {
                    abandon(&mut state, self.now + TTL, |attempt| attempt.id == item.id);
                }
                deliver(&mut state, *version, item, *exists, self.now);
            }
            cursors[watch] = self.api.log.len();
        }
    }

    fn decide(&mut self, index: usize) {
        for (mut decision, item) in std::mem::take(&mut self.replicas[index].deciding) {
            let step = decision.step(&mut self.replicas[index].quotas.lock(), self.now);
            match step {
                Step::Wait(_) => self.replicas[index].deciding.push((decision, item)),
                Step::Done(assessments) if assessments.iter().all(|own| own.fits()) => {
                    self.granted += 1;
                    let ticks = if self.fault_one_in(10) { 150 } else { 3 };
                    if !self.fault_one_in(20) {
                        self.admitted.push((self.now + TICK * self.rng.u32(..ticks), item));
                    }
                }
                Step::Done(_) | Step::Failed(_) => {}
            }
        }
    }

    fn write_ledger(&mut self, index: usize) {
        let (is_arriving, is_answered) = (self.one_in(2), !self.fault_one_in(20));
        let Replica { quotas, writing, .. } = &mut self.replicas[index];
        let mut state = quotas.lock();
        if let Some((read, status)) = writing.take_if(|_| is_arriving) {
            let has_landed = self.api.replace_status(&read, status);
            if is_answered {
                state.advance_quota(self.api.quota());
            }
            state.account("q", self.now).unwrap().end_write(has_landed && is_answered, self.now);
        }
        let has_timed_out = |attempt: &Attempt| self.now - attempt.admitted_at > TTL;
        abandon(&mut state, self.now, |attempt| has_timed_out(attempt) && !self.api.objects.contains_key(&attempt.id));
        let quota = state.directory.quota("q").unwrap().clone();
        state.account("q", self.now).unwrap().confirmed_at = Some(self.now);
        if let Some(status) = state.begin_write(&quota, self.now) {
            *writing = Some((quota, status));
        }
    }

    fn count(&mut self) {
        if self.fault_one_in(400) {
            self.leader = (self.rng.usize(..3), History::default());
            self.replicas.iter().for_each(|replica| replica.quotas.lock().counter = Counter::default());
        }
        if !self.one_in(3) {
            return;
        }
        let (index, history) = &mut self.leader;
        let mut state = self.replicas[*index].quotas.lock();
        if let Some((read, status)) = self.count_in_flight.take() {
            self.api.replace_status(&read, status);
            return state.advance_quota(self.api.quota());
        }
        let quota = state.directory.quota("q").unwrap().clone();
        let outlook = Outlook { now: self.now, reservation_ttl: TTL, is_watching: true, was_unenforced: false };
        let status = history.next_status(&mut state, &quota, outlook);
        self.count_in_flight = status.filter(|status| *status != quota.status).map(|status| (quota, status));
    }

    /// Returns the most CPUs that were ever booked or running.
    fn run(&mut self, is_pod: bool) -> u32 {
        let mut most = 0;
        for step in 0..1200 {
            if self.one_in(if step / 100 % 2 == 0 { 4 } else { 30 }) {
                let item = Item::new(&format!("o{step}"), self.rng.u32(1..4), is_pod);
                self.send(item);
            }
            if self.one_in(14)
                && let Some((item, _)) = self.rng.choice(self.api.objects.values()).cloned()
            {
                self.api.write(item, false);
            }
            self.tick();
            most = KINDS.iter().map(|kind| self.api.cpus(kind)).fold(most, u32::max);
        }
        most
    }

    fn settle(&mut self) -> Value {
        self.has_faults = false;
        (0..1200).for_each(|_| self.tick());
        let status = json!(self.api.quota().status);
        json!([status["used"]["cpu"], status["running"]["cpu"], status["reservations"]])
    }
}

fn abandon(state: &mut State, now: Instant, is_void: impl Fn(&Attempt) -> bool) {
    for grants in state.accounts.values_mut().flat_map(Account::grants_mut) {
        let void: Vec<_> = grants.overdue(now).filter(|attempt| is_void(attempt)).cloned().collect();
        void.iter().for_each(|attempt| grants.abandon(attempt));
    }
}

#[test]
fn neither_bookings_nor_pods_pass_the_limit_and_the_last_count_is_that_from_scratch() {
    let mut fullest = 0;
    for seed in 0..20 {
        let mut world = World::new(seed, false);
        let most = world.run(seed % 2 == 0);
        assert!(most <= LIMIT && world.granted > 15, "seed {seed}: {most} CPUs, {} grants", world.granted);
        fullest = fullest.max(most);
        let status = world.settle();
        let [running, used] = KINDS.map(|kind| world.api.cpus(kind).to_string());
        assert_eq!(status, json!([used, running, null]), "seed {seed}");
    }
    assert_eq!(fullest, LIMIT);
}

/// Here a replica takes the count from its own inventory, whose watches stall.
#[test]
fn nor_does_a_namespace_or_a_user_pass_its_own_limit() {
    for subject in ["perNamespace", "perUser"] {
        let limits = format!("{subject}: {{hard: {{cpu: {LIMIT}}}}}");
        let most = (0..6).map(|seed| {
            let mut world = World::under(&limits, seed, false);
            let most = world.run(seed % 2 == 0);
            assert_eq!(world.settle()[2], Value::Null, "{subject}, seed {seed}");
            most
        });
        assert_eq!(most.max(), Some(LIMIT), "{subject}");
    }
}

#[test]
fn a_grant_that_is_retired_before_the_count_has_it_is_found_out() {
    for is_pod in [true, false] {
        assert!((0..20).any(|seed| World::new(seed, true).run(is_pod) > LIMIT));
    }
}

#[test]
fn in_a_burst_with_room_to_spare_few_requests_wait_for_a_write() {
    let mut world = World::new(0, false);
    world.has_faults = false;
    let roomy = with(&quota("cpu: 1M"), "metadata: {generation: 2, resourceVersion: '1'}");
    world.api = ApiServer { version: 1, quotas: vec![Arc::new(roomy.into())], ..ApiServer::default() };
    world.replicas = (0..3).map(|_| Replica::start(&world.api, &mut world.rng, world.now)).collect();
    let mut waited = 0;
    for index in 0..1000 {
        world.send(Item::new(&format!("o{index}"), 1, false));
        if index % 5 == 0 {
            world.tick();
            waited +=
                world.replicas.iter().map(|replica| replica.deciding.len()).sum::<usize>() * usize::from(index > 250);
        }
    }
    assert!(waited < 75, "{waited} waits");
}

#[test]
fn a_slow_api_server_gets_no_request_refused_that_fits() {
    for seed in 0..20 {
        let mut world = World::new(seed, false);
        world.has_faults = false;
        (0..100).for_each(|_| world.tick());
        for step in 0..100 {
            if step < 8 {
                (0..5).for_each(|index| world.send(Item::new(&format!("o{step}-{index}"), 1, false)));
            }
            world.now += TICK * 12;
            world.tick();
        }
        assert_eq!(world.api.cpus(SET_KEY), LIMIT, "seed {seed}");
    }
}
