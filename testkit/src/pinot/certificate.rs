//! Certificates, made anew for each test.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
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

    /// Its own certificate as a server's, which is what a bare `openssl req -x509` gives.
    pub fn itself(&self) -> Certificate {
        Certificate {
            pem: self.pem(),
            key_pem: self.0.key().serialize_pem(),
        }
    }

    /// A certificate with a common name, and no other.
    pub fn certify_nameless(&self) -> Certificate {
        self.sign(CertificateParams::default())
    }

    /// A certificate that is valid from the start of one year to the start of another.
    pub fn certify_between(&self, name: impl ToString, from: i32, until: i32) -> Certificate {
        let mut params = CertificateParams::new([name.to_string()]).expect("a valid name");
        params.not_before = date_time_ymd(from, 1, 1);
        params.not_after = date_time_ymd(until, 1, 1);
        self.sign(params)
    }

    fn sign(&self, params: CertificateParams) -> Certificate {
        let key = KeyPair::generate().expect("a key");
        let certificate = params.signed_by(&key, &self.0).expect("a certificate");
        Certificate {
            pem: certificate.pem(),
            key_pem: key.serialize_pem(),
        }
    }
}

impl Certificate {
    /// The same, but marked as X.509 version 1, which breaks its signature too.
    pub fn of_version_1(self) -> Self {
        const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
        let mut der = CertificateDer::from_pem_slice(self.pem.as_bytes())
            .expect("valid PEM")
            .to_vec();
        let version = der.windows(5).position(|field| field == VERSION_3);
        der[version.expect("a version") + 4] = 0;
        let base64 = BASE64_STANDARD.encode(der);
        let pem = format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n");
        Self { pem, ..self }
    }

    /// Serves it, to the clients that an authority has certified or to all.
    pub fn acceptor(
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
        let key = provider
            .key_provider
            .load_private_key(key)
            .expect("a usable key");
        let unchecked = SingleCertAndKey::from(CertifiedKey::new(chain, key));
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .expect("supported protocol versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(unchecked));
        Arc::new(config).into()
    }
}
