//! Classifies a review and decodes its objects, once. What a review that was typed by hand lacks is filled in here.

pub(super) mod call;
pub(super) mod decode;
pub(super) mod dispatch;
pub(super) mod effort;
