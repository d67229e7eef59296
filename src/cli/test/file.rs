//! The format of a Test file.

use std::{
    fmt,
    path::{Path as FilePath, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;

use super::expect::Expect;
use crate::{
    json::{Path, text},
    manifest::{Document, FileError},
    objects::{API_VERSION, is_dns_label},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Test {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(default, rename = "metadata")]
    _metadata: Value,
    pub config: Option<PathBuf>,
    #[serde(default)]
    pub objects: Vec<PathBuf>,
    pub namespace: Option<String>,
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a name, a file and what to expect")]
pub(super) struct Case {
    pub name: String,
    pub file: Option<PathBuf>,
    pub object: Option<Value>,
    /// A path or an object: the version that the case updates.
    pub old: Option<Value>,
    #[serde(default)]
    pub objects: Vec<PathBuf>,
    /// The name of the one object that `expect` is about.
    pub subject: Option<String>,
    pub user: Option<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    #[serde(default)]
    pub expect: Expect,
}

pub(super) struct TestFile {
    pub document: Document,
    pub test: Test,
}

/// Other tools have a kind of the same name.
pub(super) fn is_test(value: &Value) -> bool {
    let may_be_ours = value["apiVersion"].is_null() || text(&value["apiVersion"]).starts_with("poolgate");
    may_be_ours && (value.get("cases").is_some() || value["kind"] == "Test")
}

impl TestFile {
    pub fn read(mut document: Document) -> Result<Self, FileError> {
        if let Some(repeat) = document.repeats.pop() {
            return Err(repeat);
        }
        let test: Test = document.parse()?;
        for (field, given, expected) in [("apiVersion", &test.api_version, API_VERSION), ("kind", &test.kind, "Test")] {
            if given.as_ref().is_some_and(|given| given != expected) {
                return Err(document.error(&field.into(), format!("must be {expected}")));
            }
        }
        if test.namespace.as_deref().is_some_and(|namespace| !is_dns_label(namespace)) {
            return Err(document.error(&"namespace".into(), "is not the name of a namespace"));
        }
        if test.cases.is_empty() {
            return Err(document.error(&"cases".into(), "is empty"));
        }
        Ok(Self { document, test })
    }

    /// Paths start at the file's own folder.
    pub fn resolve(&self, path: &FilePath) -> PathBuf {
        FilePath::new(&*self.document.file).parent().unwrap_or(FilePath::new("")).join(path)
    }

    pub fn error(&self, case: usize, message: impl fmt::Display) -> FileError {
        let line = self.document.line(&Path::from("cases").index(case));
        FileError::new(&self.document.file, line, format!("case {:?}: {message}", self.test.cases[case].name))
    }

    /// An object that is written into a case.
    pub fn inline(&self, case: usize, field: &'static str, object: &Value) -> Document {
        self.document.part(Path::from("cases").index(case).key(field), object.clone())
    }
}
