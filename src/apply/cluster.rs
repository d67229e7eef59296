//! The cluster that files stand for, as each admitted object changes it.

use std::sync::Arc;

use anyhow::{Error, Result};
use hyper::http::Extensions;
use serde::Deserialize;
use serde_json::Value;

use super::{
    dry_run::AdmissionsOnly,
    omitted::drop_unset,
    room,
    step::{Stage, Step, is},
    versions::{Versions, is_built_in},
    wire,
};
use crate::{
    app::{chain, offline},
    config::Config,
    crds::{
        admission::{Admission, title},
        policy::Mode,
    },
    engine::Manager,
    framework::{DryRunner, ENGINE, Handle, Purpose, Registry},
    json::text,
    jsonnet::{Admissions, Workers, syntax::Sources},
    manifest::Document,
    objects::{Kind, Pod, Stored, api_defaults},
    quota::OfflineCount,
    replay,
    replay::{Finding, OfflineAdmission, Outcome, is_sound},
    review::User,
    store::Cache,
};

const GIVEN_BEFORE: &str = "it was given before with other contents, so this version counts only from here on";

pub(crate) struct Setup<'a> {
    pub config: &'a Config,
    pub registry: &'a Registry,
    /// What the cluster holds to begin with.
    pub objects: &'a [Document],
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
    versions: Versions,
    /// Whether a setting has changed since the quotas were counted.
    needs_count: bool,
}

impl<'a> OfflineCluster<'a> {
    /// `settings` are in force from the start, and are judged when they are applied.
    pub async fn start(setup: &'a Setup<'a>, settings: impl Iterator<Item = &Step>) -> Result<Self> {
        let cache = Arc::new(Cache::offline());
        offline::add(&cache, setup.objects, setup.namespace)?;
        let versions = Versions::of(setup.objects, setup.namespace)?;
        let plain = Handle::new(cache.clone(), None);
        let admissions = Arc::new(Admissions::new(plain.clone(), setup.home, Workers::traced()));
        for step in settings {
            let (object, _) = versions.merged(&step.manifest);
            if jsonnet_fault(&admissions, &object).await.is_none() {
                insert(&cache, &object)?;
            }
        }

        let runner =
            AdmissionsOnly { admissions: admissions.clone(), handle: plain, workloads: setup.config.workloads()? };
        let mut services = Extensions::new();
        services.insert::<Arc<dyn DryRunner>>(Arc::new(runner));
        let manager = chain::start(setup.config, setup.registry, &Handle::with_services(cache, None, services)).await?;
        Ok(Self { setup, manager, admissions, versions, needs_count: false })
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
            return Ok((object.clone(), self.admission().run(step.manifest.clone()).await?));
        }

        let (object, old) = self.versions.merged(&step.manifest);
        if let Some(finding) = jsonnet_fault(&self.admissions, &object).await {
            return Ok((object, Outcome::refused(finding)));
        }
        let is_original = self.versions.is_original(&object);
        if let Some(old) = old.as_ref().filter(|_| is_original) {
            room::note_existing(&self.manager, old).await;
        }
        let object = self.as_sent(object);
        let old = old.map(|old| self.as_sent(old));
        let review = replay::review(object.clone(), old.clone(), &self.setup.user, &self.manager.chain.workloads);
        let mut outcome = self.admission().run(review).await?;
        outcome.is_judged |= holds_jsonnet(&object);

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

    /// What only an Admission could tell apart is left out when there is none, so that it is in no patch or diff.
    fn as_sent(&self, mut object: Value) -> Value {
        let cache = self.manager.handle().cache();
        let has_admissions = cache.len(Kind::ADMISSION) + cache.len(Kind::CLUSTER_ADMISSION) > 0;
        if has_admissions {
            if is_built_in(text(&object["apiVersion"])) {
                drop_unset(&mut object);
                wire::fill_replicas(&mut object);
            } else if let Some(metadata) = object.get_mut("metadata") {
                drop_unset(metadata);
            }
        }
        if is(&object, Kind::POD) {
            let mut pod = Pod::from(object);
            if !is_sound(&pod) {
                return pod.json().clone();
            }
            self.manager.apply_api_defaults(&mut pod);
            object = pod.json().clone();
            wire::write_quantities(&mut object);
            if has_admissions {
                wire::fill_pod(&mut object);
            }
        } else if is(&object, Kind::NAMESPACE) && has_admissions {
            wire::label_namespace(&mut object);
        } else if let Some(workload) =
            self.manager.chain.workloads.by_type(text(&object["apiVersion"]), text(&object["kind"]))
            && is_built_in(workload.kind().api_version)
            && let Some(template) = object.pointer_mut(&workload.layout.template.pointer())
        {
            wire::write_quantities(template);
            if has_admissions {
                let mut pod = Pod::from(template.clone());
                if is_sound(&pod) {
                    api_defaults::fill_template(&mut pod);
                    *template = pod.json().clone();
                }
                wire::fill_template(template);
            }
        }
        object
    }

    async fn store(&mut self, step: &Step, object: &Value, old: Option<&Value>) -> Result<()> {
        // No plugin has looked at its metadata, so nothing depends on it.
        if Stored::from_value(object).is_err() {
            return Ok(());
        }
        let object = self.versions.put(object, &step.manifest);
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

/// A library's imports are followed from the admissions that use it, since they depend on the path that leads to it.
async fn jsonnet_fault(admissions: &Admissions, object: &Value) -> Option<Finding> {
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
            let message = error.to_string();
            return Some(Finding {
                plugin: ENGINE.into(),
                check: "jsonnet".into(),
                path,
                message,
                mode: Mode::Enforce,
            });
        }
    }
    None
}
