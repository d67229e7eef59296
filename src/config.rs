//! The config file: which plugins run, in what order, where, and how hard.

mod builtin;
mod file;
mod schema;
mod wrapped;

use std::path::Path as FilePath;

use serde::Serialize;
use serde_json::{Map, Value};

use self::file::File;
pub(crate) use self::{schema::schema, wrapped::KEY};
use crate::{
    crds::policy::{FailurePolicy, Mode},
    engine::{Chain, Manager},
    framework::{Handle, Registry},
    json::{Path, items},
    manifest,
    manifest::{Document, FileError},
    objects::API_VERSION,
    workloads::Workloads,
};

const DEFAULT: &str = include_str!("config/default.yaml");
/// The most that a ConfigMap can hold.
const MAX_SIZE: u64 = 1 << 20;

/// A config that has been read, and not yet checked against a registry.
#[derive(Debug)]
pub(crate) struct Config(Document);

impl Config {
    /// The bytes of the file, or of the built-in config.
    pub fn read(file: Option<&FilePath>) -> Result<Vec<u8>, FileError> {
        file.map_or_else(|| Ok(DEFAULT.into()), |file| manifest::read_file(file, MAX_SIZE))
    }

    pub fn load(file: Option<&FilePath>) -> Result<Self, FileError> {
        Self::parse(file, &Self::read(file)?)
    }

    pub fn parse(file: Option<&FilePath>, bytes: &[u8]) -> Result<Self, FileError> {
        let name = &file.map_or("the built-in config".into(), |file| file.display().to_string());
        let mut documents = wrapped::without_other_objects(manifest::documents(name, bytes)?).into_iter();
        match (documents.next(), documents.next()) {
            (Some(document), None) => match wrapped::unwrap(document)? {
                Some(document) => Ok(Self(document)),
                None => Self::load(None),
            },
            (None, _) => {
                Err(FileError::new(name, None, "is empty; `poolgate print config` prints a config to start from"))
            }
            (_, Some(second)) => Err(second.error(&Path::default(), "a config is one document, and this is a second")),
        }
    }

    pub fn workloads(&self) -> Result<Workloads, FileError> {
        let file: File = self.0.parse()?;
        Workloads::configure(&file.workloads)
            .map_err(|(path, fault)| self.0.error(&Path::from("workloads").join(path), fault))
    }

    pub fn build(&self, registry: &Registry, handle: &Handle) -> Result<Manager, FileError> {
        let file: File = self.0.parse()?;
        for (field, given, expected) in [("apiVersion", &file.api_version, API_VERSION), ("kind", &file.kind, "Config")]
        {
            if given.as_ref().is_some_and(|given| given != expected) {
                return Err(self.0.error(&field.into(), format!("must be {expected}")));
            }
        }
        let workloads = self.workloads()?;
        let entries = file.plugins.into_iter().enumerate().map(|(index, entry)| {
            entry
                .build(index, registry, handle, &workloads)
                .map_err(|(path, fault)| self.0.error(&Path::from("plugins").index(index).join(path), fault))
        });
        let entries = entries.collect::<Result<_, _>>()?;
        Ok(Manager { chain: Chain::new(handle.clone(), entries, file.failure_policy, workloads) })
    }

    /// The config with what it leaves to defaults written out.
    pub fn effective(&self, manager: &Manager) -> impl Serialize {
        let mut plugins = Vec::new();
        for (entry, (name, mode)) in items(&self.0.value["plugins"]).iter().zip(manager.modes()) {
            let mut rest = entry.as_object().cloned().unwrap_or_default();
            rest.retain(|key, _| key != "name" && key != "mode");
            plugins.push(PrintedEntry { name, mode, rest });
        }
        Printed {
            api_version: API_VERSION,
            kind: "Config",
            failure_policy: manager.chain.failure_policy,
            workloads: self.0.value.get("workloads").cloned(),
            plugins,
        }
    }
}

/// In the order that people write, where a `Value` would sort its keys.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Printed {
    api_version: &'static str,
    kind: &'static str,
    failure_policy: FailurePolicy,
    #[serde(skip_serializing_if = "Option::is_none")]
    workloads: Option<Value>,
    plugins: Vec<PrintedEntry>,
}

