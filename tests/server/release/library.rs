//! Code that was written against the released library gets the same results.

use std::{collections::BTreeMap, error::Error as StdError, io};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use poolgate::{
    Args, ContainerKind, Context, Error, ErrorKind, Extensions, Handle, Hook, Hooks, Instance, Kind, Manager,
    NodeProvider, Path, Phase, Plugin, Pod, Pool, ProbeKind, Registry, RegistryError, Violation, async_trait,
    fleet::{Client, Fleet, Health, MemberSource},
};
use serde_json::{Value, json};

use super::fixtures::keeps;
use crate::support::*;

const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap", "configmaps");

/// Labels pods with their creator, and lets a pool grow by `step` at a time.
#[derive(serde::Deserialize)]
struct Stamp {
    step: u32,
}

#[async_trait]
impl Plugin for Stamp {
    fn name(&self) -> &'static str {
        "stamp"
    }

    fn hooks(&self) -> Hooks {
        let judged = [Hook::UpdatePod, Hook::CreatePool, Hook::UpdatePool, Hook::DeletePool];
        Hooks::mutate(&[Hook::CreatePod]) | Hooks::validate(&judged)
    }

    fn checks(&self) -> Vec<&'static str> {
        vec!["creator"]
    }

    fn injected_containers(&self) -> Vec<String> {
        vec!["proxy".to_owned()]
    }

    async fn start(&self, handle: &Handle) -> Result<(), Error> {
        handle.watch(CONFIG_MAP);
        Ok(())
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, pool: Option<&Pool>) -> Result<(), Error> {
        pod.set("metadata.labels.creator", cx.user().username.as_str());
        let settings = cx.handle().get(CONFIG_MAP, cx.namespace(), "settings").await?;
        if let Some(settings) = settings {
            pod.fill("spec.priorityClassName", settings.json()["data"]["priority"].clone());
        }
        let call = format!("{:?} {} {:?}", cx.phase(), cx.dry_run(), cx.user().groups);
        cx.warn(format!("{call} {:?} {}", pool.map(Pool::replicas), pod.spec()["priorityClassName"]));
        Ok(())
    }

    async fn pre_update_pod(
        &self,
        _: &mut Context<'_>,
        pod: &mut Pod,
        old: &Pod,
        _: Option<&Pool>,
    ) -> Result<(), Error> {
        let has_changed = pod.label("creator") != old.label("creator");
        Error::violations(has_changed.then(|| Violation::new("creator", "metadata.labels.creator", "must stay")))
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, _: &mut Pool) -> Result<(), Error> {
        cx.cap(self.step, "one step at a time");
        Ok(())
    }

    async fn pre_update_pool(&self, cx: &mut Context<'_>, _: &mut Pool, old: &Pool) -> Result<(), Error> {
        cx.cap(old.replicas() + self.step, "one step at a time");
        Ok(())
    }

    async fn pre_delete_pool(&self, cx: &mut Context<'_>, pool: &Pool) -> Result<(), Error> {
        let pods = cx.handle().pods_of(pool).await?;
        let Some(pod) = pods.first() else { return Ok(()) };
        Err(Error::invalid_spec(format!("{} is {:?} on {:?}", pod.name(), pod.phase(), pod.node())))
    }
}

fn registry() -> Registry {
    let mut registry = Registry::builtin();
    registry.register("stamp", |_, args| args.parse::<Stamp>()).unwrap();
    registry
}

async fn manager() -> Manager {
    let settings = with(object("v1", "ConfigMap", "t", "settings"), json!({"data": {"priority": "low"}}));
    let claimed =
        json!({"metadata": {"labels": {"agentbox.navix.sh/sandbox-phase": "running"}}, "spec": {"nodeName": "n"}});
    let objects = [settings, pool("t", "pool", 2, json!({})), with(pod("t", "busy", json!({})), claimed)];
    let handle = Handle::with_objects(objects).unwrap();
    let plugin = registry().build("stamp", &handle, &Args::from(json!({"step": 3}))).unwrap();
    let manager = Manager::new(handle, [plugin]);
    manager.start().await.unwrap();
    manager
}

