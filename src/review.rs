//! The AdmissionReview on the wire. Nothing else in the crate reads or writes its JSON.
//!
//! kube's types are not used: they write the patch as an array of numbers, set no code on a denial,
//! and lose the uid when any other field fails to parse.

mod request;
mod response;

pub use request::User;
pub(crate) use request::{NotAReview, Operation, Parsed, Request, Review};
pub(crate) use response::{Denial, Reason, Response, printable};
