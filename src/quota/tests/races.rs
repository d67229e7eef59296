//! A cluster in which admitted requests are stored late, in any order or never, and every watch is behind.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::*;
use crate::{
    engine::Manager,
    json::text,
    objects::Stored,
    quota::{
        book::Book,
        claim::{Claim, ItemChange},
        inventory::{Inventory, Items, WatchedKind},
        item::{Id, Item, kind_key},
        prices,
        prices::Prices,
        round::{Decision, Round},
        usage::Usage,
        watcher,
    },
    store::Snapshot,
    testing::{Gate, block_on},
};

const LIMIT: u64 = 12;
const SEEDS: u64 = 60;

/// A write to one name. `None` is a deletion.
type Write = (Id, Option<Item>);

/// What a replica's watches have brought so far.
struct View {
    items: Items,
    /// How many writes of each kind.
    read: BTreeMap<String, usize>,
}

/// An admitted request.
struct InFlight {
    reservation: String,
    /// The version that it changes.
    old: Option<Value>,
    new: Value,
}

struct World {
    rng: Rng,
    manager: Manager,
    objects: BTreeMap<String, Value>,
    version: u64,
    history: BTreeMap<String, Vec<(u64, Write)>>,
    /// The first is the leader's.
    views: Vec<View>,
    quota: Value,
    in_flight: Vec<InFlight>,
    lost: HashSet<String>,
    /// The claims that have had a Sandbox.
    bound: HashSet<String>,
    refusals: usize,
    /// For the message of a failure.
    log: Vec<String>,
}