async fn ask(phase: Phase, request: Value) -> Value {
    let caller =
        json!({"uid": "u", "namespace": "t", "dryRun": true, "userInfo": {"username": "ann", "groups": ["g"]}});
    let review = json!({"request": with(caller, request)});
    let mut answer = manager().await.review(phase, &review).await.unwrap();
    answer["response"].take()
}

#[tokio::test]
async fn a_plugin_sees_the_request_and_its_edits_become_the_patch() {
    let mut subject = pod("t", "p", json!({}));
    let response = ask(Phase::Mutate, json!({"operation": "CREATE", "object": subject})).await;
    assert_eq!(response["warnings"], json!([r#"stamp: Mutate true ["g"] Some(2) "low""#]));

    let edits = json!({"metadata": {"labels": {"creator": "ann"}}, "spec": {"priorityClassName": "low"}});
    let expected = with(subject.clone(), edits);
    let patch: json_patch::Patch = serde_json::from_value(patch_of(&response)).unwrap();
    json_patch::patch(&mut subject, &patch).unwrap();
    assert_eq!(subject, expected);
}

#[tokio::test]
async fn a_plugins_errors_become_denials() {
    let old = pod("t", "p", json!({}));
    let new = with(old.clone(), json!({"metadata": {"labels": {"creator": "bob"}}}));
    let response = ask(Phase::Validate, json!({"operation": "UPDATE", "object": new, "oldObject": old})).await;
    let message = "stamp: metadata.labels.creator: must stay [creator]";
    keeps(&response, &json!({"allowed": false, "status": {"reason": "InvalidSpec", "message": message}})).unwrap();

    let deletion = json!({"operation": "DELETE", "oldObject": pool("t", "pool", 2, json!({}))});
    let response = ask(Phase::Validate, deletion).await;
    holds(text(&response["status"]["message"]), r#"busy is Some("running") on Some("n")"#).unwrap();
}

#[tokio::test]
async fn a_probe_finds_a_plugins_cap() {
    let manager = manager().await;
    let subject = Pool::from(pool("t", "new", 0, json!({})));
    for (current, candidate, accepted, kind) in [
        (0, 2, 2, ProbeKind::Ok),
        (0, 10, 3, ProbeKind::InsufficientResources),
        (2, 10, 5, ProbeKind::InsufficientResources),
    ] {
        let probe = manager.probe_accepted_replicas(&subject, current, candidate).await;
        assert_eq!((probe.accepted(), probe.kind()), (accepted, kind));
        assert_eq!(probe.error().is_none(), kind == ProbeKind::Ok);
    }
}

#[test]
fn every_reader_sees_the_edits_before_it() {
    let mut subject = Pod::from(pod("t", "p", json!({})));
    let main = subject.containers().next().unwrap().path();
    assert_eq!(subject.json(), &pod("t", "p", json!({})));

    assert!(subject.set(main.clone().key("image"), "b:2"));
    assert!(!subject.set(main.clone().key("image"), "b:2"));
    assert!(!subject.fill(main.clone().key("image"), "c:3"));
    assert_eq!(subject.get(&main), &json!({"name": "main", "image": "b:2"}));
    assert_eq!(subject.containers().next().unwrap().json(), &json!({"name": "main", "image": "b:2"}));

    assert!(subject.push("spec.initContainers", json!({"name": "second"})));
    assert!(subject.insert("spec.initContainers", 0, json!({"name": "first"})));
    let listed: Vec<_> = subject.containers().map(|own| (own.kind(), own.name(), own.image())).collect();
    assert_eq!(
        listed,
        [(ContainerKind::Init, "first", ""), (ContainerKind::Init, "second", ""), (ContainerKind::App, "main", "b:2")]
    );

    assert!(subject.remove(Path::from("spec.initContainers").index(1)));
    let spec = json!({"initContainers": [{"name": "first"}], "containers": [{"name": "main", "image": "b:2"}]});
    assert_eq!((subject.spec(), &subject.json()["spec"]), (&spec, &spec));

    assert!(subject.fill(Path::from("metadata.annotations").key("a.io/b"), "c"));
    assert!(subject.remove("metadata.labels"));
    assert_eq!((subject.name(), subject.annotation("a.io/b"), subject.label(POOL_LABEL)), (Some("p"), Some("c"), None));
    assert_eq!(subject.get(&Path::from("metadata.labels.absent")), &Value::Null);

    let mut scaled = Pool::from(pool("t", "p", 1, json!({})));
    assert!(scaled.set("spec.replicas", 7));
    assert_eq!((scaled.replicas(), &scaled.spec()["replicas"]), (7, &json!(7)));
}

#[test]
fn paths_and_errors_read_as_they_did() {
    let path = Path::from("spec.containers").index(0).join("a.b").key("c.io/d");
    assert_eq!(path.pointer(), "/spec/containers/0/a/b/c.io~1d");
    assert_eq!(path.to_string(), r#"spec.containers[0].a.b["c.io/d"]"#);
    assert_eq!(Kind::POOL.to_string(), "SandboxPool");

    let kinds = [429, 422, 500].map(|code| Error::from_status(code, "no").kind());
    assert_eq!(kinds, [ErrorKind::InsufficientResources, ErrorKind::InvalidSpec, ErrorKind::Internal]);
    let error = Error::invalid_spec("no").with_cause("why");
    assert_eq!(ErrorKind::of(&error), ErrorKind::InvalidSpec);
    assert_eq!([error.to_string(), error.source().unwrap().to_string()], ["no", "why"]);
}

#[test]
fn the_registry_says_what_is_wrong() {
    let mut registry = registry();
    let mut register = |name: &str| registry.register(name, |_, args| args.parse::<Stamp>());
    assert!(matches!(register(""), Err(RegistryError::EmptyName)));
    assert!(matches!(register("images"), Err(RegistryError::Duplicate(_))));
    register("other").unwrap();

    let build = |name: &str, args: Value| registry.build(name, &Handle::default(), &Args::from(args)).err();
    assert!(matches!(build("absent", json!({})), Some(RegistryError::Unknown { .. })));
    assert!(matches!(build("stamp", json!({})), Some(RegistryError::Args(_))));
    assert!(matches!(build("other", json!({"step": 1})), Some(RegistryError::Misnamed("stamp"))));
}

struct Cloud;

#[async_trait]
impl NodeProvider for Cloud {
    async fn instance(&self, _: &str, _: &str) -> Result<Instance, Box<dyn StdError + Send + Sync>> {
        Ok(Instance::Running)
    }
}

impl MemberSource for Cloud {
    fn kubeconfigs(&self) -> BoxStream<'static, BTreeMap<String, String>> {
        stream::iter([BTreeMap::from([("east".to_owned(), "users: 1".to_owned())])]).boxed()
    }
}

#[tokio::test]
async fn a_fleet_takes_its_members_from_an_embedders_source() {
    let _: Extensions = Extensions::default().node_provider(Cloud).member_source(Cloud);
    let no_cluster = tower::service_fn(|_: hyper::Request<kube::client::Body>| async {
        Err::<hyper::Response<kube::client::Body>, _>(io::Error::other("there is no cluster"))
    });
    let fleet = Fleet::start(Client::new(no_cluster, "default"), Cloud).await;
    assert_eq!(fleet.members().into_keys().collect::<Vec<_>>(), ["east", "local"]);
    assert!(matches!(fleet.members()["east"], Health::Refused(_)));
    assert!(fleet.client("east").is_none() && fleet.client(Fleet::LOCAL).is_some());
}
