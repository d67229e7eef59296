//! `format.dns1123Label().validate(name)`, and the other named formats.

use base64::{Engine, engine::general_purpose::STANDARD};
use cel::{
    DeclarationError, Env, add_member_overload, add_overload,
    common::{
        types::{CelOptional, CelString},
        value::CowVal,
    },
};
use k8s_openapi::jiff::{Timestamp, civil::Date};

use super::{
    opaque::{opaque, strings},
    url::Url,
};
use crate::objects::{is_dns_label, is_dns_name, is_label_key, is_label_value};

/// The verdicts are those of Kubernetes. The words are ours, and there is one sentence where it may have several.
#[derive(Clone, Debug)]
struct Format {
    name: &'static str,
    is_valid: fn(&str) -> bool,
    fault: &'static str,
}
opaque!(Format, "kubernetes.NamedFormat");

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

const LABEL: &str = "must be a lowercase RFC 1123 label";
const SUBDOMAIN: &str = "must be a lowercase RFC 1123 subdomain";
const RFC_1035: &str = "must be a DNS-1035 label";

const FORMATS: [Format; 13] = [
    Format { name: "dns1123Label", is_valid: is_dns_label, fault: LABEL },
    Format { name: "dns1123Subdomain", is_valid: is_dns_name, fault: SUBDOMAIN },
    Format { name: "dns1035Label", is_valid: is_rfc_1035_label, fault: RFC_1035 },
    Format { name: "dns1123LabelPrefix", is_valid: |text| is_dns_label(&completed(text)), fault: LABEL },
    Format { name: "dns1123SubdomainPrefix", is_valid: |text| is_dns_name(&completed(text)), fault: SUBDOMAIN },
    Format { name: "dns1035LabelPrefix", is_valid: |text| is_rfc_1035_label(&completed(text)), fault: RFC_1035 },
    Format { name: "qualifiedName", is_valid: is_label_key, fault: "must be a qualified name" },
    Format { name: "labelValue", is_valid: is_label_value, fault: "must be a valid label value" },
    Format { name: "uri", is_valid: |text| Url::of_request(text).is_ok(), fault: "invalid URI" },
    Format { name: "uuid", is_valid: is_uuid, fault: "does not match the UUID format" },
    Format {
        name: "byte",
        is_valid: |text| !text.is_empty() && STANDARD.decode(text).is_ok(),
        fault: "invalid base64",
    },
    Format { name: "date", is_valid: is_date, fault: "invalid date" },
    Format { name: "datetime", is_valid: is_date_and_time, fault: "invalid datetime" },
];

pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    for format in FORMATS {
        let name = format!("format.{}", format.name);
        env.add_overload_with(&name, &name, Vec::new(), move |_| Ok(CowVal::owned(format.clone())))?;
    }
    add_overload!(env, fn named: (CelString) -> CelOptional, name = "format.named")?;
    add_member_overload!(env, fn validate: (Format, CelString) -> CelOptional)
}

fn named(name: &CelString<'_>) -> CelOptional<'static> {
    let format = FORMATS.into_iter().find(|format| format.name == name.inner());
    format.map_or_else(CelOptional::none, |format| CelOptional::of(Box::new(format)))
}

fn validate(format: &Format, text: &CelString<'_>) -> CelOptional<'static> {
    if (format.is_valid)(text.inner()) {
        CelOptional::none()
    } else {
        CelOptional::of(Box::new(strings([format.fault])))
    }
}

/// A prefix may end in a hyphen. Kubernetes then puts a letter in the place of its last two characters.
fn completed(prefix: &str) -> String {
    match prefix.strip_suffix('-').and_then(|rest| rest.get(..rest.len().checked_sub(1)?)) {
        Some(start) => format!("{start}a"),
        None => prefix.to_owned(),
    }
}

fn is_rfc_1035_label(text: &str) -> bool {
    is_dns_label(text) && text.starts_with(|first: char| first.is_ascii_lowercase())
}

/// Each hyphen may be left out.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, length| {
        let rest = if length == 8 { rest } else { rest.strip_prefix('-').unwrap_or(rest) };
        let (group, rest) = rest.split_at_checked(length)?;
        group.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

fn is_date(text: &str) -> bool {
    text.len() == "2006-01-02".len() && text.parse::<Date>().is_ok()
}

fn is_date_and_time(text: &str) -> bool {
    let is_rfc_3339 = |(date, time): (&str, &str)| is_date(date) && time.matches(':').count() >= 2;
    text.split_once(['T', 't']).is_some_and(is_rfc_3339) && text.parse::<Timestamp>().is_ok()
}
