use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    config::Config,
    framework::{Handle, Registry},
    testing::{Gate, pod, with, yaml},
};

const SPEC: &str = "{containers: [{name: a, image: 'a:1'}]}";
const CREATED: &str = "metadata: {creationTimestamp: '2030-01-01T00:00:00Z'}";
const TOO_LONG: &str = "must be at most 8h after the object's creation";

fn gate() -> Gate {
    Gate::new("[{name: lifetime, args: {default: 1h, max: 8h}}]")
}

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "o", "namespace": "ns"}, "spec": spec})
}

fn sandbox() -> Value {
    object("agents.x-k8s.io/v1beta1", "Sandbox", json!({"podTemplate": {"spec": yaml(SPEC)}}))
}

fn job() -> Value {
    object("batch/v1", "Job", json!({"template": {"spec": yaml(SPEC)}}))
}

fn owned(object: &Value, kind: &str) -> Value {
    with(
        object,
        &format!("metadata: {{ownerReferences: [{{apiVersion: a/v1, kind: {kind}, name: x, controller: true}}]}}"),
    )
}

fn stopping_at(time: &str) -> Value {
    with(&with(&sandbox(), CREATED), &format!("spec: {{shutdownTime: '2030-01-01T{time}:00Z'}}"))
}

#[test]
fn each_kind_gets_the_default_in_its_own_field() {
    let claim = object("extensions.agents.x-k8s.io/v1beta1", "SandboxClaim", json!({"warmPoolRef": {"name": "w"}}));
    for (object, pointer) in [(sandbox(), "/spec/shutdownTime"), (claim, "/spec/lifecycle/shutdownTime")] {
        let earliest = Timestamp::now() + SignedDuration::from_secs(3599);
        let stored = gate().create(&object).admitted().clone();
        let time: Timestamp = stored.pointer(pointer).unwrap().as_str().unwrap().parse().unwrap();
        assert!((earliest..=Timestamp::now() + SignedDuration::from_hours(1)).contains(&time), "{time}");
    }
    for object in [job(), pod(SPEC)] {
        assert_eq!(gate().create(&object).admitted()["spec"]["activeDeadlineSeconds"], 3600);
        let only_max = Gate::new("[{name: lifetime, args: {max: 2m}}]");
        assert_eq!(only_max.create(&object).admitted()["spec"]["activeDeadlineSeconds"], 120);
    }
}

#[test]
fn what_lives_as_long_as_its_owner_gets_none() {
    let deployment = object("apps/v1", "Deployment", job()["spec"].take());
    let kept = [owned(&sandbox(), "SandboxWarmPool"), owned(&sandbox(), "SandboxClaim"), owned(&pod(SPEC), "Job")];
    for object in kept.iter().chain([&deployment]) {
        assert_eq!(gate().create(object).admitted(), object);
    }
}

#[test]
fn one_that_is_too_long_is_refused_or_with_a_controller_cut() {
    gate().create(&stopping_at("08:00")).admitted();
    gate().create(&stopping_at("08:01")).invalid(&format!("spec.shutdownTime: {TOO_LONG}"));
    gate().create(&with(&sandbox(), "spec: {shutdownTime: never}")).invalid(TOO_LONG);
    let long = |object| with(&object, "spec: {activeDeadlineSeconds: 28801}");
    let cron = object("batch/v1", "CronJob", json!({"jobTemplate": {"spec": long(job())["spec"]}}));
    for object in [long(job()), long(pod(SPEC)), cron] {
        gate()
            .create(&object)
            .invalid("activeDeadlineSeconds: must be at most 28800, which is 8h, not 28801 [lifetime]");
    }
    assert_eq!(gate().create(&owned(&long(job()), "CronJob")).admitted()["spec"]["activeDeadlineSeconds"], 28800);
}

#[test]
fn an_extension_is_held_to_the_maximum_from_the_creation() {
    let stored = stopping_at("07:00");
    gate().update(&stored, &stopping_at("08:00")).admitted();
    gate().update(&stored, &stopping_at("09:00")).invalid(TOO_LONG);
    let removed = gate().update(&stored, &with(&stored, "spec: {shutdownTime: null}"));
    assert_eq!(removed.admitted(), &stored);
    assert!(removed.warnings.contains("cannot be removed"));
}

#[test]
fn what_was_there_before_may_stay_as_it_is_or_get_shorter() {
    let endless = with(&sandbox(), CREATED);
    assert_eq!(gate().update(&endless, &endless).admitted(), &endless);
    gate().update(&endless, &stopping_at("20:00")).admitted();
    gate().update(&stopping_at("20:00"), &stopping_at("19:00")).admitted();
    gate().update(&stopping_at("20:00"), &stopping_at("21:00")).invalid(TOO_LONG);
}

#[test]
fn a_clock_that_is_ahead_of_the_api_servers_does_not_refuse_the_default() {
    gate().create(&with(&stopping_at("08:00"), "spec: {shutdownTime: '2030-01-01T08:00:05Z'}")).admitted();
}

#[test]
fn a_sandbox_that_is_orphaned_gets_the_default() {
    let orphan = with(&sandbox(), CREATED);
    let stored = gate().update(&owned(&orphan, "SandboxClaim"), &orphan).admitted().clone();
    assert_eq!(stored["spec"]["shutdownTime"], "2030-01-01T01:00:00Z");
}

#[test]
fn arguments_that_make_no_sense_are_refused() {
    for (args, fault) in [
        ("{}", "needs default, max or both"),
        ("{max: 1d}", "is not a duration"),
        ("{max: 0s}", "must be from a second"),
        ("{default: 2h, max: 1h}", "must not be longer than max"),
    ] {
        let config = Config::parse(None, format!("plugins: [{{name: lifetime, args: {args}}}]").as_bytes()).unwrap();
        let error = config.build(&Registry::builtin(), &Handle::default()).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}