#[derive(Serialize)]
struct PrintedEntry {
    name: &'static str,
    mode: Mode,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        let built = Config::parse(Some("c.yaml".as_ref()), text.as_bytes())
            .and_then(|config| config.build(&Registry::builtin(), &Handle::default()));
        built.unwrap_err().to_string()
    }

    #[test]
    fn a_bad_config_gives_the_line_and_the_cause() {
        for (text, expected) in [
            ("plugins: []\nfailurPolicy: Fail", "line 2: failurPolicy: unknown field"),
            ("plugins:\n- name: images\n- name: nope", "line 3: plugins[1].name: unknown plugin \"nope\""),
            ("plugins:\n- name: images\n  args:\n    alow: []", "line 4: plugins[0].args.alow: unknown field"),
            (
                "plugins:\n- name: images\n  args:\n    allow:\n    - a.io/\n    - a b",
                "line 6: plugins[0].args.allow[1]: \"a b\" is not",
            ),
            ("plugins:\n- name: images\n  mode: off", "line 3: plugins[0].mode"),
            ("plugins:\n- name: quota\n  args: {x: 1}", "line 3: plugins[0].args.x: unknown field"),
            (
                "plugins:\n- name: pod-security\n  exemptions:\n  - checks: [privilegd]",
                "line 4: plugins[0].exemptions[0].checks[0]: unknown check",
            ),
            ("plugins:\n- name: pod-security\n  exemptions:\n  - {}", "line 4: plugins[0].exemptions[0]: is empty"),
            (
                "plugins:\n- name: defaults\n  args:\n    container:\n      securityContxt: {a: 1}",
                "line 5: plugins[0].args.container.securityContxt: unknown field",
            ),
            (
                "plugins:\n- name: sidecar\n  args:\n    env:\n    - {name: A, value: 1}",
                "line 5: plugins[0].args.env[0].value: invalid type",
            ),
            ("plugins:\n- name: images\n  args:\n    allow:", "line 4: plugins[0].args.allow: invalid type: null"),
            (
                "plugins:\n- name: images\n  exemptions: [{checks: [allow], namespaces: }]",
                "namespaces: invalid type: null",
            ),
            (
                "plugins:\n- name: images\n  match: {labelSelector: {matchExpressions: [{key: a, operator: In}]}}",
                "need values",
            ),
            ("plugins:\n- name: capacity\n  exemptions: [{checks: [room]}]", "unknown check \"room\""),
            ("plugins:\n- name: images\n  match: {namespaces: ['*-prod']}", "may have a * only at its end"),
            ("plugins:\n- name: images\n  match: {workloads: [kubernets]}", "match.workloads[0]: unknown workload"),
            (
                "plugins: []\nworkloads:\n- {name: kubernets, scope: all}",
                "line 3: workloads[0].apiVersion: is required",
            ),
            ("plugins: []\nworkloads:\n- {name: kruise, scope: every}", "line 3: workloads[0].scope"),
            (
                "plugins: []\nworkloads:\n- {name: kruise}\n- {name: kruise}",
                "line 4: workloads[1].name: \"kruise\" is listed twice",
            ),
            (
                "plugins: []\nworkloads:\n- {name: a, apiVersion: a.io/v1, kind: A, resource: as, template: 'spec.pods[0]'}",
                "workloads[0].template: must be field names",
            ),
            (
                "plugins: []\nworkloads:\n- {name: a, apiVersion: a.io/v1, kind: A, resource: as, template: t, minReplicas: m}",
                "workloads[0].minReplicas: needs `replicas`",
            ),
            (
                "plugins: []\nworkloads:\n- {name: a, apiVersion: agents.navix.sh/v1alpha1, kind: SandboxPool, resource: sandboxpools, template: x}",
                "workloads[0].kind: is one of scitix already",
            ),
            ("plugins:\n- name: images\n  exemptions: [{expires: 2027-03-01, reason: x}]", "would exempt everything"),
            ("plugins:\n- name: images\n  exemptions: [{names: [a], expires: 01/03/2027}]", "is not a date like"),
            (
                "plugins:\n- name: images\n  exemptions: [{names: [a], expires: '2027-03-01T12:00'}]",
                "is not a date like",
            ),
            ("plugins:\n- name: images\n  exemptions: [{names: [a], expires: }]", "expires: invalid type: null"),
            ("plugins:\n- name: images\n  exemptions: [{values: [[a]]}]", "must be a text, a number or a boolean"),
            ("plugins:\n- name: pool-spec\n  args: {maxIdleTimeout: 1d}", "maxIdleTimeout: \"1d\" is not a duration"),
            ("kind: Config", "missing field `plugins`"),
            ("plugins:", "line 1: plugins: invalid type: null"),
            ("kind: Pod\nplugins: []", "line 1: kind: must be Config"),
            ("# nothing", "c.yaml: is empty"),
        ] {
            assert!(error(text).contains(expected), "{}", error(text));
        }
    }
}
