//! `poolgate test`: cases with the verdicts that a policy's author expects.

mod case;
mod expect;
mod file;
mod report;

use std::path::PathBuf;

use anyhow::{Result, bail};

use self::{
    file::TestFile,
    report::{CaseResult, Status},
};
use super::{
    exit::{complain, exit_code},
    flags, output,
};
use crate::{
    framework::Registry,
    manifest,
    manifest::{Document, Entry, FileError},
};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  poolgate test policies/")]
pub(super) struct Args {
    /// Test files, or folders to look for them in
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// poolgate's own namespace, home of the lib/ libraries
    #[arg(long, value_name = "NS", default_value = flags::HOME, env = "POOLGATE_NAMESPACE", value_parser = flags::namespace)]
    poolgate_namespace: String,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Junit,
}

impl Args {
    pub async fn run(self, registry: &Registry) -> Result<u8> {
        let mut results = Vec::new();
        for path in &self.paths {
            let documents = test_documents(path);
            if documents.is_empty() {
                bail!("{}: there is no Test in it", path.display());
            }
            for document in documents {
                match document.and_then(TestFile::read) {
                    Ok(file) => self.run_file(&file, registry, &mut results).await,
                    Err(error) => results.push(CaseResult::of_unusable_file(error)),
                }
            }
        }

        let mut is_unusable = false;
        for result in &results {
            if let Status::Unusable(why) = &result.status {
                complain(why);
                is_unusable = true;
            }
        }
        output::emit(&match self.output {
            Format::Text => report::text(&results),
            Format::Junit => report::junit(&results)?,
        })?;
        Ok(exit_code(is_unusable, results.iter().any(|result| matches!(result.status, Status::Failed(_)))))
    }

    async fn run_file(&self, file: &TestFile, registry: &Registry, results: &mut Vec<CaseResult>) {
        for index in 0..file.test.cases.len() {
            let status = match case::run(file, index, registry, &self.poolgate_namespace).await {
                Ok(mismatches) if mismatches.is_empty() => Status::Passed,
                Ok(mismatches) => Status::Failed(mismatches),
                Err(error) => Status::Unusable(file.error(index, format!("{error:#}")).to_string()),
            };
            results.push(CaseResult {
                file: file.document.file.clone(),
                name: file.test.cases[index].name.clone(),
                status,
            });
        }
    }
}

/// A file that cannot be read may have been a Test, so it is not passed over.
fn test_documents(path: &PathBuf) -> Vec<Result<Document, FileError>> {
    let mut documents = Vec::new();
    for entry in manifest::search_entries(std::slice::from_ref(path)) {
        match entry {
            Entry::Object(document) | Entry::Other(document) if file::is_test(&document.value) => {
                documents.push(Ok(document));
            }
            Entry::Unusable(error) => documents.push(Err(error)),
            _ => {}
        }
    }
    documents
}
