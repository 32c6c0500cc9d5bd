//! What an error of TLS says by itself, in words.

use rustls::{AlertDescription as Alert, CertificateError as Cert, Error};

use super::clean;
use crate::api::clip;

/// Leaves room in a status for the advice.
const MAX_NAMES: usize = 100;
pub(super) const ADD_CLIENT_CERTIFICATE: &str =
    "put tls.crt and tls.key in tlsSecret (--cert-file, --key-file)";
pub(super) const CHECK_CLIENT_CERTIFICATE: &str = "check tls.crt in tlsSecret (--cert-file)";

/// What a failure says by itself.
pub fn explain(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(flaw) => format!("its certificate {}", explain_certificate(flaw)),
        Error::AlertReceived(Alert::CertificateRequired) => {
            format!("it requires a client certificate: {ADD_CLIENT_CERTIFICATE}")
        }
        Error::AlertReceived(
            alert @ (Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::DecryptError),
        ) => format!("it rejected the client certificate ({alert:?}): {CHECK_CLIENT_CERTIFICATE}"),
        Error::PeerIncompatible(_) | Error::AlertReceived(Alert::ProtocolVersion) => {
            "it offers no TLS that is still safe: turn on TLS 1.2 with ECDHE and AES-GCM, or TLS 1.3".into()
        }
        other => format!("TLS failed: {}", clean(&other.to_string())),
    }
}

fn explain_certificate(flaw: &Cert) -> String {
    use webpki::Error as Pki;

    let words = match flaw {
        Cert::UnknownIssuer => {
            "is signed by an unknown CA: put that CA, and any intermediate that it does not send, in ca.crt of tlsSecret (--ca-file)"
        }
        Cert::BadSignature => {
            "fails its signature check: ca.crt of tlsSecret (--ca-file) may hold another CA of the same name, or an RSA key has under 2048 bits"
        }
        Cert::ApplicationVerificationFailure => {
            "is not the sidecar.crt of spec.sidecar.tokenSecret: a changed Secret takes a minute or two to reach the pod"
        }
        Cert::Expired | Cert::ExpiredContext { .. } => "has expired: renew it",
        Cert::NotValidYet | Cert::NotValidYetContext { .. } => "is not valid yet: check the clocks",
        Cert::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "has no subjectAltName, and a common name is not enough: make it again with one (openssl: -addext subjectAltName=DNS:HOST; keytool: -ext san=dns:HOST)"
        }
        Cert::NotValidForNameContext {
            expected,
            presented,
        } => {
            let names: Vec<_> = presented.iter().map(|name| bare(name)).collect();
            return format!(
                "is for {}, not {}",
                clip(&clean(&names.join(", ")), MAX_NAMES),
                expected.to_str()
            );
        }
        Cert::InvalidPurpose | Cert::InvalidPurposeContext { .. } => {
            "is not for servers: make it again with extendedKeyUsage=serverAuth"
        }
        Cert::UnsupportedSignatureAlgorithmContext { .. }
        | Cert::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed in a way that is not accepted, such as SHA-1: make it again with SHA-256, and an RSA, P-256 or P-384 key"
        }
        Cert::Other(other) => match other.0.downcast_ref() {
            Some(Pki::CaUsedAsEndEntity) => {
                "is a CA's, as a bare `openssl req -x509` makes, and cannot also be a server's: make it again with -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:HOST"
            }
            Some(Pki::UnsupportedCertVersion) => {
                "is X.509 version 1, which cannot name a host: sign it again with `openssl x509 -req -extfile FILE`, where FILE has subjectAltName=DNS:HOST"
            }
            Some(Pki::EndEntityUsedAsCa) => {
                "is signed by one that is not a CA's: make the signer's again with basicConstraints=critical,CA:TRUE"
            }
            _ => return format!("is not valid: {}", clean(&other.to_string())),
        },
        other => return format!("is not valid: {}", clean(&other.to_string())),
    };
    words.into()
}

/// rustls gives a name as `DnsName("pinot")` or `IpAddress(10.0.0.1)`.
fn bare(name: &str) -> &str {
    name.split_once('(')
        .map_or(name, |(_, rest)| rest.trim_matches(['"', ')']))
}
