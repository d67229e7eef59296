//! Every public item of the released library. This file stops compiling when one changes.
#![allow(dead_code, clippy::type_complexity, reason = "the compiler is the check")]

use std::{
    borrow::Cow,
    collections::BTreeMap,
    error::Error as StdError,
    fmt::{Debug, Display},
    hash::Hash,
    ops::{BitOr, DerefMut},
    process::ExitCode,
    sync::Arc,
};

use futures::{Stream, stream::BoxStream};
use poolgate::{
    Args, BuildError, Container, ContainerKind, Context, Error, ErrorKind, Extensions, Factory, Handle, Hook, Hooks,
    Instance, Kind, Manager, NodeProvider, Object, Path, Phase, Plugin, Pod, PodSummary, Pool, Probe, ProbeKind,
    Registry, RegistryError, StartError, User, Violation,
    fleet::{Change, Client, Fleet, Health, MemberEvent, MemberSource, Secrets},
    serde_json::Value,
};
use serde::de::DeserializeOwned;
use tokio::sync::broadcast;

macro_rules! implement {
    ([$($bounds:tt)+]: $($type:ty),+) => {{
        fn check<T: $($bounds)+>(_: Option<&T>) {}
        $(check::<$type>(None);)+
    }};
}

fn resolves_to<T>(_: impl Future<Output = T>) {}

fn sends<T>(_: impl Future<Output = T> + Send) {}

