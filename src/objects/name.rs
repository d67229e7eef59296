//! What Kubernetes allows in a name.

/// Whether `name` is an RFC 1123 label, as the names of containers and namespaces must be.
pub(crate) fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_dns_name(name)
}

/// Whether `name` is an RFC 1123 subdomain, as the names of most objects must be.
pub(crate) fn is_dns_name(name: &str) -> bool {
    let is_part = |part: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !part.is_empty() && part.bytes().all(is_allowed) && !part.starts_with('-') && !part.ends_with('-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

pub(crate) fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_name) && !name.is_empty() && is_label_value(name)
}

pub(crate) fn is_label_value(value: &str) -> bool {
    value.is_empty() || is_dns_label(&value.to_ascii_lowercase().replace(['_', '.'], "-"))
}

/// Whether a name that came from a user can go into a URL as it is.
pub(crate) fn is_path_segment(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:@".contains(&byte);
    name.len() <= 253 && name.bytes().all(is_plain) && name != "." && name != ".."
}
