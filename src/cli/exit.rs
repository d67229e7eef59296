//! How a command ends: its exit code, and what it says of an error.

use super::output;
use crate::review::printable;

/// Everything was admitted, fits, or was done.
pub(super) const SUCCESS: u8 = 0;

/// Something was denied, or does not fit.
pub(super) const DENIED: u8 = 1;

/// The input or the flags cannot be used. clap exits with the same code.
pub(super) const UNUSABLE: u8 = 2;

pub(super) fn complain(message: &str) {
    let lines: Vec<_> = message.lines().map(|line| printable(line, 4096)).collect();
    output::note(&format!("error: {}", lines.join("\n")));
}

/// Input that could not be used outweighs a denial: what it held was never judged.
pub(super) fn exit_code(any_unusable: bool, any_denied: bool) -> u8 {
    match (any_unusable, any_denied) {
        (true, _) => UNUSABLE,
        (false, true) => DENIED,
        (false, false) => SUCCESS,
    }
}
