//! The findings of each workload. One is judged again only when something that its verdict depends on has changed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    index::{Indexed, Objects, digest_of},
    report,
    report::Contents,
};
use crate::{
    engine::Manager,
    objects::{Key, Kind, Role, Stored, excluded_namespaces},
    replay,
    replay::audit,
    review::Reason,
    scheduling,
    workloads::{Family, WorkloadKind},
};

/// What a verdict may depend on beside the config, the workloads, and the policies that only a dry run shows.
pub(super) const INPUTS: [Kind; 5] =
    [Kind::NAMESPACE, Kind::LIMIT_RANGE, Kind::RESOURCE_QUOTA, Kind::QUOTA, Kind::RUNTIME_CLASS];
/// For those policies.
const REFRESH: Duration = Duration::from_secs(1800);
pub(super) const RETRY: Duration = Duration::from_secs(30);
/// How long one pass judges, before it writes.
const SLICE: Duration = Duration::from_secs(1);

/// By the key of the Report.
#[derive(Default)]
pub(super) struct Judged(pub HashMap<Key, Verdict>);

#[derive(Default)]
pub(super) struct Verdict {
    /// `None` until it has been judged. Its Report, if it has one, stays as it is meanwhile.
    pub report: Option<Option<Contents>>,
    inputs: u64,
    good_until: Option<Instant>,
}

struct Subject<'a> {
    family: &'a Family,
    workload: &'a WorkloadKind,
    stored: &'a Arc<Stored>,
    inputs: u64,
}

impl Judged {
    /// Returns whether some are left for another pass.
    pub async fn update(&mut self, manager: &Manager, objects: &Objects, home: &str) -> bool {
        let started = Instant::now();
        let mut before = std::mem::take(&mut self.0);
        let mut due = Vec::new();
        for subject in subjects(manager, objects, home) {
            let key = report::key(subject.stored);
            let verdict = before.remove(&key).unwrap_or_default();
            let is_changed = verdict.inputs != subject.inputs;
            if is_changed || verdict.good_until.is_none_or(|time| time <= started) {
                due.push((!is_changed, key.clone(), subject));
            }
            self.0.insert(key, verdict);
        }
        due.sort_by_key(|(is_only_old, ..)| *is_only_old);

        for (_, key, subject) in due {
            if started.elapsed() > SLICE {
                return true;
            }
            let report = scheduling::blocking_future(judge(manager, &subject)).await;
            let verdict = self.0.entry(key).or_default();
            verdict.inputs = subject.inputs;
            verdict.good_until = Some(Instant::now() + if report.is_some() { REFRESH } else { RETRY });
            if report.is_some() {
                verdict.report = report;
            }
        }
        false
    }
}

/// `None` if a plugin could not decide.
async fn judge(manager: &Manager, subject: &Subject<'_>) -> Option<Option<Contents>> {
    let Subject { family, workload, stored, .. } = subject;
    if !audit::is_in_scope(manager, family, stored.namespace()).await.ok()? {
        return Some(None);
    }
    let outcome = audit::judge(manager, workload.kind(), stored, &replay::requester(None, &[])).await.ok()?;
    if outcome.findings.iter().any(|finding| finding.check == Reason::InternalError.as_str()) {
        return None;
    }
    Some(Contents::new(workload.kind(), stored, &outcome.findings))
}

fn subjects<'a>(manager: &'a Manager, objects: &'a Objects, home: &str) -> Vec<Subject<'a>> {
    let cache = manager.handle().cache();
    let excluded = excluded_namespaces(home);
    let workloads = &manager.chain.workloads;
    let of_kind = |workload: &WorkloadKind| objects.get(&workload.kind()).into_iter().flat_map(|own| own.values());

    let mut templates = HashMap::<&str, u64>::new();
    let is_template =
        |workload: &&WorkloadKind| matches!(workload.layout.role, Role::Template) || !workload.is_namespaced;
    for Indexed { stored, digest } in workloads.iter().filter(is_template).flat_map(of_kind) {
        let known = templates.entry(stored.namespace()).or_default();
        *known = digest_of((*known, digest));
    }
    let mut settings = HashMap::<String, u64>::new();
    for (kind, setting) in
        INPUTS.into_iter().flat_map(|kind| cache.list(kind, None).into_iter().map(move |own| (kind, own)))
    {
        // The status of a quota changes all the time.
        let version = match kind {
            Kind::QUOTA | Kind::RESOURCE_QUOTA => {
                digest_of(serde_json::to_string(&setting.unparsed().view().get("spec")).ok())
            }
            _ => setting.version(),
        };
        let namespace = if kind == Kind::NAMESPACE { setting.name() } else { setting.namespace() };
        let known = settings.entry(namespace.to_owned()).or_default();
        *known = digest_of((*known, version));
    }

    let mut subjects = Vec::new();
    for family in workloads.families() {
        // A cluster gives the same objects in each version that it serves.
        let served = family.versions().filter_map(|versions| versions.iter().find(|own| of_kind(own).next().is_some()));
        for workload in served.filter(|workload| workload.is_namespaced) {
            for Indexed { stored, digest } in
                of_kind(workload).filter(|own| !excluded.contains(&own.stored.namespace()))
            {
                let places = ["", stored.namespace()];
                let templates = workload.controller.has_references().then(|| places.map(|place| templates.get(place)));
                let inputs = digest_of((digest, places.map(|place| settings.get(place)), templates));
                subjects.push(Subject { family, workload, stored, inputs });
            }
        }
    }
    subjects
}
