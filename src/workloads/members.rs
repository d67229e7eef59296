//! The pools that a controller writes for another object.

use crate::objects::Pool;

pub(crate) struct Members {
    /// Each is rendered when it is asked for, since there may be thousands.
    pub list: Box<dyn Iterator<Item = Member> + Send>,
    /// How many clusters they are spread over, any of which may be this one.
    pub clusters: usize,
    /// Whether the change takes a member away, or replicas from one.
    pub frees_room: bool,
    pub warnings: Vec<String>,
}

pub(crate) struct Member {
    /// For messages, such as `member "small"`.
    pub title: String,
    pub pool: Pool,
    /// As it was rendered before this change.
    pub before: Option<Pool>,
    /// Which cluster it is for. `None` for a member whose refusal is no more than a warning.
    pub cluster: Option<usize>,
    /// The most that an autoscaler may ask for.
    pub maximum: Option<u32>,
    pub is_maximum_new: bool,
}

impl Default for Members {
    fn default() -> Self {
        Self { list: Box::new(std::iter::empty()), clusters: 0, frees_room: false, warnings: Vec::new() }
    }
}
