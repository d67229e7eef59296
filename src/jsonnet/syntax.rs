//! Refuses the edit that would break a policy which is in force, and with it every request that the policy sees.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::{admission::Admissions, workers::EvalError};
use crate::{
    framework::ENGINE,
    json::Path,
    review::{Reason, Request, Response},
};

pub(crate) const PATH: &str = "/validate-jsonnet";

/// An admission or a library.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Sources {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    template: Option<String>,
    data: BTreeMap<String, String>,
}

impl Sources {
    /// Each piece of Jsonnet, with its field. A library's other keys may be text for `importstr`.
    pub fn code(self) -> Vec<(Path, String)> {
        let files =
            self.spec.data.into_iter().filter(|(key, _)| key.ends_with(".libsonnet") || key.ends_with(".jsonnet"));
        let files = files.map(|(key, source)| (Path::from("spec.data").key(key), source));
        self.spec.template.map(|template| ("spec.template".into(), template)).into_iter().chain(files).collect()
    }
}

/// Code that is new, or was broken already, stops nothing that worked. It gets a warning.
pub(crate) async fn judge(admissions: &Admissions, request: &Request<'_>, deadline: Instant) -> Response {
    let code = |object: Option<&RawValue>| {
        object.and_then(|raw| serde_json::from_str::<Sources>(raw.get()).ok()).unwrap_or_default().code()
    };
    let check = async |source: &str| timeout_at(deadline, admissions.check(&request.namespace, source)).await;
    let old: HashMap<_, _> = code(request.old_object).into_iter().collect();
    let mut response = Response::default();
    for (field, source) in code(request.object) {
        let before = old.get(&field);
        if before == Some(&source) {
            continue;
        }
        let fault = match check(&source).await {
            Ok(Ok(())) => continue,
            Ok(Err(EvalError::Template(fault))) => format!("{ENGINE}: {field}: {fault}"),
            Ok(Err(_)) | Err(_) => {
                response.warnings.push(format!("{ENGINE}: {field} could not be parsed now, and is not checked"));
                break;
            }
        };
        if let Some(before) = before
            && matches!(check(before).await, Ok(Ok(())))
        {
            return Response::denied(Reason::InvalidSpec, fault);
        }
        response.warnings.push(fault);
    }
    response
}
