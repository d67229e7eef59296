//! SandboxQuota: book the workload, enforce at the pod.
//!
//! A workload books its replicas when it is applied, which tells its author how many fit. That answer may be lenient.
//! Each pod is then held to the quota's ceiling, whatever made it, and that is the guarantee.
//!
//! | Module | Job |
//! |---|---|
//! | `resource` | The SandboxQuota, and the sums that its status holds |
//! | `inventory` | The stored workloads and pods, and what each root costs |
//! | `ledger` | Room that this replica has granted, and that the leader has yet to count |
//! | `state` | Those three under one lock, with the quotas of each namespace and their sums |
//! | `admission` | The plugin: what a request adds, and whether that fits |
//! | `count` | The status and the metrics that the leader writes |
//! | `sync` | The watches and the writes that tie `state` to the API server |
//! | `usage` | What uses each quota, for commands |
//! | `views` | What a tenant may see |

mod admission;
mod count;
mod inventory;
mod ledger;
mod resource;
mod routing;
mod state;
mod sync;
mod usage;
mod views;

pub(crate) use admission::{NAME, QuotaPlugin, is_soft, records_users, reserves};
pub(crate) use count::{OfflineCount, QuotaController, load_inventory, needs_inventory};
pub(crate) use inventory::PodClaim;
pub(crate) use resource::SandboxQuota;
pub(crate) use routing::{NamespaceTerms, Traffic};
pub(crate) use state::Quotas;
pub(crate) use sync::{InventoryWatcher, LedgerWriter, observe};
pub(crate) use usage::{Consumer, QuotaUsage, excesses, usage};
pub(crate) use views::{ViewController, crd as view_crd, load_views};

#[cfg(test)]
mod tests;
