//! Words and places for the evaluator's errors, which come with neither.

use std::fmt::Debug;

use rsjsonnet_lang::{
    lexer::LexError,
    parser::ParseError,
    program::{AnalyzeError, EvalError, EvalErrorKind, EvalStackTraceItem, LoadError},
    span::SpanId,
};

pub(super) fn of_load(error: &LoadError) -> (SpanId, String) {
    use AnalyzeError as A;
    use LexError as L;
    match error {
        LoadError::Parse(ParseError::Expected { span, expected, instead }) => {
            let expected: Vec<_> = expected.iter().take(6).map(token).collect();
            (*span, format!("syntax error: expected {}, found {}", expected.join(" or "), token(instead)))
        }
        LoadError::Lex(
            error @ (L::InvalidChar { span, .. }
            | L::InvalidUtf8 { span, .. }
            | L::UnfinishedMultilineComment { span }
            | L::LeadingZeroInNumber { span }
            | L::MissingFracDigits { span }
            | L::MissingExpDigits { span }
            | L::MissingDigitAfterUnderscore { span }
            | L::ExpOverflow { span }
            | L::InvalidEscapeInString { span, .. }
            | L::IncompleteUnicodeEscape { span }
            | L::InvalidUtf16EscapeSequence { span, .. }
            | L::UnfinishedString { span }
            | L::MissingLineBreakAfterTextBlockStart { span }
            | L::MissingWhitespaceTextBlockStart { span }
            | L::InvalidTextBlockTermination { span }),
        ) => (*span, format!("syntax error: {}", variant(error))),
        LoadError::Analyze(
            error @ (A::UnknownVariable { span, name }
            | A::RepeatedLocalName { repeated_span: span, name, .. }
            | A::RepeatedFieldName { repeated_span: span, name, .. }
            | A::RepeatedParamName { repeated_span: span, name, .. }),
        ) => (*span, format!("{} {name:?}", variant(error))),
        LoadError::Analyze(
            error @ (A::SelfOutsideObject { self_span: span }
            | A::SuperOutsideObject { super_span: span }
            | A::DollarOutsideObject { dollar_span: span }
            | A::PositionalArgAfterNamed { arg_span: span }
            | A::TextBlockAsImportPath { span }
            | A::ComputedImportPath { span }),
        ) => (*span, variant(error)),
    }
}

/// The message, and the places that led to it, innermost first.
pub(super) fn of_eval(error: &EvalError) -> (Vec<SpanId>, String) {
    use EvalErrorKind as E;
    let name = variant(&error.kind);
    let (span, message) = match &error.kind {
        E::ExplicitError { span, message } => (Some(*span), message.clone()),
        E::AssertFailed { span, message } => (Some(*span), message.clone().unwrap_or(name)),
        E::Other { span, message } => (*span, message.clone()),
        E::UnknownObjectField { span, field_name } => (Some(*span), format!("the object has no field {field_name:?}")),
        E::NumericIndexOutOfRange { span, index, length } => {
            (Some(*span), format!("index {index} is past the length, {length}"))
        }
        E::FieldOfNonObject { span } | E::ImportFailed { span, .. } | E::RepeatedFieldName { span, .. } => {
            (Some(*span), name)
        }
        E::InvalidIndexedType { span, got_type }
        | E::ArrayIndexIsNotNumber { span, got_type }
        | E::ObjectIndexIsNotString { span, got_type }
        | E::FieldNameIsNotString { span, got_type }
        | E::ForSpecValueIsNotArray { span, got_type }
        | E::CondIsNotBool { span, got_type } => (Some(*span), format!("{name}: got {}", variant(got_type))),
        E::InvalidBinaryOpTypes { span, op, lhs_type, rhs_type } => {
            (*span, format!("cannot {} {} and {}", variant(op), variant(lhs_type), variant(rhs_type)))
        }
        E::UnknownCallParam { span, param_name } | E::CallParamNotBound { span, param_name } => {
            (*span, format!("{name}: {param_name}"))
        }
        E::InvalidStdFuncArgType { func_name, arg_index, got_type, .. } => {
            (None, format!("argument {} of std.{func_name} must not be {}", arg_index + 1, variant(got_type)))
        }
        E::AssertEqualFailed { lhs, rhs } => (None, format!("{lhs} is not equal to {rhs}")),
        E::DivByZero { span } | E::CalleeIsNotFunction { span, .. } | E::TooManyCallArgs { span, .. } => (*span, name),
        _ => (None, name),
    };
    (span.into_iter().chain(callers(&error.stack_trace)).collect(), message)
}

/// Innermost first.
pub(super) fn callers(stack: &[EvalStackTraceItem]) -> impl Iterator<Item = SpanId> {
    use EvalStackTraceItem as T;
    stack.iter().rev().filter_map(|item| match item {
        T::Expr { span } | T::Variable { span, .. } | T::Import { span } => Some(*span),
        T::Call { span, .. } | T::ArrayItem { span, .. } | T::ObjectField { span, .. } => *span,
        _ => None,
    })
}

/// `UnfinishedString { .. }` as "unfinished string".
fn variant(value: &impl Debug) -> String {
    let mut words = String::new();
    for c in format!("{value:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if c.is_ascii_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.push(c.to_ascii_lowercase());
    }
    words
}

/// `Simple(RightBrace)` as "right brace", and `Ident("x")` as "x".
fn token(token: &impl Debug) -> String {
    match format!("{token:?}").strip_suffix(')').and_then(|text| text.split_once('(')) {
        Some((_, inner)) if inner.starts_with('"') => inner.to_owned(),
        Some((_, inner)) => variant(&format_args!("{inner}")),
        None => variant(token).replace("expr", "an expression").replace("ident", "a name"),
    }
}
