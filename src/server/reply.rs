//! The shapes of an HTTP answer.

use http_body_util::Full;
use hyper::{
    Response, StatusCode,
    body::Bytes,
    header::{ALLOW, CONTENT_TYPE, HeaderValue},
};

pub(crate) type Reply = Response<Full<Bytes>>;

pub(super) fn ok(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

/// One line of plain text.
pub(super) fn line(status: StatusCode, text: &str) -> Reply {
    let mut reply = ok("text/plain; charset=utf-8", format!("{text}\n"));
    *reply.status_mut() = status;
    reply
}

pub(super) fn wrong_method(allowed: &'static str) -> Reply {
    let mut reply = line(StatusCode::METHOD_NOT_ALLOWED, &format!("this path takes only {allowed}"));
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    reply
}
