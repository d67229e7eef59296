//! `lifetime`: a default and a maximum for how long a sandbox, a claim, a Job or a bare pod may run.
//!
//! It only sets and checks each kind's own field. That kind's controller does the stopping.

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    framework::{Args, BuildError, Context, Error, Hook, Hooks, Phase, Plugin, Violation},
    json::{Json, Object, Path, quote},
    objects::{Pod, Pool, Role, duration},
};

const CHECK: &str = "lifetime";
const DEADLINE: &str = "spec.activeDeadlineSeconds";
/// In seconds. The API server's clock gives the creation time, and another clock gives the time to stop at.
const CLOCK_SKEW: i64 = 30;
/// The most that a pod's `activeDeadlineSeconds` can be.
const LONGEST: Duration = Duration::from_secs(i32::MAX as u64);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LifetimeArgs {
    /// The lifetime of a new object that gives none, such as 8h. It defaults to max.
    default: Option<String>,
    /// The longest lifetime, from the object's creation.
    max: Option<String>,
}

/// Both are in seconds.
pub(crate) struct Lifetime {
    default: i64,
    max: Option<i64>,
}

/// Where a kind says how long it may run.
enum Field {
    Seconds(Path),
    /// A time to stop at, with the object's creation.
    Time(Path, Timestamp),
}

impl Lifetime {
    pub fn new(args: &Args) -> Result<Self, BuildError> {
        let args: LifetimeArgs = args.parse()?;
        let seconds = |name: &'static str, text: String| match duration::parse(&text) {
            Ok(time) if (Duration::from_secs(1)..=LONGEST).contains(&time) => Ok(time.as_secs().cast_signed()),
            Ok(_) => Err(BuildError::new(name, "must be from a second to 68 years")),
            Err(error) => Err(BuildError::new(name, format!("{} {error}", quote(text.as_str())))),
        };
        let default = args.default.map(|text| seconds("default", text)).transpose()?;
        let max = args.max.map(|text| seconds("max", text)).transpose()?;
        match default.or(max) {
            None => Err(BuildError::new(Path::default(), "needs default, max or both")),
            Some(default) if max.is_some_and(|max| default > max) => {
                Err(BuildError::new("default", "must not be longer than max"))
            }
            Some(default) => Ok(Self { default, max }),
        }
    }

    fn of_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, old: Option<&Pool>) -> Result<(), Error> {
        if let Some(expiry) = pool.layout().count.expiry.clone() {
            if is_pooled(pool) {
                return Ok(());
            }
            let created = pool.meta("creationTimestamp").parse().unwrap_or(cx.call.now);
            // One that has just lost its owner starts as a new one does.
            let old = old.filter(|old| !is_pooled(old)).map(|old| &**old);
            return self.apply(cx, &Field::Time(expiry, created), pool, old);
        }
        let old = old.map(|old| &**old);
        match (pool.kind().group(), pool.kind().name) {
            ("batch", "Job") => self.apply(cx, &Field::Seconds(DEADLINE.into()), pool, old),
            // Its Jobs get the default as they come.
            ("batch", "CronJob") => {
                self.check(cx, &Field::Seconds(Path::from("spec.jobTemplate").join(DEADLINE)), pool, old)
            }
            _ => Ok(()),
        }
    }

    fn apply(
        &self,
        cx: &mut Context<'_>,
        field: &Field,
        object: &mut Object,
        old: Option<&Object>,
    ) -> Result<(), Error> {
        let path = field.path().clone();
        match old.map(|old| old.at(&path)) {
            None => drop(object.fill(path.clone(), field.value(self.default))),
            // What was there before the plugin is not stopped by its next update.
            Some(before) if before.is_null() => {}
            Some(before) => {
                if object.fill(path.clone(), before) {
                    cx.warn(format!("{path} cannot be removed, so it stays {}", quote(before)));
                }
            }
        }
        // A controller would only try again, and what names an owner is excused its faults.
        if let Some(max) = self.exceeded_max(field, object, old).filter(|_| object.controller().is_some()) {
            object.set(path, field.value(max));
        }
        self.check(cx, field, object, old)
    }

    fn check(&self, cx: &Context<'_>, field: &Field, object: &Object, old: Option<&Object>) -> Result<(), Error> {
        let Some(max) = self.exceeded_max(field, object, old).filter(|_| cx.phase() == Phase::Validate) else {
            return Ok(());
        };
        let (longest, given) = (SignedDuration::from_secs(max), quote(object.at(field.path())));
        let message = match field {
            Field::Seconds(_) => format!("must be at most {max}, which is {longest:#}, not {given}"),
            Field::Time(..) => format!("must be at most {longest:#} after the object's creation, not {given}"),
        };
        Error::violations([Violation::new(CHECK, field.path().clone(), message)])
    }

    /// An update that makes the lifetime no longer exceeds nothing.
    fn exceeded_max(&self, field: &Field, object: &Object, old: Option<&Object>) -> Option<i64> {
        let asked = field.seconds(object.at(field.path()))?;
        let is_longer = old.is_none_or(|old| field.seconds(old.at(field.path())).is_some_and(|had| asked > had));
        let slack = if old.is_none() && matches!(field, Field::Time(..)) { CLOCK_SKEW } else { 0 };
        self.max.filter(|max| is_longer && asked > max + slack)
    }
}

/// A warm pool's Sandboxes wait for a claim, and then live as long as that does.
fn is_pooled(pool: &Pool) -> bool {
    matches!(pool.layout().role, Role::Child)
        && pool.controller().is_some_and(|owner| matches!(owner.get("kind").text(), "SandboxWarmPool" | "SandboxClaim"))
}

impl Field {
    fn path(&self) -> &Path {
        let (Self::Seconds(path) | Self::Time(path, _)) = self;
        path
    }

    fn value(&self, seconds: i64) -> Value {
        match self {
            Self::Seconds(_) => seconds.into(),
            Self::Time(_, created) => {
                let time = Timestamp::from_second(created.as_second().saturating_add(seconds));
                time.unwrap_or(Timestamp::MAX).to_string().into()
            }
        }
    }

    /// `None` if it is not set. One that cannot be read stops nothing, and so is endless.
    fn seconds(&self, given: Json<'_>) -> Option<i64> {
        let seconds = match self {
            Self::Seconds(_) => given.as_i64(),
            Self::Time(_, created) => {
                given.text().parse().ok().map(|time: Timestamp| time.as_second() - created.as_second())
            }
        };
        (!given.is_null()).then(|| seconds.unwrap_or(i64::MAX))
    }
}

#[async_trait]
impl Plugin for Lifetime {
    fn name(&self) -> &'static str {
        "lifetime"
    }

    fn hooks(&self) -> Hooks {
        let hooks = [Hook::CreatePod, Hook::CreatePool, Hook::UpdatePool];
        (Hooks::mutate(&hooks) | Hooks::validate(&hooks)).for_any_workload()
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![CHECK]
    }

    /// The API server lets no update lengthen a pod's deadline.
    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, pool: Option<&Pool>) -> Result<(), Error> {
        if pod.controller().is_some() || pool.is_some() || cx.planned.is_some() {
            return Ok(());
        }
        self.apply(cx, &Field::Seconds(DEADLINE.into()), pod, None)
    }

    async fn pre_create_pool(&self, cx: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        self.of_pool(cx, pool, None)
    }

    async fn pre_update_pool(&self, cx: &mut Context<'_>, pool: &mut Pool, old: &Pool) -> Result<(), Error> {
        self.of_pool(cx, pool, Some(old))
    }
}
