//! What a cluster's poolgate says of a dry run, for a user who cannot know its config.

use kube::Client;
use serde::Deserialize;

use crate::{
    cluster,
    crds::policy::Mode,
    framework::{Cause, DryRunReply},
    json,
    json::{Object, Path},
    objects::{Kind, Pool},
    replay::{Finding, Outcome},
    review::{Denial, Reason},
};

/// The API server sets them, and refuses a creation that has some of them.
const SET_BY_SERVER: [&str; 5] =
    ["metadata.resourceVersion", "metadata.uid", "metadata.deletionTimestamp", "metadata.managedFields", "status"];

pub(super) struct ServerVerdict {
    pub denial: Option<Denial>,
    pub warnings: Vec<String>,
    /// As it would be stored.
    stored: Option<Object>,
}

impl ServerVerdict {
    /// Of `kubectl apply`. The error says why the dry run has brought no verdict.
    pub async fn of_apply(client: &Client, pool: &Pool) -> Result<Self, String> {
        let object = as_manifest(pool.kind(), pool);
        Self::of(match object.name() {
            Some(_) => cluster::dry_run_apply(client, pool.kind(), &object).await,
            None => cluster::dry_run_create(client, pool.kind(), &object).await,
        })
    }

    /// Of a stored object, as if it were new and needed no room.
    pub async fn of_audit(client: &Client, kind: Kind, stored: &Object) -> Result<Outcome, String> {
        let mut object = as_manifest(kind, stored);
        // Its selector has the uid of the Job that is stored.
        if kind.is("batch/v1", "Job") {
            object.set("spec.manualSelector", true);
        }
        let Self { denial, mut warnings, .. } = Self::of(cluster::dry_run_create(client, kind, &object).await)?;
        warnings.retain(|warning| fit_in(warning).is_none());
        let denial = denial.filter(|denial| denial.reason != Reason::InsufficientResources).map(|denial| {
            let faults: Vec<_> = denial.message.split(" | ").filter(|part| fit_in(part).is_none()).collect();
            Denial { message: faults.join(" | "), ..denial }
        });
        let findings = denial.iter().flat_map(findings).collect();
        Ok(Outcome { is_judged: true, denial, findings, warnings, ..Outcome::default() })
    }

    /// How many replicas of `pool` it has found room for.
    pub fn accepted(&self, pool: &Pool) -> u32 {
        let lowered =
            self.stored.as_ref().zip(pool.replicas_path()).and_then(|(stored, path)| stored.at(path).as_u64());
        match &self.denial {
            Some(denial) if denial.reason == Reason::InsufficientResources => fit_in(&denial.message).unwrap_or(0),
            Some(_) => 0,
            None => lowered.and_then(|count| count.try_into().ok()).unwrap_or(u32::MAX).min(pool.replicas()),
        }
    }

    fn of(reply: Result<DryRunReply, Cause>) -> Result<Self, String> {
        let DryRunReply { code, body, warnings } = reply.map_err(|error| error.to_string())?;
        let body = json::parse(&body).map_err(|_| format!("HTTP {code}, with a body that cannot be read"))?;
        if (200..300).contains(&code) {
            return Ok(Self { denial: None, warnings, stored: Some(Object::of(body)) });
        }
        let (reason, message) = (body.view().get("reason"), body.view().get("message").text());
        let denial = match message.split_once(".poolgate.dev\" denied the request: ") {
            Some((_, own)) => {
                Some(Denial { reason: Reason::deserialize(reason).unwrap_or(Reason::Forbidden), message: own.into() })
            }
            // Both come after every webhook.
            None if reason == "AlreadyExists" || message.contains(" is forbidden: exceeded quota: ") => None,
            None => return Err(message.to_owned()),
        };
        Ok(Self { denial, warnings, stored: None })
    }
}

fn as_manifest(kind: Kind, object: &Object) -> Object {
    let mut object = object.clone();
    SET_BY_SERVER.into_iter().for_each(|path| _ = object.remove(path));
    object.set("apiVersion", kind.api_version);
    object.set("kind", kind.name);
    object
}

/// From `quota: 3 of 4 replicas fit.`
fn fit_in(message: &str) -> Option<u32> {
    message.split_once(" replicas fit")?.0.rsplit_once(" of ")?.0.rsplit(' ').next()?.parse().ok()
}

/// From `plugin: a fault [check]; another [check] | plugin: ...`
fn findings(denial: &Denial) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (plugin, faults) in denial.message.split(" | ").filter_map(|part| part.split_once(": ")) {
        for fault in faults.split_inclusive("]; ").map(|fault| fault.trim_end_matches("; ")) {
            let checked = fault.strip_suffix(']').and_then(|fault| fault.rsplit_once(" ["));
            let (message, check) = checked.unwrap_or((fault, denial.reason.as_str()));
            let [plugin, check, message] = [plugin, check, message].map(String::from);
            findings.push(Finding { plugin, check, path: Path::default(), message, mode: Mode::Enforce });
        }
    }
    findings
}
