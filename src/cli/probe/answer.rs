//! How many replicas of one workload fit in one cluster, and how that is printed.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    cli::{
        output,
        output::{Colour, paint, safe},
        server_verdict::ServerVerdict,
        target::Target,
    },
    crds::policy::Mode,
    engine::Probe,
    framework::{Headroom, Purpose},
    json::Path,
    objects::{Kind, Pool, USER_ANNOTATION},
    quota, replay,
    replay::{OfflineAdmission, Outcome},
    review::{Denial, Reason},
    store::Reach,
};

pub(super) struct Answer<'a> {
    target: &'a Target,
    pool: Pool,
    accepted: u32,
    is_upper_bound: bool,
    denial: Option<Denial>,
    warnings: Vec<String>,
    headroom: Vec<(&'static str, Mode, Headroom)>,
}

impl<'a> Answer<'a> {
    /// As `kubectl apply` would: an update if the pool is there, and otherwise a creation.
    pub async fn find(target: &'a Target, manifest: &Pool, user: Option<&str>) -> Result<Self> {
        let manager = &target.manager;
        let mut pool = manifest.clone();
        let namespace = manifest.meta("namespace");
        target.require_reach(namespace)?;
        let stored = manager.handle().get(pool.kind(), namespace, pool.meta("name")).await?;
        let stored = stored.map(|stored| manager.chain.workloads.of(&pool).pool(stored));
        let has_user = quota::records_users(manager.handle().cache());
        let refused = if has_user { record_user(target, &mut pool, stored.as_ref(), user).await? } else { None };
        let Probe { accepted, refusal, mut report } = manager.probe_manifest(&mut pool, stored.as_ref()).await;
        report.headroom.sort_by_key(|(_, _, row)| row.fit);
        let mut answer = Self {
            target,
            pool,
            accepted,
            is_upper_bound: report.is_upper_bound,
            denial: refusal.map(|own| Denial { reason: own.error.kind().reason(), message: own.to_string() }),
            warnings: report.warnings,
            headroom: report.headroom,
        };
        if refused.is_some() {
            (answer.accepted, answer.denial) = (0, refused);
        }
        if has_user && manager.handle().cache().reach(Kind::POD) != Reach::Cluster {
            answer.is_upper_bound = true;
            answer.warnings.push("you may not read what the user has in other namespaces".into());
        }
        if let Some(client) = target.server() {
            answer.defer_to(ServerVerdict::of_apply(client, manifest).await);
        }
        Ok(answer)
    }

    /// Our own verdict is that of the built-in config, which may not be the server's.
    fn defer_to(&mut self, verdict: Result<ServerVerdict, String>) {
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(why) => {
                self.is_upper_bound = true;
                return self
                    .warnings
                    .push(format!("this is the built-in config's verdict, and not the server's: {why}"));
            }
        };
        let accepted = verdict.accepted(&self.pool);
        if accepted != self.accepted {
            self.headroom.clear();
        }
        (self.accepted, self.is_upper_bound) = (accepted, false);
        (self.denial, self.warnings) = (verdict.denial, verdict.warnings);
        if self.denial.is_none() && accepted < self.pool.replicas() {
            let message = "the server would lower the count".to_owned();
            self.denial = Some(Denial { reason: Reason::InsufficientResources, message });
        }
    }

    /// What could not be read is not taken for room.
    pub fn fits(&self) -> bool {
        self.denial.is_none() && !self.is_upper_bound
    }

    pub fn text(&self) -> String {
        let bound = if self.is_upper_bound { "at most " } else { "" };
        let count = format!("{bound}{} of {} replicas fit", self.accepted, self.pool.replicas());
        let subject = json!({"kind": self.pool.kind().name, "metadata": self.pool.metadata()});
        let mut text = format!("{}{}: ", self.target.prefix(), output::safe(&replay::subject(&subject)));
        text += &match &self.denial {
            None if self.is_upper_bound => format!("{}\n", paint(Colour::Yellow, &count)),
            None => format!("{}\n", paint(Colour::Green, &count)),
            Some(denial) if denial.reason == Reason::InsufficientResources => {
                format!("{}\n  {}\n", paint(Colour::Red, &count), safe(&denial.message))
            }
            Some(denial) => {
                format!("{} ({})\n  {}\n", paint(Colour::Red, "refused"), denial.reason.as_str(), safe(&denial.message))
            }
        };
        text += &output::warnings(&self.warnings);

        let mut rows = vec![["LIMIT", "RESOURCE", "USED", "HARD", "EACH", "FIT", "MODE"].map(String::from).to_vec()];
        for (_, mode, row) in &self.headroom {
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

    pub fn json(&self) -> Value {
        let limit = |(plugin, mode, row): &(&str, Mode, _)| {
            let mut limit = json!(row);
            limit["plugin"] = json!(plugin);
            limit["mode"] = json!(mode);
            limit
        };
        let denial = self.denial.as_ref();
        json!({
            "cluster": self.target.cluster,
            "kind": self.pool.kind().name,
            "namespace": self.pool.meta("namespace"),
            "name": self.pool.name(),
            "requested": self.pool.replicas(),
            "accepted": self.accepted,
            "upperBound": self.is_upper_bound,
            "reason": denial.map(|denial| denial.reason.as_str()),
            "message": denial.map(|denial| &denial.message),
            "warnings": self.warnings,
            "limits": self.headroom.iter().map(limit).collect::<Vec<_>>(),
        })
    }
}

/// Gives the workload the user that a write of it would. Returns why that write would be refused.
async fn record_user(
    target: &Target,
    pool: &mut Pool,
    stored: Option<&Pool>,
    user: Option<&str>,
) -> Result<Option<Denial>> {
    let manager = &target.manager;
    let own = if user.is_none() { target.username().await? } else { None };
    let user = replay::requester(user.or(own.as_deref()), &[]);
    let old = stored.map(|stored| stored.json().clone());
    let mut review = replay::review(pool.json().clone(), old, &user, &manager.chain.workloads);
    let mut outcome = Outcome::default();
    OfflineAdmission { manager, admissions: None, purpose: Purpose::DryRun }
        .record_user(&mut review, &mut outcome)
        .await?;
    let recorded = &review["request"]["object"]["metadata"]["annotations"][USER_ANNOTATION];
    if !recorded.is_null() {
        pool.set(Path::from("metadata.annotations").key(USER_ANNOTATION), recorded.clone());
        pool.take_edits();
    }
    Ok(outcome.denial)
}
