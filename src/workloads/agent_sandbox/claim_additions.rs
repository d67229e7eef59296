//! What a claim adds to its template: metadata, env and volumes. The controller never serves one that asks for more
//! than the template allows.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::{
    kinds::TEMPLATES,
    template::{POD_TEMPLATE, SAFE_TO_EVICT, VOLUMES},
};
use crate::{
    framework::Violation,
    json::{Json, JsonBuf, Object, Path, quote},
    objects::{Pool, Sources, is_label_key, is_label_value},
    workloads::{additions::overlay, kind::Findings, reader::title},
};

pub(super) const ADDED_METADATA: &str = "spec.additionalPodMetadata";
const CHECK: &str = "claim";
const ENV_POLICY: &str = "envVarsInjectionPolicy";
const VOLUME_POLICY: &str = "volumeClaimTemplatesPolicy";
/// The one domain that labels may have, unless the controller is given a list.
const LABEL_DOMAIN: &str = "sandbox.users.io";
const RESTRICTED_DOMAINS: [&str; 3] = ["kubernetes.io", "k8s.io", "agents.x-k8s.io"];

/// What holds whatever the template.
pub(super) fn check_metadata(claim: &Pool, findings: &mut Findings) {
    let mut foreign = None;
    for map in ["labels", "annotations"] {
        let at = Path::from(ADDED_METADATA).key(map);
        for (key, value) in claim.at(&at).entries() {
            let path = at.clone().key(key.to_owned());
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            let fault = if !is_label_key(key) {
                "is no valid key".to_owned()
            } else if map == "annotations" {
                let restricted = RESTRICTED_DOMAINS.iter().find(|own| is_within(domain, own) && key != SAFE_TO_EVICT);
                let Some(restricted) = restricted else { continue };
                format!("must not be under {restricted}")
            } else if !is_label_value(value.text()) {
                "is no valid label value".to_owned()
            } else if domain.is_empty() && claim.kind().version() != "v1alpha1" {
                format!("must have a domain, such as {LABEL_DOMAIN}/{key}")
            } else {
                foreign = foreign.or(Some(path).filter(|_| !is_within(domain, LABEL_DOMAIN)));
                continue;
            };
            findings.faults.push(Violation::new(CHECK, path, fault));
        }
    }
    findings.warnings.extend(foreign.map(|path| {
        format!(
            "{path}: since agent-sandbox 0.5, a label must have a domain that is in the controller's \
             allowed-label-domains, or the claim is never served. The default is {LABEL_DOMAIN}"
        )
    }));
}

fn is_within(domain: &str, parent: &str) -> bool {
    domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

pub(super) struct Additions<'a> {
    pub claim: &'a Pool,
    pub template: &'a Object,
    /// The claim, with its template's pod and volumes in the place of its own.
    pub object: &'a mut Object,
    pub sources: &'a mut Sources,
    pub faults: &'a mut Vec<Violation>,
}

impl<'a> Additions<'a> {
    pub fn add(mut self) {
        self.add_metadata("labels");
        self.add_metadata("annotations");
        if let Some(entries) = self.allowed("env", ENV_POLICY) {
            self.add_env(entries);
        }
        if let Some(volumes) = self.allowed("volumeClaimTemplates", VOLUME_POLICY) {
            self.add_volumes(volumes);
        }
    }

    fn refuse(&mut self, path: Path, message: String) {
        self.faults.push(Violation::new(CHECK, path, message));
    }

    fn title(&self) -> String {
        title(TEMPLATES[0], self.template.meta("name"))
    }

