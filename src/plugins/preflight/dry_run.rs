//! Asks the API server about what a workload would make, and asks again without what has not been applied yet.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    answer::{Answer, Reference},
    carry,
    owners::{Owner, is_about_owners},
    request::Plan,
    words::{CHECK, Words},
};
use crate::{
    framework::{DryRunFor, DryRunner, Handle, Violation},
    json,
    json::{JsonBuf, Object, Path, clip, quote},
    objects::{Intermediate, Kind, Pod},
};

/// No review waits longer.
const TIMEOUT: Duration = Duration::from_secs(10);
/// One for each kind of reference, one for a name that is taken, and the last.
const TRIES: usize = 5;
const MAX_WARNINGS: usize = 40;
const NO_ACCOUNT: &str = "the namespace has no ServiceAccount \"default\" yet";
/// For generated names. As the API server's own, it has no vowels.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const MAX_PREFIX: usize = 58;

pub(super) struct Outcome {
    pub verdict: Verdict,
    pub warnings: Vec<Violation>,
    /// The name of the workload whose pod was sent.
    pub asker: String,
}

pub(super) enum Verdict {
    Admitted {
        pod: Arc<Pod>,
        /// Whether nothing had to be taken out of it.
        is_whole: bool,
    },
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

pub(super) async fn run(handle: Handle, plan: Plan) -> Outcome {
    let Some(runner) = handle.dry_runner() else { return Outcome::failed("there is no cluster") };
    let Plan { namespace, workload_name, intermediate, pod: (pod, owner) } = plan;
    let mut dry_run = DryRun { handle: &handle, runner, namespace: &namespace, warnings: Vec::new() };
    let pod = Subject::new(Kind::POD, Path::default(), pod, owner);
    let intermediate = intermediate
        .map(|(Intermediate { kind, template, object, .. }, owner)| Subject::new(kind, template, object, owner));
    match timeout(TIMEOUT, dry_run.verdict(intermediate, pod)).await {
        Ok(verdict) => Outcome { verdict, warnings: dry_run.warnings, asker: workload_name },
        Err(_) => Outcome::failed("the API server did not answer"),
    }
}

struct DryRun<'a> {
    handle: &'a Handle,
    runner: &'a dyn DryRunner,
    namespace: &'a str,
    warnings: Vec<Violation>,
}

/// An object that is sent.
struct Subject {
    kind: Kind,
    /// For a pod, the root.
    template: Path,
    object: Object,
    owner: Owner,
    is_name_generated: bool,
}

impl Subject {
    fn new(kind: Kind, template: Path, object: Object, owner: Owner) -> Self {
        let mut subject = Self { kind, template, object, owner, is_name_generated: false };
        if subject.object.name().is_none() {
            subject.generate_name();
        }
        subject
    }

    /// Names it as the API server would, so that the name can be left out of what a policy says.
    fn generate_name(&mut self) {
        let suffix = (0..5).filter_map(|_| fastrand::choice(ALPHABET)).map(|&letter| char::from(letter));
        let name: String = clip(self.object.meta("generateName"), MAX_PREFIX).chars().chain(suffix).collect();
        self.object.set("metadata.name", name);
        self.is_name_generated = true;
    }
}

