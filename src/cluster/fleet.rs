//! Clients and watches over many clusters. A member that is down holds up no other.

mod member;
mod source;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, future::join_all, stream};
use kube::{Client, api::ListParams, runtime::watcher};
pub use member::Health;
pub(crate) use member::Member;
pub use source::{MemberSource, Secrets};
use tokio::{
    sync::{broadcast, mpsc, watch},
    time::timeout,
};

use super::{
    error::describe,
    requests::{api, list_pages},
    task::{Task, spawn},
    watch::{Event, Recovery, follow},
};
use crate::{
    framework::Error,
    json::Object,
    objects::{Kind, is_path_segment},
    store::Update,
};

const LIST: Duration = Duration::from_secs(10);

pub(crate) type Members = BTreeMap<String, Arc<Member>>;

/// The local cluster, and the members that a [`MemberSource`] names. Dropping it ends its tasks.
///
/// ```no_run
/// # async fn example(client: poolgate::fleet::Client) {
/// use poolgate::fleet::{Fleet, Secrets};
///
/// let fleet = Fleet::start(client.clone(), Secrets::new(client, "poolgate-system")).await;
/// for (cluster, pods) in fleet.list_pods(Some("team-a"), "app=agent").await {
///     println!("{cluster}: {:?}", pods.map(|pods| pods.len()));
/// }
/// # }
/// ```
pub struct Fleet {
    pub(crate) members: watch::Receiver<Members>,
    events: broadcast::Sender<MemberEvent>,
    _task: Task,
}

/// A change of membership. A member whose kubeconfig changes is removed and added again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemberEvent {
    /// The member of this name has joined.
    Added(String),
    /// The member of this name has left, and its watches have stopped.
    Removed(String),
}

/// One step of a watch in one cluster.
#[derive(Debug)]
#[non_exhaustive]
pub enum Change {
    /// A full listing begins: at first, and again after a lost connection.
    Listing,
    /// The object was listed, added or changed.
    Applied(Object),
    /// The object was deleted.
    Deleted(Object),
    /// The listing is complete. Whatever it did not mention is gone.
    Listed,
    /// The watch has failed, for this reason. It tries again by itself, with a new listing.
    Failed(String),
    /// The cluster has left the fleet.
    Left,
}

impl Fleet {
    /// The name of the local cluster, which is always a member.
    pub const LOCAL: &str = member::LOCAL;

    /// Returns once the source has named the members that exist now. They need not be up.
    pub async fn start(local: Client, source: impl MemberSource) -> Self {
        let mut kubeconfigs = source.kubeconfigs();
        let mut all = Members::from([(Self::LOCAL.to_owned(), Member::local(local))]);
        adjust(&mut all, kubeconfigs.next().await.unwrap_or_default()).await;
        let ((sender, members), events) = (watch::channel(all.clone()), broadcast::Sender::new(1024));
        let announce = events.clone();
        let task = spawn(async move {
            while let Some(wanted) = kubeconfigs.next().await {
                let changes = adjust(&mut all, wanted).await;
                sender.send_replace(all.clone());
                changes.into_iter().for_each(|change| drop(announce.send(change)));
            }
            // The members stay as they last were.
            std::future::pending().await
        });
        Self { members, events, _task: task }
    }

    /// Every member's name and health.
    pub fn members(&self) -> BTreeMap<String, Health> {
        self.members.borrow().iter().map(|(name, member)| (name.clone(), member.health())).collect()
    }

    /// The changes of membership from now on.
    pub fn subscribe(&self) -> broadcast::Receiver<MemberEvent> {
        self.events.subscribe()
    }

    /// `None` if there is no such member, or its kubeconfig was refused.
    pub fn client(&self, cluster: &str) -> Option<Client> {
        self.members.borrow().get(cluster)?.client.clone()
    }

