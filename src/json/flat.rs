//! How a parsed document is laid out: all of its text in one string, and all of its values in one list.
//!
//! A value takes 20 bytes, whatever it is. In a `serde_json::Value` an object of one field takes 632.
//!
//! Invariant: the children of a list or an object are next to each other, and those of an object are in
//! order of their keys, each of which is there once.

use std::{cmp::Ordering, ops::Range};

#[derive(Debug, Default)]
pub(super) struct Flat {
    pub text: String,
    pub nodes: Vec<Node>,
    pub longest_key: usize,
}

/// A field of an object, or with an empty key, an item of a list.
#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub key: Span,
    pub value: Slot,
}

/// Numbers are kept as bytes, so that a node needs no padding.
#[derive(Clone, Copy, Debug)]
pub(super) enum Slot {
    Null,
    Bool(bool),
    Unsigned([u8; 8]),
    Signed([u8; 8]),
    Float([u8; 8]),
    /// A span of the text.
    String(Span),
    /// A span of the nodes.
    List(Span),
    Object(Span),
}

/// Nothing that is parsed comes near 4 GiB: a body has at most 32 MiB, and a file 64.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Flat {
    pub fn str(&self, span: Span) -> &str {
        &self.text[span.range()]
    }

    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.text.as_bytes()[span.range()]
    }

    /// Most keys differ in length, which is known without a look at the text.
    #[inline]
    pub fn is_key(&self, span: Span, key: &[u8]) -> bool {
        span.len() == key.len() && self.bytes(span).first() == key.first() && self.bytes(span) == key
    }

    pub fn children(&self, span: Span) -> &[Node] {
        &self.nodes[span.range()]
    }

    pub fn push_str(&mut self, text: &str) -> Span {
        let start = self.text.len();
        self.text.push_str(text);
        Span::new(start, self.text.len())
    }

    pub fn push_key(&mut self, key: &str) -> Span {
        self.longest_key = self.longest_key.max(key.len());
        self.push_str(key)
    }

    pub fn push_list(&mut self, items: &[Node]) -> Slot {
        let start = self.nodes.len();
        self.nodes.extend_from_slice(items);
        Slot::List(Span::new(start, self.nodes.len()))
    }

    /// Of a key that is given twice, the last counts, as it does in Go and in `Value`.
    pub fn push_object(&mut self, fields: &mut [Node]) -> Slot {
        fields.sort_by(|a, b| compare(self.bytes(a.key), self.bytes(b.key)));
        let start = self.nodes.len();
        for (index, field) in fields.iter().enumerate() {
            let next = fields.get(index + 1);
            if next.is_none_or(|next| !self.is_key(next.key, self.bytes(field.key))) {
                self.nodes.push(*field);
            }
        }
        Slot::Object(Span::new(start, self.nodes.len()))
    }
}

/// Most keys differ in their first byte, and looking at that saves a call of `memcmp`.
pub(super) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    a.first().cmp(&b.first()).then_with(|| a.cmp(b))
}
