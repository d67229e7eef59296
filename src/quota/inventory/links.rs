//! Which objects name which, by any one field.

use std::collections::BTreeSet;

use super::id::Id;

/// Each pair is an object that may not exist, and one that names it.
#[derive(Debug, Default)]
pub(super) struct Links(BTreeSet<(Id, Id)>);

impl Links {
    pub fn set(&mut self, target: &Id, source: &Id, is_present: bool) {
        let link = (target.clone(), source.clone());
        if is_present {
            self.0.insert(link);
        } else {
            self.0.remove(&link);
        }
    }

    /// Those that name `target`.
    pub fn to<'a>(&'a self, target: &Id) -> impl Iterator<Item = &'a Id> + use<'a> {
        let target = target.clone();
        self.0.range((target.clone(), Id::default())..).take_while(move |(first, _)| *first == target).map(|(_, id)| id)
    }

    /// Adds those that name `id`, and those that name them.
    pub fn touch_through(&self, id: &Id, touched: &mut BTreeSet<Id>) {
        for source in self.to(id) {
            touched.extend(self.to(source).chain([source]).cloned());
        }
    }
}
