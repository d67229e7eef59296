//! Runs one case, in a cluster of its own.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::{expect::Mismatch, file::TestFile};
use crate::{
    app::offline,
    apply,
    apply::{Applied, Item, Setup},
    cli::output,
    config::Config,
    framework::Registry,
    json::text,
    manifest,
    manifest::{Document, Entry},
    objects::API_VERSION,
    policies, replay,
};

pub(super) async fn run(file: &TestFile, index: usize, registry: &Registry, home: &str) -> Result<Vec<Mismatch>> {
    let test = &file.test;
    let case = &test.cases[index];
    ensure!(!case.expect.is_empty(), "it expects nothing; give it an `expect` with a verdict");
    let entries = match (&case.file, &case.object) {
        (Some(path), None) => manifest::read_entries(&[file.resolve(path)]),
        (None, Some(object)) => vec![Entry::Object(file.inline(index, "object", object))],
        _ => bail!("it needs either a `file` or an `object`"),
    };
    let config = Config::load(test.config.as_deref().map(|path| file.resolve(path)).as_deref())?;
    let paths: Vec<_> = test.objects.iter().chain(&case.objects).map(|path| file.resolve(path)).collect();
    let setup = Setup {
        config: &config,
        registry,
        objects: &offline::read(&paths)?,
        manifests: &old(file, index)?,
        namespace: test.namespace.as_deref().unwrap_or("default"),
        home,
        user: replay::requester(case.user.as_deref(), &case.groups),
        stores_workloads: true,
    };

    let mut applied = Vec::new();
    for item in apply::run(&setup, entries).await? {
        match item {
            Item::Applied(one) => applied.push(*one),
            Item::Unusable(error) => return Err(error.into()),
            Item::Skipped(_) | Item::Warning(_) => {}
        }
    }
    applied.iter().for_each(|one| output::note_traces(&one.outcome.traces));
    let workloads = config.workloads()?;
    let mut mismatches = Vec::new();
    for one in subjects(applied, case.subject.as_deref())? {
        ensure!(
            case.old.is_none() || one.outcome.is_update,
            "`old` is not a version of {}",
            replay::subject(&one.sent)
        );
        mismatches.extend(case.expect.compare(&one, &workloads));
    }
    Ok(mismatches)
}

fn old(file: &TestFile, index: usize) -> Result<Vec<Document>> {
    Ok(match &file.test.cases[index].old {
        Some(Value::String(path)) => offline::read(&[file.resolve(&PathBuf::from(path))])?,
        Some(object) => vec![file.inline(index, "old", object)],
        None => Vec::new(),
    })
}

/// Settings and templates beside other objects are what those are judged by. A policy must be sound.
fn subjects(mut applied: Vec<Applied>, name: Option<&str>) -> Result<Vec<Applied>> {
    let has_others = !applied.iter().all(Applied::is_context);
    let is_subject = |one: &Applied| match name {
        Some(name) => one.sent["metadata"]["name"] == name,
        None => !(has_others && one.is_context()),
    };
    for one in applied.extract_if(.., |one| !is_subject(one)) {
        let is_policy =
            one.sent["apiVersion"] == API_VERSION || text(&one.sent["apiVersion"]).starts_with(policies::GROUP);
        if let Some(denial) = one.outcome.denial.filter(|_| is_policy) {
            bail!("{} is not in force: {}", replay::subject(&one.sent), denial.message);
        }
    }
    if let Some(name) = name {
        ensure!(!applied.is_empty(), "no object in it has the name {name:?}");
    }
    let first = applied.first().map_or("its file".into(), |one| replay::subject(&one.sent));
    applied.retain(|one| one.outcome.is_judged);
    ensure!(!applied.is_empty(), "nothing judged {first}: no plugin and no admission is for it");
    Ok(applied)
}
