//! `poolgate scan`: judges what is already in a cluster, as if each object were being created.

use std::{pin::pin, time::Duration};

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};
use kube::api::ListParams;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    controllers::Extensions,
    exit::exit_code,
    offline_admission::{OfflineAdmission, Outcome, creation},
    output,
    output::Format,
    target::{Target, TargetArgs},
};
use crate::{
    cluster,
    framework::{Purpose, Registry},
    objects::{ENFORCE_LABEL, Kind, POOL_LABEL, Stored, excluded_namespaces},
    review::{Denial, Reason},
};

const PROGRESS: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  poolgate scan --config stricter.yaml")]
#[command(mut_arg("namespace", |arg| arg.help("Scan only this namespace [default: all]")))]
pub(super) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    /// Also judge the pods that are out of scope: those with no pool label, in namespaces that are not enforced
    #[arg(long)]
    all_pods: bool,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Default)]
struct Tally {
    pools: usize,
    pods: usize,
    skipped: usize,
    refused: usize,
    findings: Vec<Value>,
}

impl Args {
    pub async fn run(self, registry: &Registry, extensions: &Extensions) -> Result<u8> {
        output::note("reading the cluster...");
        let ((targets, mut failures), mut tally) = (self.targets.open(registry, extensions).await?, Tally::default());
        for target in &targets {
            failures.note(target.cluster.as_deref(), self.scan(target, &mut tally).await)?;
        }

        let Tally { pools, pods, skipped, refused, findings } = tally;
        match self.output {
            Format::Json => output::emit_json(
                &json!({"pools": pools, "pods": pods, "outOfScope": skipped, "refused": refused, "results": findings, "errors": failures}),
            )?,
            Format::Text if skipped == 0 => {
                output::emit(&format!("{refused} would be refused, of {pools} pools and {pods} pods\n"))?
            }
            Format::Text => output::emit(&format!(
                "{refused} would be refused, of {pools} pools and {pods} pods; {skipped} more pods are out of scope (see --all-pods)\n"
            ))?,
        }
        Ok(exit_code(!failures.is_empty(), refused > 0))
    }

    async fn scan(&self, target: &Target, tally: &mut Tally) -> Result<()> {
        let handle = target.manager.handle();
        let namespace = self.targets.policy.namespace.as_deref();
        let excluded = excluded_namespaces(&self.targets.policy.poolgate_namespace);
        let mut reported = Instant::now();
        if let Some(client) = &target.client {
            handle.watch(Kind::NAMESPACE);
            cluster::load(client, handle.cache()).await.map_err(anyhow::Error::msg)?;
        }
        for kind in [Kind::POOL, Kind::POD] {
            let mut pages = pin!(match &target.client {
                Some(client) => cluster::list_pages(
                    cluster::api(client, &kind.resource(), namespace.unwrap_or_default()),
                    ListParams::default()
                )
                .left_stream(),
                None => stream::iter([Ok(handle
                    .cache()
                    .list(kind, namespace)
                    .iter()
                    .map(|stored| Stored::clone(stored))
                    .collect())])
                .right_stream(),
            });
            while let Some(page) = pages.next().await {
                let page =
                    page.map_err(|error| anyhow!("cannot list {}: {}", kind.plural, cluster::describe(&error)))?;
                for stored in page.iter().filter(|stored| !excluded.contains(&stored.namespace())) {
                    let is_enforced = handle
                        .namespace_labels(stored.namespace())
                        .await?
                        .get(ENFORCE_LABEL)
                        .is_some_and(|value| value == "true");
                    if kind == Kind::POD && !(self.all_pods || is_enforced || stored.labels().contains_key(POOL_LABEL))
                    {
                        tally.skipped += 1;
                        continue;
                    }
                    *if kind == Kind::POD { &mut tally.pods } else { &mut tally.pools } += 1;
                    self.judge(target, kind, stored, tally).await?;
                }
                if reported.elapsed() > PROGRESS {
                    output::note(&format!("judged {} pools and {} pods...", tally.pools, tally.pods));
                    reported = Instant::now();
                }
            }
        }
        Ok(())
    }

    async fn judge(&self, target: &Target, kind: Kind, stored: &Stored, tally: &mut Tally) -> Result<()> {
        let outcome = match stored.object() {
            Ok(mut object) => {
                // The items of a list of pods do not say what they are.
                object.set("apiVersion", kind.api_version);
                object.set("kind", kind.name);
                OfflineAdmission { manager: &target.manager, admissions: None, purpose: Purpose::Audit }
                    .run(creation(object.json().clone()))
                    .await?
            }
            Err(fault) => Outcome {
                denial: Some(Denial { reason: Reason::InvalidSpec, message: fault.to_string() }),
                ..Outcome::default()
            },
        };
        if outcome.denial.is_none() && outcome.warnings.is_empty() {
            return Ok(());
        }
        tally.refused += usize::from(outcome.denial.is_some());
        let object = json!({"kind": kind.name, "metadata": {"namespace": stored.namespace(), "name": stored.name()}});
        let outcome = Outcome { patch: Vec::new(), ..outcome };
        match self.output {
            Format::Json => {
                let mut finding = outcome.json(&object);
                finding["cluster"] = json!(target.cluster);
                tally.findings.push(finding);
            }
            Format::Text => {
                output::emit(&format!("{}{}: {}", target.prefix(), Outcome::subject(&object), outcome.text()))?
            }
        }
        Ok(())
    }
}
