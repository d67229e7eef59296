//! Which proxy leads to a cluster, by kubectl's rules.

use std::{env, net::IpAddr};

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use kube::Config;

/// Whether `HTTPS_PROXY` does not apply to this server. A kubeconfig's `proxy-url` always does.
pub(super) fn is_bypassed(server: &Uri) -> bool {
    let no_proxy =
        ["NO_PROXY", "no_proxy"].into_iter().filter_map(|name| env::var(name).ok()).find(|list| !list.is_empty());
    is_listed(server, &no_proxy.unwrap_or_default())
}

fn is_listed(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let hosts = no_proxy.split(',').map(str::trim).map(|item| item.strip_suffix(&port).unwrap_or(item));
    let hosts: Vec<_> =
        hosts.map(|item| item.strip_prefix("*.").unwrap_or(item)).filter(|item| !item.is_empty()).collect();
    host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || hosts.contains(&"*")
        || Matcher::builder().https("any").no(hosts.join(",")).build().intercept(server).is_none()
}

/// Its address and its credentials.
pub(super) fn of(config: &Config) -> Result<Option<Intercept>, &'static str> {
    let Some(url) = &config.proxy_url else { return Ok(None) };
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    let is_supported =
        |proxy: &Intercept| matches!(proxy.uri().scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    proxy.filter(is_supported).map(Some).ok_or("a proxy must be http://, https:// or socks5://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (server, no_proxy, expected) in [
            ("https://api.example.com:6443", "", false),
            ("https://api.example.com:6443", ",other.com, example.com,", true),
            ("https://api.example.com:6443", ".example.com", true),
            ("https://api.example.com:6443", "*.example.com", true),
            ("https://api.example.com:6443", "ample.com", false),
            ("https://api.example.com:6443", "api.example.com:6443", true),
            ("https://api.example.com:6443", "api.example.com:443", false),
            ("https://10.2.0.1", "10.0.0.0/8", true),
            ("https://10.2.0.1", "10.2.0.2", false),
            ("https://10.2.0.1", "*", true),
            ("https://localhost:6443", "", true),
            ("https://[::1]:6443", "", true),
        ] {
            assert_eq!(is_listed(&server.parse().unwrap(), no_proxy), expected, "{server} with {no_proxy:?}");
        }
    }
}
