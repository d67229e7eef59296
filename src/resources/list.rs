//! Amounts by resource name.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Quantity;

/// Amounts by resource name. A sorted `Vec`, because the cache holds these for every pod and a
/// `BTreeMap` takes 500 bytes for its first entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ResourceList(Vec<(Cow<'static, str>, Quantity)>);

impl ResourceList {
    pub fn get(&self, name: &str) -> Option<Quantity> {
        self.position(name).ok().map(|index| self.0[index].1)
    }

    /// The amount of `name`, which is zero when it is not listed.
    pub fn amount(&self, name: &str) -> Quantity {
        self.get(name).unwrap_or_default()
    }

    pub fn set(&mut self, name: &str, amount: Quantity) {
        match self.position(name) {
            Ok(index) => self.0[index].1 = amount,
            Err(index) => {
                let common = ["cpu", "memory", "ephemeral-storage", "pods"].into_iter().find(|known| *known == name);
                self.0.reserve_exact(1);
                self.0.insert(index, (common.map_or_else(|| name.to_owned().into(), Cow::from), amount));
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_ref(), *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| ours + theirs);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| ours - theirs);
    }

    /// Raises each amount to at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, Quantity::max);
    }

    /// Takes from `defaults` the resources that are not listed yet.
    pub fn fill(&mut self, defaults: &Self) {
        for (name, amount) in defaults.iter() {
            self.set(name, self.get(name).unwrap_or(amount));
        }
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, amount) in other.iter() {
            self.set(name, combine(self.amount(name), amount));
        }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(listed, _)| listed.as_ref().cmp(name))
    }
}

impl<S: AsRef<str>> FromIterator<(S, Quantity)> for ResourceList {
    fn from_iter<I: IntoIterator<Item = (S, Quantity)>>(amounts: I) -> Self {
        let mut list = Self::default();
        for (name, amount) in amounts {
            list.set(name.as_ref(), amount);
        }
        list
    }
}

impl Serialize for ResourceList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for ResourceList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Go reads a null amount as zero.
        let amounts = Option::<BTreeMap<String, Option<Quantity>>>::deserialize(deserializer)?;
        let amounts = amounts.into_iter().flatten();
        Ok(amounts.map(|(name, amount)| (name, amount.unwrap_or_default())).collect())
    }
}

impl JsonSchema for ResourceList {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "ResourceList".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        BTreeMap::<String, Quantity>::json_schema(generator)
    }
}
