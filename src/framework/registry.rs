//! Plugins by name, built from the `args` of a config entry.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{handle::Handle, plugin::Plugin};
use crate::{json::Path, objects::typed};

/// In place of a plugin's name, on what the engine itself refuses.
pub(crate) const ENGINE: &str = "poolgate";

/// Makes a plugin from the `args` of a config entry.
pub type Factory = dyn Fn(&Handle, &Args) -> Result<Box<dyn Plugin>, BuildError> + Send + Sync;

/// The plugins that a config can name.
#[derive(Default)]
pub struct Registry {
    factories: BTreeMap<String, Box<Factory>>,
    built_in: BTreeSet<String>,
}

/// Why a plugin could not be registered or built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryError {
    /// The name is empty.
    #[error("a plugin's name must not be empty")]
    EmptyName,
    /// The name is taken.
    #[error("a plugin named {0:?} is already registered")]
    Duplicate(String),
    /// No plugin has this name.
    #[error("unknown plugin {name:?}; there are: {}", known.join(", "))]
    #[non_exhaustive]
    Unknown {
        /// The name that was asked for.
        name: String,
        /// The names that are registered.
        known: Vec<String>,
    },
    /// [`Plugin::name`] is not the name that the plugin is registered under.
    #[error("the plugin that is registered under this name calls itself {0:?}")]
    Misnamed(&'static str),
    /// The factory refused its arguments.
    #[error(transparent)]
    Args(#[from] BuildError),
}

impl Registry {
    /// Adds a plugin. Its factory runs for each config entry of that name, at every (re)load.
    pub fn register<P: Plugin>(
        &mut self,
        name: &str,
        factory: impl Fn(&Handle, &Args) -> Result<P, BuildError> + Send + Sync + 'static,
    ) -> Result<(), RegistryError> {
        if name.is_empty() {
            return Err(RegistryError::EmptyName);
        }
        if name == ENGINE || self.factories.contains_key(name) {
            return Err(RegistryError::Duplicate(name.to_owned()));
        }
        self.insert(name, factory);
        Ok(())
    }

    pub(crate) fn insert<P: Plugin>(
        &mut self,
        name: &str,
        factory: impl Fn(&Handle, &Args) -> Result<P, BuildError> + Send + Sync + 'static,
    ) {
        self.factories.insert(name.to_owned(), Box::new(move |handle, args| Ok(Box::new(factory(handle, args)?))));
    }

    /// Says that all the plugins so far are poolgate's own.
    pub(crate) fn mark_built_in(&mut self) {
        self.built_in = self.factories.keys().cloned().collect();
    }

    pub(crate) fn is_built_in(&self, name: &str) -> bool {
        self.built_in.contains(name)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.factories.keys().map(String::as_str)
    }

    /// The factory of this name.
    pub fn get(&self, name: &str) -> Result<&Factory, RegistryError> {
        let unknown =
            || RegistryError::Unknown { name: name.to_owned(), known: self.factories.keys().cloned().collect() };
        self.factories.get(name).map(Box::as_ref).ok_or_else(unknown)
    }

    /// Builds the plugin of this name.
    pub fn build(&self, name: &str, handle: &Handle, args: &Args) -> Result<Box<dyn Plugin>, RegistryError> {
        let plugin = self.get(name)?(handle, args)?;
        if plugin.name() == name { Ok(plugin) } else { Err(RegistryError::Misnamed(plugin.name())) }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.factories.keys()).finish()
    }
}

/// The `args` of one config entry.
#[derive(Clone, Debug)]
pub struct Args(Value);

impl Args {
    /// Reads the arguments into your own type. An error names the field, and poolgate adds its line.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, BuildError> {
        typed::check(&self.0).map_err(|(path, message)| BuildError::new(path, message))
    }
}

/// Null stands for no arguments.
impl From<Value> for Args {
    fn from(value: Value) -> Self {
        Self(if value.is_null() { Map::new().into() } else { value })
    }
}

/// A fault in a plugin's arguments.
#[derive(Debug, thiserror::Error)]
#[error("{}: {message}", Path::from("args").join(path.clone()))]
pub struct BuildError {
    pub(crate) path: Path,
    pub(crate) message: String,
}

impl BuildError {
    /// `path` is below `args`.
    pub fn new(path: impl Into<Path>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }
}
