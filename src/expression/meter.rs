//! What one scope may still spend, and whether it has met something unknown.
//!
//! Kubernetes stops an expression at a cost of a million. The limits here stop it about as soon, or sooner. Past them
//! the result is unknown, and not an error.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use cel::{
    ExecutionError,
    common::{
        types::{CelBytes, CelList, CelMap, CelOptional, CelString},
        value::Val,
    },
};
use parking_lot::Mutex;

use super::failure::Failure;

/// A turn of a loop costs Kubernetes five or more.
pub(super) const MAX_ITERATIONS: usize = 50_000;
/// Of one call that compares everything with everything.
const MAX_STEPS: usize = 1_000_000;
/// Of all that a scope builds, whether or not it is kept.
const MAX_BYTES: usize = 64 << 20;
/// For what no other limit stops.
const MAX_TIME: Duration = Duration::from_secs(5);

/// About what a value takes beside its contents.
const BYTES_PER_VALUE: usize = 64;
/// For a regular expression, Kubernetes charges a fortieth of the product of the two lengths.
const BYTES_PER_STEP: usize = 6;

#[derive(Clone, Debug)]
pub(super) struct Meter(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    bytes: usize,
    iterations: usize,
    deadline: Instant,
    is_stopped: bool,
    unknown: Option<String>,
}

impl Meter {
    pub fn new() -> Self {
        let state = State { bytes: 0, iterations: 0, deadline: Instant::now(), is_stopped: false, unknown: None };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn start_expression(&self) {
        let mut state = self.0.lock();
        *state =
            State { iterations: 0, deadline: Instant::now() + MAX_TIME, is_stopped: false, unknown: None, ..*state };
    }

    pub fn is_late(&self) -> bool {
        Instant::now() > self.0.lock().deadline
    }

    pub fn may_go_on(&self) -> bool {
        !self.is_late() && !self.0.lock().is_stopped
    }

    /// Why the expression's error may be none in a cluster.
    pub fn take_unknown(&self) -> Option<String> {
        self.0.lock().unknown.take()
    }

    pub fn too_slow() -> Failure {
        Failure::Unknown(format!("it runs for more than {} seconds", MAX_TIME.as_secs()))
    }

    /// `||` and `&&` may swallow the error, or hide it behind another.
    pub fn fail(&self, failure: Failure) -> ExecutionError {
        if let Failure::Unknown(why) = &failure {
            self.0.lock().unknown.get_or_insert_with(|| why.clone());
        }
        failure.into()
    }

    pub fn charge_value(&self, value: &dyn Val) -> Result<(), ExecutionError> {
        let mut state = self.0.lock();
        state.bytes += bytes_of(value);
        state.require(|state| state.bytes <= MAX_BYTES, || format!("it builds more than {} MiB", MAX_BYTES >> 20))
    }

    pub fn charge_loop(&self, range: &dyn Val) -> Result<(), ExecutionError> {
        let mut state = self.0.lock();
        state.iterations += length_of(range);
        state.require(|state| state.iterations <= MAX_ITERATIONS, || format!("it loops over {MAX_ITERATIONS} times"))
    }

    /// For a function that may set each part of `one` against each part of `other`.
    pub fn charge_pairs(&self, function: &str, one: &dyn Val, other: &dyn Val) -> Result<(), ExecutionError> {
        let steps = length_of(one).saturating_mul(length_of(other));
        self.0.lock().require(|_| steps <= MAX_STEPS, || format!("the arguments of {function} are too large"))
    }
}

impl State {
    fn require(&mut self, holds: impl Fn(&Self) -> bool, why: impl Fn() -> String) -> Result<(), ExecutionError> {
        if holds(self) {
            return Ok(());
        }
        self.is_stopped = true;
        self.unknown = Some(why());
        Err(Failure::Unknown(why()).into())
    }
}

fn length_of(value: &dyn Val) -> usize {
    match value.downcast_ref::<CelString>() {
        Some(text) => text.inner().len() / BYTES_PER_STEP + 1,
        None => value.as_sizer().and_then(|sizer| usize::try_from(*sizer.size().inner()).ok()).unwrap_or(1),
    }
}

fn bytes_of(value: &dyn Val) -> usize {
    let contents = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| bytes_of(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, value)| bytes_of(key.inner()) + bytes_of(value.as_ref())).sum()
    } else {
        value.downcast_ref::<CelOptional>().and_then(CelOptional::option).map_or(0, bytes_of)
    };
    BYTES_PER_VALUE + contents
}
