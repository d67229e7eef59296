//! The watches and the writes that tie a replica's state to the API server.

mod kind_watch;
mod observer;
mod watcher;
mod writer;

pub(crate) use observer::observe;
pub(crate) use watcher::InventoryWatcher;
pub(crate) use writer::LedgerWriter;
pub(super) use writer::replace_status;
