//! The fields of a SandboxPool that only poolgate's own pool controller reads.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    json::{Json, JsonBuf, Path},
    objects::{Pool, selector::Labels, typed},
};

/// The value of `spec.managedBy` that hands a pool to the controller.
pub(crate) const MANAGED_BY: &str = "poolgate.dev/pools";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rollout {
    pub managed_by: String,
    pub min_ready_seconds: u32,
    pub revision_history_limit: Option<u32>,
    pub volume_claim_templates: Vec<Value>,
    pub scale_strategy: ScaleStrategy,
    pub update_strategy: UpdateStrategy,
    pub lifecycle: Lifecycle,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ScaleStrategy {
    pub pods_to_delete: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct UpdateStrategy {
    pub r#type: UpdateType,
    /// How many pods stay on the old revision.
    pub partition: Option<Share>,
    pub max_unavailable: Option<Share>,
    pub max_surge: Option<Share>,
    pub paused: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum UpdateType {
    ReCreate,
    #[default]
    InPlaceIfPossible,
    InPlaceOnly,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Lifecycle {
    pub pre_delete: Hold,
    pub in_place_update: Hold,
}

/// Holds a pod for as long as it has any of these labels or finalizers.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Hold {
    pub labels_handler: Labels,
    pub finalizers_handler: Vec<String>,
}

impl Rollout {
    pub fn of(pool: &Pool) -> Result<Self, (Path, String)> {
        let spec = pool.spec_view();
        let mut rollout: Self = if spec.is_null() {
            Self::default()
        } else {
            typed::check(spec).map_err(|(path, fault)| (Path::from("spec").join(path), fault))?
        };
        let strategy = &mut rollout.update_strategy;
        let is_zero = |share| matches!(share, Some(Share::Count(0) | Share::Percent(0)));
        let surges = strategy.max_surge.is_some() && !is_zero(strategy.max_surge);
        if is_zero(strategy.max_unavailable) && !surges {
            return Err((
                "spec.updateStrategy.maxUnavailable".into(),
                "must not be 0 unless maxSurge is set: no pod could be updated".into(),
            ));
        }
        if strategy.r#type == UpdateType::InPlaceOnly && surges {
            return Err((
                "spec.updateStrategy.maxSurge".into(),
                "must be 0 with the type InPlaceOnly, which replaces no pod".into(),
            ));
        }
        if rollout.managed_by == MANAGED_BY && spec.get("template").is_null() {
            return Err(("spec.template".into(), format!("is required when managedBy is {MANAGED_BY}")));
        }
        strategy.max_unavailable = strategy.max_unavailable.or_else(|| Share::from_json(spec.get("maxUnavailable")));
        Ok(rollout)
    }
}

/// A number of replicas, or a percentage of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) enum Share {
    Count(u32),
    Percent(u32),
}

impl Share {
    pub const RULE: &str = "must be a whole number that is not negative, or a percentage from 0% to 100%";

    pub fn rounded_down(self, total: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (u64::from(total) * u64::from(percent) / 100) as u32,
        }
    }

    pub fn rounded_up(self, total: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (u64::from(total) * u64::from(percent)).div_ceil(100) as u32,
        }
    }

    pub fn from_json(value: Json<'_>) -> Option<Self> {
        if let Some(count) = value.as_i64() {
            return i32::try_from(count).ok()?.try_into().ok().map(Self::Count);
        }
        let digits =
            value.text().strip_suffix('%').filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
        digits.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent)
    }
}

impl TryFrom<Value> for Share {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Self::from_json(JsonBuf::from(&value).view())
            .ok_or_else(|| format!("{} {}", crate::json::quote(&value), Self::RULE))
    }
}
