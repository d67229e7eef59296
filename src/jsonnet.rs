//! Runs Jsonnet that tenants wrote.
//!
//! The evaluator cannot be interrupted, and aborts when memory runs out. So it runs only in worker
//! processes, which are killed when they overrun. A worker holds no credentials and decides nothing:
//! it asks the server for each import.

mod admission;
mod evaluator;
mod faults;
mod functions;
mod import_path;
mod import_scan;
mod imports;
pub(crate) mod matching;
mod protocol;
pub(crate) mod syntax;
pub(crate) mod worker;
mod workers;

pub(crate) use admission::Admissions;
pub(crate) use imports::Libraries;
pub(crate) use protocol::Task;
pub(crate) use workers::{EvalError, Workers};