impl DryRun<'_> {
    async fn verdict(&mut self, intermediate: Option<Subject>, mut pod: Subject) -> Verdict {
        if self.lacks_default_account(&pod.object).await {
            return self.unjudged(NO_ACCOUNT);
        }
        let Some(mut intermediate) = intermediate else { return self.verdict_on_pod(pod).await };
        let kind = intermediate.kind;
        let about =
            |fault: Violation| Violation { message: format!("its {kind} is refused: {}", fault.message), ..fault };
        let mut not_asked = None;
        match self.ask(&mut intermediate).await {
            Answer::Admitted(returned) => {
                let Subject { object, template, .. } = &intermediate;
                carry::edits(object.at(template), returned.at(template), &mut pod.object);
            }
            Answer::Refused(faults) => return Verdict::Refused(faults.into_iter().map(about).collect()),
            Answer::Failed(why) => return Verdict::Failed(why),
            Answer::NotAllowed(why) => not_asked = Some(why),
            Answer::Denied(fault) => drop(self.cannot_tell(&intermediate, &fault)),
            // No policy has objected, or the pod is about to get the same answer.
            _ => {}
        }
        let verdict = self.verdict_on_pod(pod).await;
        if let Some(why) = not_asked.filter(|_| !matches!(verdict, Verdict::NotAllowed(_))) {
            self.warnings.push(Violation::of_whole(CHECK, format!("the cluster has not judged its {kind}: {why}")));
        }
        verdict
    }

    async fn verdict_on_pod(&mut self, mut pod: Subject) -> Verdict {
        let mut missing = Vec::new();
        for _ in 0..TRIES {
            match self.ask(&mut pod).await {
                Answer::Admitted(pod) => return Verdict::Admitted { pod: trimmed(pod), is_whole: missing.is_empty() },
                Answer::Denied(fault) => return self.cannot_tell(&pod, &fault),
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
                    self.take_out(reference, &mut pod.object);
                    if reference == Reference::ServiceAccount && self.lacks_default_account(&pod.object).await {
                        return self.unjudged(NO_ACCOUNT);
                    }
                }
                Answer::NameIsTaken => pod.generate_name(),
                Answer::QuotaIsFull(why) => return Verdict::Unpriced(why),
                Answer::NoNamespace => return self.unjudged("the namespace does not exist yet"),
                Answer::NamespaceIsGoing => return Verdict::Unjudged,
                Answer::NotAllowed(why) => return Verdict::NotAllowed(why),
                Answer::Failed(why) => return Verdict::Failed(why),
            }
        }
        Verdict::Failed("the API server's answer keeps changing".into())
    }

    /// A policy's denial becomes a refusal once it is not for lack of an owner. It stays a denial if it may be.
    async fn ask(&mut self, subject: &mut Subject) -> Answer {
        let mut fault = match self.send(subject).await {
            Answer::Denied(fault) => fault,
            answer => return answer,
        };
        if subject.object.controller().is_none()
            && let Some(owner) = subject.owner.existing(self.handle, self.namespace).await
        {
            subject.object.set("metadata.ownerReferences", vec![owner]);
            match self.send(subject).await {
                // A webhook cannot find even this owner, so the first answer is the one that counts.
                Answer::Denied(second) if second.message.contains("not found") => {
                    subject.object.remove("metadata.ownerReferences");
                }
                Answer::Denied(second) => fault = second,
                answer => return answer,
            }
        }
        let has_real_owner = subject.owner.exists() && subject.object.controller().is_some();
        if has_real_owner || !subject.owner.may_matter_to(&fault.message) {
            return Answer::Refused(vec![fault]);
        }
        Answer::Denied(fault)
    }

    fn cannot_tell(&mut self, subject: &Subject, fault: &Violation) -> Verdict {
        let (kind, owner, said) = (subject.kind, subject.owner.kind(), &fault.message);
        let why = format!(
            "cannot tell whether its {kind} is admitted, since the {owner} that will own it does not exist yet: {said}"
        );
        self.warnings.push(Violation::of_whole(CHECK, why));
        Verdict::Unjudged
    }

    fn unjudged(&mut self, why: &str) -> Verdict {
        self.warnings.push(Violation::of_whole(CHECK, format!("{why}, so the cluster has not judged the pods")));
        Verdict::Unjudged
    }

    /// The API server would wait 1.5 s for it. A namespace that does not exist yet has none either.
    async fn lacks_default_account(&self, pod: &Object) -> bool {
        let Some(backend) = self.handle.backend() else { return false };
        let is_default = matches!(pod.view().get("spec").get("serviceAccountName").text(), "" | "default");
        is_default && matches!(backend.get(Kind::SERVICE_ACCOUNT, self.namespace, "default").await, Ok(None))
    }

    async fn send(&mut self, subject: &Subject) -> Answer {
        let Subject { kind, ref template, ref object, is_name_generated, .. } = *subject;
        let body = serde_json::to_vec(&object.view()).unwrap_or_default();
        let reply = match self.runner.dry_run(kind, self.namespace, body).await {
            Ok(reply) => reply,
            Err(error) => return Answer::Failed(error.to_string()),
        };
        let words = Words { kind, name: object.meta("name"), is_name_generated, template };
        let warnings = reply.warnings.iter().filter(|warning| !is_about_owners(warning));
        self.warnings.extend(warnings.filter_map(|warning| words.warning(warning)).take(MAX_WARNINGS));
        match json::parse(&reply.body) {
            Ok(body) => Answer::of(reply.code, body.view(), &words),
            Err(_) => Answer::Failed(format!("HTTP {}, with a body that cannot be read", reply.code)),
        }
    }

    fn take_out(&mut self, reference: Reference, pod: &mut Object) {
        let field = |name: &'static str| Path::from("spec").key(name);
        let path = field(reference.fields()[0]);
        let name = pod.at(&path);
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
            pod.remove(field(name));
        }
    }
}

fn without_what_is_missing(mut fault: Violation) -> Violation {
    fault.message = format!("without what does not exist yet, the pod is refused: {}", fault.message);
    fault
}

/// Without what the API server and the dry run have added to its metadata.
fn trimmed(mut pod: Object) -> Arc<Pod> {
    pod.remove(Path::from("metadata.annotations").key(DryRunFor::ANNOTATION));
    let metadata = JsonBuf::object(["labels", "annotations"].map(|map| (map, pod.metadata().get(map).to_buf())));
    Arc::new(Object::of(JsonBuf::object([("metadata", metadata), ("spec", pod.view().get("spec").to_buf())])).into())
}
