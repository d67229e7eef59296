//! The cluster that files stand for, as each admitted object changes it.

use std::sync::Arc;

use anyhow::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{
    dry_run::AdmissionsOnly,
    room,
    rules::{Judge, Rules},
    sent,
    step::{Stage, Step, is},
    unjudged,
    versions::Versions,
};
use crate::{
    app::{chain, offline},
    config::Config,
    crds::{
        admission::{Admission, title},
        policy::Mode,
    },
    engine::Manager,
    framework::{ENGINE, Handle, Purpose, Registry},
    json::{Path, text},
    jsonnet::{Admissions, Workers, syntax::Sources},
    manifest::{Document, FileError},
    objects::{Kind, Stored, excluded_namespaces},
    quota::OfflineCount,
    replay,
    replay::{Finding, OfflineAdmission, Outcome},
    review::User,
    store::Cache,
};

const GIVEN_BEFORE: &str = "it was given before with other contents, so this version counts only from here on";

pub(crate) struct Setup<'a> {
    pub config: &'a Config,
    pub registry: &'a Registry,
    /// What the cluster holds to begin with.
    pub objects: &'a [Document],
    /// It holds these too, each applied as it is written.
    pub manifests: &'a [Document],
    /// For objects that name none.
    pub namespace: &'a str,
    /// poolgate's own namespace.
    pub home: &'a str,
    pub user: User,
    /// If not, only settings and templates are, so that each workload is judged alone.
    pub stores_workloads: bool,
}

pub(super) struct OfflineCluster<'a> {
    setup: &'a Setup<'a>,
    manager: Manager,
    admissions: Arc<Admissions>,
    rules: Rules,
    versions: Versions,
    /// Whether a setting has changed since the quotas were counted.
    needs_count: bool,
}

impl<'a> OfflineCluster<'a> {
    /// `settings` are in force from the start, and are judged when they are applied.
    pub async fn start(setup: &'a Setup<'a>, settings: impl Iterator<Item = &Step>) -> Result<Self> {
        let cache = Arc::new(Cache::offline());
        let stored = || setup.objects.iter().chain(setup.manifests).filter(|document| offline::is_object(document));
        offline::add(&cache, stored(), setup.namespace)?;
        let versions = Versions::of(setup.objects, setup.manifests, setup.namespace)?;
        let mut rules = Rules::default();
        for document in stored().filter(|document| !is(&document.value, Kind::NAMESPACE)) {
            rules.insert(&document.value).map_err(|(path, fault)| document.error(&path, fault))?;
        }
        let plain = Handle::new(cache.clone(), None);
        let admissions = Arc::new(Admissions::new(plain.clone(), setup.home, Workers::traced()));
        for step in settings {
            let (object, _) = versions.merged(&step.manifest);
            if fault(&admissions, &mut rules, &object).await.is_none() {
                insert(&cache, &object)?;
            }
        }

        let runner =
            AdmissionsOnly { admissions: admissions.clone(), handle: plain, workloads: setup.config.workloads()? };
        let manager = chain::start(setup.config, setup.registry, &Handle::over_files(cache, Arc::new(runner))).await?;
        for document in stored().filter(|document| rules.is_param(&document.value)).collect::<Vec<_>>() {
            rules.insert_param(&manager, &offline::complete(document, setup.namespace)?);
        }
        Ok(Self { setup, manager, admissions, rules, versions, needs_count: false })
    }

    /// For the policies that it holds from the start, and that have no effect.
    pub fn warnings(&self) -> impl Iterator<Item = FileError> {
        self.setup.objects.iter().filter_map(|document| {
            let warning = format!("{}: {}", replay::subject(&document.value), self.rules.warning(&document.value)?);
            Some(document.error(&Path::default(), warning))
        })
    }

    /// Whether a policy takes params of its kind.
    pub fn is_param(&self, object: &Value) -> bool {
        self.rules.is_param(object)
    }

    /// Lets policies read an object before its turn.
    pub fn make_param(&mut self, manifest: &Value) {
        if self.is_param(manifest) {
            self.rules.insert_param(&self.manager, &self.versions.merged(manifest).0);
        }
    }

    /// Lets other objects refer to a new one before its turn, and even if it is denied. It takes no room by this.
    pub fn make_referable(&self, object: &Value) {
        let cache = self.manager.handle().cache();
        let workload = self.manager.chain.workloads.by_type(text(&object["apiVersion"]), text(&object["kind"]));
        let Some(workload) = workload.filter(|workload| workload.is_referable) else { return };
        let Ok(stored) = Stored::from_value(object) else { return };
        let is_new =
            !self.versions.has(object) && cache.get(workload.kind(), stored.namespace(), stored.name()).is_none();
        if is_new && insert(cache, object).is_ok() {
            OfflineCount::of(cache).leave_out(workload.kind(), &stored);
        }
    }

