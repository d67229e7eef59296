//! One log line and a few metrics for each review.

use axum::http::StatusCode;

use crate::{
    crds::policy::Mode,
    engine::Report,
    json::clip,
    metrics::METRICS,
    review::{Response, Review},
};

/// Messages quote the object's fields, so they are not logged.
pub(super) fn record<O>(endpoint: &'static str, review: &Review<'_, O>, response: &Response, report: &Report) {
    let verdict = response.result();
    let reason = response.denial.as_ref().map(|denial| denial.reason.as_str());
    METRICS
        .requests
        .get_or_create(&[("endpoint", endpoint), ("result", verdict), ("reason", reason.unwrap_or_default())])
        .inc();
    for (plugin, time) in &report.timings {
        METRICS.plugin_duration.get_or_create(&[("plugin", plugin)]).observe(time.as_secs_f64());
    }
    for objection in &report.objections {
        METRICS
            .plugin_denials
            .get_or_create(&[
                ("plugin", objection.plugin),
                ("mode", objection.mode.as_str()),
                ("reason", objection.reason.as_str()),
            ])
            .inc();
    }

    let request = review.request.as_ref().ok();
    let objectors: Vec<_> = report
        .objections
        .iter()
        .filter(|objection| objection.mode != Mode::Enforce)
        .map(|objection| objection.plugin)
        .collect();
    tracing::info!(
        uid = review.envelope.uid.as_str(),
        endpoint,
        operation = request.map(|request| request.operation.as_str()),
        kind = request.map(|request| clip(&request.kind.kind, 63)).filter(|kind| !kind.is_empty()),
        namespace = request.map(|request| clip(&request.namespace, 63)).filter(|namespace| !namespace.is_empty()),
        name = request.map(|request| clip(&request.name, 253)).filter(|name| !name.is_empty()),
        verdict,
        reason,
        plugin = response.audit.get("denied-by").or(response.audit.get("edited-by")).map(String::as_str),
        objected = (!objectors.is_empty()).then(|| objectors.join(",")),
        "review"
    );
}

pub(super) fn record_rejection(endpoint: &'static str, status: StatusCode) {
    let reason = match status {
        StatusCode::BAD_REQUEST => "BadRequest",
        StatusCode::PAYLOAD_TOO_LARGE => "TooLarge",
        StatusCode::REQUEST_TIMEOUT => "Timeout",
        _ => "Unavailable",
    };
    METRICS.requests.get_or_create(&[("endpoint", endpoint), ("result", "rejected"), ("reason", reason)]).inc();
    tracing::warn!(endpoint, verdict = "rejected", reason, "not a review");
}
