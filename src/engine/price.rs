//! What a pod costs as it would be stored: with the API server's defaults, our edits, and those of other webhooks.

pub(super) mod defaulting;
pub(super) mod stored;
pub(super) mod surcharge;
