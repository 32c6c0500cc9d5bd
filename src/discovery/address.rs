//! From a host that was found to a broker's URL.

use std::net::Ipv6Addr;

use url::Url;

use crate::api::Scheme;

/// `None` unless `host` is only a host: it comes from outside, and must not bring a path with it.
pub(super) fn base_url(scheme: Scheme, host: &str, port: u16) -> Option<Url> {
    let host = match host.parse::<Ipv6Addr>() {
        Ok(address) => url::Host::Ipv6(address),
        Err(_) => url::Host::parse(host).ok()?,
    };
    Url::parse(&format!("{}://{host}:{port}", scheme.as_str()))
        .ok()
        .filter(|_| port != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_stays_a_host() {
        assert_eq!(
            base_url(Scheme::Http, "::1", 8099).unwrap().as_str(),
            "http://[::1]:8099/"
        );
        for host in ["", "a/b", "user@b", "a:1", "a?b", "a#b", "a b"] {
            assert_eq!(base_url(Scheme::Http, host, 8099), None, "{host}");
        }
    }
}
