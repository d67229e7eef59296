//! The built-in plugins, through the whole engine. `pod-security` is compared with the API server's
//! own in the cluster tests.

mod checking;
mod editing;
mod lifetime;
mod room;
