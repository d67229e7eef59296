//! An expression that has been parsed, and whose names have been checked. Its types have not.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering},
};

use cel::{Context, ExecutionError, IdedExpr, Value, common::value::CowVal};

use super::{
    rewrite::{Rewriter, Summary},
    runtime::ENV,
};
use crate::json::clip;

/// As in Kubernetes.
const MAX_LENGTH: usize = 100_000;
/// The parser and the evaluator recurse, and unoptimised each level takes tens of kilobytes.
const PARSER_STACK: usize = 64 << 20;
const STACK_PER_LEVEL: usize = 128 << 10;

pub(crate) struct Expression {
    source: String,
    tree: IdedExpr,
    summary: Summary,
    /// One that has run out of time is not tried again, so that it cannot hold up each of many objects.
    is_too_slow: AtomicBool,
    is_always_tried: bool,
}

impl Expression {
    /// `declared` are the inputs that it may read. A name may have dots, as `variables.replicas`.
    pub fn compile(source: &str, declared: &[&str]) -> Result<Self, String> {
        if source.chars().count() > MAX_LENGTH {
            return Err(format!("is longer than {MAX_LENGTH} characters"));
        }
        stacker::grow(PARSER_STACK, || Self::parse(source, declared))
    }

    fn parse(source: &str, declared: &[&str]) -> Result<Self, String> {
        let mut tree = ENV.parser().enable_ident_escape_syntax(true).parse(source).map_err(|faults| {
            let first = faults.errors.first().map(|fault| (fault.pos, clip(&fault.msg, 200)));
            let ((line, column), fault) = first.unwrap_or_default();
            format!("is not CEL, at {line}:{column}: {fault}")
        })?;
        let summary = Rewriter::run(&mut tree, declared)?;
        Ok(Self {
            source: source.to_owned(),
            tree,
            summary,
            is_too_slow: AtomicBool::new(false),
            is_always_tried: false,
        })
    }

    /// For one that serves every tenant for as long as the server runs. One stall must not end that.
    pub fn always_tried(self) -> Self {
        Self { is_always_tried: true, ..self }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn reads(&self, input: &str) -> bool {
        self.summary.inputs.contains(input)
    }

    pub fn lacking_function(&self) -> Option<&str> {
        self.summary.lacking.as_deref()
    }

    pub(super) fn resolve<'e, 'v>(&'e self, context: &'e Context<'_, 'v>) -> Result<CowVal<'e, 'v>, ExecutionError> {
        let stack = (self.summary.depth + 1) * STACK_PER_LEVEL;
        stacker::maybe_grow(stack, stack, || Value::resolve_val(&self.tree, context))
    }

    pub(super) fn is_too_slow(&self) -> bool {
        !self.is_always_tried && self.is_too_slow.load(Ordering::Relaxed)
    }

    pub(super) fn give_up(&self) {
        self.is_too_slow.store(true, Ordering::Relaxed);
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
