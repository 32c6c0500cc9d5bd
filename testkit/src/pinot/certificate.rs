//! Certificates, made anew for each test.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion};
use tokio_rustls::TlsAcceptor;

/// A private certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, good for a server or a client.
#[derive(Clone)]
pub struct Certificate {
    /// The certificate, as in a Secret's `tls.crt`.
    pub pem: String,
    /// Its key, as in a Secret's `tls.key`.
    pub key_pem: String,
}

impl Authority {
    /// An authority that nobody trusts yet.
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = format!("test authority {:x}", fastrand::u64(..));
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().expect("a key");
        Self(CertifiedIssuer::self_signed(params, key).expect("a self-signed certificate"))
    }

    /// Its own certificate, as in a Secret's `ca.crt`.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A valid certificate for a DNS name or an IP address.
    pub fn certify(&self, name: impl ToString) -> Certificate {
        self.certify_between(name, 2000, 3000)
    }

    /// A certificate that is valid from the start of one year to the start of another.
    pub fn certify_between(&self, name: impl ToString, from: i32, until: i32) -> Certificate {
        let mut params = CertificateParams::new([name.to_string()]).expect("a valid name");
        params.not_before = date_time_ymd(from, 1, 1);
        params.not_after = date_time_ymd(until, 1, 1);
        let key = KeyPair::generate().expect("a key");
        let certificate = params.signed_by(&key, &self.0).expect("a certificate");
        Certificate {
            pem: certificate.pem(),
            key_pem: key.serialize_pem(),
        }
    }
}

impl Certificate {
    pub(super) fn acceptor(
        &self,
        clients: Option<&Authority>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> TlsAcceptor {
        #[expect(deprecated, reason = "ring is the provider that kube links")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match clients {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(authority) => {
                let mut roots = RootCertStore::empty();
                roots.add(authority.0.der().clone()).expect("a valid root");
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()
                    .expect("a client verifier")
            }
        };
        let chain = vec![CertificateDer::from_pem_slice(self.pem.as_bytes()).expect("valid PEM")];
        let key = PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes()).expect("valid PEM");
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .expect("supported protocol versions")
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .expect("a key that fits its certificate");
        Arc::new(config).into()
    }
}
