//! `url('https://example.com/')`, read as Go reads it. A browser's rules would change its case and drop its port.

use std::collections::HashMap;

use cel::{
    DeclarationError, Env, ExecutionError, add_member_overload, add_overload,
    common::{
        types::{CelBool, CelMap, CelMapKey, CelString},
        value::Val,
    },
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::opaque::{opaque, strings};
use crate::{
    expression::failure::{Failure, error},
    json::clip,
};

/// The meter does not look into a URL, so each must be small.
const MAX_LENGTH: usize = 8192;
/// What Go escapes in a path that it writes anew.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');
/// Beside letters and digits, what each part may hold as it is.
const IN_PATH: &str = "-_.~$&+,/:;=@!'()*[]%";
const IN_HOST: &str = "-_.~!$&'()*+,;=:[]<>\"%";
const IN_USER: &str = "-._:~!$&'()*+,;=%@";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Url {
    scheme: String,
    user: String,
    host: String,
    path: String,
    query: String,
    fragment: String,
}
opaque!(Url, "kubernetes.URL");

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn url: (CelString) -> Result<Url>)?;
    add_overload!(env, fn is_url: (CelString) -> CelBool, name = "isURL")?;
    add_member_overload!(env, fn get_scheme: (Url) -> CelString)?;
    add_member_overload!(env, fn get_host: (Url) -> CelString)?;
    add_member_overload!(env, fn get_hostname: (Url) -> CelString)?;
    add_member_overload!(env, fn get_port: (Url) -> CelString)?;
    add_member_overload!(env, fn get_escaped_path: (Url) -> CelString)?;
    add_member_overload!(env, fn get_query: (Url) -> CelMap)
}

impl Url {
    /// An absolute URL or an absolute path, as in an HTTP request. A `#` means nothing there.
    pub fn of_request(text: &str) -> Result<Self, String> {
        Self::parse(text, true).map_err(|fault| format!("parse {:?}: {fault}", clip(text, 200)))
    }

    /// In a request, `//a/b` is a path. Elsewhere it has the host `a`.
    fn parse(text: &str, is_request: bool) -> Result<Self, String> {
        let is_scheme =
            |word: &str| word.starts_with(|first: char| first.is_ascii_alphabetic()) && has_only(word, "+-.");
        let (scheme, rest) = text.split_once(':').filter(|(word, _)| is_scheme(word)).unwrap_or(("", text));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut url = Self { scheme: scheme.to_lowercase(), query: query.into(), ..Self::default() };
        match rest.strip_prefix("//").filter(|rest| !scheme.is_empty() || !(is_request || rest.starts_with('/'))) {
            _ if text.contains(|letter: char| letter.is_ascii_control()) => {
                return Err("net/url: invalid control character in URL".into());
            }
            _ if text.is_empty() => return Err("empty url".into()),
            _ if text.starts_with(':') => return Err("missing protocol scheme".into()),
            Some(rest) => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                url.set_authority(authority)?;
                url.path = path.into();
            }
            None if rest.starts_with('/') || text == "*" => url.path = rest.into(),
            None if scheme.is_empty() => return Err("invalid URI for request".into()),
            // Such as `mailto:a@example.com`, which has no path.
            None => {}
        }
        check_escapes(&url.path).map(|()| url)
    }

    fn set_authority(&mut self, authority: &str) -> Result<(), String> {
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let after_address = match host.strip_prefix('[') {
            Some(rest) => rest.rsplit_once(']').ok_or("missing ']' in host")?.1,
            None => host.rfind(':').map_or("", |colon| &host[colon..]),
        };
        if !after_address.is_empty() && !after_address.strip_prefix(':').is_some_and(is_port) {
            return Err(format!("invalid port {:?} after host", clip(after_address, 200)));
        }
        if let Some(letter) = host.matches(|letter: char| letter.is_ascii()).find(|letter| !has_only(letter, IN_HOST)) {
            return Err(format!("invalid character {letter:?} in host name"));
        }
        if !has_only(user, IN_USER) {
            return Err("net/url: invalid userinfo".into());
        }
        check_escapes(authority)?;
        (self.user, self.host) = (user.into(), percent_decode_str(host).decode_utf8_lossy().into());
        Ok(())
    }

    fn hostname_and_port(&self) -> (&str, &str) {
        let (name, port) = self.host.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((&self.host, ""));
        (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), port)
    }
}

fn has_only(text: &str, marks: &str) -> bool {
    text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn check_escapes(text: &str) -> Result<(), String> {
    let mut escapes = text.match_indices('%').map(|(start, _)| clip(&text[start..], 3));
    match escapes.find(|escape| escape.bytes().filter(u8::is_ascii_hexdigit).count() < 2) {
        Some(escape) => Err(format!("invalid URL escape {escape:?}")),
        None => Ok(()),
    }
}

fn url(text: &CelString<'_>) -> Result<Url, ExecutionError> {
    if text.inner().len() > MAX_LENGTH {
        return Err(Failure::Unknown(format!("a URL is longer than {MAX_LENGTH} bytes")).into());
    }
    let (address, fragment) = text.inner().split_once('#').unwrap_or((text.inner(), ""));
    let url = Url::of_request(text.inner()).and_then(|_| Url::parse(address, false));
    let url = url.map_err(|fault| error(format!("URL parse error during conversion from string: {fault}")))?;
    Ok(Url { fragment: fragment.into(), ..url })
}

fn is_url(text: &CelString<'_>) -> CelBool {
    Url::parse(text.inner(), true).is_ok().into()
}

fn get_scheme(url: &Url) -> CelString<'static> {
    url.scheme.clone().into()
}

fn get_host(url: &Url) -> CelString<'static> {
    url.host.clone().into()
}

fn get_hostname(url: &Url) -> CelString<'static> {
    url.hostname_and_port().0.to_owned().into()
}

fn get_port(url: &Url) -> CelString<'static> {
    url.hostname_and_port().1.to_owned().into()
}

fn get_escaped_path(url: &Url) -> CelString<'static> {
    if has_only(&url.path, IN_PATH) {
        return url.path.clone().into();
    }
    percent_encode(&percent_decode_str(&url.path).collect::<Vec<_>>(), ESCAPED).to_string().into()
}

fn get_query(url: &Url) -> CelMap<'static> {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let mut values = HashMap::<_, Vec<_>>::new();
    for pair in
        url.query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';') && check_escapes(pair).is_ok())
    {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        values.entry(decode(key)).or_default().push(decode(value));
    }
    let entry = |(key, values): (String, Vec<String>)| -> (_, Box<dyn Val>) {
        (CelMapKey::from(key), Box::new(strings(values)))
    };
    values.into_iter().map(entry).collect::<HashMap<_, _>>().into()
}
