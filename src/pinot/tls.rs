//! Whom to trust, and which certificate to show.

use std::sync::{Arc, LazyLock};

use rustls::{
    ClientConfig, InconsistentKeys, RootCertStore,
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::tls_pin::Pin;

/// Read once, and only if some https address has no CA of its own.
static SYSTEM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// The default trusts the system's roots and shows no certificate.
#[derive(Clone, Default)]
pub struct Tls {
    roots: Option<Arc<RootCertStore>>,
    pinned: Option<CertificateDer<'static>>,
    pub(super) certificate: Option<Arc<CertifiedKey>>,
}

/// These never quote their input, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("the CA (ca.crt) is not a PEM certificate")]
    Ca,
    #[error("the client certificate (tls.crt) is not a PEM certificate")]
    Certificate,
    #[error("the client key (tls.key) is not an unencrypted PEM private key")]
    Key,
    #[error("the client key (tls.key) is not RSA of 2048 bits or more, P-256, P-384 or Ed25519")]
    KeyKind,
    #[error("the client key does not belong to the client certificate")]
    Pair,
}

impl Tls {
    /// From PEM. A CA replaces the system's roots.
    pub fn new(
        ca: Option<&[u8]>,
        certificate_and_key: Option<(&[u8], &[u8])>,
    ) -> Result<Self, TlsError> {
        let mut tls = Self::default();
        if let Some(ca) = ca {
            let mut roots = RootCertStore::empty();
            for certificate in certificates(ca).ok_or(TlsError::Ca)? {
                roots.add(certificate).map_err(|_| TlsError::Ca)?;
            }
            tls.roots = Some(Arc::new(roots));
        }
        if let Some((certificate, key)) = certificate_and_key {
            let chain = certificates(certificate).ok_or(TlsError::Certificate)?;
            let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| TlsError::Key)?;
            let key = any_supported_type(&key).map_err(|_| TlsError::KeyKind)?;
            let certificate = CertifiedKey::new(chain, key);
            // One that rustls cannot read, such as a version 1, is for the server to judge.
            if certificate.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
                return Err(TlsError::Pair);
            }
            tls.certificate = Some(Arc::new(certificate));
        }
        Ok(tls)
    }

    /// Trusts only the first certificate in `pem`. `None` if there is none.
    pub fn pinned(pem: &[u8]) -> Option<Self> {
        Some(Self {
            pinned: Some(certificates(pem)?.swap_remove(0)),
            ..Self::default()
        })
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pinned.is_some()
    }

    /// The same trust, and no client certificate.
    pub(super) fn anonymous(&self) -> Self {
        Self {
            certificate: None,
            ..self.clone()
        }
    }

    #[expect(
        deprecated,
        reason = "ring is the provider that kube links; it has no post-quantum key exchange"
    )]
    pub(super) fn trusting(
        &self,
    ) -> rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert> {
        let provider = rustls::crypto::ring::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions");
        match self.pinned.clone() {
            Some(certificate) => {
                let pin = Arc::new(Pin {
                    certificate,
                    algorithms,
                });
                builder.dangerous().with_custom_certificate_verifier(pin)
            }
            None => {
                builder.with_root_certificates(self.roots.clone().unwrap_or_else(|| SYSTEM.clone()))
            }
        }
    }
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|found| !found.is_empty())
}
