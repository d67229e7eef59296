//! `poolgate scan`: judges what is already in a cluster, as if each object were being created.

mod summary;

use std::{pin::pin, time::Duration};

use anyhow::{Result, bail};
use futures::{Stream, StreamExt, stream};
use kube::api::ListParams;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::summary::{ByCheck, IdleExemptions};
use super::{
    controllers::Extensions,
    exit::{complain, exit_code},
    flags::Requester,
    output,
    output::Format,
    server_verdict::ServerVerdict,
    target::{Target, TargetArgs},
    verdict,
};
use crate::{
    cluster,
    framework::Registry,
    objects::{Kind, Stored, excluded_namespaces},
    quota, replay,
    replay::{Outcome, audit},
    workloads::{Family, Scope, WorkloadKind},
};

const PROGRESS: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  poolgate scan --config stricter.yaml")]
#[command(mut_arg("namespace", |arg| arg.help("Scan only this namespace [default: all]")))]
pub(super) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    requester: Requester,
    /// Also judge the pods and workloads that are out of scope, because their namespace is not enforced
    #[arg(long)]
    all_pods: bool,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Default)]
struct Tally {
    pools: usize,
    /// Of the other kinds.
    workloads: usize,
    pods: usize,
    skipped: usize,
    refused: usize,
    findings: Vec<Value>,
    by_check: ByCheck,
}

impl Args {
    pub async fn run(self, registry: &Registry, extensions: &Extensions) -> Result<u8> {
        output::note("reading the cluster...");
        let (targets, mut failures) = self.targets.open(registry, extensions).await?;
        let mut tally = Tally::default();
        for target in &targets {
            failures.note(target.cluster.as_deref(), self.scan(target, &mut tally).await)?;
        }

        let Tally { pools, workloads, pods, skipped, refused, findings, by_check } = tally;
        let namespace = self.targets.policy.namespace.as_deref();
        let exemptions = IdleExemptions::of(&targets, namespace, self.requester.is_given());
        let mut warnings = Vec::new();
        for target in &targets {
            warnings.extend(target.unread());
            warnings
                .extend(failures.note(target.cluster.as_deref(), target.count_quotas().await)?.into_iter().flatten());
            let excesses = quota::excesses(target.manager.handle().cache(), namespace);
            warnings.extend(excesses.into_iter().map(|excess| target.prefix() + &excess));
        }
        warnings.iter().for_each(|warning| output::note(&format!("warning: {}", output::safe(warning))));
        match self.output {
            Format::Json => output::emit_json(&json!({
                "pools": pools,
                "workloads": workloads,
                "pods": pods,
                "outOfScope": skipped,
                "refused": refused,
                "results": findings,
                "summary": by_check.json(),
                "exemptions": exemptions.json(),
                "warnings": warnings,
                "errors": failures,
            }))?,
            Format::Text => {
                let judged = match (pools, workloads) {
                    (0, _) => format!("{workloads} workloads"),
                    (_, 0) => format!("{pools} pools"),
                    _ => format!("{pools} pools, {workloads} other workloads"),
                };
                let mut summary = format!("{refused} would be refused, of {judged} and {pods} pods");
                if skipped > 0 {
                    summary += &format!("; {skipped} more pods are out of scope (see --all-pods)");
                }
                output::emit(&format!("{summary}\n{}{}", by_check.text(), exemptions.text()))?;
            }
        }
        Ok(exit_code(!failures.is_empty(), refused > 0))
    }

    async fn scan(&self, target: &Target, tally: &mut Tally) -> Result<()> {
        let handle = target.manager.handle();
        if let Some(client) = &target.client
            && self.targets.policy.namespace.is_none()
        {
            handle.watch(Kind::NAMESPACE);
            cluster::load(client, handle.cache(), client.default_namespace()).await.map_err(anyhow::Error::msg)?;
        }
        for family in target.manager.chain.workloads.families() {
            for versions in family.versions() {
                for workload in versions {
                    let is_done = self.scan_kind(target, Some((family, workload)), tally).await?;
                    // A cluster gives the same objects in each version that it serves. Files do not.
                    if is_done && target.client.is_some() {
                        break;
                    }
                }
            }
        }
        self.scan_kind(target, None, tally).await.map(drop)
    }

