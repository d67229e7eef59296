//! The last stage: a verdict and its report become the response.

use super::{refusal::Refusal, report::Report};
use crate::{
    crds::policy::Mode,
    json::{Edit, clip},
    review::{Denial, Response},
};

pub(super) fn respond(result: Result<Vec<Edit>, Refusal>, report: &mut Report) -> Response {
    let mut response = Response::default();
    match result {
        Ok(edits) if edits.is_empty() => {}
        Ok(edits) => {
            let patch = json_patch::Patch(edits.iter().map(Edit::operation).collect());
            response.patch = serde_json::to_string(&patch).ok();
            response.audit.insert("edited-by", report.edited.join(","));
        }
        Err(refusal) => {
            response.denial = Some(Denial { reason: refusal.error.kind().reason(), message: refusal.to_string() });
            response.audit.insert("denied-by", refusal.plugin.to_owned());
            report.record(&refusal, Mode::Enforce);
        }
    }
    for (key, mode) in [("warned", Mode::Warn), ("audited", Mode::Audit)] {
        let objections = report.objections.iter().filter(|objection| objection.mode == mode);
        let messages: Vec<_> = objections.map(|objection| clip(&objection.message, 1024)).collect();
        if !messages.is_empty() {
            response.audit.insert(key, messages.join(" | "));
        }
    }
    response.warnings = std::mem::take(&mut report.warnings);
    response
}
