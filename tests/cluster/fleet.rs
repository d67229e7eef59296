//! Two real clusters.

use std::{fs, time::Duration};

use futures::StreamExt;
use poolgate::{
    Kind,
    fleet::{Change, Fleet, MemberEvent, Secrets},
};
use serde_json::{Value, json};

use crate::support::*;

/// A cluster with room for 30 small pods, and the kubeconfig of its read-only account.
fn member() -> (Cluster, String) {
    let cluster = Cluster::reuse(&[]);
    cluster.kubectl("apply -f manifests/fleet-member.yaml -f manifests/crds").ok();
    cluster.await_rbac();
    add_node(&cluster, 30);
    let kubeconfig = cluster.kubeconfig_of("poolgate-fleet", "poolgate-fleet-member", &cluster.address);
    (cluster, kubeconfig)
}

fn add_node(cluster: &Cluster, cpus: u32) {
    let node = cluster.create(&node("n", json!({"cpu": cpus, "pods": 110}))).unwrap();
    cluster.patch(&node, "", json!({"spec": {"taints": null}})).unwrap();
}

fn secret(name: &str, kubeconfig: &str) -> Value {
    with(
        object("v1", "Secret", HOME, name),
        json!({"metadata": {"labels": {"poolgate.dev/cluster": name}}, "stringData": {"value": kubeconfig}}),
    )
}

#[test]
fn a_pool_too_large_for_one_cluster_is_told_of_the_room_in_another() {
    let (site, (east, kubeconfig)) = (Install::start(json!({"controllers": {"fleet": {"enabled": true}}})), member());
    let server = &site.replicas[0];
    add_node(&site, 4);
    // The first release's role for a member has no right to PriorityClasses.
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "poolgate-fleet-member");
    let mut rules = items(&east.get(&role).unwrap()["rules"]).to_vec();
    rules.retain(|rule| rule["apiGroups"] != json!(["scheduling.k8s.io"]));
    east.patch(&role, "", json!({"rules": rules})).unwrap();
    let large = pool("default", "p", 50, cpu("1"));
    let said = || {
        let reply = site.send("POST", &format!("{}?dryRun=All", collection(&large)), &large);
        reply.warnings.concat() + &reply.body
    };
    let mentions_east = |expected| equal(said().contains("east"), expected);
    eventually(|| holds(said(), "capacity: 4 of 50 replicas fit"));
    let tasks = server.metric("poolgate_background_tasks");

    site.create(&secret("unsafe", "users: [{name: u, user: {exec: {command: x}}}]")).unwrap();
    site.create(&secret("east", &kubeconfig.replace("token: \"", "token: \"wrong"))).unwrap();
    eventually(|| holds(server.log(), "exec would run a program").and(holds(server.log(), "Unauthorized")));
    mentions_east(false).unwrap();
    site.patch(&secret("east", ""), "", json!({"stringData": {"value": kubeconfig}})).unwrap();
    eventually(|| holds(said(), "There is room in other clusters: east (30 replicas)"));
    site.delete(&secret("unsafe", "")).unwrap();

    let quota = site.create(&own("SandboxQuota", "", "q", json!({"hard": {"replicas": 2}}))).unwrap();
    eventually(|| site.dry_run(&large).err().unwrap_or_default().is("InsufficientResources", "east (30 replicas)"));
    east.create(&pod("default", "bad", privileged())).unwrap();
    eventually(|| equal(server.try_metric("poolgate_fleet_pods{cluster=\"east\"")?, 1.0));
    let everywhere =
        |args: &[&str]| poolgate(&[args, &["--all-clusters", "--kubeconfig", &site.kubeconfig()]].concat());
    let probed = everywhere(&["probe", &site.file(&large)]).out;
    holds(&probed, "cluster local: SandboxPool default/p: 2 of 50").and(holds(&probed, "capacity: 30 of 50")).unwrap();
    holds(everywhere(&["scan"]).out, "cluster east: Pod default/bad: denied").unwrap();

    east.script("stop-apiserver");
    eventually(|| {
        mentions_east(false).and(equal(server.try_metric("poolgate_fleet_member_up{cluster=\"east\"")?, 0.0))
    });
    holds(everywhere(&["scan"]).failed(2), "cluster east").unwrap();
    east.script("start-apiserver");
    eventually(|| mentions_east(true));

    let watches = || east.metric("apiserver_longrunning_requests", &["resource=\"sandboxpools\"", "verb=\"WATCH\""]);
    eventually(|| equal(watches(), 1.0));
    site.delete(&secret("east", "")).unwrap();
    eventually(|| {
        mentions_east(false).and(equal(watches(), 0.0)).and(equal(server.ops("/metrics").body.contains("east"), false))
    });
    site.delete(&quota).unwrap();
    // A few idle connections to the local API server may have been added meanwhile.
    within(150, || equal(server.metric("poolgate_background_tasks") <= tasks + 3.0, true));
}

#[test]
fn the_library_lists_and_watches_across_clusters_and_tells_of_members() {
    let (home, (east, kubeconfig)) = (Cluster::reuse(&[]), member());
    home.namespace(HOME, json!({}));
    // This connection has an ordinary client's rules, which our test certificates do not meet.
    let own = fs::read_to_string(home.kubeconfig()).unwrap();
    let mut own = kube::config::Kubeconfig::from_yaml(&own).unwrap();
    own.clusters[0].cluster.as_mut().unwrap().insecure_skip_tls_verify = Some(true);
    home.create(&secret("down", &kubeconfig.replace(&east.address, &format!("127.0.0.1:{}", Relay::start().port))))
        .unwrap();
    for (cluster, name) in [(&home, "here"), (&east, "there")] {
        cluster.create(&pod("default", name, json!({}))).unwrap();
        cluster.create(&with(pod("default", "other", json!({})), json!({"metadata": {"labels": null}}))).unwrap();
    }

    let scenario = async {
        #[allow(deprecated, reason = "the provider that poolgate uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client =
            kube::Client::try_from(kube::Config::from_custom_kubeconfig(own, &Default::default()).await.unwrap())
                .unwrap();
        let fleet = Fleet::start(client.clone(), Secrets::new(client, HOME)).await;
        assert_eq!(fleet.members().into_keys().collect::<Vec<_>>(), ["down", "local"]);
        let mut members = fleet.subscribe();
        let mut pods = Box::pin(fleet.watch(Kind::POD));

        home.create(&secret("east", &kubeconfig)).unwrap();
        assert_eq!(members.recv().await.unwrap(), MemberEvent::Added("east".into()));
        let listed = fleet.list_pods(Some("default"), POOL_LABEL).await;
        let names = |cluster| {
            listed[cluster].as_ref().ok().map(|pods| pods.iter().map(|pod| pod.name().unwrap()).collect::<Vec<_>>())
        };
        assert_eq!([names("local"), names("east"), names("down")], [Some(vec!["here"]), Some(vec!["there"]), None]);
        while !matches!(pods.next().await.unwrap(), (cluster, Change::Applied(pod)) if cluster == "east" && pod.name() == Some("there"))
        {
        }

        home.delete(&secret("east", "")).unwrap();
        assert_eq!(members.recv().await.unwrap(), MemberEvent::Removed("east".into()));
        while !matches!(pods.next().await.unwrap(), (cluster, Change::Left) if cluster == "east") {}
        assert!(fleet.client("east").is_none() && fleet.client("local").is_some());
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(PATIENCE), scenario).await }).unwrap();
    eventually(|| equal(runtime.metrics().num_alive_tasks(), 0));
}
