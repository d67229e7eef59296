//! The plugin `quota`: what a request adds to each quota of its namespace, and whether that fits.
//!
//! | A request that | Passes if |
//! |---|---|
//! | raises a booking | `used` stays within the limit, and `used + excess` within the ceiling |
//! | adds a pod beyond its root's places, or dearer than its place | `used + excess` stays within the ceiling |
//! | adds or enlarges any pod | `running` stays within the ceiling |

mod advice;
mod assessment;
mod decision;
mod delta;
mod devices;
mod plugin;
mod request;
mod scope;
mod user;

#[cfg(test)]
pub(super) use decision::{Decision, Goal, Step};
pub(crate) use plugin::{NAME, QuotaPlugin, is_soft, reserves};
#[cfg(test)]
pub(super) use request::QuotaRequest;
pub(crate) use user::records_users;
