//! The SandboxPool that the operator writes for a member of a SandboxEnv.

use serde_json::{Value, json};

use crate::{
    json::{Json, JsonBuf, Object, Path},
    objects::{Elsewhere, Kind, Pool, SANDBOX_POOL, Sources, limits},
    workloads::{
        additions::{append, overlay},
        reader::title,
    },
};

pub(super) const ENV: Kind = Kind::new("agents.navix.sh/v1alpha1", "SandboxEnv", "sandboxenvs");
pub(super) const TEMPLATE: Kind = Kind::new("agents.navix.sh/v1alpha1", "SandboxTemplate", "sandboxtemplates");
pub(super) const REFERENCE: &str = "spec.templateRef.name";

const IDENTITY_LABELS: [&str; 2] = ["scheduling.navix.sh/team", "scheduling.navix.sh/user"];
/// On a pool, the name of its Env.
const ENV_LABEL: &str = "agentbox.navix.sh/env";
const FROM_TEMPLATE: [&str; 3] = ["template", "idleImage", "runtimes"];
const FROM_OVERRIDES: [&str; 4] = ["gateway", "podCreationImagePolicy", "defaultStartupTimeout", "defaultIdleTimeout"];

/// The object under review, whose paths a message gives as they are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Written {
    Env,
    Template,
}

pub(super) struct Rendering<'a> {
    env: &'a Object,
    /// The member's path in it.
    member: &'a Path,
    written: Written,
    pool: Object,
    sources: Sources,
}

impl<'a> Rendering<'a> {
    /// The member as it stands.
    pub fn of(env: &'a Object, member: &'a Path, namespace: &str, written: Written) -> Self {
        let owner = json!({"apiVersion": ENV.api_version, "kind": ENV.name, "name": env.meta("name"), "uid": env.meta("uid"), "controller": true});
        let metadata = json!({"namespace": namespace, "ownerReferences": [owner]});
        let pool = json!({"apiVersion": Kind::POOL.api_version, "kind": Kind::POOL.name, "metadata": metadata});
        let pool = Object::of(JsonBuf::from(&pool));
        let mut rendering = Self { env, member, written, pool, sources: Sources::default() };
        rendering.note(Path::default(), member.clone());
        rendering.copy("metadata.name".into(), member.clone().key("name"));
        rendering.copy("spec".into(), member.clone().key("spec"));
        rendering.pool.fill("spec.replicas", 0);
        for key in IDENTITY_LABELS {
            let label = Path::from("metadata.labels").key(key);
            rendering.copy(label.clone(), label);
        }
        for part in ["config", "metadata"] {
            for map in ["labels", "annotations"] {
                let written_at = member.clone().key(part).key(map);
                let path = Path::from("metadata").key(map);
                overlay(&mut rendering.pool, &mut rendering.sources, &path, env.at(&written_at), &written_at);
            }
        }
        rendering.pool.set(Path::from("metadata.labels").key(ENV_LABEL), env.meta("name"));
        rendering
    }

    /// As the operator renders it anew.
    pub fn with_template(mut self, template: &Object) -> Self {
        let elsewhere = Elsewhere { field: REFERENCE.into(), title: title(TEMPLATE, template.meta("name")) };
        let elsewhere = if self.written == Written::Env { Some(&elsewhere) } else { None };
        for field in FROM_TEMPLATE.map(|field| Path::from("spec").key(field)) {
            self.pool.set_json(field.clone(), template.at(&field).to_buf());
            self.sources.add_in(elsewhere, field.clone(), field);
        }
        self.pool.set("spec.templateName", template.meta("name"));

        let overrides = |field| Path::from("spec.overrides").key(field);
        for field in FROM_OVERRIDES {
            self.copy(Path::from("spec").key(field), overrides(field));
        }
        let first = Path::from("spec.template.spec.containers").index(0);
        self.copy(first.clone().key("image"), overrides("image"));
        self.copy(first.key("resources"), self.member.clone().join("config.inlineResources"));
        // One more than the limit is enough for the pool to be refused.
        let volumes = self.env.at(&overrides("volumes")).items().take(limits::MAX_VOLUMES + 1);
        for (index, given) in volumes.enumerate() {
            let path = append(&mut self.pool, &"spec.template.spec.volumes".into(), &volume(index, given));
            self.note(path, overrides("volumes").index(index));
        }
        self
    }

    pub fn finish(self) -> Pool {
        Pool::derived(self.pool, SANDBOX_POOL.clone(), self.sources)
    }

    /// Sets a field to one of the Env's, if that is given.
    fn copy(&mut self, path: Path, written_at: Path) {
        let value = self.env.at(&written_at);
        if !value.is_null() && value.as_str() != Some("") {
            self.pool.set_json(path.clone(), value.to_buf());
            self.note(path, written_at);
        }
    }

    fn note(&mut self, path: Path, written_at: Path) {
        let env = Elsewhere { field: Path::default(), title: "the Env".into() };
        let elsewhere = if self.written == Written::Template { Some(&env) } else { None };
        self.sources.add_in(elsewhere, path, written_at);
    }
}

/// An override names a claim to mount. Any other entry is judged as the volume that it spells.
fn volume(index: usize, given: Json<'_>) -> Value {
    match given.get("claimName").as_str() {
        Some(claim) => json!({"name": format!("env-volume-{index}"), "persistentVolumeClaim": {"claimName": claim}}),
        None => given.into(),
    }
}
