//! Plays the API server's part for one request, with no server in between. `check`, `scan` and the reports use it.

mod admission;
pub(crate) mod audit;
mod outcome;
mod request;

pub(crate) use admission::{OfflineAdmission, call_admissions, is_sound};
pub(crate) use outcome::{Finding, Outcome, subject};
pub(crate) use request::{requester, review};
