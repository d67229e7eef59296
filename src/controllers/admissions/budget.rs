//! Shares out the room in the webhook configurations.
//!
//! Invariant: an admission keeps the room that it has until it is deleted. No other can take it, and an
//! edit that does not fit leaves the entry that is in force.

use std::collections::HashMap;

use serde_json::Value;

use crate::json::text;

/// etcd stores no object past 1.5 MiB, and managedFields take their part of that.
const MAX_TOTAL: usize = 1024 << 10;
/// The rest is kept for ClusterAdmissions, so that tenants cannot crowd them out.
const MAX_WITH_TENANTS: usize = 768 << 10;
const MAX_NAMESPACE: usize = 128 << 10;
/// For the `clientConfig` with two CAs in it.
const ENTRY_OVERHEAD: usize = 2048;

#[derive(Default)]
pub(super) struct Budget {
    /// The size of each entry, by its name.
    entries: HashMap<String, usize>,
    namespaces: HashMap<String, usize>,
    total: usize,
}

impl Budget {
    /// For an entry of a live configuration. It counts from the next [`Self::keep_only`].
    pub fn adopt(&mut self, live: &Value) {
        let mut entry = live.clone();
        entry.as_object_mut().map(|entry| entry.remove("clientConfig"));
        self.entries.insert(text(&entry["name"]).to_owned(), size(&entry));
    }

    /// Frees the room of all but these admissions, each given as its entry's name and its namespace.
    pub fn keep_only<'a>(&mut self, admissions: impl Iterator<Item = (String, &'a str)>) {
        let mut before = std::mem::take(self).entries;
        for (name, namespace) in admissions {
            if let Some(size) = before.remove(&name) {
                self.total += size;
                *self.namespaces.entry(namespace.to_owned()).or_default() += size;
                self.entries.insert(name, size);
            }
        }
    }

    /// Returns whether there is room for the entry, in place of the one of that name.
    pub fn take(&mut self, name: String, namespace: &str, entry: &Value) -> bool {
        let size = size(entry);
        let held = self.entries.get(&name).copied().unwrap_or(0);
        let in_namespace = self.namespaces.entry(namespace.to_owned()).or_default();
        let total = self.total - held + size;
        let own = *in_namespace - held + size;
        let fits =
            if namespace.is_empty() { total <= MAX_TOTAL } else { total <= MAX_WITH_TENANTS && own <= MAX_NAMESPACE };
        if size > held && !fits {
            return false;
        }
        *in_namespace = own;
        self.total = total;
        self.entries.insert(name, size);
        true
    }
}

fn size(entry: &Value) -> usize {
    entry.to_string().len() + ENTRY_OVERHEAD
}
