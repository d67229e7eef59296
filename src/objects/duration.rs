//! Durations as Go writes them: `90s`, `1h30m`, `1.5h`.
//!
//! kube's parser goes through `f64`, and accepts `""` and `1h0`, which the API server refuses.

use std::time::Duration;

const UNITS: [(&str, u64); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DurationError {
    #[error("is not a duration; write it like 90s or 1h30m, with the units ns, us, ms, s, m and h")]
    Syntax,
    #[error("must not be negative")]
    Negative,
    #[error("is longer than 290 years, the longest duration")]
    TooLong,
}

pub(crate) fn parse(text: &str) -> Result<Duration, DurationError> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut total = 0_u64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or(DurationError::Syntax)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let (_, unit) = UNITS.into_iter().find(|(name, _)| *name == unit).ok_or(DurationError::Syntax)?;
        let sum = total.checked_add(nanoseconds(number, unit)?);
        total = sum.filter(|&sum| i64::try_from(sum).is_ok()).ok_or(DurationError::TooLong)?;
        rest = tail;
        match rest {
            "" if total > 0 && text.starts_with('-') => return Err(DurationError::Negative),
            "" => return Ok(Duration::from_nanos(total)),
            _ => {}
        }
    }
}

fn nanoseconds(number: &str, unit: u64) -> Result<u64, DurationError> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err(DurationError::Syntax);
    }
    let digit = |byte: u8| u64::from(byte - b'0');
    let fraction = fraction.bytes().rev().fold(0, |part, byte| (part + digit(byte) * unit) / 10);
    let whole = whole.bytes().try_fold(0_u64, |sum, byte| sum.checked_mul(10)?.checked_add(digit(byte)));
    whole.and_then(|whole| whole.checked_mul(unit)?.checked_add(fraction)).ok_or(DurationError::TooLong)
}

#[cfg(test)]
mod tests {
    use super::{DurationError::*, *};

    #[test]
    fn go_durations_are_read() {
        for (text, millis) in [
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            (".25s", 250),
            ("0", 0),
            ("-0s", 0),
            ("+2000µs", 2),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn everything_else_is_refused() {
        for text in ["", "30", "1d", "s", ".s", "1h30", "1 h", "1..2s", "-"] {
            assert_eq!(parse(text), Err(Syntax), "{text}");
        }
        assert_eq!(parse("-1s"), Err(Negative));
        assert_eq!(parse("2562048h"), Err(TooLong));
        assert_eq!(parse("99999999999999999999999ns"), Err(TooLong));
    }
}
