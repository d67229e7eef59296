//! Image references, normalised as container runtimes do it, and patterns over them.
//!
//! oci-spec's parser is not used: it fills in `latest` and refuses IPv6 hosts.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

const HUB: &str = "docker.io";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("is not a valid image reference: {0}")]
pub(crate) struct ImageError(&'static str);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reference<'a> {
    /// Host and path: `nginx` is `docker.io/library/nginx`.
    pub name: String,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Result<Self, ImageError> {
        let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, None),
        };
        let (host, path) = name.split_once('/').filter(|(first, _)| names_host(first)).unwrap_or((HUB, name));
        let host = normal_host(host)?;
        let library = if host == HUB && !path.contains('/') { "/library/" } else { "/" };
        let name = [host.as_str(), library, path].concat();
        check_path(&name[host.len() + 1..])?;
        if !tag.is_none_or(is_tag) {
            return Err(ImageError("the tag must be 1 to 128 letters, digits, '_', '.' or '-'"));
        }
        if !digest.is_none_or(is_digest) {
            return Err(ImageError("the digest must be sha256: and 64 lower-case hex digits"));
        }
        Ok(Self { name, tag, digest })
    }
}

/// A registry, a path in one, or one exact image. It matches on whole path segments.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Pattern {
    /// It starts with a dot if it was written with `*.`, for any host below that domain.
    name: String,
    /// Written with a closing slash: only what is below `name`.
    below_only: bool,
    tag: Option<String>,
    digest: Option<String>,
}

impl Pattern {
    pub fn matches(&self, image: &Reference<'_>) -> bool {
        let official = image
            .name
            .strip_prefix("docker.io/library/")
            .filter(|name| self.name.strip_prefix("docker.io/") == Some(name));
        let Some(rest) = self.comparable(&image.name).strip_prefix(&self.name).or(official.map(|_| "")) else {
            return false;
        };
        match (&self.digest, &self.tag) {
            (Some(digest), _) => rest.is_empty() && image.digest == Some(digest),
            // A digest overrides the tag beside it, so `allowed-tag@any-digest` is not that tag.
            (None, Some(tag)) => rest.is_empty() && image.digest.is_none() && image.tag.unwrap_or("latest") == tag,
            (None, None) => rest.starts_with('/') || (rest.is_empty() && !self.below_only),
        }
    }

    /// An image's name, less the part of its host that a `*` stands for.
    fn comparable<'a>(&self, name: &'a str) -> &'a str {
        let [host, domain] = [name, &self.name].map(|name| name.split('/').next().unwrap_or_default());
        let subdomain = host.strip_suffix(domain).filter(|_| domain.starts_with('.'));
        &name[subdomain.map_or(0, str::len)..]
    }
}

impl FromStr for Pattern {
    type Err = ImageError;

    fn from_str(text: &str) -> Result<Self, ImageError> {
        if let Some(domain) = text.strip_prefix("*.") {
            let mut pattern: Self = format!("a.{domain}").parse()?;
            pattern.name.remove(0);
            return Ok(pattern);
        }
        let prefix = text.strip_suffix("/*").or_else(|| text.strip_suffix('/'));
        let (first, path) =
            prefix.unwrap_or(text).split_once('/').map_or((prefix.unwrap_or(text), None), |(a, b)| (a, Some(b)));
        // With no slash at all, `busybox:1.36` is an image and `registry.example:5000` a registry.
        let bare_host = first.split(':').next().is_some_and(|host| host.contains(['.', '[']) || host == "localhost");
        let name = match (path, prefix) {
            (None, _) if bare_host || (prefix.is_some() && names_host(first)) => normal_host(first)?,
            (Some(path), Some(_)) if names_host(first) => check_path(path).and(normal_host(first))? + "/" + path,
            (_, Some(path)) => check_path(path).map(|()| format!("{HUB}/{path}"))?,
            (_, None) => {
                let Reference { name, tag, digest } = Reference::parse(text)?;
                // `docker.io/bitnami` is a publisher, as it would be on any other registry.
                let is_publisher = names_host(first) && path.is_some_and(|path| !path.contains(['/', ':', '@']));
                let name = if is_publisher { name.replacen("docker.io/library/", "docker.io/", 1) } else { name };
                return Ok(Self { name, below_only: false, tag: tag.map(Into::into), digest: digest.map(Into::into) });
            }
        };
        Ok(Self { name, below_only: true, tag: None, digest: None })
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map_err(|error| format!("{text:?} {error}"))
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.name.starts_with('.') { "*" } else { "" })?;
        match (&self.digest, &self.tag) {
            (Some(digest), _) => write!(f, "{}@{digest}", self.name),
            (None, Some(tag)) => write!(f, "{}:{tag}", self.name),
            (None, None) => write!(f, "{}{}", self.name, if self.below_only { "/" } else { "" }),
        }
    }
}

