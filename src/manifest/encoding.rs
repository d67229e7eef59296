//! Text as editors and shells save it: UTF-8 or UTF-16, with or without a byte order mark.

use std::borrow::Cow;

#[derive(Debug)]
pub(crate) struct BadEncoding {
    pub line: Option<usize>,
    pub reason: &'static str,
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, BadEncoding> {
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            Err(BadEncoding { line: None, reason: "the text is UTF-32; save it as UTF-8" })
        }
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(Cow::from).map_err(|error| BadEncoding {
            line: Some(rest[..error.valid_up_to()].split(|&byte| byte == b'\n').count()),
            reason: "the text is not UTF-8 or UTF-16; save it as UTF-8",
        }),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'static, str>, BadEncoding> {
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    let text = text.ok().filter(|_| odd.is_empty());
    text.map(Cow::from).ok_or(BadEncoding { line: None, reason: "the UTF-16 text is damaged or cut short" })
}
