//! Applies the entries of some files, and says what became of each.
//!
//! The first version of each setting and of each template counts wherever it stands. All else is taken in order.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;

use super::{
    cluster::{OfflineCluster, Setup},
    kinds::Kinds,
    step::{Stage, Step, id},
};
use crate::{
    json::Path,
    manifest::{Document, Entry, FileError, NO_MANIFEST},
    replay::Outcome,
};

pub(crate) enum Item {
    Applied(Box<Applied>),
    /// It is no manifest.
    Skipped(FileError),
    Unusable(FileError),
    /// About an object that was there from the start.
    Warning(FileError),
}

pub(crate) struct Applied {
    pub document: Document,
    /// As the first webhook got it.
    pub sent: Value,
    pub outcome: Outcome,
    stage: Stage,
    is_param: bool,
}

impl Applied {
    /// The line of a field of the object.
    pub fn line(&self, path: &Path) -> Option<usize> {
        let root = if self.stage == Stage::Review { Path::from("request.object") } else { Path::default() };
        self.document.line(&root.join(path.clone()))
    }

    /// Whether it is a setting, a template or a param, by which others are judged.
    pub fn is_context(&self) -> bool {
        self.stage < Stage::Object || self.is_param
    }
}

/// The items are in the order of the entries.
pub(crate) async fn run(setup: &Setup<'_>, entries: Vec<Entry>) -> Result<Vec<Item>> {
    let workloads = setup.config.workloads()?;
    let kinds = Kinds::new(&workloads);
    let mut items = Vec::new();
    let mut steps = Vec::new();
    let mut seen = HashSet::new();
    for (position, entry) in entries.into_iter().enumerate() {
        match entry {
            Entry::Empty => {}
            Entry::Other(document) => {
                items.push((position, Item::Skipped(document.error(&Path::default(), NO_MANIFEST))))
            }
            Entry::Skipped(why) => items.push((position, Item::Skipped(why))),
            Entry::Unusable(error) => items.push((position, Item::Unusable(error))),
            // The config of a generator or a transformer.
            Entry::Object(document) if document.value["apiVersion"] == "builtin" => {
                items.push((position, Item::Skipped(document.error(&Path::default(), "it is for kustomize alone"))));
            }
            Entry::Object(document) => match Step::read(&document, setup.namespace, &kinds, &workloads) {
                Ok(step) => {
                    let is_first = seen.insert(id(&step.manifest));
                    let turn = if is_first { step.stage.min(Stage::Object) } else { Stage::Object };
                    steps.push((turn, position, document, step));
                }
                Err(error) => items.push((position, Item::Unusable(error))),
            },
        }
    }
    steps.sort_by_key(|(turn, position, ..)| (*turn, *position));

    let (settings, rest) = steps.split_at(steps.partition_point(|(turn, ..)| *turn <= Stage::Setting));
    let mut cluster = OfflineCluster::start(setup, settings.iter().map(|(.., step)| step)).await?;
    rest.iter().for_each(|(.., step)| cluster.make_referable(&step.manifest));
    // Backwards, so that it is the first version of each that counts from the start.
    steps.iter().rev().for_each(|(.., step)| cluster.make_param(&step.manifest));
    for (_, position, document, step) in steps {
        let item = match cluster.apply(&step).await {
            Ok((sent, mut outcome)) => {
                let repeats = document.repeats.iter();
                outcome.add_warnings(repeats.map(warning_of_repeat).collect());
                let is_param = cluster.is_param(&sent);
                Item::Applied(Box::new(Applied { document, sent, outcome, stage: step.stage, is_param }))
            }
            Err(error) => Item::Unusable(document.error(&Path::default(), format!("{error:#}"))),
        };
        items.push((position, item));
    }
    items.sort_by_key(|(position, _)| *position);
    Ok(items.into_iter().map(|(_, item)| item).chain(cluster.warnings().map(Item::Warning)).collect())
}

fn warning_of_repeat(repeat: &FileError) -> String {
    format!("line {}: {}, and the last value is used", repeat.line.unwrap_or_default(), repeat.message)
}
