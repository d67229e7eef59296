//! One supervised task for each object of a kind, so that a slow object holds up no other.
//!
//! kube's `Controller` takes shared watches and outside triggers only with unstable features, keeps no
//! state for an object between passes, and stops when a reconciler panics.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::watch;

use super::supervise;
use crate::{cluster, cluster::Task, objects::Stored};

/// The latest version of the object that a task is for.
pub(super) type Latest = watch::Receiver<Arc<Stored>>;

/// `S` is the part of an object that a running task cannot adapt to.
pub(super) struct TaskPerObject<S> {
    name: &'static str,
    tasks: HashMap<String, (S, watch::Sender<Arc<Stored>>, Task)>,
}

impl<S: PartialEq> TaskPerObject<S> {
    pub fn new(name: &'static str) -> Self {
        Self { name, tasks: HashMap::new() }
    }

    /// Starts a task for each new object, restarts those whose `setup` has changed, tells the rest
    /// of their latest version, and ends those whose object is not among `objects`.
    pub fn assign<F>(
        &mut self,
        objects: Vec<Arc<Stored>>,
        setup: impl Fn(&Stored) -> S,
        work: impl Fn(Latest) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut before = std::mem::take(&mut self.tasks);
        for object in objects {
            let uid = object.uid().to_owned();
            let is_unchanged = |latest: &watch::Sender<Arc<Stored>>| latest.borrow().version() == object.version();
            let task =
                match before.remove(&uid).filter(|(old, latest, _)| is_unchanged(latest) || *old == setup(&object)) {
                    Some(task) => {
                        if !is_unchanged(&task.1) {
                            task.1.send_replace(object);
                        }
                        task
                    }
                    None => {
                        let own = setup(&object);
                        let work = work.clone();
                        let (latest, receiver) = watch::channel(object);
                        (own, latest, cluster::spawn(supervise(self.name, move || work(receiver.clone()))))
                    }
                };
            self.tasks.insert(uid, task);
        }
    }
}
