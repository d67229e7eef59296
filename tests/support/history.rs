//! Every write to some kinds, in the order in which etcd took them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::Value;

use super::{Cluster, collection, text};

/// Records until it is dropped.
pub struct History {
    events: Arc<Mutex<BTreeMap<u64, Value>>>,
    is_over: Arc<AtomicBool>,
    watches: Vec<JoinHandle<()>>,
}

impl History {
    /// `kinds` has an example of each.
    pub fn record(cluster: &Cluster, kinds: &[Value]) -> Self {
        let mut history = Self { events: Arc::default(), is_over: Arc::default(), watches: Vec::new() };
        for path in kinds.iter().map(collection) {
            let (events, is_over) = (history.events.clone(), history.is_over.clone());
            // A client of its own, so that the test's cluster need not outlast the watch.
            let client = Cluster::at(cluster.kubeconfig());
            let version_of = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
            let mut version = version_of(&client.request("GET", &path, &Value::Null).unwrap());
            history.watches.push(thread::spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    for event in client.watch(&path, &version.to_string()) {
                        version = version_of(&event["object"]);
                        if event["type"] != "BOOKMARK" {
                            events.lock().unwrap().insert(version, event);
                        }
                    }
                    thread::sleep(Duration::from_millis(50));
                }
            }));
        }
        history
    }

    /// What `measure` makes of the objects that exist after each write. They are by uid.
    pub fn replay<T>(&self, mut measure: impl FnMut(&BTreeMap<String, Value>) -> T) -> Vec<T> {
        assert!(!self.watches.iter().any(JoinHandle::is_finished), "a watch has failed");
        let mut objects = BTreeMap::new();
        let after = |event: &Value| {
            let uid = text(&event["object"]["metadata"]["uid"]).to_owned();
            if event["type"] == "DELETED" {
                objects.remove(&uid);
            } else {
                objects.insert(uid, event["object"].clone());
            }
            measure(&objects)
        };
        let events = self.events.lock().unwrap().clone();
        events.values().map(after).collect()
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}
