//! `poolgate probe`: how many replicas of a pool fit, and the headroom under each limit.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{
    controllers::Extensions,
    exit::{DENIED, SUCCESS},
    offline_admission::Outcome,
    output,
    output::{Colour, Format, paint, safe},
    target::{Target, TargetArgs},
};
use crate::{
    app::offline,
    crds::policy::Mode,
    engine::Probe,
    framework::Registry,
    json::JsonBuf,
    objects::{Kind, Pool, is_dns_name},
};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  poolgate probe pool.yaml --objects cluster/\n  poolgate probe agents -n team-a --replicas 500"
)]
pub(super) struct Args {
    /// A file that holds SandboxPools (- for standard input), or the name of a pool in the cluster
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
        for pool in self.pools(&targets[0]).await? {
            let pool = pool.with_replicas(self.replicas.unwrap_or(pool.replicas()));
            let first = answers.len();
            for target in &targets {
                answers.extend(failures.note(target.cluster.as_deref(), Answer::find(target, pool.clone()).await)?);
            }
            all_fit &= answers[first..].iter().any(|answer| answer.probe.refusal.is_none());
        }
        match self.output {
            Format::Json => output::emit_json(
                &json!({"results": answers.iter().map(Answer::json).collect::<Vec<_>>(), "errors": failures}),
            )?,
            Format::Text => output::emit(&answers.iter().map(Answer::text).collect::<Vec<_>>().join("\n"))?,
        }
        Ok(if all_fit { SUCCESS } else { DENIED })
    }

    async fn pools(&self, target: &Target) -> Result<Vec<Pool>> {
        let namespace = target.namespace(&self.targets.policy);
        let given = self.pool.to_string_lossy();
        let name = ["sandboxpool/", "sandboxpools/", "sbp/"]
            .iter()
            .find_map(|prefix| given.strip_prefix(prefix))
            .unwrap_or(&given);
        if !self.pool.is_file() && is_dns_name(name) {
            match target.manager.handle().get(Kind::POOL, namespace, name).await? {
                Some(pool) => return Ok(vec![pool.into()]),
                None if self.pool.is_dir() => {}
                None => bail!("{given} is neither a file nor a SandboxPool in the namespace {namespace}"),
            }
        }
        let workload = target.manager.chain.workloads.fallback();
        let mut pools = Vec::new();
        for document in offline::read(std::slice::from_ref(&self.pool))?
            .iter()
            .filter(|document| document.value["kind"] == Kind::POOL.name)
        {
            let pool = JsonBuf::from(&document.value);
            if let Some((path, fault)) = workload
                .check_limits(pool.view())
                .err()
                .or_else(|| workload.check_types(pool.view()).into_iter().next())
            {
                return Err(document.error(&path, fault).into());
            }
            pools.push(Pool::from(offline::complete(document, namespace)?));
        }
        if pools.is_empty() {
            bail!("{given} holds no SandboxPool");
        }
        Ok(pools)
    }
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
        let stored = manager.handle().get(Kind::POOL, namespace, pool.meta("name")).await?.map(Pool::from);
        let mut probe = manager.probe_manifest(&mut pool, stored.as_ref()).await;
        probe.report.headroom.sort_by_key(|(_, _, row)| row.fit);
        Ok(Self { target, pool, probe })
    }

    fn text(&self) -> String {
        let count = format!("{} of {} replicas fit", self.probe.accepted, self.pool.replicas());
        let mut text = format!("{}{}: ", self.target.prefix(), Outcome::subject(self.pool.json()));
        text += &match &self.probe.refusal {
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
            (limit["plugin"], limit["mode"]) = (json!(plugin), json!(mode));
            limit
        };
        let refusal = self.probe.refusal.as_ref();
        json!({
            "cluster": self.target.cluster,
            "namespace": self.pool.meta("namespace"),
            "name": self.pool.name(),
            "requested": self.pool.replicas(),
            "accepted": self.probe.accepted,
            "reason": refusal.map(|refusal| refusal.error.kind().reason().as_str()),
            "message": refusal.map(ToString::to_string),
            "warnings": self.probe.report.warnings,
            "limits": self.probe.report.headroom.iter().map(limit).collect::<Vec<_>>(),
        })
    }
}