    fn policy(&self, name: &str) -> &'static str {
        let given = self.template.view().get("spec").get(name);
        ["Allowed", "Overrides"].into_iter().find(|known| given == *known).unwrap_or("Disallowed")
    }

    fn describe_policy(&self, name: &str) -> String {
        format!("{} has {name} {}", self.title(), self.policy(name))
    }

    /// The claim's list, if it has one and may.
    fn allowed(&mut self, list: &'static str, policy: &str) -> Option<Json<'a>> {
        let given = Some(self.claim.spec_view().get(list)).filter(|given| !given.is_empty())?;
        if self.policy(policy) == "Disallowed" {
            self.refuse(Path::from("spec").key(list), format!("must be empty, since {}", self.describe_policy(policy)));
            return None;
        }
        Some(given)
    }

    fn add_metadata(&mut self, map: &'static str) {
        let written_at = Path::from(ADDED_METADATA).key(map);
        let target = Path::from(POD_TEMPLATE).key("metadata").key(map);
        let given = self.claim.at(&written_at);
        let fixed: HashMap<_, _> = self.template.at(&target).entries().collect();
        for (key, value) in given.entries() {
            if let Some(fixed) = fixed.get(key).filter(|fixed| **fixed != value) {
                let message = format!("must be {}, as in {}", quote(*fixed), self.title());
                self.refuse(written_at.clone().key(key.to_owned()), message);
            }
        }
        overlay(self.object, self.sources, &target, given, &written_at);
    }

    /// An entry goes to the container that it names, or else to the first that is no init container.
    fn add_env(&mut self, entries: Json<'a>) {
        let mut by_container = HashMap::<_, Vec<_>>::new();
        for (index, entry) in entries.items().enumerate() {
            by_container.entry(entry.get("containerName").text()).or_default().push((index, entry));
        }
        let mut unnamed = by_container.remove("");
        for list in ["initContainers", "containers"] {
            let at = Path::from(POD_TEMPLATE).key("spec").key(list);
            for (position, container) in self.template.at(&at).items().enumerate() {
                let mut own = by_container.remove(container.get("name").text()).unwrap_or_default();
                own.extend(unnamed.take_if(|_| list == "containers").unwrap_or_default());
                if !own.is_empty() {
                    self.inject(container, at.clone().index(position).key("env"), own);
                }
            }
        }
        let mut homeless: Vec<_> = by_container.into_iter().map(|(name, entries)| (entries[0].0, name)).collect();
        homeless.sort_unstable();
        for (index, name) in homeless {
            let message = format!("{} has no container {}", self.title(), quote(name));
            self.refuse(Path::from("spec.env").index(index).key("containerName"), message);
        }
    }

    fn inject(&mut self, container: Json<'a>, at: Path, entries: Vec<(usize, Json<'a>)>) {
        let may_override = self.policy(ENV_POLICY) == "Overrides";
        let mut env: Vec<_> = container.get("env").items().map(Json::to_buf).collect();
        let names = container.get("env").items().map(|entry| entry.get("name").text());
        let mut positions: HashMap<_, _> = names.enumerate().rev().map(|(position, name)| (name, position)).collect();
        for (index, entry) in entries {
            let written_at = Path::from("spec.env").index(index);
            let name = entry.get("name").text();
            let conflict = match (positions.contains_key(name), container.get("envFrom").is_empty()) {
                (true, _) => Some("is set already in the container"),
                (false, false) => Some("may be set already, as the container has envFrom"),
                (false, true) => None,
            };
            if let Some(conflict) = conflict.filter(|_| !may_override) {
                let message = format!("{conflict}, and {}, not Overrides", self.describe_policy(ENV_POLICY));
                self.refuse(written_at.key("name"), message);
                continue;
            }
            let variable = JsonBuf::from(&json!({"name": name, "value": entry.get("value").text()}));
            let position = put(&mut env, &mut positions, name, variable);
            self.sources.add(at.clone().index(position), written_at);
        }
        self.object.set_json(at, JsonBuf::list(env));
    }

    fn add_volumes(&mut self, added: Json<'a>) {
        let at = Path::from(VOLUMES);
        let name_of = |volume: Json<'a>| volume.get("metadata").get("name").text();
        let given = self.template.at(&at).items();
        let mut volumes: Vec<_> = given.clone().map(Json::to_buf).collect();
        let mut positions: HashMap<_, _> = given.map(name_of).zip(0..).collect();
        let mut names = HashSet::new();
        for (index, volume) in added.items().enumerate() {
            let (name, written_at) = (name_of(volume), at.clone().index(index));
            if name.is_empty() || !names.insert(name) {
                self.refuse(written_at.join("metadata.name"), "must be a name that no other of them has".into());
            } else if positions.contains_key(name) && self.policy(VOLUME_POLICY) != "Overrides" {
                let message = format!("is taken, and {}, not Overrides", self.describe_policy(VOLUME_POLICY));
                self.refuse(written_at.join("metadata.name"), message);
            } else {
                let position = put(&mut volumes, &mut positions, name, volume.to_buf());
                self.sources.add(at.clone().index(position), written_at);
            }
        }
        self.object.set_json(at, JsonBuf::list(volumes));
    }
}

/// Puts an item in the place of its namesake, or else at the end. Returns its position.
fn put<'a>(list: &mut Vec<JsonBuf>, positions: &mut HashMap<&'a str, usize>, name: &'a str, item: JsonBuf) -> usize {
    let position = *positions.entry(name).or_insert(list.len());
    match list.get_mut(position) {
        Some(namesake) => *namesake = item,
        None => list.push(item),
    }
    position
}