fn cpu_of(template: &Value) -> u64 {
    template["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_u64().unwrap_or(0)
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn owner_uid(object: &Value) -> &Value {
    &object["metadata"]["ownerReferences"][0]["uid"]
}

impl World {
    fn new(seed: u64) -> Self {
        let manager = Gate::new("[{name: quota}]").0;
        let mut items = Items::default();
        items.is_watched = true;
        for versions in watcher::kinds_of(&manager, |family| family != "kruise") {
            let layout = &versions[0].layout;
            let kind =
                WatchedKind { family: layout.family, kind: layout.kind, seen: Some(0), latest: 0, is_forbidden: false };
            items.kinds.insert(kind_key(layout.kind), kind);
        }
        Self {
            rng: Rng::with_seed(seed),
            manager,
            objects: BTreeMap::new(),
            version: 0,
            history: BTreeMap::new(),
            views: (0..3).map(|_| View { items: items.clone(), read: BTreeMap::new() }).collect(),
            quota: with(&quota(&format!("cpu: {LIMIT}")), "metadata: {generation: 1, resourceVersion: '999999'}"),
            in_flight: Vec::new(),
            lost: HashSet::new(),
            bound: HashSet::new(),
            refusals: 0,
            log: Vec::new(),
        }
    }

    /// The CPUs that the stored objects ask for, as a tenant would add them up.
    fn asked(&self) -> u64 {
        let replicas = |object: &Value| object["spec"]["replicas"].as_u64().unwrap_or(1);
        let own_cost = |object: &Value| match text(&object["kind"]) {
            "Sandbox" if object["spec"]["operatingMode"] == "Suspended" => 0,
            "Sandbox" => cpu_of(&object["spec"]["podTemplate"]),
            "SandboxWarmPool" => replicas(object) * self.price_of(object),
            "SandboxClaim" if self.bound.contains(text(&object["metadata"]["uid"])) => 0,
            "SandboxClaim" => self.named(&object["spec"]["warmPoolRef"]).map_or(0, |pool| self.price_of(pool)),
            "SandboxTemplate" => 0,
            _ => replicas(object) * cpu_of(&object["spec"]["template"]),
        };
        let is_root =
            |object: &&Value| self.objects.values().all(|owner| owner["metadata"]["uid"] != *owner_uid(object));
        let with_children = |root: &Value| {
            let children = self.objects.values().filter(|child| *owner_uid(child) == root["metadata"]["uid"]);
            own_cost(root).max(children.map(own_cost).sum())
        };
        self.objects.values().filter(is_root).map(with_children).sum()
    }

    fn named(&self, reference: &Value) -> Option<&Value> {
        self.objects.get(text(&reference["name"]))
    }

    fn price_of(&self, pool: &Value) -> u64 {
        self.named(&pool["spec"]["sandboxTemplateRef"]).map_or(0, |template| cpu_of(&template["spec"]["podTemplate"]))
    }

    /// Any version of any of a few names, with an owner that is there, if it has one.
    fn wish(&mut self) -> Value {
        let [one, other] = [self.rng.u8(..2), self.rng.u8(..2)];
        let many = self.rng.u8(..6);
        let replicas = self.rng.u32(..5);
        let cpu = self.rng.u32(1..5);
        let (wish, owner) = match self.rng.u8(..12) {
            0 | 1 => (template(&format!("t{one}"), cpu), None),
            2 | 3 => (warm_pool(&format!("w{one}"), replicas, &format!("t{other}")), None),
            4 => (claim(&format!("c{many}"), &format!("w{one}")), None),
            5 | 6 => (sandbox(&format!("s{many}"), cpu), Some(format!("w{one}"))),
            7 => (sandbox(&format!("s{many}"), cpu), Some(format!("c{}", self.rng.u8(..6)))),
            8 => (suspended(&sandbox(&format!("s{many}"), cpu)), Some(format!("c{many}"))),
            9 => (with(&app("Deployment", "d", replicas, cpu), "spec: {strategy: {type: Recreate}}"), None),
            10 => (app("ReplicaSet", &format!("r{one}"), replicas, cpu), Some("d".into())),
            _ => (app("StatefulSet", "set", replicas, cpu), None),
        };
        match owner.and_then(|owner| self.objects.get(&owner)) {
            Some(owner) => owned_by(owner, wish),
            None => wish,
        }
    }

    async fn item(&self, object: &Value) -> Item {
        let workload =
            self.manager.chain.workloads.by_type(text(&object["apiVersion"]), text(&object["kind"])).unwrap();
        prices::item(&self.manager, workload, &Stored::from_value(object).unwrap(), None).await
    }

    async fn request(&mut self, id: String) {
        let mut new = self.wish();
        let old = self.objects.get(name_of(&new)).filter(|_| self.rng.u8(..10) > 0).cloned();
        new["metadata"]["uid"] = old.as_ref().map_or(json!(id), |old| old["metadata"]["uid"].clone());
        let mut change = ItemChange { old: None, new: self.item(&new).await, patience: Instant::now() };
        if let Some(old) = &old {
            change.old = Some(self.item(old).await);
        }
        let claim = Claim {
            family: change.new.layout.family,
            namespace: "ns".into(),
            name: name_of(&new).into(),
            uid: text(&new["metadata"]["uid"]).into(),
            old_version: old.as_ref().map_or("", |old| text(&old["metadata"]["resourceVersion"])).into(),
            item: Some(change),
            ..Claim::default()
        };
        if claim.may_cost() {
            let mut round = Round::new(&[Stored::from_value(&self.quota).unwrap()], Timestamp::UNIX_EPOCH);
            match round.reserve(&id, &claim, &self.views[self.rng.usize(..3)].items) {
                Decision::Answer(Ok(()), _) => self.quota = json!(round.into_changed()[0]),
                Decision::Answer(Err(_), _) => return self.refusals += 1,
                Decision::Uncounted(_) => return,
            }
        }
        let reservation =
            self.quota["status"]["reservations"].as_array().and_then(|all| all.iter().find(|own| own["id"] == id));
        self.log.push(format!(
            "{id} for {}: {}",
            claim.name,
            reservation.map_or(json!(null), |own| json!([own["amount"], own["workload"]]))
        ));
        self.in_flight.push(InFlight { reservation: id, old, new });
    }

    async fn finish_a_request(&mut self) {
        let Some(index) = self.rng.choice(0..self.in_flight.len()) else { return };
        let InFlight { reservation, old, mut new } = self.in_flight.swap_remove(index);
        if self.objects.get(name_of(&new)) != old.as_ref() || self.rng.u8(..8) == 0 {
            self.lost.insert(reservation);
            return;
        }
        self.log.push(format!("stored {reservation}"));
        self.version += 1;
        new["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.bound.insert(text(owner_uid(&new)).into());
        let item = self.item(&new).await;
        self.record((item.id.clone(), Some(item)));
        self.objects.insert(name_of(&new).into(), new);
    }

    async fn delete(&mut self) {
        let Some(name) = self.rng.choice(self.objects.keys()).cloned() else { return };
        self.log.push(format!("deleted {name}"));
        let deleted = self.objects.remove(&name).unwrap();
        self.version += 1;
        self.record((self.item(&deleted).await.id, None));
    }

    fn record(&mut self, write: Write) {
        self.history.entry(write.0.kind_key().into()).or_default().push((self.version, write));
    }

    /// One watch of one replica catches up.
    fn watch(&mut self) {
        let Some((key, writes)) = self.rng.choice(&self.history) else { return };
        let view = &mut self.views[self.rng.usize(..3)];
        for (version, (id, item)) in &writes[view.read.insert(key.clone(), writes.len()).unwrap_or(0)..] {
            match item {
                Some(item) => view.items.put(item.clone()),
                None => view.items.delete(id),
            }
            let kind = view.items.kinds.get_mut(key).unwrap();
            kind.seen = Some(*version);
            kind.latest = *version;
        }
    }

    async fn count(&mut self) {
        let items = &self.views[0].items;
        Inventory::of(self.manager.handle().cache()).edit(|own| own.clone_from(items));
        let usage = Usage::take(&self.manager, Snapshot::default(), &mut Prices::default()).await;
        let book: Book = serde_json::from_value(self.quota.clone()).unwrap();
        let mut quota = usage.count(&book, &usage.used(book.quota()), &self.lost);
        quota.status.get_or_insert_default().counted_versions = usage.versions(book.quota());
        self.log.push(format!("counted {}", json!(Book::from(quota.clone()).into_quota())["status"]["summary"]));
        self.quota = json!(quota);
    }
}

#[test]
fn no_order_of_requests_writes_and_counts_takes_a_quota_past_its_limit() {
    let mut refusals = 0;
    let mut fullest = 0;
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        block_on(async {
            for step in 0..300 {
                match world.rng.u8(..40) {
                    0..10 => world.request(format!("request-{step}")).await,
                    10..16 => {
                        world.finish_a_request().await;
                        fullest = world.asked().max(fullest);
                        assert!(fullest <= LIMIT, "{}\nseed {seed}", world.log.join("\n"));
                    }
                    16 => world.delete().await,
                    17..22 => world.count().await,
                    _ => world.watch(),
                }
            }
        });
        refusals += world.refusals;
    }
    assert!(refusals > 100 && fullest == LIMIT, "{refusals} refusals, at most {fullest} CPUs");
}