fn names_host(first: &str) -> bool {
    first == "localhost" || first.bytes().any(|byte| matches!(byte, b'.' | b':') || byte.is_ascii_uppercase())
}

fn normal_host(host: &str) -> Result<String, ImageError> {
    let (name, port) = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((host, "0"));
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let is_name = match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => name.len() <= 253 && name.split('.').all(is_label),
    };
    if !is_name || port.is_empty() || !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(ImageError("the registry must be a host name or address, with an optional port"));
    }
    // A bare word is a host only by its capitals, and without them would be a publisher on Docker Hub.
    let host = if host.contains(['.', ':']) { host.to_ascii_lowercase() } else { host.to_owned() };
    Ok(if host == "index.docker.io" { HUB.to_owned() } else { host })
}

fn check_path(path: &str) -> Result<(), ImageError> {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    let is_segment = |segment: &str| {
        segment.starts_with(is_word) && segment.ends_with(is_word) && segment.split(is_word).all(is_separator)
    };
    if path.len() > 255 || !path.split('/').all(is_segment) {
        return Err(ImageError(
            "the path must be up to 255 lower-case letters and digits, joined by '/', '.', '_' or '-'",
        ));
    }
    Ok(())
}

fn is_tag(tag: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-');
    (1..=128).contains(&tag.len()) && tag.bytes().all(is_allowed) && !tag.starts_with(['.', '-'])
}

fn is_digest(digest: &str) -> bool {
    digest.split_once(':').is_some_and(|(algorithm, hex)| {
        matches!((algorithm, hex.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128))
            && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_normalised() {
        for (text, name, tag) in [
            ("nginx", "docker.io/library/nginx", None),
            ("index.docker.io/nginx:1", "docker.io/library/nginx", Some("1")),
            ("team/app", "docker.io/team/app", None),
            ("Registry.Example:5000/a/b:v1", "registry.example:5000/a/b", Some("v1")),
            ("localhost/a", "localhost/a", None),
            ("rIio/0", "rIio/0", None),
            ("[::1]:5000/a", "[::1]:5000/a", None),
            ("registry.example:5000", "docker.io/library/registry.example", Some("5000")),
        ] {
            assert_eq!(Reference::parse(text), Ok(Reference { name: name.into(), tag, digest: None }), "{text}");
        }
        for text in
            ["", " a", "a/../b", "a.io//b", "a.io/B", "a:", "a@sha256:00", "https://a.io/b", "a.io@evil.io/b", "é"]
        {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_limit_on_a_path_counts_what_docker_hub_puts_before_it() {
        assert_eq!([247, 248].map(|length| Reference::parse(&"a".repeat(length)).is_ok()), [true, false]);
    }

    #[test]
    fn patterns_match_whole_segments() {
        let pinned = format!("r.io/a:1@sha256:{}", "0".repeat(64));
        for (pattern, image, expected) in [
            ("r.io/agents/", "r.io/agents/a:1", true),
            ("r.io/agents/", "r.io/agents", false),
            ("r.io/agents", "r.io/agents:1", true),
            ("r.io/agents", "r.io/agents-evil/a", false),
            ("r.io", "r.io/a", true),
            ("r.io", "r.io.evil.io/a", false),
            ("r.io", "r.io:5000/a", false),
            ("r.io", "evil.io/r.io/a", false),
            ("r.io:5000", "r.io:5000/a", true),
            ("r.io/*", "r.io/a", true),
            ("*.r.io", "eu.r.io/a", true),
            ("*.r.io/agents/", "1.eu.r.io/agents/a", true),
            ("*.r.io/agents/a:1", "eu.r.io/agents/a:1", true),
            ("*.r.io/agents/", "eu.r.io/others/a", false),
            ("*.r.io", "r.io/a", false),
            ("*.r.io", "evilr.io/a", false),
            ("*.r.io", "eu.r.io.evil.io/a", false),
            ("*.r.io", "evil.io/eu.r.io/a", false),
            ("*.r.io", "eu.r.io:5000/a", false),
            ("*.r.io:5000", "eu.r.io:5000/a", true),
            ("docker.io/library/", "nginx", true),
            ("docker.io/library", "nginx", true),
            ("team/", "docker.io/team/a", true),
            ("docker.io/team", "team/a", true),
            ("docker.io/nginx", "nginx:1", true),
            ("nginx", "nginx/other", false),
            ("nginx", "docker.io/library/nginx:1", true),
            ("busybox:1.36", "busybox:1.36", true),
            ("busybox:1.36", "busybox:1.37", false),
            ("r.io/a:1", &pinned, false),
            (&pinned, &pinned, true),
        ] {
            let matches = pattern.parse::<Pattern>().unwrap().matches(&Reference::parse(image).unwrap());
            assert_eq!(matches, expected, "{pattern} against {image}");
        }
    }
}
