//! `matches`, `find` and `findAll`.

use cel::{
    DeclarationError, Env, ExecutionError, add_member_overload, add_overload,
    common::types::{CelBool, CelInt, CelList, CelString},
};
use regex_lite::{Regex, RegexBuilder};

use super::opaque::strings;
use crate::{
    expression::failure::Failure,
    json::{clip, quote},
};

/// Matching takes time in proportion to this, and a short pattern such as `(a{999}){999}` can reach it.
const MAX_COMPILED_BYTES: usize = 256 << 10;

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>, id = "matches")?;
    add_member_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>)?;
    add_member_overload!(env, fn find: (CelString, CelString) -> Result<CelString>)?;
    add_member_overload!(env, fn find_all: (CelString, CelString) -> Result<CelList>)?;
    add_member_overload!(env, fn find_some: (CelString, CelString, CelInt) -> Result<CelList>, name = "findAll")
}

/// Go reads a few patterns that we do not, such as `\pL`.
fn compile(pattern: &CelString<'_>) -> Result<Regex, ExecutionError> {
    RegexBuilder::new(&from_go(pattern.inner())).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
        let pattern = quote(clip(pattern.inner(), 200));
        Failure::Unknown(format!("poolgate cannot read the regular expression {pattern}: {error}")).into()
    })
}

/// Escapes what Go takes as it stands, and what regex-lite would refuse or give a meaning.
fn from_go(pattern: &str) -> String {
    let mut translated = String::new();
    let mut rest = pattern;
    // Within a class, how much of the translation came before its first member.
    let mut class_start = None;
    let mut cannot_start_range = false;
    while let Some(first) = rest.chars().next() {
        let length = token_length(rest, class_start.is_some());
        let (token, after) = rest.split_at(length);
        let is_literal = match (token, class_start) {
            ("{", None) => true,
            ("[" | "&" | "~", Some(_)) => true,
            ("-", Some(start)) => cannot_start_range || start == translated.len(),
            ("]", Some(start)) => start == translated.len(),
            _ => false,
        };
        match token {
            _ if is_literal => translated.extend(['\\', first]),
            "\\<" | "\\>" => translated += &token[1..],
            _ if token.starts_with("\\Q") => translated += &regex_lite::escape(token[2..].trim_end_matches("\\E")),
            _ => translated += token,
        }
        class_start = match (token, class_start) {
            ("[" | "[^", None) => Some(translated.len()),
            ("]", Some(_)) if !is_literal => None,
            _ => class_start,
        };
        let is_class = matches!(token, "\\d" | "\\D" | "\\s" | "\\S" | "\\w" | "\\W") || token.ends_with(":]");
        cannot_start_range = is_class || (token == "-" && !is_literal);
        rest = after;
    }
    translated
}

/// Of the escape, the repetition, the named class or the one character that `rest` starts with.
fn token_length(rest: &str, is_in_class: bool) -> usize {
    let through = |end: &str| rest.find(end).map(|at| at + end.len());
    let characters = |count| rest.chars().take(count).map(char::len_utf8).sum();
    let bounds =
        rest.strip_prefix('{').map(|bounds| bounds.trim_start_matches(|own: char| own.is_ascii_digit() || own == ','));
    match bounds {
        _ if rest.starts_with("\\Q") => through("\\E").unwrap_or(rest.len()),
        _ if rest.starts_with("\\x{") => through("}").unwrap_or(rest.len()),
        _ if rest.starts_with('\\') || (rest.starts_with("[^") && !is_in_class) => characters(2),
        _ if rest.starts_with("[:") && is_in_class => through(":]").unwrap_or(1),
        Some(after) if after.starts_with('}') && rest[1..].starts_with(|own: char| own.is_ascii_digit()) => {
            rest.len() - after.len() + 1
        }
        _ => characters(1),
    }
}

fn matches(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelBool, ExecutionError> {
    Ok(compile(pattern)?.is_match(text.inner()).into())
}

fn find(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelString<'static>, ExecutionError> {
    Ok(compile(pattern)?.find(text.inner()).map_or("", |found| found.as_str()).to_owned().into())
}

fn find_all(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelList<'static>, ExecutionError> {
    find_some(text, pattern, &CelInt::from(-1))
}

fn find_some(text: &CelString<'_>, pattern: &CelString<'_>, most: &CelInt) -> Result<CelList<'static>, ExecutionError> {
    let most = usize::try_from(*most.inner()).unwrap_or(usize::MAX);
    Ok(strings(compile(pattern)?.find_iter(text.inner()).take(most).map(|found| found.as_str())))
}
