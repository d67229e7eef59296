//! `poolgate probe`: how many replicas of a pool fit, and the headroom under each limit.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    controllers::Extensions,
    exit::{DENIED, SUCCESS, complain},
    output,
    output::{Colour, Format, paint, safe},
    target::{Target, TargetArgs},
};
use crate::{
    app::offline,
    crds::policy::Mode,
    engine::Probe,
    framework::Registry,
    json::{JsonBuf, Object, text},
    objects::{Kind, Pool, Stored, is_dns_name},
    replay,
    workloads::Workload,
};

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
    #[command(flatten)]
    targets: TargetArgs,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

impl Args {
    pub async fn run(self, registry: &Registry, extensions: &Extensions) -> Result<u8> {
        let (targets, mut failures) = self.targets.open(registry, extensions).await?;
        let mut answers = Vec::new();
        let mut all_fit = true;
        for mut pool in self.pools(&targets).await? {
            if let Some(replicas) = self.replicas {
                pool = pool.with_replicas(replicas);
            }
            let first = answers.len();
            for target in &targets {
                answers.extend(failures.note(target.cluster.as_deref(), Answer::find(target, pool.clone()).await)?);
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
        let is_named = |workload: &&Workload| match kind {
            "sbp" => workload.kind() == Kind::POOL,
            _ => workload.kind().plural == kind || workload.kind().name.eq_ignore_ascii_case(kind),
        };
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

struct Answer<'a> {
    target: &'a Target,
    pool: Pool,
    probe: Probe,
}

impl<'a> Answer<'a> {
    /// As `kubectl apply` would: an update if the pool is there, and otherwise a creation.
    async fn find(target: &'a Target, mut pool: Pool) -> Result<Self> {
        let manager = &target.manager;
        let namespace = pool.meta("namespace");
        target.require_reach(namespace)?;
        let stored = manager.handle().get(pool.kind(), namespace, pool.meta("name")).await?;
        let stored = stored.map(|stored| manager.chain.workloads.of(&pool).pool(stored));
        let mut probe = manager.probe_manifest(&mut pool, stored.as_ref()).await;
        probe.report.headroom.sort_by_key(|(_, _, row)| row.fit);
        Ok(Self { target, pool, probe })
    }

    /// What could not be read is not taken for room.
    fn fits(&self) -> bool {
        self.probe.refusal.is_none() && !self.probe.report.is_upper_bound
    }

    fn text(&self) -> String {
        let bound = if self.probe.report.is_upper_bound { "at most " } else { "" };
        let count = format!("{bound}{} of {} replicas fit", self.probe.accepted, self.pool.replicas());
        let subject = json!({"kind": self.pool.kind().name, "metadata": self.pool.metadata()});
        let mut text = format!("{}{}: ", self.target.prefix(), output::safe(&replay::subject(&subject)));
        text += &match &self.probe.refusal {
            None if self.probe.report.is_upper_bound => format!("{}\n", paint(Colour::Yellow, &count)),
            None => format!("{}\n", paint(Colour::Green, &count)),
            Some(refusal) if refusal.is_shortage() => {
                format!("{}\n  {}\n", paint(Colour::Red, &count), safe(&refusal.to_string()))
            }
            Some(refusal) => format!(
                "{} ({})\n  {}\n",
                paint(Colour::Red, "refused"),
                refusal.error.kind().reason().as_str(),
                safe(&refusal.to_string())
            ),
        };
        text += &output::warnings(&self.probe.report.warnings);

        let mut rows = vec![["LIMIT", "RESOURCE", "USED", "HARD", "EACH", "FIT", "MODE"].map(String::from).to_vec()];
        for (_, mode, row) in &self.probe.report.headroom {
            let fit = if row.fit == u32::MAX { "any".into() } else { row.fit.to_string() };
            rows.push(vec![
                row.limit.clone(),
                row.resource.clone(),
                row.used.to_string(),
                row.hard.to_string(),
                row.each.to_string(),
                fit,
                mode.as_str().into(),
            ]);
        }
        if rows.len() > 1 { format!("{text}\n{}", output::table(&rows)) } else { text }
    }

    fn json(&self) -> Value {
        let limit = |(plugin, mode, row): &(&str, Mode, _)| {
            let mut limit = json!(row);
            limit["plugin"] = json!(plugin);
            limit["mode"] = json!(mode);
            limit
        };
        let refusal = self.probe.refusal.as_ref();
        json!({
            "cluster": self.target.cluster,
            "kind": self.pool.kind().name,
            "namespace": self.pool.meta("namespace"),
            "name": self.pool.name(),
            "requested": self.pool.replicas(),
            "accepted": self.probe.accepted,
            "upperBound": self.probe.report.is_upper_bound,
            "reason": refusal.map(|refusal| refusal.error.kind().reason().as_str()),
            "message": refusal.map(ToString::to_string),
            "warnings": self.probe.report.warnings,
            "limits": self.probe.report.headroom.iter().map(limit).collect::<Vec<_>>(),
        })
    }
}