    /// The object as it was sent, and what became of it.
    pub async fn apply(&mut self, step: &Step) -> Result<(Value, Outcome)> {
        if self.needs_count && step.stage > Stage::Setting {
            OfflineCount::of(self.manager.handle().cache()).count(&self.manager).await.map_err(Error::msg)?;
            self.needs_count = false;
        }
        if step.stage == Stage::Review {
            let request = &step.manifest["request"];
            let object = &request[if request["object"].is_null() { "oldObject" } else { "object" }];
            let mut outcome = self.admission().run(step.manifest.clone()).await?;
            self.judge().judge_review(request, &mut outcome);
            return Ok((object.clone(), outcome));
        }

        let (object, old) = self.versions.merged(&step.manifest);
        if let Some(finding) = fault(&self.admissions, &mut self.rules, &object).await {
            return Ok((object, Outcome::refused(finding)));
        }
        let is_original = self.versions.is_original(&object);
        if let Some(old) = old.as_ref().filter(|_| is_original) {
            room::note_existing(&self.manager, old).await;
        }
        let object = self.as_sent(object);
        let old = old.map(|old| self.as_sent(old));
        let review = replay::review(object.clone(), old.clone(), &self.setup.user, &self.manager.chain.workloads);
        let mut outcome = if self.is_excluded(&object) {
            Outcome { is_update: old.is_some(), is_excluded: true, object: object.clone(), ..Outcome::default() }
        } else {
            self.admission().run(review).await?
        };
        outcome.is_judged |= holds_jsonnet(&object);
        self.judge().judge(&object, old.as_ref(), &self.setup.user, &mut outcome).await?;
        outcome.add_warnings(Vec::from_iter(unjudged::warning(&object, &self.manager.chain.workloads)));
        outcome.add_warnings(Vec::from_iter(self.rules.warning(&object).map(String::from)));

        if outcome.denial.is_none() && (step.stage < Stage::Object || self.setup.stores_workloads) {
            self.store(step, &outcome.object, old.as_ref()).await?;
        }
        if step.stage == Stage::Library && old.as_ref().is_some_and(|old| *old != object) {
            outcome.add_warnings(self.broken_importers(text(&object["metadata"]["name"])).await);
        }
        if step.stage <= Stage::Setting && old.is_some_and(|old| old != object && !is_original) {
            outcome.add_warnings(vec![GIVEN_BEFORE.into()]);
        }
        Ok((object, outcome))
    }

    /// A cluster takes the edit of a library, whatever becomes of the admissions that import it.
    async fn broken_importers(&self, library: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        for stored in self.admissions.all() {
            let Ok(admission) = stored.decode::<Admission>() else { continue };
            if let Err(error) = self.admissions.link(stored.namespace(), &admission.spec.template).await
                && error.to_string().contains(&format!("{library}/"))
            {
                warnings.push(format!("{} would fail: {error}", title(stored.namespace(), stored.name())));
            }
        }
        warnings
    }

    fn admission(&self) -> OfflineAdmission<'_> {
        OfflineAdmission { manager: &self.manager, admissions: Some(&self.admissions), purpose: Purpose::DryRun }
    }

    fn judge(&self) -> Judge<'_> {
        Judge { rules: &self.rules, manager: &self.manager, admissions: &self.admissions }
    }

    fn as_sent(&self, object: Value) -> Value {
        let cache = self.manager.handle().cache();
        if cache.len(Kind::ADMISSION) + cache.len(Kind::CLUSTER_ADMISSION) > 0 {
            sent::for_admissions(&self.manager, object)
        } else {
            sent::for_plugins(&self.manager, object)
        }
    }

    /// Whether it is in a namespace that no webhook of ours sees.
    fn is_excluded(&self, object: &Value) -> bool {
        excluded_namespaces(self.setup.home).contains(&text(&object["metadata"]["namespace"]))
    }

    async fn store(&mut self, step: &Step, object: &Value, old: Option<&Value>) -> Result<()> {
        // No plugin has looked at its metadata, so nothing depends on it.
        if Stored::from_value(object).is_err() {
            return Ok(());
        }
        let object = self.versions.put(object, &step.manifest);
        self.rules.insert_param(&self.manager, &object);
        if step.stage > Stage::Setting && self.is_excluded(&object) {
            return Ok(());
        }
        if step.stage > Stage::Setting {
            return room::take(&self.manager, &object, old).await;
        }
        if old == Some(&object) {
            return Ok(());
        }
        // A quota's file has no count, and the others may change one.
        self.needs_count |= !holds_jsonnet(&object);
        insert(self.manager.handle().cache(), &object)
    }
}

fn insert(cache: &Cache, object: &Value) -> Result<()> {
    cache.insert(text(&object["apiVersion"]), text(&object["kind"]), Stored::from_value(object)?).map_err(Error::msg)
}

fn holds_jsonnet(object: &Value) -> bool {
    [Kind::ADMISSION, Kind::CLUSTER_ADMISSION, Kind::LIBRARY].into_iter().any(|kind| is(object, kind))
}

/// What keeps a setting from being in force. A policy that has no such fault is in force from here on.
async fn fault(admissions: &Admissions, rules: &mut Rules, object: &Value) -> Option<Finding> {
    let (check, (path, message)) = match jsonnet_fault(admissions, object).await {
        Some(fault) => ("jsonnet", fault),
        None => ("policy", rules.insert(object).err()?),
    };
    Some(Finding { plugin: ENGINE.into(), check: check.into(), path, message, mode: Mode::Enforce })
}

/// A library's imports are followed from the admissions that use it, since they depend on the path that leads to it.
async fn jsonnet_fault(admissions: &Admissions, object: &Value) -> Option<(Path, String)> {
    if !holds_jsonnet(object) {
        return None;
    }
    let namespace = text(&object["metadata"]["namespace"]);
    for (path, source) in Sources::deserialize(object).unwrap_or_default().code() {
        let parsed = if is(object, Kind::LIBRARY) {
            admissions.check(namespace, &source).await
        } else {
            admissions.link(namespace, &source).await
        };
        if let Err(error) = parsed {
            return Some((path, error.to_string()));
        }
    }
    None
}
