//! Users' text as a message shows it: bounded, however long it is.

use std::io::Cursor;

use serde::Serialize;

const MAX_QUOTE: usize = 200;

/// The first `limit` bytes of `text`, or a little less to end on a whole character.
pub(crate) fn clip(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// A value as JSON, cut short when it is long. What is cut off is never written.
pub(crate) fn quote(value: impl Serialize) -> String {
    let mut buffer = Cursor::new([0; MAX_QUOTE]);
    let is_whole = serde_json::to_writer(&mut buffer, &value).is_ok();
    let written = &buffer.get_ref()[..buffer.position() as usize];
    let text = written.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    if is_whole { text.to_owned() } else { format!("{text}...") }
}
