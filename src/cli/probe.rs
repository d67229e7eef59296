//! `poolgate probe`: how many replicas of a pool fit, and the headroom under each limit.

mod answer;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use self::answer::Answer;
use super::{
    controllers::Extensions,
    exit::{DENIED, SUCCESS, complain},
    output,
    output::Format,
    target::{Target, TargetArgs},
};
use crate::{
    app::offline,
    framework::Registry,
    json::{JsonBuf, Object, text},
    objects::{Kind, Pool, Stored, is_dns_name},
    quota,
    workloads::WorkloadKind,
};

/// As kubectl has them.
const SHORT_NAMES: [(&str, &str); 7] = [
    ("cj", "cronjobs"),
    ("deploy", "deployments"),
    ("ds", "daemonsets"),
    ("rc", "replicationcontrollers"),
    ("rs", "replicasets"),
    ("sbp", "sandboxpools"),
    ("sts", "statefulsets"),
];

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  poolgate probe pool.yaml --objects cluster/\n  poolgate probe agents -n team-a --replicas 500"
)]
pub(super) struct Args {
    /// A file that holds workloads (- for standard input), or one in the cluster: KIND/NAME, or a SandboxPool's NAME
    #[arg(value_name = "FILE|NAME")]
    pool: PathBuf,
    /// How many replicas to ask for [default: the pool's own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    replicas: Option<u32>,
    /// The user whom a quota's perUser charges for a new workload [default: you]
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    #[command(flatten)]
    targets: TargetArgs,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Args {
    pub async fn run(self, registry: &Registry, extensions: &Extensions) -> Result<u8> {
        let (targets, mut failures) = self.targets.open(registry, extensions).await?;
        for target in targets.iter().filter(|target| quota::needs_inventory(target.manager.handle().cache())) {
            failures.note(target.cluster.as_deref(), target.count_quotas().await)?;
        }
        let mut answers = Vec::new();
        let mut all_fit = true;
        for mut pool in self.pools(&targets).await? {
            if let Some(replicas) = self.replicas {
                pool = pool.with_replicas(replicas);
            }
            let first = answers.len();
            for target in &targets {
                answers.extend(
                    failures
                        .note(target.cluster.as_deref(), Answer::find(target, &pool, self.user.as_deref()).await)?,
                );
                make_referable(target, &pool)?;
            }
            all_fit &= answers[first..].iter().any(Answer::fits);
        }
        match self.output {
            Format::Json => output::emit_json(
                &json!({"results": answers.iter().map(Answer::json).collect::<Vec<_>>(), "errors": failures}),
            )?,
            Format::Text => output::emit(&answers.iter().map(Answer::text).collect::<Vec<_>>().join("\n"))?,
        }
        Ok(if all_fit { SUCCESS } else { DENIED })
    }

    /// What asks for pods. A SandboxEnv stands for its members.
    async fn pools(&self, targets: &[Target]) -> Result<Vec<Pool>> {
        let written = match self.stored(&targets[0]).await? {
            Some(stored) => vec![stored],
            None => self.read(targets)?,
        };
        let mut pools = Vec::new();
        for pool in written {
            if asks_for_pods(&pool) {
                pools.push(pool);
            } else if targets[0].manager.chain.workloads.of(&pool).is_namespaced {
                let members = targets[0].manager.members(&pool).await;
                members.warnings.iter().for_each(|warning| complain(warning));
                pools.extend(members.list.filter(|member| member.cluster.is_some()).map(|member| member.pool));
            }
        }
        if pools.is_empty() {
            bail!("{} holds no SandboxPool, nor any other workload that asks for pods", self.pool.display());
        }
        Ok(pools)
    }

    /// `None` if the argument names a file.
    async fn stored(&self, target: &Target) -> Result<Option<Pool>> {
        let given = self.pool.to_string_lossy();
        let (kind, name) = given.split_once('/').unwrap_or(("sbp", &given));
        let is_named = |workload: &&WorkloadKind| is_name_of(kind, workload.kind());
        let versions: Vec<_> = target.manager.chain.workloads.iter().filter(is_named).collect();
        if self.pool.is_file() || versions.is_empty() || !is_dns_name(name) {
            return Ok(None);
        }
        let namespace = &target.namespace;
        for workload in &versions {
            if let Some(object) = target.manager.handle().get(workload.kind(), namespace, name).await? {
                return Ok(Some(workload.pool(object)));
            }
        }
        ensure!(
            self.pool.is_dir(),
            "{given} is neither a file nor a {} in the namespace {namespace}",
            versions[0].kind()
        );
        Ok(None)
    }

    /// The templates among them take the place of those in each cluster.
    fn read(&self, targets: &[Target]) -> Result<Vec<Pool>> {
        let namespace = &targets[0].namespace;
        let mut pools = Vec::new();
        for document in offline::read(std::slice::from_ref(&self.pool))? {
            let api_version = text(&document.value["apiVersion"]);
            let kind = text(&document.value["kind"]);
            let Some(workload) = targets[0].manager.chain.workloads.by_type(api_version, kind) else {
                // This refuses a SandboxPool with a slip in its apiVersion.
                if kind == Kind::POOL.name {
                    offline::complete(&document, namespace)?;
                }
                continue;
            };
            let given = JsonBuf::from(&document.value);
            let excess = workload.check_limits(given.view()).err();
            if let Some((path, fault)) = excess.or_else(|| workload.check_types(given.view()).into_iter().next()) {
                return Err(document.error(&path, fault).into());
            }
            let pool = workload.pool(Object::new(offline::complete(&document, namespace)?));
            if !asks_for_pods(&pool) {
                targets.iter().try_for_each(|target| make_referable(target, &pool))?;
            }
            pools.push(pool);
        }
        Ok(pools)
    }
}

/// Such as `deploy`, `Deployment` or `deployments.apps`.
fn is_name_of(given: &str, kind: Kind) -> bool {
    let (name, group) = given.split_once('.').unwrap_or((given, kind.group()));
    let is_named =
        name == kind.plural || name.eq_ignore_ascii_case(kind.name) || SHORT_NAMES.contains(&(name, kind.plural));
    is_named && group == kind.group()
}

fn asks_for_pods(pool: &Pool) -> bool {
    pool.replicas_path().is_some() || pool.layout().count.default > 0
}

/// Lets the other objects of a file refer to this one. From then on it passes for stored.
fn make_referable(target: &Target, pool: &Pool) -> Result<()> {
    if !target.manager.chain.workloads.of(pool).is_referable {
        return Ok(());
    }
    let kind = pool.kind();
    let stored = Stored::from_value(pool.json())?;
    target.manager.handle().cache().insert(kind.api_version, kind.name, stored).map_err(anyhow::Error::msg)
}
