//! Builds JSON values from YAML events: anchors, merge keys, and the line of each field.
//!
//! serde-saphyr keeps no line for each field, and cannot read scalars as kubectl's YAML 1.1 does. Its parser is used.

use std::{collections::HashMap, mem};

use serde::Serialize;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, Span};

use super::scalar;
use crate::{
    json,
    json::{MAX_DEPTH, MAX_VALUES, Path, Segment},
};

/// The most text that anchors and aliases may copy in one file.
const MAX_COPIED_BYTES: usize = 32 << 20;
const MAX_REPEATS: usize = 40;

#[derive(Debug)]
pub(super) struct YamlError {
    pub line: usize,
    pub reason: String,
}

#[derive(Default)]
pub(super) struct Parsed {
    pub value: Value,
    pub lines: Lines,
    /// The keys that are given twice. The last value is kept, as kubectl does.
    pub repeats: Vec<YamlError>,
}

/// `text` is the part of a file that follows `lines_before`. `copied` is for the whole file.
pub(super) fn parse(text: &str, lines_before: usize, copied: &mut Size) -> Result<Vec<Parsed>, YamlError> {
    let mut reader = Reader {
        events: Parser::new_from_str(text),
        lines_before,
        line: lines_before + 1,
        path: Path::default(),
        lines: Lines::new(),
        repeats: Vec::new(),
        anchors: HashMap::new(),
        copied,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => {}
            event => {
                reader.remember_line();
                let value = reader.node(event)?;
                let lines = mem::take(&mut reader.lines);
                documents.push(Parsed { value, lines, repeats: mem::take(&mut reader.repeats) });
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

impl Size {
    fn of(value: &Value) -> Self {
        let mut size = Self { values: 1, bytes: json::text(value).len(), depth: 0 };
        let fields = json::entries(value).map(|(key, value)| (key.len(), value));
        for (key, child) in fields.chain(json::items(value).iter().map(|item| (0, item))) {
            let child = Self::of(child);
            size.values += child.values;
            size.bytes += key + child.bytes;
            size.depth = size.depth.max(child.depth + 1);
        }
        size
    }
}

struct Reader<'c, I> {
    events: I,
    lines_before: usize,
    line: usize,
    path: Path,
    lines: Lines,
    repeats: Vec<YamlError>,
    anchors: HashMap<usize, (Value, Size)>,
    copied: &'c mut Size,
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), ScanError>>> Reader<'_, I> {
    fn next(&mut self) -> Result<Event<'a>, YamlError> {
        loop {
            match self.events.next() {
                None => return Ok(Event::StreamEnd),
                Some(Err(error)) => {
                    let line = self.lines_before + error.marker().line();
                    return Err(YamlError { line, reason: error.info().to_string() });
                }
                Some(Ok((Event::Comment(..) | Event::Anchor(..), _))) => {}
                Some(Ok((event, span))) => {
                    self.line = self.lines_before + span.start.line();
                    return Ok(event);
                }
            }
        }
    }

    fn error(&self, reason: impl Into<String>) -> YamlError {
        YamlError { line: self.line, reason: reason.into() }
    }

    fn node(&mut self, event: Event<'a>) -> Result<Value, YamlError> {
        self.check_depth(0)?;
        let (value, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor),
            Event::SequenceStart(_, anchor, _) => (self.sequence()?, anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping()?, anchor),
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = match tag.as_ref().map(|tag| tag.suffix()) {
                    None => style != ScalarStyle::Plain,
                    Some("int" | "float" | "bool" | "null") => false,
                    Some("str" | "timestamp" | "!" | "") => true,
                    // It is not quoted, since it may be a password that begins with an exclamation mark.
                    Some(_) => return Err(self.error("this tag is not supported; quote the value if it is text")),
                };
                let value = if is_text { Ok(text.into()) } else { scalar::plain(&text) };
                (value.map_err(|reason| self.error(reason))?, anchor)
            }
            _ => return Err(self.error("expected a value")),
        };
        if anchor != 0 {
            let size = Size::of(&value);
            self.charge(size)?;
            self.anchors.insert(anchor, (value.clone(), size));
        }
        Ok(value)
    }

    /// Lines serve messages about configs and manifests. A dump of a cluster pays only for those of its items.
    fn remember_line(&mut self) {
        let is_item = matches!(self.path.0.as_slice(), [Segment::Key(list), Segment::Index(_)] if list == "items");
        if is_item || self.lines.len() < 20_000 {
            self.lines.insert(self.path.clone(), self.line);
        }
    }

    fn check_depth(&self, below: usize) -> Result<(), YamlError> {
        if self.path.0.len() + below > MAX_DEPTH {
            return Err(self.error(format!("nested more than {MAX_DEPTH} levels deep")));
        }
        Ok(())
    }

    fn charge(&mut self, size: Size) -> Result<(), YamlError> {
        self.copied.values += size.values;
        self.copied.bytes += size.bytes;
        if self.copied.values > MAX_VALUES || self.copied.bytes > MAX_COPIED_BYTES {
            return Err(self
                .error(format!("aliases expand to more than {MAX_VALUES} values or {} MiB", MAX_COPIED_BYTES >> 20)));
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize) -> Result<Value, YamlError> {
        let Some(&(_, size)) = self.anchors.get(&anchor) else {
            return Err(self.error("an alias refers to the value that holds it"));
        };
        self.check_depth(size.depth)?;
        self.charge(size)?;
        Ok(self.anchors[&anchor].0.clone())
    }

    fn child(&mut self, segment: Segment, event: Option<Event<'a>>) -> Result<Value, YamlError> {
        self.path.0.push(segment);
        self.remember_line();
        let event = event.map_or_else(|| self.next(), Ok)?;
        let value = self.node(event);
        self.path.0.pop();
        value
    }

    fn sequence(&mut self) -> Result<Value, YamlError> {
        let mut list = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(list.into()),
                event => list.push(self.child(Segment::Index(list.len()), Some(event))?),
            }
        }
    }

    fn mapping(&mut self) -> Result<Value, YamlError> {
        let mut own = Map::new();
        let mut merged = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => {
                    self.merge(&own, &mut merged)?;
                    continue;
                }
                event @ (Event::Scalar(..) | Event::Alias(_)) => self.node(event)?,
                _ => Value::Null,
            };
            let key = match key {
                Value::String(key) => key,
                Value::Bool(_) | Value::Number(_) => key.to_string(),
                _ => return Err(self.error("a key must be text; quote it (is this a template that was not rendered?)")),
            };
            if own.contains_key(&key) && self.repeats.len() < MAX_REPEATS {
                self.repeats.push(self.error(format!("the key {:?} is given twice", json::clip(&key, 320))));
            }
            let value = self.child(Segment::Key(key.clone().into()), None)?;
            own.insert(key, value);
        }
        merged.append(&mut own);
        Ok(merged.into())
    }

    fn merge(&mut self, own: &Map<String, Value>, merged: &mut Map<String, Value>) -> Result<(), YamlError> {
        let sources = match self.child(Segment::Key("<<".into()), None)? {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        // In a list of sources, the earlier one wins.
        for source in sources.into_iter().rev() {
            let Value::Object(fields) = source else {
                return Err(self.error("<< takes a mapping or a list of mappings"));
            };
            // kubectl lets `<<` overwrite a key above it, and the YAML standard does not.
            if let Some((key, _)) = fields.iter().find(|(key, value)| own.get(*key).is_some_and(|ours| ours != *value))
            {
                return Err(self.error(format!("<< also sets {key:?}, and tools disagree on which wins; put << first")));
            }
            merged.extend(fields);
        }
        Ok(())
    }
}

pub(super) type Lines = HashMap<Path, usize>;

/// One value, or for a stream of documents, a list of them.
pub(crate) fn parse_yaml(text: &str) -> Result<Value, String> {
    let describe = |error: &YamlError| format!("line {}: {}", error.line, error.reason);
    let documents = parse(text, 0, &mut Size::default()).map_err(|error| describe(&error))?;
    if let Some(repeat) = documents.iter().find_map(|document| document.repeats.first()) {
        return Err(describe(repeat));
    }
    let mut values = documents.into_iter().map(|document| document.value);
    let is_stream = values.len() > 1 || text.lines().any(|line| line.split(' ').next() == Some("---"));
    Ok(if is_stream { values.collect() } else { values.next().unwrap_or_default() })
}

/// A value as YAML that kubectl reads back unchanged.
pub(crate) fn to_yaml(value: &impl Serialize) -> String {
    // JSON is YAML too, should the writer ever refuse a value.
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{}\n", serde_json::json!(value)))
}
