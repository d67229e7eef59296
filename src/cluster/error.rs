//! What the Kubernetes client's errors mean, and how they are told.

use std::error::Error;

use kube::{client::AuthError, config::KubeconfigError};
use rustls::pki_types::pem;

/// `None` for an object that does not exist, and for a kind that does not.
pub(crate) fn found<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if code(&error) == Some(404) => Ok(None),
        result => result.map(Some),
    }
}

/// The HTTP code, if the API server answered at all.
pub(crate) fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// The API server's own words where there are any, and otherwise the whole chain of causes. It quotes no credential.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    if let Some(text) = causes.clone().find_map(without_credentials) {
        return text;
    }
    let mut text = String::new();
    for cause in causes {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            return format!("{} ({})", status.message, status.reason);
        }
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    text
}

/// Our own words, for the errors that quote a kubeconfig, a key, or what a credential plugin was given or printed.
fn without_credentials(error: &(dyn Error + 'static)) -> Option<String> {
    if let Some(KubeconfigError::Parse(fault)) = error.downcast_ref() {
        let line = fault.location().map(|at| format!(", at line {}", at.line())).unwrap_or_default();
        return Some(format!("it is not a valid kubeconfig{line}"));
    }
    if error.is::<pem::Error>() {
        return Some("a certificate or a key is not valid PEM".into());
    }
    match error.downcast_ref()? {
        AuthError::AuthExecParse(_) => Some("the credential plugin did not print an ExecCredential".into()),
        AuthError::AuthExecRun { out, .. } => {
            let said = String::from_utf8_lossy(&out.stderr);
            Some(format!("the credential plugin failed with {}: {}", out.status, said.trim()))
        }
        _ => None,
    }
}
