//! A real control plane, and an administrator's access to it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Http, Ran, Reply, control_plane::ControlPlane, eventually, install_crds, object, repo, storage::Snapshot, with,
};

pub fn tool(name: &str) -> Command {
    let folder = std::env::var_os("KUBEBUILDER_ASSETS").expect("run this through tests/run, or set KUBEBUILDER_ASSETS");
    Command::new(PathBuf::from(folder).join(name))
}

/// What the API server said instead of yes.
#[derive(Debug, Default)]
pub struct Refusal {
    pub code: u16,
    pub reason: String,
    pub message: String,
}

impl Refusal {
    /// Names the reason and the text, so that a dead webhook cannot pass for a denial.
    pub fn is(&self, reason: &str, part: &str) -> Result<(), String> {
        if self.reason == reason && self.message.contains(part) {
            Ok(())
        } else {
            Err(format!("not {reason} with {part:?}: {self:?}"))
        }
    }
}

pub struct Cluster {
    /// `None` for one that someone else has started.
    plane: Option<ControlPlane>,
    folder: TempDir,
    /// Host and port.
    pub address: String,
    authorization: String,
    /// The user whom it impersonates, in the group `users`.
    user: Option<String>,
    http: Http,
    files: AtomicUsize,
}

impl Cluster {
    /// A new one, with no CRDs. `options` are those of `scripts/cluster up`.
    pub fn start(options: &[&str]) -> Self {
        Self::on(ControlPlane::start(options))
    }

    /// One that is emptied after this test, and goes to the next. It has poolgate's CRDs and that of SandboxPool, and
    /// with `--controllers` those of all built-in families. The test must not change them, or stop the API server.
    pub fn reuse(options: &[&str]) -> Self {
        if let Some(plane) = ControlPlane::take_idle(options) {
            return Self::on(plane);
        }
        let mut cluster = Self::start(options);
        cluster.kubectl("create --validate=false -f manifests/crds -f manifests/chart/crds").ok();
        if options.contains(&"--controllers") {
            install_crds(&cluster, &["v1beta1"]);
        }
        cluster.await_crds();
        // The API server registers each group a moment after its CRD.
        eventually(|| cluster.get(&object("apiregistration.k8s.io/v1", "APIService", "", "v1alpha1.poolgate.dev")));
        cluster.plane.as_mut().unwrap().snapshot = Some(Snapshot::take(&cluster.address));
        cluster
    }

    pub fn is_reused(&self) -> bool {
        self.plane.as_ref().is_some_and(|plane| plane.snapshot.is_some())
    }

    fn on(plane: ControlPlane) -> Self {
        let mut cluster = Self::at(plane.path().join("kubeconfig"));
        cluster.plane = Some(plane);
        cluster
    }

    /// One that is running already.
    pub fn at(kubeconfig: impl AsRef<Path>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(kubeconfig, folder.path().join("kubeconfig")).unwrap();
        let kubeconfig = fs::read_to_string(folder.path().join("kubeconfig")).unwrap();
        let field = |key| {
            kubeconfig.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap().trim_matches('"').to_owned()
        };
        Self {
            address: field("server: https://"),
            authorization: format!("Bearer {}", field("token: ")),
            user: None,
            plane: None,
            folder,
            http: Http::unverified(),
            files: 0.into(),
        }
    }

    /// For requests, and not for kubectl.
    pub fn as_user(&self, name: &str) -> Self {
        let mut other = Self::at(self.kubeconfig());
        other.user = Some(name.into());
        other
    }

    /// `stop-apiserver` or `start-apiserver`.
    pub fn script(&self, command: &str) {
        Ran::of(Command::new(repo("scripts/cluster")).arg(command).arg(self.plane.as_ref().unwrap().path())).ok();
    }

