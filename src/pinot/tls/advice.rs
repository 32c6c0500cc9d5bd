//! A failure of TLS in words, with what to change.

use rustls::{AlertDescription, CertificateError};

use crate::pinot::clean;

pub fn explain(error: &rustls::Error) -> String {
    use {AlertDescription as Alert, CertificateError as Cert, rustls::Error::*};

    match error {
        InvalidCertificate(Cert::UnknownIssuer | Cert::BadSignature) => "its certificate is signed by an unknown CA: put that CA in ca.crt of tlsSecret (--ca-file)".into(),
        InvalidCertificate(Cert::Expired | Cert::ExpiredContext { .. }) => "its certificate has expired: renew it".into(),
        InvalidCertificate(Cert::NotValidYet | Cert::NotValidYetContext { .. }) => "its certificate is not valid yet: check the clocks".into(),
        InvalidCertificate(cause @ (Cert::NotValidForName | Cert::NotValidForNameContext { .. })) => format!("{}: set serverName (--server-name)", clean(&cause.to_string())),
        AlertReceived(Alert::CertificateRequired) => "it requires a client certificate: put tls.crt and tls.key in tlsSecret (--cert-file, --key-file)".into(),
        AlertReceived(alert @ (Alert::UnknownCA | Alert::BadCertificate | Alert::CertificateExpired | Alert::CertificateRevoked | Alert::CertificateUnknown | Alert::DecryptError)) => {
            format!("it rejected the client certificate ({alert:?}): check tls.crt in tlsSecret (--cert-file)")
        }
        InvalidMessage(_) => "it does not speak TLS: check the port, and whether the scheme should be http".into(),
        other => format!("TLS failed: {}", clean(&other.to_string())),
    }
}