fn traits() {
    implement!([Debug + Send + Sync]: Context<'static>, Extensions, Manager, Probe, Registry, Change, Fleet);
    implement!([Debug + Send + Sync + Clone]: Args, Handle, Object, Pod, Pool, User, Violation);
    implement!([Debug + Send + Sync + Copy]: Container<'static>);
    implement!([Debug + Send + Sync + Eq]: PodSummary);
    implement!([Debug + Send + Sync + Clone + Eq]: Health, MemberEvent, Path);
    implement!([Debug + Send + Sync + Copy + Eq]: ContainerKind, ErrorKind, Hook, Hooks);
    implement!([Debug + Send + Sync + Copy + Eq]: Instance, Kind, Phase, ProbeKind);
    implement!([StdError + Send + Sync + 'static]: BuildError, Error, RegistryError, StartError);
    implement!([Default]: Extensions, Handle, Hooks, Path, Registry, User);
    implement!([Display]: Kind, Path, Violation);
    implement!([Hash]: Kind, Path);
    implement!([Ord]: Kind);
    implement!([DeserializeOwned]: User);
    implement!([BitOr<Output = Hooks>]: Hooks);
    implement!([From<Value>]: Args, Pod, Pool);
    implement!([From<Object> + DerefMut<Target = Object>]: Pod, Pool);
    implement!([From<&'static str>]: Path);
    implement!([From<BuildError>]: RegistryError);
    implement!([MemberSource]: Secrets, BTreeMap<String, String>, Arc<dyn MemberSource>);
    implement!([Send + Sync]: Box<dyn Plugin>, Box<dyn NodeProvider>, Box<Factory>);
}

fn variants(phase: Phase) {
    let (Phase::Mutate | Phase::Validate) = phase;
    let _ = [ContainerKind::Init, ContainerKind::App, ContainerKind::Ephemeral];
    let _ = [ErrorKind::InsufficientResources, ErrorKind::InvalidSpec, ErrorKind::Internal, ErrorKind::Unknown];
    let _ = [Hook::CreatePod, Hook::UpdatePod, Hook::CreatePool, Hook::UpdatePool, Hook::DeletePool];
    let _ = [Instance::Running, Instance::Shutdown, Instance::Gone];
    let _ = [ProbeKind::Ok, ProbeKind::InsufficientResources, ProbeKind::InternalError, ProbeKind::InvalidSpec];
    let _ = [Health::Connecting, Health::Up];
    let _: [fn(String) -> Health; 2] = [Health::Down, Health::Refused];
    let _: [fn(String) -> MemberEvent; 2] = [MemberEvent::Added, MemberEvent::Removed];
    let _ = [Change::Listing, Change::Listed, Change::Left];
    let _: [fn(Object) -> Change; 2] = [Change::Applied, Change::Deleted];
    let _: fn(String) -> Change = Change::Failed;
    let _ = RegistryError::EmptyName;
    let _: fn(String) -> RegistryError = RegistryError::Duplicate;
    let _: fn(&'static str) -> RegistryError = RegistryError::Misnamed;
    let _: fn(BuildError) -> RegistryError = RegistryError::Args;
}

fn fields(user: User, error: RegistryError) {
    let _: (String, Vec<String>) = (user.username, user.groups);
    if let RegistryError::Unknown { name, known, .. } = error {
        let _: (String, Vec<String>) = (name, known);
    }
}

const KINDS: [Kind; 4] = [Kind::POD, Kind::POOL, Kind::NAMESPACE, Kind::new("v1", "Secret", "secrets")];
const LOCAL: &str = Fleet::LOCAL;

fn entry_points<N: NodeProvider, S: MemberSource>() {
    let _: fn(Registry) -> ExitCode = poolgate::run;
    let _: fn(Registry, Extensions) -> ExitCode = poolgate::run_with;
    let _: fn(Extensions, N) -> Extensions = Extensions::node_provider;
    let _: fn(Extensions, S) -> Extensions = Extensions::member_source;
}

fn paths<P: Into<Path>, K: Into<Cow<'static, str>>>() {
    let _: fn(Path, K) -> Path = Path::key;
    let _: fn(Path, usize) -> Path = Path::index;
    let _: fn(Path, P) -> Path = Path::join;
    let _: fn(&Path) -> String = Path::pointer;
}

fn objects<P: Into<Path>, V: Into<Value>>() {
    let _: fn(Value) -> Object = Object::new;
    let _: fn(&Object) -> &Value = Object::json;
    let _: for<'a> fn(&'a Object, &Path) -> &'a Value = Object::get;
    let _: fn(&Object) -> Option<&str> = Object::name;
    let _: for<'a> fn(&'a Object, &str) -> Option<&'a str> = Object::label;
    let _: for<'a> fn(&'a Object, &str) -> Option<&'a str> = Object::annotation;
    let _: fn(&mut Object, P, V) -> bool = Object::set;
    let _: fn(&mut Object, P, V) -> bool = Object::fill;
    let _: fn(&mut Object, P, usize, V) -> bool = Object::insert;
    let _: fn(&mut Object, P, V) -> bool = Object::push;
    let _: fn(&mut Object, P) -> bool = Object::remove;
    let _: fn(&Pod) -> &Value = Pod::spec;
    let _: fn(&Pool) -> &Value = Pool::spec;
    let _: fn(&Pool) -> u32 = Pool::replicas;
    let _: fn(&PodSummary) -> &str = PodSummary::name;
    let _: fn(&PodSummary) -> Option<&str> = PodSummary::phase;
    let _: fn(&PodSummary) -> Option<&str> = PodSummary::node;
    let _: fn(&'static str, &'static str, &'static str) -> Kind = Kind::new;
}

fn containers<'a>(pod: &'a Pod) -> impl Iterator<Item = Container<'a>> + Send {
    let _: fn(&Container<'a>) -> ContainerKind = Container::kind;
    let _: fn(&Container<'a>) -> &'a Value = Container::json;
    let _: fn(&Container<'a>) -> &'a str = Container::name;
    let _: fn(&Container<'a>) -> &'a str = Container::image;
    let _: fn(&Container<'a>) -> Path = Container::path;
    pod.containers()
}

fn context<'a, M: Into<String>>(_: &Context<'a>) {
    let _: fn(&Context<'a>) -> Phase = Context::phase;
    let _: fn(&Context<'a>) -> &'a str = Context::namespace;
    let _: fn(&Context<'a>) -> &'a User = Context::user;
    let _: fn(&Context<'a>) -> bool = Context::dry_run;
    let _: fn(&Context<'a>) -> &'a Handle = Context::handle;
    let _: fn(&mut Context<'a>, M) = Context::warn;
    let _: fn(&mut Context<'a>, u32, M) = Context::cap;
}

fn errors<P, M, I, C>()
where
    P: Into<Path>,
    M: Into<String>,
    I: IntoIterator<Item = Violation>,
    C: Into<Box<dyn StdError + Send + Sync>>,
{
    let _: fn(ErrorKind, M) -> Error = Error::new;
    let _: fn(M) -> Error = Error::insufficient_resources;
    let _: fn(M) -> Error = Error::invalid_spec;
    let _: fn(M) -> Error = Error::internal;
    let _: fn(u16, M) -> Error = Error::from_status;
    let _: fn(I) -> Result<(), Error> = Error::violations;
    let _: fn(Error, C) -> Error = Error::with_cause;
    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&(dyn StdError + 'static)) -> ErrorKind = ErrorKind::of;
    let _: fn(&'static str, P, M) -> Violation = Violation::new;
    let _: fn(P, M) -> BuildError = BuildError::new;
}

fn registry<P, F, T>(factory: Box<Factory>)
where
    P: Plugin,
    F: Fn(&Handle, &Args) -> Result<P, BuildError> + Send + Sync + 'static,
    T: DeserializeOwned,
{
    let _: fn() -> Registry = Registry::builtin;
    let _: fn(&mut Registry, &str, F) -> Result<(), RegistryError> = Registry::register::<P>;
    let _: for<'a> fn(&'a Registry, &str) -> Result<&'a Factory, RegistryError> = Registry::get;
    let _: fn(&Registry, &str, &Handle, &Args) -> Result<Box<dyn Plugin>, RegistryError> = Registry::build;
    let _: fn(&Args) -> Result<T, BuildError> = Args::parse::<T>;
    let _: fn(&[Hook]) -> Hooks = Hooks::mutate;
    let _: fn(&[Hook]) -> Hooks = Hooks::validate;
    let _: Box<dyn Fn(&Handle, &Args) -> Result<Box<dyn Plugin>, BuildError> + Send + Sync> = factory;
}

fn handle<I: IntoIterator<Item = Value>>(handle: &Handle, pool: &Pool, name: &str) {
    let _: fn(I) -> Result<Handle, Error> = Handle::with_objects;
    let _: fn(&Handle, Kind) = Handle::watch;
    sends::<Result<Option<Object>, Error>>(handle.get(Kind::POD, name, name));
    sends::<Result<Vec<Object>, Error>>(handle.list(Kind::POD, Some(name)));
    sends::<Result<Vec<Arc<PodSummary>>, Error>>(handle.pods_of(pool));
}

fn manager<I: IntoIterator<Item = Box<dyn Plugin>>>(manager: &Manager, review: &Value, pool: &Pool) {
    let _: fn(Handle, I) -> Manager = Manager::new;
    sends::<Result<(), StartError>>(manager.start());
    sends::<Result<Value, Error>>(manager.review(Phase::Mutate, review));
    sends::<Probe>(manager.probe_accepted_replicas(pool, 0_u32, 1_u32));
    let _: fn(&Probe) -> ProbeKind = Probe::kind;
    let _: fn(&Probe) -> u32 = Probe::accepted;
    let _: fn(&Probe) -> Option<&Error> = Probe::error;
}

fn fleet<S: MemberSource>(fleet: &Fleet, client: kube::Client, source: S, name: &str) {
    let _: fn(&S) -> BoxStream<'static, BTreeMap<String, String>> = S::kubeconfigs;
    let _: fn(Client, &str) -> Secrets = Secrets::new;
    let _: fn(&Fleet) -> BTreeMap<String, Health> = Fleet::members;
    let _: fn(&Fleet) -> broadcast::Receiver<MemberEvent> = Fleet::subscribe;
    let _: fn(&Fleet, &str) -> Option<Client> = Fleet::client;
    resolves_to::<Fleet>(Fleet::start(client, source));
    resolves_to::<BTreeMap<String, Result<Vec<Object>, Error>>>(fleet.list_pods(Some(name), name));
}

fn watch(fleet: &Fleet) -> impl Stream<Item = (String, Change)> + Send + use<> {
    fleet.watch(Kind::POD)
}

/// A plugin needs only these two methods.
struct Least;

impl Plugin for Least {
    fn name(&self) -> &'static str {
        "least"
    }

    fn hooks(&self) -> Hooks {
        Hooks::default()
    }
}
