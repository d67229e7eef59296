//! `poolgate usage`: what uses each SandboxQuota, by namespace, workload and user.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    controllers::Extensions,
    exit::exit_code,
    output,
    output::{Format, safe},
    target::{Target, TargetArgs},
};
use crate::{
    framework::Registry,
    objects::Kind,
    quota,
    quota::{Consumer, QuotaUsage},
    resources::ResourceList,
    store::Reach,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  poolgate usage\n  poolgate usage research -n team-a -o json")]
#[command(mut_arg("namespace", |arg| arg.help("List only what is in this namespace [default: all that you may read]")))]
pub(super) struct Args {
    /// The SandboxQuota [default: all]
    quota: Option<String>,
    #[command(flatten)]
    targets: TargetArgs,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Args {
    pub async fn run(self, registry: &Registry, extensions: &Extensions) -> Result<u8> {
        let (targets, mut failures) = self.targets.open(registry, extensions).await?;
        let (mut found, mut warnings) = (Vec::new(), Vec::new());
        for target in &targets {
            let read = failures.note(target.cluster.as_deref(), self.read(target, &mut warnings).await)?;
            found.extend(read.into_iter().flatten().map(|usage| (target, usage)));
        }
        let there = self.targets.policy.namespace.as_ref().map(|name| format!(" covers the namespace {name}"));
        if let Some(name) = &self.quota {
            ensure!(!found.is_empty(), "no SandboxQuota {name}{}", there.as_deref().unwrap_or(" was found"));
        }
        warnings.iter().for_each(|warning| output::note(&format!("warning: {}", safe(warning))));
        match self.output {
            Format::Json => {
                let with_cluster = |(target, usage): &(&Target, _)| {
                    let mut usage = json!(usage);
                    usage["cluster"] = json!(target.cluster);
                    usage
                };
                let quotas: Vec<_> = found.iter().map(with_cluster).collect();
                output::emit_json(&json!({"quotas": quotas, "warnings": warnings, "errors": failures}))?;
            }
            Format::Text if found.is_empty() => {
                output::note(&format!("no SandboxQuota{}", there.as_deref().unwrap_or(" was found")));
            }
            Format::Text => {
                let texts: Vec<_> = found.iter().map(|(target, usage)| target.prefix() + &text(usage)).collect();
                output::emit(&texts.join("\n"))?;
            }
        }
        Ok(exit_code(!failures.is_empty(), false))
    }

    async fn read(&self, target: &Target, warnings: &mut Vec<String>) -> Result<Vec<QuotaUsage>> {
        let cache = target.manager.handle().cache();
        ensure!(
            cache.reach(Kind::QUOTA) != Reach::Nothing,
            "you may list neither sandboxquotas nor the sandboxquotaviews of the namespace {}",
            safe(&target.namespace)
        );
        warnings.extend(target.count_quotas().await?);
        let is_tenant = [Kind::QUOTA, Kind::POD].into_iter().any(|kind| cache.reach(kind) != Reach::Cluster);
        let namespace = self.targets.policy.namespace.as_deref().or(is_tenant.then_some(&target.namespace));
        let mut all = quota::usage(cache, namespace);
        all.retain(|usage| self.quota.as_ref().is_none_or(|name| usage.name == *name));
        Ok(all)
    }
}

fn text(usage: &QuotaUsage) -> String {
    let row = |heading: &[&str], amounts: &ResourceList, absent: &str| {
        let amounts = usage.keys.iter().map(|key| amounts.get(key).map_or(absent.into(), |own| own.to_string()));
        heading.iter().map(|&cell| cell.to_owned()).chain(amounts).collect::<Vec<_>>()
    };
    let table = |heading: &[&str], rows: Vec<Vec<String>>| {
        let heading = heading.iter().map(|&cell| cell.to_owned()).chain(usage.keys.iter().cloned()).collect();
        (!rows.is_empty()).then(|| output::table(&[vec![heading], rows].concat()))
    };
    let by_name = |all: &[Consumer]| all.iter().map(|own| row(&[&own.name], &own.used, "0")).collect::<Vec<_>>();

    let sums = [
        ("limit", Some(&usage.hard)),
        ("booked", Some(&usage.used)),
        ("running", Some(&usage.running)),
        ("limit per namespace", usage.per_namespace.as_ref()),
        ("limit per user", usage.per_user.as_ref()),
    ];
    let sums = sums.into_iter().filter_map(|(name, amounts)| Some(row(&[name], amounts?, "-"))).collect();
    let mut namespaces = by_name(&usage.namespaces);
    if !usage.used_elsewhere.is_empty() {
        namespaces.push(row(&["(others)"], &usage.used_elsewhere, "-"));
    }
    let workloads = usage.workloads.iter().map(|own| {
        let workload = format!("{}/{}", own.kind.as_deref().unwrap_or_default(), own.name);
        row(
            &[own.namespace.as_deref().unwrap_or_default(), &workload, own.user.as_deref().unwrap_or("-")],
            &own.used,
            "0",
        )
    });
    let tables = [
        table(&[&format!("SandboxQuota {}", usage.name)], sums),
        table(&["NAMESPACE"], namespaces),
        table(&["NAMESPACE", "WORKLOAD", "USER"], workloads.collect()),
        table(&["USER"], by_name(&usage.users)),
    ];
    tables.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
