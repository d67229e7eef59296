//! The shapes of an import path: `NAME/KEY`, `lib/NAME/KEY`, and inside a library, `KEY`.

use crate::objects::is_dns_name;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct File<'a> {
    pub is_shared: bool,
    pub library: &'a str,
    pub key: &'a str,
}

impl<'a> File<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let mut parts = path.split('/');
        let file = match [parts.next(), parts.next(), parts.next(), parts.next()] {
            [Some(library), Some(key), None, _] => Self { is_shared: false, library, key },
            [Some("lib"), Some(library), Some(key), None] => Self { is_shared: true, library, key },
            _ => return None,
        };
        (is_dns_name(file.library) && !matches!(file.key, "" | "." | "..")).then_some(file)
    }
}

/// The full path that `path` stands for when `importer` writes it.
pub(crate) fn resolve(importer: &str, path: &str) -> String {
    let path = path.strip_prefix("./").unwrap_or(path);
    match (importer.rsplit_once('/'), path.matches('/').count()) {
        (Some((library, _)), 0) => format!("{library}/{path}"),
        (_, 1) if File::parse(importer).is_some_and(|file| file.is_shared) => format!("lib/{path}"),
        _ => path.to_owned(),
    }
}
