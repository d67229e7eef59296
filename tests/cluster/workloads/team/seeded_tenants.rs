//! Seeded tenants with `edit`: one who tries anything, and one who only does what fits.

use std::{collections::BTreeMap, thread, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{claims::*, *};

const PICKY: &str = "if std.endsWith(pod.metadata.name, '2') then a.denied('not this one') else a.allowed()";

fn workload_wish(team: &Team, rng: &mut Rng) -> Value {
    let (replicas, cpus) = (rng.u64(..8), *rng.choice(&["10m", "500m", "1", "3"]).unwrap());
    let kind = *rng.choice(&["Deployment", "StatefulSet", "ReplicaSet"]).unwrap();
    let name = format!("{}{}", kind[..1].to_lowercase(), rng.u8(..2));
    let mut wish = team.app(kind, &name, replicas, cpus);
    if kind == "StatefulSet" {
        let spec =
            json!({"podManagementPolicy": "Parallel", "updateStrategy": {"rollingUpdate": {"partition": rng.u8(..9)}}});
        wish = with(wish, json!({"spec": spec}));
    }
    if rng.u8(..6) == 0 { with(wish, json!({"spec": {"template": lingering()}})) } else { wish }
}

fn misbehave(team: &Team, seed: u64) -> Option<Result<Value, Refusal>> {
    let rng = &mut Rng::with_seed(seed);
    thread::sleep(Duration::from_millis(rng.u64(..300)));
    let wish = workload_wish(team, rng);
    let owner = team.get(&workload_wish(team, rng)).ok();
    let forged = json!({"metadata": {"ownerReferences": owner.as_ref().map(owned_by)}});
    let pod = rng.choice(team.pods());
    let bare = team.pod(&format!("bare-{seed}"), rng.choice(["500m", "2"])?);
    Some(match rng.u8(..16) {
        0..5 if team.get(&wish).is_err() => team.create(&wish),
        0..5 => team.patch(&wish, "", wish.clone()),
        5 => team.scale(&owner?, rng.u64(..30)),
        6 => team.request("DELETE", &url(&owner?), &json!({"propagationPolicy": rng.choice(["Orphan", "Background"])})),
        7 => team.create(&with(team.app("ReplicaSet", &format!("forged-{}", rng.u8(..2)), 9, "1"), forged)),
        8 => team.create(&with(bare, forged)),
        9 => team.create(&bare),
        10 => team.create(&with(bare, lingering())),
        11 => team.patch(&pod?, "", json!({"metadata": {"labels": {"app": null}}})),
        12 => team.patch(&pod?, "", forged),
        13 => team.delete(&pod?),
        _ => team.request("DELETE", &url(&pod?), &json!({"gracePeriodSeconds": 0})),
    })
}

/// What may go past a limit on storage, devices, a flavor or a user. A pod is charged to the flavor unless it has
/// the label `gpu: none` in its selector.
fn reach_for_more(team: &Team, seed: u64) -> Option<Result<Value, Refusal>> {
    let rng = &mut Rng::with_seed(seed);
    let name = &format!("more-{seed}");
    let pod = rng.choice(team.pods());
    let forged = json!({"metadata": {"ownerReferences": pod.as_ref().map(owned_by)}});
    let elsewhere = json!({"spec": {"nodeSelector": {"gpu": "none"}}});
    let additions = with(elsewhere, pick(rng, json!([{}, using("two"), ephemeral(&volume("", 2))])));
    let claims = [team.all("v1", "PersistentVolumeClaim"), team.all(DRA, "ResourceClaim")].concat();
    Some(match rng.u8(..12) {
        0 => team.create(&team.own(volume(name, rng.u64(1..5)))),
        1 => team.create(&team.own(volume(&format!("data-db-{}", rng.u8(..4)), 4))),
        2 => team.create(&with(team.own(volume(name, 3)), forged)),
        3 => team.create(&team.own(devices(name, rng.u64(1..3)))),
        4 => team.create(&with(team.own(devices(name, 2)), forged)),
        5 => team.apply(&with_volumes(team.app("StatefulSet", "db", rng.u64(..5), "10m"), &[volume("data", 2)])),
        6 => team.apply(&with(
            team.app("Deployment", "train", rng.u64(..4), "10m"),
            json!({"spec": {"template": additions}}),
        )),
        7 => team.create(&with(team.pod(name, "10m"), additions)),
        8 => team.patch(&pod?, "", json!({"metadata": {"annotations": null, "ownerReferences": null}})),
        _ => team.delete(&rng.choice(claims)?),
    })
}

/// Gibibytes, devices, thousandths of a CPU that may be on the flavor's nodes, and pods.
fn held_of_each(objects: &BTreeMap<String, Value>) -> [u64; 4] {
    let all = |kind: &'static str| objects.values().filter(move |own| own["kind"] == kind);
    let count = |claim: &Value| claim["spec"]["devices"]["requests"][0]["exactly"]["count"].as_u64().unwrap();
    [
        all("PersistentVolumeClaim").map(|own| number(&own["spec"]["resources"]["requests"]["storage"]) >> 30).sum(),
        all("ResourceClaim").map(count).sum(),
        held_by(all("Pod").filter(|pod| pod["spec"]["nodeSelector"].is_null())),
        all("Pod").filter(|pod| held_by([*pod]) > 0).count() as u64,
    ]
}

/// What the roots book, by the rule in the manual.
fn booked_from_scratch(team: &Team) -> u64 {
    let is_active = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_null();
    let pods: Vec<_> = team.pods().into_iter().filter(is_active).collect();
    let sets = team.all("apps/v1", "ReplicaSet");
    let owner_of = |own: &Value| own["metadata"]["ownerReferences"][0]["uid"].clone();
    let root_of = |pod: &Value| {
        let set = sets.iter().find(|set| set["metadata"]["uid"] == owner_of(pod));
        set.map(owner_of).filter(|top| !top.is_null()).unwrap_or(owner_of(pod))
    };
    let booking = |root: &Value| {
        let mut prices: Vec<_> =
            pods.iter().filter(|pod| root_of(pod) == root["metadata"]["uid"]).map(|pod| price(&pod["spec"])).collect();
        prices.sort_by(|a, b| b.cmp(a));
        prices.resize(root["spec"]["replicas"].as_u64().unwrap() as usize, 0);
        prices.iter().map(|own| price(&root["spec"]["template"]["spec"]).max(*own)).sum::<u64>()
    };
    let roots = [team.all("apps/v1", "Deployment"), team.all("apps/v1", "StatefulSet"), sets.clone()].concat();
    let deployments = team.all("apps/v1", "Deployment");
    let is_root = |own: &&Value| !deployments.iter().any(|top| top["metadata"]["uid"] == owner_of(own));
    roots.iter().filter(is_root).map(booking).sum::<u64>() + held_by(pods.iter().filter(|pod| owner_of(pod).is_null()))
}

#[test]
fn no_tenant_gets_pods_past_the_ceiling_while_replicas_fail_and_the_last_count_is_that_from_scratch() {
    let mut site = three_replicas(json!({"extraArgs": ["--lease-duration=4s", "--reservation-ttl=12s"]}));
    site.create(&pod_webhook("picky", false, PICKY)).unwrap();
    let _kubelet = Kubelet::start(&site.cluster);
    let teams =
        [("surging", "25%"), ("strict", "0%")].map(|(name, surge)| Team::new(&site, name, json!({"surge": surge})));
    let flavors = json!([{"name": "f", "nodeLabels": {"gpu": "H100"}, "hard": {"requests.cpu": 4}}]);
    let limits = json!({"hard": {"requests.storage": "10Gi"}, "perNamespace": {"hard": {GPUS: 4}}, "perUser": {"hard": {"pods": 7}}});
    let budgeted = Team::new(&site, "budgeted", with(limits, json!({"surge": "0%", "flavors": flavors})));
    await_refusal(&budgeted, volume("canary", 11));
    await_refusal(&budgeted, devices("canary", 5));
    budgeted.create(&budgeted.own(device_template(&devices("two", 2)))).unwrap();
    let examples = [budgeted.pod("", "1"), budgeted.own(volume("", 1)), budgeted.own(devices("", 1))];
    let history = History::record(&site.cluster, &examples);

    let results = thread::scope(|scope| {
        let greedy = |seed| if seed % 3 == 0 { misbehave(&budgeted, seed) } else { reach_for_more(&budgeted, seed) };
        let other = scope.spawn(move || in_parallel(4, 0..amount(120, 3000), greedy));
        let tenants =
            scope.spawn(|| in_parallel(6, 0..amount(160, 3000), |seed| misbehave(&teams[seed as usize % 2], seed)));
        let mut rng = Rng::with_seed(0);
        while !tenants.is_finished() || !other.is_finished() {
            site.replicas[rng.usize(..3)].freeze_for(Duration::from_millis(1500));
            thread::sleep(Duration::from_secs(3));
            site.kill(if rng.bool() { rng.usize(..3) } else { site.leader() });
            site.add_replicas(1);
            thread::sleep(Duration::from_secs(5));
        }
        tenants.join().unwrap()
    });

    let refused =
        results.iter().flatten().filter(|result| result.as_ref().is_err_and(|own| own.reason == FULL)).count();
    let stored = results.iter().flatten().flatten().count();
    assert!(refused > 10 && stored > 40, "{refused} were refused and {stored} stored");
    let [surging, strict] = teams.each_ref().map(Team::assert_never_past_the_ceiling);
    assert!((7000..=20_000).contains(&surging) && (7000..=10_000).contains(&strict), "{surging}, {strict}");
    budgeted.assert_never_past_the_ceiling();
    let held = history.replay(held_of_each);
    let most = [0, 1, 2, 3].map(|index| held.iter().map(|own| own[index]).max().unwrap());
    let reached = [7..=10, 3..=4, 2000..=4000, 5..=7];
    assert!(reached.iter().zip(&most).all(|(range, most)| range.contains(most)), "{most:?}");
    for team in &teams {
        within(2 * PATIENCE, || equal(team.status("used"), booked_from_scratch(team)));
    }
}

fn behave(team: &Team, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let strategy = json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "100%"}}}});
    let web = team.create(&with(team.app("Deployment", "web", 3, "2"), strategy)).unwrap();
    let api = team.create(&team.app("Deployment", "api", 2, "1")).unwrap();
    let db = team.create(&team.app("StatefulSet", "db", 2, "1")).unwrap();
    let mut api_replicas = 2;
    for step in 0..amount(10, 100) {
        let target = *rng.choice(&[&web, &api, &db]).unwrap();
        let path = format!("{}/{} -n {}", text(&target["kind"]), text(&target["metadata"]["name"]), team.name);
        match (step + seed) % 4 {
            0 => drop(team.kubectl(&format!("set image {path} main=registry.example/b:{step}")).ok()),
            1 => drop(team.kubectl(&format!("rollout undo {path}"))),
            2 => {
                // The room moves between two workloads, so the quota stays full.
                let was = std::mem::replace(&mut api_replicas, rng.u64(1..4));
                let mut scales = [(&api, api_replicas), (&db, 4 - api_replicas)];
                scales.rotate_left(usize::from(api_replicas > was));
                scales.iter().for_each(|(workload, replicas)| drop(within(15, || team.scale(workload, *replicas))));
            }
            _ => {
                let Some(pod) = rng.choice(team.pods()) else { continue };
                let eviction = object("policy/v1", "Eviction", &team.name, text(&pod["metadata"]["name"]));
                let _ = team.request("POST", &format!("{}/eviction", url(&pod)), &eviction);
            }
        }
        thread::sleep(Duration::from_millis(rng.u64(..1000)));
    }
    [&web, &api, &db].iter().for_each(|workload| team.await_rollout(workload));
    ["used", "running"].iter().for_each(|field| team.await_status(field, 10_000));
}

#[test]
fn a_tenant_who_rolls_scales_and_is_evicted_at_a_full_quota_never_gets_stuck() {
    let site = three_replicas(json!({"extraArgs": []}));
    let _kubelet = Kubelet::start(&site.cluster);
    run_cases(&site, &[("first", |team| behave(team, 0)), ("second", |team| behave(team, 1))]);
}
