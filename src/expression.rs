//! CEL, with the libraries that Kubernetes offers.
//!
//! The `cel` crate parses and evaluates. `rewrite` adds to each expression what the crate leaves to its user: limits,
//! values that cannot be known, and the few places where Kubernetes differs.
//!
//! Invariant: no expression can hang the program or exhaust its memory, and an error quotes no more of an object than
//! the API server's would: a key, or a text that could not be parsed.

mod compiled;
mod failure;
mod inputs;
mod library;
mod meter;
mod rewrite;
mod runtime;
mod scope;

pub(crate) use compiled::Expression;
pub(crate) use failure::Failure;
pub(crate) use inputs::Inputs;
pub(crate) use scope::{Scalar, Scope};

#[cfg(test)]
mod tests;