    /// Scans one kind of workload, or else the pods. Returns whether another version of it would only repeat this.
    async fn scan_kind(
        &self,
        target: &Target,
        of: Option<(&Family, &WorkloadKind)>,
        tally: &mut Tally,
    ) -> Result<bool> {
        let kind = of.map_or(Kind::POD, |(_, workload)| workload.kind());
        let namespace = self.targets.policy.namespace.as_deref();
        if namespace.is_some() && of.is_some_and(|(_, workload)| !workload.is_namespaced) {
            return Ok(true);
        }
        let excluded = excluded_namespaces(&self.targets.policy.poolgate_namespace);
        let mut reported = Instant::now();
        let mut has_objects = false;
        let mut pages = pin!(pages(target, kind, namespace));
        while let Some(page) = pages.next().await {
            let page = match page {
                Ok(page) => page,
                Err(error) if cluster::code(&error) == Some(403) && !is_served(target, kind).await => return Ok(false),
                Err(error) if cluster::code(&error) == Some(403) && kind != Kind::POD => {
                    complain(&format!("{}{} are not judged: you may not list them", target.prefix(), kind.plural));
                    return Ok(true);
                }
                Err(error) => bail!("cannot list {}: {}", kind.plural, cluster::describe(&error)),
            };
            has_objects |= !page.is_empty();
            for stored in page.iter().filter(|stored| !excluded.contains(&stored.namespace())) {
                let count = match of {
                    None if self.is_pod_in_scope(target, stored).await? => &mut tally.pods,
                    None => {
                        tally.skipped += 1;
                        continue;
                    }
                    Some((family, _)) if !self.is_in_scope(target, family, stored).await? => continue,
                    Some(_) if kind == Kind::POOL => &mut tally.pools,
                    Some(_) if audit::repeats_owner(&target.manager.chain.workloads, kind, stored) => continue,
                    Some(_) => &mut tally.workloads,
                };
                *count += 1;
                if !stored.namespace().is_empty() {
                    target.require_reach(stored.namespace())?;
                }
                self.judge(target, kind, stored, tally).await?;
            }
            if reported.elapsed() > PROGRESS {
                output::note(&format!("judged {} workloads and {} pods...", tally.pools + tally.workloads, tally.pods));
                reported = Instant::now();
            }
        }
        Ok(has_objects)
    }

    async fn is_in_scope(&self, target: &Target, family: &Family, workload: &Stored) -> Result<bool> {
        Ok(self.all_pods || audit::is_in_scope(&target.manager, family, workload.namespace()).await?)
    }

    async fn is_pod_in_scope(&self, target: &Target, pod: &Stored) -> Result<bool> {
        let everywhere = target.manager.chain.workloads.families().filter(|family| family.scope == Scope::All);
        if self.all_pods || everywhere.filter_map(|family| family.pod_label).any(|key| pod.labels().contains_key(key)) {
            return Ok(true);
        }
        Ok(audit::is_enforced(&target.manager, pod.namespace()).await?)
    }

    async fn outcome(&self, target: &Target, kind: Kind, stored: &Stored) -> Result<Outcome> {
        let own = async || audit::judge(&target.manager, kind, stored, &self.requester.user()).await;
        let Some(client) = target.server() else { return own().await };
        match ServerVerdict::of_audit(client, kind, &stored.unparsed()).await {
            Ok(outcome) => Ok(outcome),
            Err(why) => {
                let mut outcome = own().await?;
                outcome.warnings.push(format!("this is the built-in config's verdict, and not the server's: {why}"));
                Ok(outcome)
            }
        }
    }

    async fn judge(&self, target: &Target, kind: Kind, stored: &Stored, tally: &mut Tally) -> Result<()> {
        let outcome = self.outcome(target, kind, stored).await?;
        if outcome.denial.is_none() && outcome.warnings.is_empty() {
            return Ok(());
        }
        tally.by_check.add(&format!("{}{}", target.prefix(), stored.namespace()), &outcome);
        tally.refused += usize::from(outcome.denial.is_some());
        let object = json!({"kind": kind.name, "metadata": {"namespace": stored.namespace(), "name": stored.name()}});
        let outcome = Outcome { patch: Vec::new(), ..outcome };
        match self.output {
            Format::Json => {
                let mut finding = verdict::json(&outcome, &object, |_| None);
                finding["cluster"] = json!(target.cluster);
                tally.findings.push(finding);
            }
            Format::Text => {
                let subject = output::safe(&replay::subject(&object));
                output::emit(&format!("{}{subject}: {}", target.prefix(), verdict::text(&outcome)))?;
            }
        }
        Ok(())
    }
}

async fn is_served(target: &Target, kind: Kind) -> bool {
    let Some(client) = &target.client else { return true };
    cluster::discovery::is_served(client, kind).await.unwrap_or(true)
}

fn pages(target: &Target, kind: Kind, namespace: Option<&str>) -> impl Stream<Item = kube::Result<Vec<Stored>>> {
    match &target.client {
        Some(client) => {
            let api = cluster::api(client, &kind.resource(), namespace.unwrap_or_default());
            cluster::list_pages(api, ListParams::default()).left_stream()
        }
        None => {
            let objects = target.manager.handle().cache().list(kind, namespace);
            stream::iter([Ok(objects.iter().map(|stored| Stored::clone(stored)).collect())]).right_stream()
        }
    }
}
