//! One log line and a few metrics for each review.

use std::fmt;

use axum::http::{HeaderMap, StatusCode};

use crate::{
    crds::policy::Mode,
    engine::Report,
    json::clip,
    metrics::METRICS,
    review::{Response, Review},
};

/// The trace that the API server's request is a part of.
#[derive(Clone, Copy)]
pub(super) struct TraceId(u128);

impl TraceId {
    /// From the W3C header, which reads VERSION-TRACE-SPAN-FLAGS.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let id = headers.get("traceparent")?.to_str().ok()?.split('-').nth(1)?;
        u128::from_str_radix(id, 16).ok().filter(|number| *number != 0 && id.len() == 32).map(Self)
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Messages quote the object's fields, so they are not logged.
pub(super) fn record<O>(
    endpoint: &'static str,
    trace_id: Option<TraceId>,
    review: &Review<'_, O>,
    response: &Response,
    report: &Report,
) {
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
        for check in objection.checks() {
            let mode = objection.mode.as_str();
            let labels = [("plugin", objection.plugin), ("check", check), ("kind", report.kind), ("mode", mode)];
            METRICS.check_denials.get_or_create(&labels).inc();
        }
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
        trace_id = trace_id.map(tracing::field::display),
        endpoint,
        operation = request.map(|request| request.operation.as_str()),
        kind = request.map(|request| clip(&request.kind.kind, 63)).filter(|kind| !kind.is_empty()),
        namespace = request.map(|request| clip(&request.namespace, 63)).filter(|namespace| !namespace.is_empty()),
        name = request.map(|request| clip(&request.name, 253)).filter(|name| !name.is_empty()),
        verdict,
        reason,
        plugin = response.audit.get("denied-by").or(response.audit.get("edited-by")).map(String::as_str),
        user = request.filter(|_| reason.is_some()).map(|request| clip(&request.user_info.username, 253)),
        objected = (!objectors.is_empty()).then(|| objectors.join(",")),
        "review"
    );
}

pub(super) fn record_rejection(endpoint: &'static str, status: StatusCode) {
    let reason = count_rejection(endpoint, status);
    tracing::warn!(endpoint, verdict = "rejected", reason, "not a review");
}

/// With no line in the log, which a stranger could otherwise flood. Returns the reason.
pub(super) fn count_rejection(endpoint: &'static str, status: StatusCode) -> &'static str {
    let reason = match status {
        StatusCode::BAD_REQUEST => "BadRequest",
        StatusCode::FORBIDDEN => "Forbidden",
        StatusCode::PAYLOAD_TOO_LARGE => "TooLarge",
        StatusCode::REQUEST_TIMEOUT => "Timeout",
        _ => "Unavailable",
    };
    METRICS.requests.get_or_create(&[("endpoint", endpoint), ("result", "rejected"), ("reason", reason)]).inc();
    reason
}
