//! Turns an import into a key of a JsonnetLibrary. This runs in the server, never in a worker.
//!
//! Invariant: a template reaches only the libraries of its own namespace and the shared ones, and a
//! shared library reaches only the shared ones.

use std::{collections::BTreeMap, sync::Arc};

use super::import_path::{File, resolve};
use crate::{crds::admission::JsonnetLibrary, framework::Handle, json::clip, objects::Kind};

/// The built-in library, which the worker holds itself.
pub(super) const BUILT_IN: [&str; 2] = ["poolgate.libsonnet", "espejote.libsonnet"];

/// Where one template's imports come from.
#[derive(Clone)]
pub(crate) struct Libraries {
    pub handle: Handle,
    /// Empty for a ClusterAdmission.
    pub namespace: String,
    /// The namespace behind `lib/`.
    pub shared: String,
    /// Sources by full path, which come before the cluster's.
    pub files: Arc<BTreeMap<String, String>>,
}

impl Libraries {
    /// The file's full path and its source. A library is parsed once for each of its versions.
    pub(super) async fn read(&self, importer: &str, path: &str) -> Result<(String, String), String> {
        let full = resolve(importer, path);
        match self.source(&full).await {
            Ok(source) => Ok((full, source)),
            Err(why) => {
                let importer = if importer.is_empty() { "the template" } else { importer };
                Err(format!(
                    "cannot import {:?} from {importer} (resolved to {:?}): {why}",
                    clip(path, 300),
                    clip(&full, 300)
                ))
            }
        }
    }

    async fn source(&self, full: &str) -> Result<String, String> {
        let File { is_shared, library, key } =
            File::parse(full).ok_or("a path must be NAME/KEY, lib/NAME/KEY, or in a library, KEY")?;
        let namespace = if is_shared { &self.shared } else { &self.namespace };
        if namespace.is_empty() {
            return Err("a ClusterAdmission can import only lib/NAME/KEY".into());
        }
        if let Some(source) = self.files.get(full) {
            return Ok(source.clone());
        }
        let stored = self.handle.stored(Kind::LIBRARY, namespace, library).await.map_err(|error| error.to_string())?;
        let stored =
            stored.ok_or_else(|| format!("there is no JsonnetLibrary {library} in the namespace {namespace}"))?;
        let source = stored.decode::<JsonnetLibrary>()?.spec.data.get(key).cloned();
        source.ok_or_else(|| format!("JsonnetLibrary {namespace}/{library} has no such key"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    async fn read(namespace: &str, importer: &str, path: &str) -> Result<String, String> {
        let library = |namespace: &str, name: &str| {
            let data = json!({"k": format!("{namespace}:{name}"), "espejote.libsonnet": "own"});
            json!({"apiVersion": "poolgate.dev/v1alpha1", "kind": "JsonnetLibrary", "metadata": {"namespace": namespace, "name": name}, "spec": {"data": data}})
        };
        let handle = Handle::with_objects([
            library("team", "a"),
            library("team", "b"),
            library("home", "a"),
            library("home", "b"),
            library("other", "c"),
        ]);
        let libraries = Libraries {
            handle: handle.unwrap(),
            namespace: namespace.into(),
            shared: "home".into(),
            files: Arc::default(),
        };
        libraries.read(importer, path).await.map(|(_, source)| source)
    }

    #[tokio::test]
    async fn each_shape_of_path_finds_its_library() {
        for (importer, path, expected) in [
            ("", "a/k", "team:a"),
            ("", "./a/k", "team:a"),
            ("", "lib/a/k", "home:a"),
            ("a/x", "k", "team:a"),
            ("a/x", "b/k", "team:b"),
            ("a/x", "./espejote.libsonnet", "own"),
            ("lib/a/x", "k", "home:a"),
            ("lib/a/x", "b/k", "home:b"),
            ("lib/a/x", "lib/b/k", "home:b"),
        ] {
            assert_eq!(read("team", importer, path).await.as_deref(), Ok(expected), "{path} from {importer}");
        }
    }

    #[tokio::test]
    async fn nothing_else_can_be_reached() {
        for path in
            ["k", "c/k", "other/c/k", "../other/c/k", "/etc/hostname", "/a/k", "lib/../k", "a//k", "a/", "a/none", ""]
        {
            let error = read("team", "", path).await.unwrap_err();
            assert!(error.starts_with(&format!("cannot import {path:?} from the template (resolved to")), "{error}");
        }
        assert!(read("", "", "a/k").await.unwrap_err().ends_with("can import only lib/NAME/KEY"));
    }
}
