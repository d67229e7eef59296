//! Asks the API server about one pod, and asks again without what has not been applied yet.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    answer::{Answer, CHECK, Reference, Words},
    request::generate_name,
};
use crate::{
    framework::{DryRunner, Handle, Violation},
    json,
    json::{Path, quote},
    objects::{Kind, Pod},
};

/// No review waits longer.
const TIMEOUT: Duration = Duration::from_secs(10);
/// One for each kind of reference, one for a name that is taken, and the last.
const TRIES: usize = 5;
const MAX_WARNINGS: usize = 40;

pub(super) struct Outcome {
    pub verdict: Verdict,
    pub warnings: Vec<Violation>,
    /// The name of the workload whose pod was sent.
    pub asker: String,
}

pub(super) enum Verdict {
    Admitted(Arc<Pod>),
    Refused(Vec<Violation>),
    /// No policy objects, but no pod came back.
    Unpriced(String),
    /// A warning says why, or else the namespace is being deleted.
    Unjudged,
    NotAllowed(String),
    Failed(String),
}

impl Outcome {
    pub fn failed(why: impl ToString) -> Self {
        Self { verdict: Verdict::Failed(why.to_string()), warnings: Vec::new(), asker: String::new() }
    }

    /// All that it says in words.
    pub fn messages(&self) -> impl Iterator<Item = &str> {
        let faults = if let Verdict::Refused(faults) = &self.verdict { faults.as_slice() } else { &[] };
        faults.iter().chain(&self.warnings).map(|fault| fault.message.as_str())
    }
}

pub(super) async fn run(handle: Handle, namespace: String, pod: Pod, asker: String) -> Outcome {
    let Some(runner) = handle.dry_runner() else { return Outcome::failed("there is no cluster") };
    let mut dry_run = DryRun { handle: &handle, runner, namespace: &namespace, pod, warnings: Vec::new() };
    match timeout(TIMEOUT, dry_run.verdict()).await {
        Ok(verdict) => Outcome { verdict, warnings: dry_run.warnings, asker },
        Err(_) => Outcome::failed("the API server did not answer"),
    }
}

struct DryRun<'a> {
    handle: &'a Handle,
    runner: &'a dyn DryRunner,
    namespace: &'a str,
    pod: Pod,
    warnings: Vec<Violation>,
}

impl DryRun<'_> {
    async fn verdict(&mut self) -> Verdict {
        let mut missing = Vec::new();
        let mut is_name_generated = self.pod.name().is_none();
        for _ in 0..TRIES {
            if self.lacks_default_account().await {
                return self.unjudged("the namespace has no ServiceAccount \"default\" yet");
            }
            if is_name_generated {
                generate_name(&mut self.pod);
            }
            match self.send(is_name_generated).await {
                Answer::Admitted(pod) => return Verdict::Admitted(pod.into()),
                Answer::Refused(faults) if missing.is_empty() => return Verdict::Refused(faults),
                // A policy may ask for the very thing that was taken out.
                Answer::Refused(faults) => {
                    self.warnings.extend(faults.into_iter().map(without_what_is_missing));
                    return Verdict::Unjudged;
                }
                // It is another webhook that names it.
                Answer::Missing(reference) if missing.contains(&reference) => return Verdict::Unjudged,
                Answer::Missing(reference) => {
                    missing.push(reference);
                    self.take_out(reference);
                }
                Answer::NameIsTaken => is_name_generated = true,
                Answer::QuotaIsFull(why) => return Verdict::Unpriced(why),
                Answer::NoNamespace => return self.unjudged("the namespace does not exist yet"),
                Answer::NamespaceIsGoing => return Verdict::Unjudged,
                Answer::NotAllowed(why) => return Verdict::NotAllowed(why),
                Answer::Failed(why) => return Verdict::Failed(why),
            }
        }
        Verdict::Failed("the API server's answer keeps changing".into())
    }

    fn unjudged(&mut self, why: &str) -> Verdict {
        self.warnings.push(Violation::of_whole(CHECK, format!("{why}, so the cluster has not judged the pods")));
        Verdict::Unjudged
    }

    /// The API server would wait 1.5 s for it. A namespace that does not exist yet has none either.
    async fn lacks_default_account(&self) -> bool {
        let Some(backend) = self.handle.backend() else { return false };
        let is_default = matches!(self.pod.spec_view().get("serviceAccountName").text(), "" | "default");
        is_default && matches!(backend.get(Kind::SERVICE_ACCOUNT, self.namespace, "default").await, Ok(None))
    }

    async fn send(&mut self, is_name_generated: bool) -> Answer {
        let body = serde_json::to_vec(&self.pod.view()).unwrap_or_default();
        let reply = match self.runner.dry_run_pod(self.namespace, body).await {
            Ok(reply) => reply,
            Err(error) => return Answer::Failed(error.to_string()),
        };
        let words = Words { pod_name: self.pod.meta("name"), is_name_generated };
        self.warnings.extend(reply.warnings.iter().take(MAX_WARNINGS).map(|warning| words.warning(warning)));
        match json::parse(&reply.body) {
            Ok(body) => Answer::of(reply.code, body.view(), &words),
            Err(_) => Answer::Failed(format!("HTTP {}, with a body that cannot be read", reply.code)),
        }
    }

    fn take_out(&mut self, reference: Reference) {
        let field = |name: &'static str| Path::from("spec").key(name);
        let path = field(reference.fields()[0]);
        let name = self.pod.at(&path);
        let kind = reference.kind();
        if name.is_null() {
            let message = format!("another webhook gives the pods a {kind} that does not exist");
            self.warnings.push(Violation::of_whole(CHECK, message));
        } else if reference != Reference::RuntimeClass {
            // The engine says so of a RuntimeClass, with or without this plugin.
            let message = format!("the {kind} {} does not exist, and until it does the pods are refused", quote(name));
            self.warnings.push(Violation::new(CHECK, path, message));
        }
        for name in reference.fields() {
            self.pod.remove(field(name));
        }
    }
}

fn without_what_is_missing(mut fault: Violation) -> Violation {
    fault.message = format!("without what does not exist yet, the pod is refused: {}", fault.message);
    fault
}
