//! Writing to the terminal: colours, diffs, tables, and a reader that goes away.

use std::{
    io,
    io::{IsTerminal, Write},
};

use anyhow::Result;
use serde_json::Value;
use similar::TextDiff;

use crate::{manifest::to_yaml, review::printable};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy)]
pub(super) enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

pub(super) fn paint(colour: Colour, text: &str) -> String {
    let is_wanted = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if is_wanted { format!("\x1b[{}m{text}\x1b[0m", colour as u8) } else { text.to_owned() }
}

/// Text from an object, made safe for a terminal.
pub(super) fn safe(text: &str) -> String {
    printable(text, 16 << 10).into_owned()
}

/// The lines that go below a verdict.
pub(super) fn warnings(warnings: &[String]) -> String {
    warnings.iter().map(|warning| format!("  {} {}\n", paint(Colour::Yellow, "warning:"), safe(warning))).collect()
}

/// A closed pipe, as after `| head`, is no error: the exit code still gives the verdict.
pub(super) fn emit(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn emit_json(value: &Value) -> Result<()> {
    emit(&format!("{value:#}\n"))
}

pub(super) fn emit_yaml(documents: impl IntoIterator<Item = Value>) -> Result<()> {
    emit(&documents.into_iter().map(|document| to_yaml(&document)).collect::<Vec<_>>().join("---\n"))
}

/// A line on standard error.
pub(super) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub(super) fn note_traces(traces: &[String]) {
    traces.iter().for_each(|trace| note(&format!("TRACE: {}", safe(trace))));
}

pub(super) fn diff(before: &Value, after: &Value) -> String {
    let before = to_yaml(before);
    let after = to_yaml(after);
    let diff = TextDiff::from_lines(&before, &after).unified_diff().context_radius(2).to_string();
    let line = |line: &str| match line.as_bytes().first() {
        Some(b'+') => paint(Colour::Green, &safe(line)),
        Some(b'-') => paint(Colour::Red, &safe(line)),
        Some(b'@') => paint(Colour::Cyan, line),
        _ => safe(line),
    };
    diff.lines().map(|text| format!("  {}\n", line(text))).collect()
}

/// The first row is the heading.
pub(super) fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| safe(&row[column]).chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{:width$}   ", safe(cell))).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