    pub fn await_crds(&self) {
        let is_established = |crd: &Value| crd["status"]["conditions"].to_string().contains("InitialNamesAccepted");
        let crds = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "");
        eventually(|| super::equal(self.list(&crds).iter().all(is_established), true));
    }

    /// Policies are the last thing that the API server takes in. Once a new one is in force, the old ones are not.
    pub fn await_policies(&self) {
        let name = format!("marker-{}", fastrand::u64(..));
        self.create_all(&super::cel_policy(&name, "podtemplates", &format!("object.metadata.name != '{name}'"), &name));
        let template = json!({"template": {"spec": super::pod_spec(json!({}))}});
        eventually(|| {
            self.refusal(&with(object("v1", "PodTemplate", "default", &name), template.clone())).is("Invalid", &name)
        });
    }

    /// Once a new role and its binding are in force, so are all earlier changes to their kinds.
    pub fn await_rbac(&self) {
        let name = format!("marker-{}", fastrand::u64(..));
        for (kind, namespace, verb) in [("ClusterRole", "", "get"), ("Role", "default", "list")] {
            let marker = |kind: &str| object("rbac.authorization.k8s.io/v1", kind, namespace, &name);
            let rules = json!({"rules": [{"apiGroups": [""], "resources": ["podtemplates"], "verbs": [verb]}]});
            let grant = json!({"roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "User", "name": name}]});
            self.create_all(&[with(marker(kind), rules), with(marker(&format!("{kind}Binding")), grant)]);
            let access = json!({"namespace": "default", "verb": verb, "resource": "podtemplates"});
            let review = object("authorization.k8s.io/v1", "SubjectAccessReview", "", "");
            let review = with(review, json!({"spec": {"user": name, "resourceAttributes": access}}));
            eventually(|| super::equal(self.create(&review).unwrap()["status"]["allowed"].take(), true));
        }
    }

    pub fn kubeconfig(&self) -> String {
        self.path("kubeconfig")
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Writes a new file, and returns its path.
    pub fn file(&self, contents: impl ToString) -> String {
        let path = self.path(&format!("file-{}.yaml", self.files.fetch_add(1, Ordering::Relaxed)));
        fs::write(&path, contents.to_string()).unwrap();
        path
    }

    /// The text of a kubeconfig for a ServiceAccount, which reaches the API server at `address`.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str, address: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let issued = self.request("POST", &path, &json!({"spec": {"expirationSeconds": 4 * 3600}})).unwrap();
        let admin = fs::read_to_string(self.kubeconfig()).unwrap();
        admin
            .replace(self.authorization.trim_start_matches("Bearer "), super::text(&issued["status"]["token"]))
            .replace(&self.address, address)
    }

    /// `line` is split at spaces.
    pub fn kubectl(&self, line: &str) -> Ran {
        Ran::of(
            tool("kubectl")
                .args(["--kubeconfig", &self.kubeconfig(), "--cache-dir"])
                .arg(self.plane.as_ref().map_or(self.folder.path(), ControlPlane::path).join("cache"))
                .args(line.split(' '))
                .current_dir(repo("")),
        )
    }

    pub fn helm(&self, args: &[&str]) -> Ran {
        let homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"].map(|name| (name, self.path("helm")));
        Ran::of(
            tool("helm")
                .args(args)
                .args(["--kubeconfig", &self.kubeconfig()])
                .envs(homes)
                .env("KUBECACHEDIR", self.path("cache"))
                .current_dir(repo("")),
        )
    }

    /// A PATCH is a merge patch, or with a `fieldManager` an apply.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Reply {
        let content = match method {
            "PATCH" if path.contains("fieldManager=") => "application/apply-patch+yaml",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let url = format!("https://{}{path}", self.address);
        let mut headers = vec![("authorization", self.authorization.as_str()), ("content-type", content)];
        headers
            .extend(self.user.iter().flat_map(|user| [("impersonate-user", &**user), ("impersonate-group", "users")]));
        let reply = self.http.send(method, &url, &headers, body.to_string().as_bytes());
        reply.unwrap_or_else(|error| Reply {
            code: 0,
            body: json!({"message": error.to_string()}).to_string(),
            warnings: Vec::new(),
        })
    }

    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        let reply = self.send(method, path, body);
        let body = serde_json::from_str(&reply.body).unwrap_or(json!({"message": reply.body}));
        let text = |field| body[field].as_str().unwrap_or_default().to_owned();
        if (200..300).contains(&reply.code) {
            Ok(body)
        } else {
            Err(Refusal { code: reply.code, reason: text("reason"), message: text("message") })
        }
    }

    pub fn create(&self, object: &Value) -> Result<Value, Refusal> {
        self.request("POST", &collection(object), object)
    }

    #[track_caller]
    pub fn create_all(&self, objects: &[Value]) {
        for object in objects {
            self.create(object).unwrap();
        }
    }

    /// A server-side apply, always by the same manager.
    pub fn apply(&self, object: &Value) -> Result<Value, Refusal> {
        self.request("PATCH", &format!("{}?fieldManager=pipeline&force=true", url(object)), object)
    }

    pub fn dry_run(&self, object: &Value) -> Result<Value, Refusal> {
        self.request("POST", &format!("{}?dryRun=All", collection(object)), object)
    }

    /// What a dry run is refused with. It is empty if `object` is admitted.
    pub fn refusal(&self, object: &Value) -> Refusal {
        self.dry_run(object).err().unwrap_or_default()
    }

    /// The warnings of a dry run that must succeed.
    #[track_caller]
    pub fn warnings(&self, object: &Value) -> String {
        let reply = self.send("POST", &format!("{}?dryRun=All", collection(object)), object);
        assert_eq!(reply.code, 201, "{}", reply.body);
        reply.warnings.join("\n").replace("\\\"", "\"")
    }

    /// The live version of `object`.
    pub fn get(&self, object: &Value) -> Result<Value, Refusal> {
        self.request("GET", &url(object), &Value::Null)
    }

    /// The objects of the kind of `example`, in its namespace or in all.
    pub fn list(&self, example: &Value) -> Vec<Value> {
        let mut list = self.request("GET", &collection(example), &Value::Null).unwrap();
        list["items"].as_array_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The events after `version`, as they come, for a few seconds.
    pub fn watch(&self, collection: &str, version: &str) -> impl Iterator<Item = Value> + use<> {
        let query = format!("watch=1&allowWatchBookmarks=true&timeoutSeconds=3&resourceVersion={version}");
        let lines = self.http.lines(&format!("https://{}{collection}?{query}", self.address), &self.authorization);
        let lines = lines.into_iter().flatten();
        lines.map_while(|line| serde_json::from_str(&line).ok().filter(|event: &Value| event["type"].is_string()))
    }

    /// `subresource` is empty, or starts with a slash.
    pub fn patch(&self, object: &Value, subresource: &str, patch: Value) -> Result<Value, Refusal> {
        self.request("PATCH", &format!("{}{subresource}", url(object)), &patch)
    }

    pub fn scale(&self, pool: &Value, replicas: u64) -> Result<Value, Refusal> {
        self.patch(pool, "/scale", json!({"spec": {"replicas": replicas}}))
    }

    pub fn delete(&self, object: &Value) -> Result<Value, Refusal> {
        self.request("DELETE", &url(object), &json!({"gracePeriodSeconds": 0}))
    }

    pub fn is_gone(&self, object: &Value) -> Result<(), String> {
        super::equal(self.get(object).err().map(|refusal| refusal.code), Some(404))
    }

    /// A namespace that can hold pods.
    pub fn namespace(&self, name: &str, labels: Value) {
        self.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}))
            .unwrap();
        let account = super::object("v1", "ServiceAccount", name, "default");
        eventually(|| self.create(&account).or_else(|_| self.get(&account)));
    }

    /// As [`Self::namespace`], with the label that brings all of it into scope.
    pub fn enforced_namespace(&self, name: &str, labels: Value) {
        self.namespace(name, super::with(labels, json!({"poolgate.dev/enforce": "true"})));
    }

    /// The notes of the events with this reason.
    pub fn events(&self, reason: &str) -> String {
        let events = self.list(&super::object("events.k8s.io/v1", "Event", "", ""));
        let line = |event: &Value| {
            format!("{} {}: {}\n", event["regarding"]["kind"], event["regarding"]["name"], event["note"])
                .replace('"', "")
        };
        events.iter().filter(|event| event["reason"] == reason).map(line).collect()
    }

    /// The sum of the API server's own series of `metric` that have all of `labels`.
    pub fn metric(&self, metric: &str, labels: &[&str]) -> f64 {
        self.sum(metric, |series| labels.iter().all(|label| series.contains(label)))
    }

    /// How many requests have tried to change any of `resources`, dry runs aside.
    pub fn writes(&self, resources: &[&str]) -> f64 {
        self.sum("apiserver_request_total", |series| {
            let has = |label, values: &[&str]| values.iter().any(|own| series.contains(&format!("{label}=\"{own}\"")));
            has(",resource", resources)
                && has("dry_run", &[""])
                && has("verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
        })
    }

    fn sum(&self, metric: &str, is_wanted: impl Fn(&str) -> bool) -> f64 {
        let (text, start) = (self.send("GET", "/metrics", &Value::Null).body, format!("{metric}{{"));
        let series = text.lines().filter(|line| line.starts_with(&start) && is_wanted(line));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

pub fn collection(object: &Value) -> String {
    let version = object["apiVersion"].as_str().unwrap();
    let kind = object["kind"].as_str().unwrap().to_lowercase();
    let plural = kind
        .strip_suffix('y')
        .map_or(format!("{kind}{}", if kind.ends_with(['s', 'x']) { "es" } else { "s" }), |stem| format!("{stem}ies"));
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .map(|namespace| format!("/namespaces/{namespace}"))
        .unwrap_or_default();
    format!("/{}/{version}{namespace}/{plural}", if version == "v1" { "api" } else { "apis" })
}

pub fn url(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap())
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let Some(plane) = self.plane.take().filter(|_| !std::thread::panicking()) else { return };
        let Some(snapshot) = &plane.snapshot else { return };
        snapshot.restore();
        self.await_policies();
        plane.give_back();
    }
}
