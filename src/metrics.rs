//! Every metric of the process.
//!
//! Invariant: no label takes its values from a request. They come from the code, from the config,
//! or from the names of namespaces and of objects that configure poolgate, whose series go when they do.

use std::sync::{LazyLock, atomic::AtomicU64};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

type Fixed<const N: usize> = [(&'static str, &'static str); N];
pub(crate) type Named<const N: usize> = [(&'static str, String); N];
pub(crate) type Amounts<const N: usize> = Family<Named<N>, Gauge<f64, AtomicU64>>;
type Timings<L> = Family<L, Histogram, fn() -> Histogram>;

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub(crate) struct Metrics {
    pub requests: Family<Fixed<3>, Counter>,
    pub request_duration: Timings<Fixed<1>>,
    pub connections_refused: Family<Fixed<1>, Counter>,
    pub plugin_duration: Timings<Fixed<1>>,
    pub plugin_denials: Family<Fixed<3>, Counter>,
    pub check_denials: Family<Fixed<4>, Counter>,
    pub exemption_expiry: Family<Named<2>, Gauge>,
    pub quota_limit: Amounts<2>,
    pub quota_used: Amounts<2>,
    pub quota_reserved: Amounts<2>,
    pub quota_running: Amounts<2>,
    pub quota_ceiling: Amounts<2>,
    pub quota_namespace_used: Amounts<3>,
    pub quota_namespace_running: Amounts<3>,
    pub admissions: Family<Named<2>, Counter>,
    pub admission_duration: Timings<Named<1>>,
    pub workers_killed: Family<Fixed<1>, Counter>,
    pub reconciles: Family<Fixed<1>, Counter>,
    pub reconcile_errors: Family<Fixed<1>, Counter>,
    pub watch_errors: Family<Fixed<1>, Counter>,
    pub workloads_unavailable: Family<Named<2>, Gauge>,
    pub workload_read_errors: Family<Fixed<1>, Counter>,
    pub cache_objects: Family<Fixed<1>, Gauge>,
    pub certificate_expiry: Gauge,
    pub certificate_errors: Counter,
    pub certificate_rejections: Counter,
    pub config_reloads: Family<Fixed<1>, Counter>,
    pub config_valid: Gauge,
    pub ready: Gauge,
    pub leader: Gauge,
    pub webhooks_registered: Family<Fixed<1>, Gauge>,
    pub tasks: Gauge,
    pub pod_operations: Family<Fixed<1>, Counter>,
    pub node_actions: Family<Fixed<1>, Counter>,
    pub managed_errors: Family<Fixed<1>, Counter>,
    pub managed_status: Family<Named<2>, Gauge>,
    pub managed_objects: Family<Named<1>, Gauge>,
    pub managed_bytes: Family<Named<1>, Gauge>,
    pub member_up: Family<Named<1>, Gauge>,
    pub member_pools: Family<Named<1>, Gauge>,
    pub member_pods: Family<Named<1>, Gauge>,
    registry: Registry,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("poolgate");
        let r = &mut registry;
        Self {
            requests: add(r, "requests", "Requests, by endpoint, result and reason"),
            request_duration: timings(r, "request_duration_seconds", "Time from a request's headers to its answer"),
            connections_refused: add(
                r,
                "connections_refused",
                "Connections closed before their first request, by cause",
            ),
            plugin_duration: timings(r, "plugin_duration_seconds", "Time in one call of a plugin's hook"),
            plugin_denials: add(r, "plugin_denials", "Objections of a plugin, by mode and reason"),
            check_denials: add(r, "check_denials", "Objections, by check and by the kind that was judged"),
            exemption_expiry: add(r, "exemption_expiry_timestamp_seconds", "When an exemption expires"),
            quota_limit: add(r, "quota_limit", "The limit of a SandboxQuota"),
            quota_used: add(r, "quota_used", "What the workloads of a SandboxQuota have booked"),
            quota_running: add(r, "quota_running", "What the pods of a SandboxQuota hold"),
            quota_ceiling: add(r, "quota_ceiling", "What the pods of a SandboxQuota may hold at most"),
            quota_reserved: add(r, "quota_reserved", "What a SandboxQuota has promised, and not counted yet"),
            quota_namespace_used: add(r, "quota_namespace_used", "What one namespace has booked of a SandboxQuota"),
            quota_namespace_running: add(r, "quota_namespace_running", "What the pods of one namespace hold of it"),
            admissions: add(r, "admission_requests", "Requests to a Jsonnet admission, by result"),
            admission_duration: timings(
                r,
                "admission_duration_seconds",
                "Time in a Jsonnet admission, queueing included",
            ),
            workers_killed: add(r, "jsonnet_workers_killed", "Jsonnet workers that were replaced, by cause"),
            reconciles: add(r, "reconciles", "Passes of a controller"),
            reconcile_errors: add(r, "reconcile_errors", "Passes of a controller that failed"),
            watch_errors: add(r, "watch_errors", "Failed lists and watches, by kind"),
            workloads_unavailable: add(
                r,
                "workloads_unavailable",
                "1 for a kind of workload that cannot be read, by cause",
            ),
            workload_read_errors: add(
                r,
                "workload_read_errors",
                "Reads of a workload that failed in a review, by kind",
            ),
            cache_objects: add(r, "cache_objects", "Objects in the cache, by kind"),
            certificate_expiry: add(r, "certificate_expiry_timestamp_seconds", "When the serving certificate expires"),
            certificate_errors: add(r, "certificate_reload_errors", "Certificates that were refused"),
            certificate_rejections: add(
                r,
                "certificate_rejections",
                "Clients that did not trust the serving certificate",
            ),
            config_reloads: add(r, "config_reloads", "Changes of the config file, by result"),
            config_valid: add(r, "config_valid", "Whether the config file is the config in force"),
            ready: add(r, "ready", "Whether /readyz passes"),
            leader: add(r, "leader", "Whether this replica holds the Lease"),
            webhooks_registered: add(r, "webhooks_registered", "Whether a webhook configuration exists"),
            tasks: add(r, "background_tasks", "Tasks that run watches and controllers"),
            pod_operations: add(
                r,
                "pool_pod_operations",
                "Pods that the pool controller created, deleted or updated in place",
            ),
            node_actions: add(r, "node_actions", "What the node controller did, or could not find out"),
            managed_errors: add(r, "managed_resource_errors", "Failures of ManagedResources, by type"),
            managed_status: add(r, "managed_resource_status", "1 for the status that a ManagedResource has"),
            managed_objects: add(r, "managed_resource_cached_objects", "Objects in a ManagedResource's caches"),
            managed_bytes: add(r, "managed_resource_cached_bytes", "Bytes of JSON in a ManagedResource's caches"),
            member_up: add(r, "fleet_member_up", "Whether a member of the fleet answers, and its cache is fresh"),
            member_pools: add(r, "fleet_pools", "Pools in a member of the fleet"),
            member_pods: add(r, "fleet_pods", "Unfinished pods in a member of the fleet"),
            registry,
        }
    }

    /// The OpenMetrics text.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn timings<L>(registry: &mut Registry, name: &str, help: &str) -> Timings<L>
where
    Timings<L>: Metric + Clone,
    L: Clone + Eq + std::hash::Hash,
{
    const SECONDS: [f64; 12] = [0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0];
    let family = Timings::new_with_constructor(|| Histogram::new(SECONDS));
    registry.register(name, help, family.clone());
    family
}