    /// The pods that match a label selector, in one namespace or all, read live from every member.
    pub async fn list_pods(
        &self,
        namespace: Option<&str>,
        labels: &str,
    ) -> BTreeMap<String, Result<Vec<Object>, Error>> {
        let members = self.members.borrow().clone();
        let namespace = namespace.unwrap_or_default();
        let list = async |member: &Member| {
            let client = match &member.client {
                Some(client) if is_path_segment(namespace) => client,
                _ => return Err("its kubeconfig, or the namespace, cannot be used".into()),
            };
            let pages = list_pages(api(client, &Kind::POD.resource(), namespace), ListParams::default().labels(labels));
            let pods = timeout(LIST, pages.try_concat())
                .await
                .map_err(|_| "it did not answer in time")?
                .map_err(|error| describe(&error))?;
            pods.iter().map(|pod| pod.object().map_err(|error| error.to_string())).collect::<Result<_, _>>()
        };
        let results = join_all(members.values().map(|member| list(member))).await;
        members.into_keys().zip(results.into_iter().map(|result| result.map_err(Error::internal))).collect()
    }

    /// Watches `kind` in every member, present and future, until the stream is dropped. Each change
    /// comes with its cluster's name. Changes are queued without bound, so keep reading.
    pub fn watch(&self, kind: Kind) -> impl Stream<Item = (String, Change)> + Send + use<> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let left = sender.clone();
        let start = move |name: &str, member: &Arc<Member>| {
            let sender = sender.clone();
            let name = name.to_owned();
            let client = member.client.clone()?;
            Some(spawn(follow(
                api(&client, &kind.resource(), ""),
                watcher::Config::default(),
                Recovery::Relist,
                move |event| {
                    let change = match event {
                        Event::Update(Update::Listing) => Some(Change::Listing),
                        Event::Update(Update::Put(stored)) => stored.object().ok().map(Change::Applied),
                        Event::Update(Update::Delete(stored)) => stored.object().ok().map(Change::Deleted),
                        Event::Update(Update::Listed) => Some(Change::Listed),
                        Event::Failed(error) => Some(Change::Failed(error)),
                        Event::Missing | Event::Forbidden | Event::Resumed => None,
                    };
                    if let Some(change) = change {
                        let _ = sender.send((name.clone(), change));
                    }
                },
            )))
        };
        let task = spawn(for_each_member(self.members.clone(), start, move |name| {
            drop(left.send((name.to_owned(), Change::Left)))
        }));
        stream::unfold((receiver, task), |(mut receiver, task)| async {
            receiver.recv().await.map(|change| (change, (receiver, task)))
        })
    }
}

impl std::fmt::Debug for Fleet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.members().fmt(f)
    }
}

/// Keeps what `start` makes for each member for as long as that member stays.
pub(crate) async fn for_each_member<T>(
    mut members: watch::Receiver<Members>,
    start: impl Fn(&str, &Arc<Member>) -> T,
    left: impl Fn(&str),
) {
    let mut running = BTreeMap::<String, (Arc<Member>, T)>::new();
    loop {
        let now = members.borrow_and_update().clone();
        for (name, gone) in
            running.extract_if(.., |name, (member, _)| now.get(name).is_none_or(|own| !Arc::ptr_eq(own, member)))
        {
            drop(gone);
            left(&name);
        }
        for (name, member) in now {
            running.entry(name).or_insert_with_key(|name| (member.clone(), start(name, &member)));
        }
        if members.changed().await.is_err() {
            return;
        }
    }
}

async fn adjust(members: &mut Members, mut wanted: BTreeMap<String, String>) -> Vec<MemberEvent> {
    if wanted.remove(Fleet::LOCAL).is_some() {
        tracing::warn!("a member named local is ignored: that is the name of this cluster");
    }
    let stale =
        members.extract_if(.., |name, member| name != Fleet::LOCAL && wanted.get(name) != Some(&member.kubeconfig));
    let mut changes: Vec<_> = stale.map(|(name, _)| MemberEvent::Removed(name)).collect();
    for (name, kubeconfig) in wanted {
        if let std::collections::btree_map::Entry::Vacant(place) = members.entry(name.clone()) {
            place.insert(Member::connect(&name, kubeconfig).await);
            changes.push(MemberEvent::Added(name));
        }
    }
    changes.iter().for_each(|change| tracing::info!(?change, "the fleet has changed"));
    changes
}
