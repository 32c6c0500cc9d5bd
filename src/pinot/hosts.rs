//! Which addresses may be dialled.

use std::{
    net::{IpAddr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;

/// EC2 serves instance metadata here, outside the link-local range.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// One item of `--allowed-hosts`.
#[derive(Debug, Clone)]
pub enum HostPattern {
    Name(String),
    /// With its leading dot.
    Suffix(String),
    Network(IpNet),
}

#[derive(Debug, thiserror::Error)]
#[error("write a name, a suffix such as *.pinot.svc, an address or a CIDR")]
pub struct BadPattern;

impl FromStr for HostPattern {
    type Err = BadPattern;

    fn from_str(text: &str) -> Result<Self, BadPattern> {
        let text = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let is_name = |name: &str| {
            !name.is_empty()
                && name
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        };
        if let Ok(network) = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        {
            return Ok(Self::Network(network));
        }
        match text.strip_prefix("*.") {
            Some(suffix) if is_name(suffix) => Ok(Self::Suffix(format!(".{suffix}"))),
            None if is_name(&text) => Ok(Self::Name(text)),
            _ => Err(BadPattern),
        }
    }
}

/// With no patterns, every host that is not link-local.
#[derive(Debug, Clone, Default)]
pub struct AllowedHosts(pub Vec<HostPattern>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Forbidden {
    #[error("{0} is a link-local, metadata or unspecified address, which is never dialled")]
    LinkLocal(String),
    #[error("{0} is not allowed by the operator's --allowed-hosts: ask its administrator")]
    NotAllowed(String),
}

impl AllowedHosts {
    /// Judges `host` by the address that is about to be dialled for it, so DNS cannot change its
    /// answer in between.
    pub fn check(&self, host: &str, address: IpAddr) -> Result<(), Forbidden> {
        let address = address.to_canonical();
        let link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local() || address == EC2_METADATA,
        };
        if link_local || address.is_unspecified() {
            return Err(Forbidden::LinkLocal(host.into()));
        }
        let name = host.trim_end_matches('.');
        let matches = |pattern: &HostPattern| match pattern {
            HostPattern::Name(allowed) => name == allowed,
            HostPattern::Suffix(suffix) => name.ends_with(suffix),
            HostPattern::Network(network) => network.contains(&address),
        };
        if self.0.is_empty() || self.0.iter().any(matches) {
            Ok(())
        } else {
            Err(Forbidden::NotAllowed(host.into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(patterns: &[&str], host: &str, address: &str) -> Result<(), Forbidden> {
        AllowedHosts(
            patterns
                .iter()
                .map(|pattern| pattern.parse().unwrap())
                .collect(),
        )
        .check(host, address.parse().unwrap())
    }

    #[test]
    fn a_link_local_address_is_refused_whatever_its_name_and_the_patterns() {
        for address in [
            "169.254.169.254",
            "::ffff:169.254.0.1",
            "fe80::1",
            "fd00:ec2::254",
            "0.0.0.0",
            "::",
        ] {
            for patterns in [&[][..], &["broker", "0.0.0.0/0", "::/0"]] {
                assert_eq!(
                    check(patterns, "broker", address),
                    Err(Forbidden::LinkLocal("broker".into())),
                    "{address}"
                );
            }
        }
    }

    #[test]
    fn a_host_is_allowed_by_its_name_a_suffix_or_its_address() {
        let patterns = ["Broker.example", "*.pinot.svc", "10.1.0.0/16", "10.9.9.9"];
        for (host, address, allowed) in [
            ("broker.example.", "10.2.0.1", true),
            ("b-0.pinot.svc", "10.2.0.1", true),
            ("other", "10.1.2.3", true),
            ("other", "::ffff:10.9.9.9", true),
            ("pinot.svc", "10.2.0.1", false),
            ("notpinot.svc", "10.2.0.1", false),
            ("b.pinot.svc.example", "10.2.0.1", false),
        ] {
            assert_eq!(
                check(&patterns, host, address).is_ok(),
                allowed,
                "{host} at {address}"
            );
        }
    }

    #[test]
    fn a_pattern_that_could_never_match_is_refused() {
        for text in [
            "",
            "*",
            "a*.b",
            "http://broker",
            "broker:8099",
            "10.0.0.0/33",
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
