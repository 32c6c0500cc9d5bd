//! A failure of TLS in words, with what to change.
//!
//! Pinot sends no alerts: its plain port ignores a hello, and its TLS port closes on plain HTTP and
//! on a client that it does not trust. So the cause is often only likely, and is worded so.

use std::time::Duration;

use rustls::{CertificateError as Cert, Error};

use super::{
    Access,
    tls_errors::{ADD_CLIENT_CERTIFICATE, CHECK_CLIENT_CERTIFICATE, explain},
};
use crate::api::{ApiDuration, SourceKind};

/// Adds the field to change, where the failure alone does not tell which.
pub(super) fn explain_handshake(error: &Error, access: &Access) -> String {
    match error {
        Error::InvalidMessage(_) => format!("it does not speak TLS: check {}", address(access)),
        Error::InvalidCertificate(Cert::NotValidForNameContext { presented, .. })
            if !presented.is_empty() =>
        {
            let advice = match access.found_by {
                Some(_) => "set serverName (--server-name) to a name that it has",
                // serverName is the brokers'.
                None => "write a name that it has in the controller's URL",
            };
            format!("{}: {advice}", explain(error))
        }
        _ => explain(error),
    }
}

pub(super) fn ignored_hello(waited: Duration, access: &Access) -> String {
    format!(
        "the TLS handshake timed out after {}, as it does on a plain HTTP port: check {}",
        ApiDuration(waited),
        address(access)
    )
}

pub(super) fn closed_on_hello(access: &Access) -> String {
    format!(
        "in the TLS handshake: if this is a plain HTTP port, check {}",
        address(access)
    )
}

pub(super) fn closed_on_client(shown: bool) -> String {
    match shown {
        true => format!(
            "once it had the client certificate, which it likely does not trust: {CHECK_CLIENT_CERTIFICATE}"
        ),
        false => format!("once it had asked for a client certificate: {ADD_CLIENT_CERTIFICATE}"),
    }
}

pub fn closed_on_plain_http(access: &Access) -> String {
    format!("if this is a TLS port, check {}", address(access))
}

fn address(access: &Access) -> &'static str {
    match access.found_by {
        _ if access.tls.is_pinned() => "spec.sidecar.scheme, and the sidecar's --tls-cert-file",
        Some(SourceKind::Service) => "the scheme and port of spec.brokers.service",
        Some(SourceKind::Pods) => "the scheme and port of spec.brokers.pods",
        Some(SourceKind::Controllers) => {
            "brokerScheme and brokerPort (--broker-scheme, --broker-port)"
        }
        Some(SourceKind::Urls) | None => "the URL's scheme and port",
    }
}
