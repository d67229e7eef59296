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

/// Whether a name that came from a user can go into a URL as it is.
pub(crate) fn is_path_segment(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:@".contains(&byte);
    name.len() <= 253 && name.bytes().all(is_plain) && name != "." && name != ".."
}
