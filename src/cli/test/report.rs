//! The results of `test`, as text or as JUnit XML.

use std::sync::Arc;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::expect::Mismatch;
use crate::{
    cli::output::{Colour, paint, safe},
    manifest::FileError,
};

/// XML has no way to write these.
const NOT_XML: [char; 2] = ['\u{fffe}', '\u{ffff}'];

pub(super) struct CaseResult {
    pub file: Arc<str>,
    pub name: String,
    pub status: Status,
}

pub(super) enum Status {
    Passed,
    Failed(Vec<Mismatch>),
    Unusable(String),
}

impl CaseResult {
    pub fn of_unusable_file(error: FileError) -> Self {
        Self { status: Status::Unusable(error.to_string()), file: error.file, name: "the whole file".into() }
    }
}

pub(super) fn text(results: &[CaseResult]) -> String {
    let mut text = String::new();
    let [mut passed, mut failed, mut unusable] = [0; 3];
    for CaseResult { file, name, status } in results {
        let (count, word, details) = match status {
            Status::Passed => (&mut passed, paint(Colour::Green, "ok"), String::new()),
            Status::Failed(mismatches) => (&mut failed, paint(Colour::Red, "FAILED"), details(mismatches)),
            Status::Unusable(_) => (&mut unusable, paint(Colour::Red, "unusable"), String::new()),
        };
        *count += 1;
        text += &format!("{}: {}: {word}\n{details}", safe(file), safe(name));
    }
    text + &format!("{passed} passed, {failed} failed, {unusable} unusable\n")
}

fn details(mismatches: &[Mismatch]) -> String {
    let lines = |Mismatch { subject, field, expected, got }: &Mismatch| {
        format!("  {}, {field}\n    expected: {}\n    got:      {}\n", safe(subject), safe(expected), safe(got))
    };
    mismatches.iter().map(lines).collect()
}

pub(super) fn junit(results: &[CaseResult]) -> Result<String> {
    let mut report = Report::new("poolgate");
    for of_file in results.chunk_by(|a, b| a.file == b.file) {
        let mut suite = TestSuite::new(xml(&of_file[0].file));
        for CaseResult { file, name, status } in of_file {
            let mut case = TestCase::new(xml(name), junit_status(status));
            case.set_classname(xml(file));
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}

fn junit_status(status: &Status) -> TestCaseStatus {
    let (kind, message, description) = match status {
        Status::Passed => return TestCaseStatus::success(),
        Status::Failed(mismatches) => {
            let Mismatch { field, expected, got, .. } = &mismatches[0];
            (NonSuccessKind::Failure, format!("{field}: expected {expected}, got {got}"), details(mismatches))
        }
        Status::Unusable(why) => (NonSuccessKind::Error, why.clone(), safe(why)),
    };
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(xml(&message)).set_description(description.replace(NOT_XML, "?"));
    status
}

fn xml(text: &str) -> String {
    safe(text).replace(NOT_XML, "?")
}
