//! `quantity('500m')`, and what can be asked of one.

use cel::{
    DeclarationError, Env, ExecutionError, add_member_overload, add_overload,
    common::types::{CelBool, CelDouble, CelInt, CelString},
};

use super::opaque::opaque;
use crate::{expression::failure::error, json::JsonBuf, resources};

const ONE: i128 = 1_000_000_000;
const MALFORMED: &str = "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'";

#[derive(Clone, Debug)]
struct Quantity {
    billionths: i128,
    /// Kubernetes goes by how it was written: `1000m` and `1.5Gi` are no integers.
    is_written_whole: bool,
}
opaque!(Quantity, "kubernetes.Quantity");

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.billionths == other.billionths
    }
}

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn quantity: (CelString) -> Result<Quantity>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(env, fn sign: (Quantity) -> CelInt, id = "sign")?;
    add_member_overload!(env, fn sign: (Quantity) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(env, fn compare_to: (Quantity, Quantity) -> CelInt)?;
    add_member_overload!(env, fn as_approximate_float: (Quantity) -> CelDouble)?;
    add_member_overload!(env, fn is_integer: (Quantity) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (Quantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn add: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn add_int: (Quantity, CelInt) -> Quantity, name = "add")?;
    add_member_overload!(env, fn sub: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn sub_int: (Quantity, CelInt) -> Quantity, name = "sub")
}

fn quantity(text: &CelString<'_>) -> Result<Quantity, ExecutionError> {
    let text = text.inner();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_bare = unsigned.starts_with(|letter: char| letter.is_ascii_digit() || letter == '.') && text == text.trim();
    let size = resources::Quantity::at_least(JsonBuf::from(unsigned).view()).ok().filter(|_| is_bare);
    let size = size.ok_or_else(|| error(MALFORMED))?.billionths();
    Ok(Quantity {
        billionths: if text.starts_with('-') { -size } else { size },
        is_written_whole: is_written_whole(unsigned),
    })
}

/// Whether Kubernetes keeps it as a 64-bit number of ones, tens, or more.
fn is_written_whole(text: &str) -> bool {
    let suffix = text.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let number = text[..text.len() - suffix.len()].trim_start_matches('0');
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = whole.len().max(1) + fraction.len();
    if let Some(step) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|binary| *binary == suffix) {
        return fraction.is_empty() && digits + 3 * (step + 1) < 15;
    }
    let tens = match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|decimal| *decimal == suffix) {
        Some(step) => 3 * step as i64 - 9,
        None => suffix.get(1..).and_then(|exponent| exponent.parse().ok()).unwrap_or(0),
    };
    digits <= 18 && tens >= fraction.len() as i64
}

fn is_quantity(text: &CelString<'_>) -> CelBool {
    quantity(text).is_ok().into()
}

fn sign(this: &Quantity) -> CelInt {
    (this.billionths.signum() as i64).into()
}

fn is_greater_than(this: &Quantity, other: &Quantity) -> CelBool {
    (this.billionths > other.billionths).into()
}

fn is_less_than(this: &Quantity, other: &Quantity) -> CelBool {
    (this.billionths < other.billionths).into()
}

fn compare_to(this: &Quantity, other: &Quantity) -> CelInt {
    (this.billionths.cmp(&other.billionths) as i64).into()
}

fn as_approximate_float(this: &Quantity) -> CelDouble {
    (this.billionths as f64 / ONE as f64).into()
}

fn is_integer(this: &Quantity) -> CelBool {
    as_integer(this).is_ok().into()
}

fn as_integer(this: &Quantity) -> Result<CelInt, ExecutionError> {
    let whole = i64::try_from(this.billionths / ONE).ok().filter(|_| this.is_written_whole);
    whole.map(CelInt::from).ok_or_else(|| error("cannot convert value to integer"))
}

fn add(this: &Quantity, other: &Quantity) -> Quantity {
    let is_written_whole = match (this.billionths, other.billionths) {
        (_, 0) => this.is_written_whole,
        (0, _) => other.is_written_whole,
        _ => this.is_written_whole && other.is_written_whole,
    };
    Quantity { billionths: this.billionths.saturating_add(other.billionths), is_written_whole }
}

fn sub(this: &Quantity, other: &Quantity) -> Quantity {
    add(this, &Quantity { billionths: other.billionths.saturating_neg(), ..*other })
}

fn add_int(this: &Quantity, other: &CelInt) -> Quantity {
    add(this, &whole(other))
}

fn sub_int(this: &Quantity, other: &CelInt) -> Quantity {
    sub(this, &whole(other))
}

fn whole(number: &CelInt) -> Quantity {
    Quantity { billionths: i128::from(*number.inner()) * ONE, is_written_whole: true }
}
