//! The cached objects of one kind, and how each step of a watch changes them.
//!
//! kube's `reflector` tells of a change only with an unstable feature, and keeps whole objects. Text and
//! summaries are smaller, and one object that cannot be parsed stops no watch.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use tokio::sync::watch;

use crate::objects::{Key, Stored};

/// One step of a watch.
#[derive(Debug)]
pub(crate) enum Update {
    /// A full listing begins. What is cached stays in use meanwhile.
    Listing,
    Put(Stored),
    Delete(Stored),
    /// The listing is complete: whatever it did not mention is gone.
    Listed,
}

/// How much of a kind the user of a command may list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reach {
    #[default]
    Cluster,
    /// Only the one that the command is about.
    Namespace,
    Nothing,
}

#[derive(Debug, Default)]
pub(super) struct KindStore {
    pub objects: BTreeMap<Key, Arc<Stored>>,
    /// While a listing runs, what it has mentioned.
    pub listed: Option<HashSet<Key>>,
    pub synced: bool,
    pub is_lost: bool,
    /// Nothing waits for it once it `is_forbidden`.
    pub is_optional: bool,
    pub is_forbidden: bool,
    pub reach: Reach,
    pub changes: watch::Sender<()>,
}

impl KindStore {
    pub fn update(&mut self, update: &Update, is_summary: bool) {
        match update {
            Update::Listing => self.listed = Some(HashSet::new()),
            Update::Put(object) => {
                self.listed.as_mut().map(|listed| listed.insert(object.key()));
                if !is_summary {
                    self.objects.insert(object.key(), Arc::new(object.clone()));
                }
            }
            Update::Delete(object) => drop(self.objects.remove(&object.key())),
            Update::Listed => {
                if let Some(listed) = self.listed.take() {
                    self.objects.retain(|key, _| listed.contains(key));
                }
                self.synced = true;
                self.is_lost = false;
            }
        }
        self.changes.send_replace(());
    }
}
