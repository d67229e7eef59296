//! Against a stand-in for the API server, with a paused clock: a real one cannot be made to throttle one
//! page, and silence takes minutes.

use std::{convert::Infallible, future::pending};

use futures::stream;
use http_body_util::{BodyExt, StreamBody, combinators::BoxBody};
use hyper::{
    Request, Response,
    body::{Bytes, Frame},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tower::BoxError;

use super::*;
use crate::cluster::client::with_retries;

#[derive(Clone)]
enum Reply {
    Json(Value),
    Throttled,
    Refused,
    Silence,
    /// This text, and then nothing more, with the connection open.
    Stalled(String),
}

fn page(name: &str, next: &str) -> Reply {
    let items = [json!({"metadata": {"name": name, "resourceVersion": "5"}})];
    Reply::Json(json!({"metadata": {"resourceVersion": "7", "continue": next}, "items": items}))
}

async fn respond(reply: Option<Reply>) -> Result<Response<BoxBody<Bytes, Infallible>>, BoxError> {
    let data = |text: String| stream::iter([Ok(Frame::data(Bytes::from(text)))]);
    let whole = |value: Value| BodyExt::boxed(StreamBody::new(data(value.to_string())));
    match reply.unwrap_or(Reply::Stalled(String::new())) {
        Reply::Json(value) => Ok(Response::new(whole(value))),
        Reply::Throttled => Ok(Response::builder().status(429).header("Retry-After", "3").body(whole(json!({})))?),
        Reply::Refused => Err("connection refused".into()),
        Reply::Silence => pending().await,
        Reply::Stalled(text) => Ok(Response::new(BodyExt::boxed(StreamBody::new(data(text).chain(stream::pending()))))),
    }
}

/// The requests, each with the second in which it came, and the events, of a watch that gets these replies.
async fn follow_for(seconds: u64, replies: Vec<Reply>) -> (Vec<String>, Vec<String>) {
    let started = Instant::now();
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let server = tower::service_fn(move |request: Request<kube::client::Body>| {
        let query = request.uri().query().unwrap_or_default();
        let place = query.split('&').find(|pair| pair.starts_with("continue=") || pair.starts_with("resourceVersion="));
        let verb = if query.contains("watch=true") { "watch" } else { "list" };
        let mut seen = seen.lock();
        seen.push(format!("{} {verb} {}", started.elapsed().as_secs(), place.unwrap_or_default()).trim().to_owned());
        respond(replies.get(seen.len() - 1).cloned())
    });
    let client = with_retries(Client::new(server, "ns")).unwrap();
    let mut events = Vec::new();
    let on = |event| match event {
        Event::Update(Update::Put(object)) => events.push(object.name().to_owned()),
        Event::Update(update) => events.push(format!("{update:?}")),
        Event::Failed(error) => events.push(error.rsplit(": ").next().unwrap().to_owned()),
        other => events.push(format!("{other:?}")),
    };
    let watch = follow(api(&client, &Kind::POD.resource(), ""), watcher::Config::default(), Recovery::Resume, on);
    timeout(Duration::from_secs(seconds), watch).await.unwrap_err();
    (requests.lock().clone(), events)
}

#[tokio::test(start_paused = true)]
async fn a_throttled_page_is_asked_for_again_after_retry_after() {
    let (requests, events) = follow_for(30, vec![page("a", "next"), Reply::Throttled, page("b", "")]).await;
    assert_eq!(requests, ["0 list", "0 list continue=next", "3 list continue=next", "3 watch resourceVersion=7"]);
    assert_eq!(events, ["Listing", "a", "b", "Listed"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_is_never_answered_or_never_ends_fails_and_is_tried_again() {
    for silence in [Reply::Silence, Reply::Stalled("{".into())] {
        let (requests, events) = follow_for(90, vec![silence, page("a", "")]).await;
        assert_eq!(requests, ["0 list", "60 list", "60 watch resourceVersion=7"]);
        assert_eq!(events, ["Listing", "the API server did not answer within 60 s", "Listing", "a", "Listed"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_cannot_connect_goes_on_from_where_it_was() {
    for (fault, said) in
        [(Reply::Refused, "connection refused"), (Reply::Silence, "the API server did not answer within 60 s")]
    {
        let added = r#"{"type": "ADDED", "object": {"metadata": {"name": "b", "resourceVersion": "8"}}}"#;
        let replies = vec![page("a", ""), fault, Reply::Stalled(String::new()), Reply::Stalled(format!("{added}\n"))];
        let (requests, events) = follow_for(62, replies).await;
        assert!(requests.len() == 4 && requests[3].ends_with("watch resourceVersion=7"), "{requests:?}");
        assert_eq!(events, ["Listing", "a", "Listed", said, "Resumed", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_whose_place_has_expired_lists_again() {
    let gone = json!({"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "code": 410}});
    let (_, events) = follow_for(30, vec![page("a", ""), Reply::Stalled(format!("{gone}\n")), page("b", "")]).await;
    assert_eq!(events, ["Listing", "a", "Listed", "Listing", "b", "Listed"]);
}

#[tokio::test(start_paused = true)]
async fn listings_that_keep_coming_to_nothing_back_off_to_half_a_minute() {
    for code in [410, 500] {
        let failure = json!({"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "code": code}});
        let round = [page("a", ""), Reply::Stalled(format!("{failure}\n"))];
        let (requests, _) = follow_for(600, round.iter().cycle().take(2000).cloned().collect()).await;
        let listings = requests.iter().filter(|request| request.ends_with("list")).count();
        assert!((20..50).contains(&listings), "{code}: {listings}");
    }
}
