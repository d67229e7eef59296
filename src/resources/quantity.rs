//! Kubernetes quantities, as a count of billionths in an `i128`.
//!
//! The crates on offer go through `f64`. Here the largest quantity times the largest replica count
//! still fits, and sums saturate rather than wrap.

use std::{borrow::Cow, fmt, iter, ops, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::json::{Json, JsonBuf, Type, quote};

const ONE: i128 = 1_000_000_000;
const MILLI: i128 = ONE / 1000;
/// 8Ei, where Kubernetes caps a quantity.
const MAX: i128 = (1 << 63) * ONE;
/// With no more digits than this, the mantissa times 2^60 fits in an `i128`.
const MAX_DIGITS: usize = 20;
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// A quantity that is not negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Quantity(i128);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum QuantityError {
    #[error("is not a quantity; write it like 500m, 2 or 1Gi")]
    Syntax,
    #[error("must not be negative")]
    Negative,
    #[error("is larger than 8Ei, the largest quantity")]
    TooLarge,
    #[error("has more than {MAX_DIGITS} significant digits")]
    TooPrecise,
}

impl Quantity {
    pub const ZERO: Self = Self(0);
    /// More than any sum. It cannot be stored.
    pub const UNLIMITED: Self = Self(i128::MAX);

    pub fn from_json(value: Json<'_>) -> Result<Self, QuantityError> {
        text_of(value)?.parse()
    }

    /// For what is stored already, which Kubernetes has taken as it is. An amount that is too large or
    /// too precise is rounded up, so that it is never free.
    pub fn at_least(value: Json<'_>) -> Result<Self, QuantityError> {
        Ok(parse(&text_of(value)?)?.0)
    }

    pub fn billionths(self) -> i128 {
        self.0
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// How many whole times `each` goes into this. Zero goes in `u32::MAX` times.
    pub fn fits(self, each: Self) -> u32 {
        let times = self.0.checked_div(each.0);
        times.and_then(|times| times.try_into().ok()).unwrap_or(u32::MAX)
    }

    /// Rounded down to thousandths.
    pub fn percent(self, percent: u32) -> Self {
        Self((self * percent).0 / 100 / MILLI * MILLI)
    }

    /// The nearest amount that reads back as it is written. A sum past the largest quantity becomes
    /// that quantity, which no limit exceeds.
    pub fn storable(self) -> Self {
        if self.0 < 10_i128.pow(MAX_DIGITS as u32) { self } else { Self((self.0.min(MAX) + ONE - 1) / ONE * ONE) }
    }

    /// Rounded up, for arithmetic that the API server does in floating point.
    pub fn thousandths(self) -> f64 {
        (self.ceil_milli().0 / MILLI) as f64
    }

    /// For metrics and rankings.
    pub fn as_f64(self) -> f64 {
        self.thousandths() / 1000.0
    }

    /// Rounded up to thousandths, as the API server stores a pod's resources.
    pub fn ceil_milli(self) -> Self {
        Self(self.0.saturating_add(MILLI - 1) / MILLI * MILLI)
    }

    pub fn ceil_whole(self) -> Self {
        Self(self.0.saturating_add(ONE - 1) / ONE * ONE)
    }
}

/// An amount of a resource as the API server writes it back: `0.5` as `500m`, and `1024Mi` as `1Gi`. It keeps to the
/// kind of suffix that was given.
pub(crate) fn canonical(value: Json<'_>) -> Result<String, QuantityError> {
    let text = text_of(value)?;
    let Quantity(amount) = text.parse::<Quantity>()?.ceil_milli();
    if amount == 0 {
        return Ok("0".into());
    }
    if text.ends_with('i') && amount % ONE == 0 && amount >= 1024 * ONE {
        let units = (1..).zip(BINARY).map(|(step, suffix)| (ONE << (10 * step), suffix));
        let (unit, suffix) = units.filter(|(unit, _)| amount % unit == 0).max().unwrap_or((ONE, ""));
        return Ok(format!("{}{suffix}", amount / unit));
    }
    let step = (0..DECIMAL.len() as u32).rfind(|&step| amount % 1000_i128.pow(step) == 0).unwrap_or(0);
    let digits = amount / 1000_i128.pow(step);
    let has_exponent = value.as_str().is_some() && text.contains(['e', 'E']) && !text.ends_with(['E', 'i']);
    Ok(match step as i32 * 3 - 9 {
        exponent if has_exponent && exponent != 0 => format!("{digits}e{exponent}"),
        _ => format!("{digits}{}", DECIMAL[step as usize]),
    })
}

impl From<u32> for Quantity {
    fn from(count: u32) -> Self {
        Self(i128::from(count) * ONE)
    }
}

impl ops::Add for Quantity {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl iter::Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, ops::Add::add)
    }
}

/// Stops at zero.
impl ops::Sub for Quantity {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self((self.0 - other.0).max(0))
    }
}

impl ops::Mul<u32> for Quantity {
    type Output = Self;
    fn mul(self, times: u32) -> Self {
        Self(self.0.saturating_mul(times.into()))
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let (quantity, excess) = parse(text)?;
        excess.map_or(Ok(quantity), Err)
    }
}

fn text_of(value: Json<'_>) -> Result<Cow<'_, str>, QuantityError> {
    match value.r#type() {
        Type::String(text) => Ok(text.trim().into()),
        Type::Number(number) => Ok(number.to_string().into()),
        _ => Err(QuantityError::Syntax),
    }
}

