//! Amounts by resource name.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::quantity::Quantity;
use crate::json::Json;

/// Amounts by resource name. A sorted `Vec`, because the cache holds these for every pod and a
/// `BTreeMap` takes 500 bytes for its first entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ResourceList(Vec<(Cow<'static, str>, Quantity)>);

impl ResourceList {
    /// The amounts in `json` that are quantities. No pod can be made with any other.
    pub fn of(json: Json<'_>) -> Self {
        json.entries().filter_map(|(name, amount)| Some((name, Quantity::at_least(amount).ok()?))).collect()
    }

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
                self.0.reserve_exact(1);
                self.0.insert(index, (intern(name), amount));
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
        self.merge(other, |ours, theirs| ours.unwrap_or_default() + theirs);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| ours.unwrap_or_default() - theirs);
    }

    pub fn times(&self, count: u32) -> Self {
        Self(self.0.iter().map(|(name, amount)| (name.clone(), *amount * count)).collect())
    }

    /// Raises each amount to at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| ours.unwrap_or_default().max(theirs));
    }

    /// Lowers each amount to at most that of `other`.
    pub fn lower_to(&mut self, other: &Self) {
        self.0.iter_mut().for_each(|(name, amount)| *amount = other.amount(name).min(*amount));
    }

    /// As the API server stores a pod's resources.
    pub fn ceil_milli(mut self) -> Self {
        self.0.iter_mut().for_each(|(_, amount)| *amount = amount.ceil_milli());
        self
    }

    /// Without the amounts that are zero.
    pub fn nonzero(mut self) -> Self {
        self.0.retain(|(_, amount)| !amount.is_zero());
        self
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|(name, _)| is_kept(name));
    }

    /// Takes from `defaults` the resources that are not listed yet.
    pub fn fill(&mut self, defaults: &Self) {
        self.merge(defaults, |ours, theirs| ours.unwrap_or(theirs));
    }

    /// A pod that is out of scope may name any number of resources, so new names are sorted in together.
    fn merge(&mut self, other: &Self, combine: impl Fn(Option<Quantity>, Quantity) -> Quantity) {
        let mut added = Vec::new();
        for (name, amount) in &other.0 {
            match self.position(name) {
                Ok(index) => self.0[index].1 = combine(Some(self.0[index].1), *amount),
                Err(_) => added.push((name.clone(), combine(None, *amount))),
            }
        }
        if !added.is_empty() {
            self.0.reserve_exact(added.len());
            self.0.extend(added);
            self.0.sort_by(|a, b| a.0.cmp(&b.0));
        }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(listed, _)| listed.as_ref().cmp(name))
    }
}

impl<S: AsRef<str>> FromIterator<(S, Quantity)> for ResourceList {
    fn from_iter<I: IntoIterator<Item = (S, Quantity)>>(amounts: I) -> Self {
        let sorted: BTreeMap<_, _> =
            amounts.into_iter().map(|(name, amount)| (intern(name.as_ref()), amount)).collect();
        let mut list = Vec::with_capacity(sorted.len());
        list.extend(sorted);
        Self(list)
    }
}

fn intern(name: &str) -> Cow<'static, str> {
    let resources = ["cpu", "memory", "ephemeral-storage", "pods"];
    let quota_keys = ["replicas", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"];
    let common = resources.into_iter().chain(quota_keys).find(|known| *known == name);
    common.map_or_else(|| name.to_owned().into(), Cow::from)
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
