//! Decides which Jsonnet admissions get a webhook, and says so in their status.
//!
//! All entries share two objects, and the API server refuses an object whole. So each entry is first
//! tried alone, as a dry run, and a bad one never reaches the real write.

mod budget;

use std::{collections::HashMap, sync::Arc, time::Duration};

use budget::Budget;
use futures::{StreamExt, stream::FuturesUnordered};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::webhooks::{
    WebhookController,
    entries::{Dynamic, DynamicEntries, Trust, dynamic_name, dynamic_path},
};
use crate::{
    cluster,
    cluster::{Backoff, NAME, ReconcileError, Reporter, Watched, condition, write_status},
    crds::admission::{Admission, kind_in},
    framework::Phase,
    json::items,
    jsonnet::{Admissions, EvalError},
    objects::{Kind, Stored, excluded_namespaces},
    registration,
    registration::PHASES,
    store::Cache,
};

const MAX_ENTRY: usize = 16 << 10;
const TOO_MANY: &str = "TooManyAdmissions";
const VETTING_AT_ONCE: usize = 8;

/// An entry, or the reason and the message of a Ready condition that is false.
type Verdict = Result<(Phase, Value), (&'static str, String)>;
/// A uid and a generation.
type Version = (String, Option<i64>);
/// Each admission, with its verdict once it has one.
type Judged = Vec<(Arc<Stored>, Option<Verdict>)>;

fn version(admission: &Stored) -> Version {
    (admission.uid().to_owned(), admission.generation())
}

#[derive(Clone)]
pub(crate) struct AdmissionController {
    pub webhooks: WebhookController,
    pub admissions: Arc<Admissions>,
    pub cache: Arc<Cache>,
    /// Whether both webhook configurations exist.
    pub is_registered: watch::Receiver<bool>,
}

impl AdmissionController {
    /// Status is written beside the deciding, so that a write which fails holds up no webhook.
    pub async fn run(self) {
        let (sender, judged) = watch::channel(Judged::new());
        tokio::join!(self.decide(sender), self.keep_status(judged));
    }

    async fn decide(&self, decided: watch::Sender<Judged>) {
        let [mut namespaced, mut cluster] =
            [Kind::ADMISSION, Kind::CLUSTER_ADMISSION].map(|kind| self.cache.changes(kind));
        // `None` while it is being vetted.
        let mut verdicts = HashMap::<Version, Option<Verdict>>::new();
        let mut budget = self.live_budget().await;
        let mut vetting = FuturesUnordered::new();
        loop {
            let all = self.admissions.all();
            verdicts = all.iter().filter_map(|admission| verdicts.remove_entry(&version(admission))).collect();
            for admission in &all {
                if vetting.len() < VETTING_AT_ONCE && !verdicts.contains_key(&version(admission)) {
                    verdicts.insert(version(admission), None);
                    vetting.push(cluster::spawn(self.clone().vet_patiently(admission.clone())));
                }
            }
            let judged = within_budget(all, &verdicts, &mut budget);
            let entries = entries(&judged);
            self.webhooks
                .wanted
                .send_if_modified(|wanted| wanted.replace(Arc::new(entries.clone())).as_deref() != Some(&entries));
            decided.send_replace(judged);

            tokio::select! {
                _ = namespaced.changed() => {}
                _ = cluster.changed() => {}
                Some(done) = vetting.next() => match done {
                    Ok((version, Some(verdict))) => drop(verdicts.insert(version, Some(verdict))),
                    Ok((version, None)) => drop(verdicts.remove(&version)),
                    Err(_) => verdicts.retain(|_, verdict| verdict.is_some()),
                }
            }
        }
    }

    /// An earlier leader may have registered admissions, and those stay in force.
    async fn live_budget(&self) -> Budget {
        let mut budget = Budget::default();
        for phase in PHASES {
            let mut watched = Watched::one(&self.webhooks.client, registration::kind(phase), "", NAME);
            for configuration in watched.current().await {
                let configuration: Value = configuration.parse().unwrap_or_default();
                items(&configuration["webhooks"]).iter().for_each(|entry| budget.adopt(entry));
            }
        }
        budget
    }

    async fn keep_status(&self, mut decided: watch::Receiver<Judged>) {
        let mut registered = self.webhooks.registered.subscribe();
        let mut is_registered = self.is_registered.clone();
        let reporter = Reporter::new(&self.webhooks.client);
        let mut backoff = Backoff::new("admissions");
        loop {
            let judged = decided.borrow_and_update().clone();
            let in_force = registered.borrow_and_update().clone();
            backoff.run(self.report(&judged, &in_force.unwrap_or_default(), &reporter)).await;
            let change = async {
                tokio::select! {
                    _ = decided.changed() => {}
                    _ = registered.changed() => {}
                    _ = is_registered.changed() => {}
                }
            };
            backoff.wait(Duration::from_millis(20), None, change).await;
        }
    }

    /// No verdict, after a pause, if the fault was not the admission's. It then queues again, since it
    /// may have been changed or deleted meanwhile.
    async fn vet_patiently(self, admission: Arc<Stored>) -> (Version, Option<Verdict>) {
        let verdict = Backoff::new("admissions").run(self.vet(&admission)).await;
        if verdict.is_none() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        (version(&admission), verdict)
    }

    async fn vet(&self, stored: &Stored) -> Result<Verdict, ReconcileError> {
        let namespace = stored.namespace();
        let name = stored.name();
        let target = &self.webhooks.target;
        let admission = match stored.decode::<Admission>() {
            Ok(admission) => admission,
            Err(fault) => return Ok(Err(("InvalidSpec", fault))),
        };
        if excluded_namespaces(&target.home).contains(&namespace) {
            return Ok(Err(("NamespaceExcluded", format!("no webhook of poolgate's sees the namespace {namespace}"))));
        }
        match self.admissions.check(namespace, &admission.spec.template).await {
            Ok(()) => {}
            Err(error @ (EvalError::Busy | EvalError::Spawn(_))) => {
                return Err(ReconcileError::other(error));
            }
            Err(error) => return Ok(Err(("TemplateError", error.to_string()))),
        }

        let phase = if admission.spec.mutating { Phase::Mutate } else { Phase::Validate };
        let kind = registration::kind(phase);
        let mut entry = target.dynamic(namespace, name, &admission.spec);
        if entry.to_string().len() > MAX_ENTRY {
            return Ok(Err((
                "WebhookRefused",
                format!("spec.webhookConfiguration is larger than {} KiB", MAX_ENTRY >> 10),
            )));
        }
        entry["clientConfig"] = json!(target.client_config(&dynamic_path(namespace, name), &Trust::default()));
        let trial =
            json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": NAME}, "webhooks": [entry]});
        let api = cluster::api(&self.webhooks.client, &kind.resource(), "");
        let stored: Value =
            match api.patch(NAME, &PatchParams::apply(NAME).force().dry_run(), &Patch::Apply(trial)).await {
                // Two matchConditions of one name get a 500, from the apply and not from validation.
                Err(kube::Error::Api(status))
                    if matches!(status.code, 400 | 422) || status.message.contains("typed patch object") =>
                {
                    return Ok(Err(("WebhookRefused", status.message)));
                }
                result => result?.parse().map_err(ReconcileError::Other)?,
            };
        // The API server's own spelling of the entry is what a live one will be compared with.
        let mut entry =
            items(&stored["webhooks"]).iter().find(|own| own["name"] == entry["name"]).cloned().unwrap_or(entry);
        entry.as_object_mut().map(|entry| entry.remove("clientConfig"));
        Ok(Ok((phase, entry)))
    }

    async fn report(
        &self,
        judged: &Judged,
        in_force: &DynamicEntries,
        reporter: &Reporter,
    ) -> Result<(), ReconcileError> {
        let is_registered = *self.is_registered.borrow();
        let mut failure = Ok(());
        for (admission, verdict) in judged {
            let namespace = admission.namespace();
            let kind = kind_in(admission.namespace());
            let live = in_force.get(&dynamic_path(namespace, admission.name()));
            let (ready, reason, message) = match (verdict, live) {
                (Some(Err((reason, message))), _) => (false, *reason, message.as_str()),
                (Some(Ok(_)), _) if !is_registered => {
                    (false, "NotRegistered", "poolgate's webhooks are not registered")
                }
                (Some(Ok((_, entry))), Some((_, Dynamic::Vetted(_, live)))) if entry == live => {
                    (true, "Registered", "the webhook is in force")
                }
                _ => continue,
            };
            let object = admission.object().map_err(ReconcileError::other)?;
            let status = json!({"conditions": [condition(object.json(), "Ready", ready, reason, message)]});
            match write_status(&self.webhooks.client, kind, object.json(), status).await {
                Ok(true) if !ready => reporter.warning(&kind.resource(), admission, reason, message).await,
                Ok(_) => {}
                Err(error) => failure = Err(error.into()),
            }
        }
        failure
    }
}

/// Each admission with its verdict, once those that the configurations have no room for have been refused.
fn within_budget(all: Vec<Arc<Stored>>, verdicts: &HashMap<Version, Option<Verdict>>, budget: &mut Budget) -> Judged {
    let name = |admission: &Stored| dynamic_name(admission.namespace(), admission.name());
    budget.keep_only(all.iter().map(|admission| (name(admission), admission.namespace())));
    let mut judged = Judged::new();
    for admission in all {
        let mut verdict = verdicts.get(&version(&admission)).cloned().flatten();
        if let Some(Ok((_, entry))) = &verdict
            && !budget.take(name(&admission), admission.namespace(), entry)
        {
            let message = "the webhook configurations have no room for it, or for its last edit; merge some admissions";
            verdict = Some(Err((TOO_MANY, message.into())));
        }
        judged.push((admission, verdict));
    }
    judged
}

fn entries(judged: &Judged) -> DynamicEntries {
    let entry = |(admission, verdict): &(Arc<Stored>, Option<Verdict>)| {
        let wanted = match verdict {
            Some(Ok((phase, entry))) => Dynamic::Vetted(*phase, entry.clone()),
            _ => Dynamic::Keep,
        };
        let namespace = admission.namespace();
        let name = admission.name();
        (dynamic_path(namespace, name), (dynamic_name(namespace, name), wanted))
    };
    judged.iter().map(entry).collect()
}