/// The nearest quantity, and why it is not exact.
fn parse(text: &str) -> Result<(Quantity, Option<QuantityError>), QuantityError> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err(QuantityError::Syntax);
    }
    let (twos, tens) = scale(suffix).ok_or(QuantityError::Syntax)?;

    let digits = || whole.bytes().chain(fraction.bytes());
    let zeros = digits().rev().take_while(|&digit| digit == b'0').count();
    let significant = digits().take(whole.len() + fraction.len() - zeros).skip_while(|&digit| digit == b'0');
    let dropped = significant.clone().count().saturating_sub(MAX_DIGITS);
    let kept = significant.take(MAX_DIGITS).fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
    let mantissa = (kept + i128::from(dropped > 0)) << twos;
    if mantissa == 0 {
        return Ok((Quantity::ZERO, None));
    }
    if text.starts_with('-') {
        return Err(QuantityError::Negative);
    }

    let exponent = i128::from(tens) + 9 + (zeros + dropped) as i128 - fraction.len() as i128;
    let power = u32::try_from(exponent.abs()).ok().and_then(|exponent| 10_i128.checked_pow(exponent));
    let billionths = if exponent >= 0 {
        power.and_then(|power| mantissa.checked_mul(power))
    } else {
        // Kubernetes rounds up, so that a request for something is never one for nothing.
        Some(power.map_or(1, |power| (mantissa - 1) / power + 1))
    };
    let too_precise = (dropped > 0).then_some(QuantityError::TooPrecise);
    match billionths {
        Some(billionths) if billionths <= MAX => Ok((Quantity(billionths), too_precise)),
        _ => Ok((Quantity(MAX), too_precise.or(Some(QuantityError::TooLarge)))),
    }
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(usize, i64)> {
    if let Some(position) = DECIMAL.iter().position(|&known| known == suffix) {
        return Some((0, (position as i64 - 3) * 3));
    }
    if let Some(position) = BINARY.iter().position(|&known| known == suffix) {
        return Some(((position + 1) * 10, 0));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// The shortest exact spelling. Counts below a million stay plain, so 2000 replicas are not `2k`.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 % ONE == 0 && self.0 < 1_000_000 * ONE {
            return write!(f, "{}", self.0 / ONE);
        }
        let decimal = (0..).zip(DECIMAL).map(|(step, suffix)| (1000_i128.pow(step), suffix));
        let binary = (1..).zip(BINARY).map(|(step, suffix)| (ONE << (10 * step), suffix));
        let exact = decimal.chain(binary).filter(|(unit, _)| self.0 % unit == 0);
        let (unit, suffix) = exact.max().unwrap_or((1, "n"));
        write!(f, "{}{suffix}", self.0 / unit)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.storable())
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = JsonBuf::from(&Value::deserialize(deserializer)?);
        Self::at_least(value.view()).map_err(|error| de::Error::custom(format!("{} {error}", quote(value.view()))))
    }
}

impl JsonSchema for Quantity {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "pattern": r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{QuantityError::*, *};
    use crate::testing::seeded;

    fn q(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (a, b) in [
            ("1e3", "1k"),
            ("1E", "1000000000000000000"),
            ("1E3", "1000"),
            ("0.5Gi", "512Mi"),
            ("100m", "0.1"),
            ("1Ei", "1152921504606846976"),
            ("+.5", "500m"),
            ("1.", "1"),
            ("-0", "0e99999"),
            ("1e-99999", "1n"),
            ("1.0000000000000000000000000", "1"),
        ] {
            assert_eq!(q(a), q(b), "{a} = {b}");
        }
    }

    #[test]
    fn what_is_unparsable_or_negative_is_an_error_and_never_zero() {
        for (text, error) in [
            ("1K", Syntax),
            ("", Syntax),
            (".", Syntax),
            ("Mi", Syntax),
            ("1.2.3", Syntax),
            ("1e", Syntax),
            ("1 Gi", Syntax),
            ("-1", Negative),
            ("2E6024865272343", TooLarge),
            ("9Ei", TooLarge),
            ("99999999999999999999Ei", TooLarge),
            ("1.00000000000000000001", TooPrecise),
        ] {
            assert_eq!(text.parse::<Quantity>(), Err(error), "{text}");
        }
    }

    #[test]
    fn what_is_stored_and_too_large_or_too_precise_is_rounded_up() {
        for (text, expected) in [("10Ei", "8Ei"), ("1e30", "8Ei"), ("2.00000000000000000000001", "2000000001n")] {
            assert_eq!(serde_json::from_value::<Quantity>(text.into()).unwrap(), q(expected));
        }
    }

    #[test]
    fn the_largest_pool_does_not_wrap() {
        let total = q("8Ei") * i32::MAX as u32;
        assert_eq!(total.fits(q("8Ei")), i32::MAX as u32);
        assert_eq!(serde_json::json!(total), "8Ei");
    }

    #[test]
    fn amounts_print_as_people_write_them() {
        for text in ["1250m", "85", "2000", "400Gi", "1536Mi", "5G", "0", "1n"] {
            assert_eq!(q(text).to_string(), text);
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]
        #[test]
        fn what_is_printed_reads_back(text in r"[0-9]{0,7}(\.[0-9]{0,4})?([KMG]i|[numkMG]|e-?[0-9])?") {
            if let Ok(quantity) = text.parse::<Quantity>() {
                prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
            }
        }
    }
}
