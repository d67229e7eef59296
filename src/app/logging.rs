//! Logs to standard error, in batches, from a thread of their own.
//!
//! A write for every review would cost a tenth of the review, and a reader that stalls would stall
//! admission. So lines are gathered, and dropped if they pile up.
//!
//! The JSON line is ours, since tracing-subscriber's goes through `fmt::Write` in tiny pieces.

use std::{
    io,
    io::{IsTerminal, Write},
    thread,
    time::Duration,
};

use clap::ValueEnum;
use parking_lot::Mutex;
use serde::{Serializer, ser::SerializeMap};
use tracing::{Event, Metadata, Subscriber, level_filters::LevelFilter};
use tracing_serde::SerdeMapVisitor;
use tracing_subscriber::{
    Layer,
    filter::filter_fn,
    fmt,
    fmt::{format::Writer, time::FormatTime},
    layer::Context,
    prelude::*,
};

const FLUSH: Duration = Duration::from_millis(50);
const MAX_PENDING: usize = 4 << 20;
/// What these crates log, poolgate reports itself. At debug level they also log bodies.
const LIBRARIES: [&str; 11] = [
    "axum",
    "hyper",
    "hyper_rustls",
    "hyper_util",
    "kube",
    "kube_client",
    "kube_core",
    "kube_runtime",
    "rustls",
    "tower",
    "tower_http",
];

/// The lines not written yet, and how many were dropped.
static PENDING: Mutex<(Vec<u8>, u64)> = Mutex::new((Vec::new(), 0));

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// Writes the last lines when it is dropped.
pub(crate) struct Guard;

pub(crate) fn init(format: Format, level: LevelFilter) -> Guard {
    let is_wanted = move |event: &Metadata<'_>| {
        let source = event.target().split("::").next().unwrap_or_default();
        *event.level() <= level && !LIBRARIES.contains(&source)
    };
    let filter = filter_fn(is_wanted).with_max_level_hint(level);
    let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let layer = match format {
        Format::Text => fmt::layer().with_writer(|| Batch).with_target(false).with_ansi(has_colour).boxed(),
        Format::Json => JsonLines.boxed(),
    };
    // An embedder's own subscriber stays.
    if tracing::subscriber::set_global_default(tracing_subscriber::registry().with(filter).with(layer)).is_ok() {
        thread::spawn(|| {
            loop {
                thread::sleep(FLUSH);
                flush();
            }
        });
    }
    Guard
}

fn flush() {
    let mut stderr = io::stderr().lock();
    let (lines, dropped) = std::mem::take(&mut *PENDING.lock());
    let _ = stderr.write_all(&lines);
    if dropped > 0 {
        tracing::warn!(dropped, "log lines were dropped, because standard error is not being read");
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let (done, flushed) = std::sync::mpsc::channel();
        thread::spawn(move || {
            flush();
            done.send(())
        });
        let _ = flushed.recv_timeout(Duration::from_secs(1));
    }
}

/// tracing-subscriber's own JSON goes through `fmt::Write` in tiny pieces, and checks each for UTF-8.
struct JsonLines;

impl<S: Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if let Ok(line) = json_line(event) {
            let _ = Batch.write(&line);
        }
    }
}

fn json_line(event: &Event<'_>) -> serde_json::Result<Vec<u8>> {
    let mut timestamp = String::with_capacity(32);
    let _ = fmt::time::SystemTime.format_time(&mut Writer::new(&mut timestamp));
    let mut line = Vec::with_capacity(512);
    let mut serializer = serde_json::Serializer::new(&mut line);
    let mut fields = serializer.serialize_map(None)?;
    fields.serialize_entry("timestamp", &timestamp)?;
    fields.serialize_entry("level", event.metadata().level().as_str())?;
    let mut visitor = SerdeMapVisitor::new(fields);
    event.record(&mut visitor);
    visitor.finish()?;
    line.push(b'\n');
    Ok(line)
}

struct Batch;

impl Write for Batch {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match &mut *PENDING.lock() {
            (lines, _) if lines.len() < MAX_PENDING => lines.extend_from_slice(line),
            (_, dropped) => *dropped += 1,
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
