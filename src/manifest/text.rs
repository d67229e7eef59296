//! Bytes to text.

use std::borrow::Cow;

#[derive(Debug, thiserror::Error)]
#[error("the text is not UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8")]
pub(crate) struct NotText {
    pub line: usize,
}

/// UTF-8, or what a byte order mark says. Neither YAML nor JSON allows a NUL.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || memchr::memchr(0, text.as_bytes()).is_some() {
        let line = text.lines().take_while(|line| !line.contains(['\0', char::REPLACEMENT_CHARACTER])).count() + 1;
        return Err(NotText { line });
    }
    Ok(text)
}
