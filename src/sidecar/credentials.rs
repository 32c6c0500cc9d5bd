//! The sidecar's token and certificate. Each is read when it is needed, so a new one needs no restart.

use std::{fs::File, io::Read, path::PathBuf, sync::Arc};

use anyhow::Context;
use http::HeaderValue;
use ring::digest::{SHA256, digest};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::pinot::Authorization;

const MAX_TOKEN: u64 = 16 << 10;

pub struct Credentials {
    /// `None` lets every caller in.
    pub token_file: Option<PathBuf>,
    /// The files of the certificate and of its key.
    pub tls_files: Option<(PathBuf, PathBuf)>,
}

impl Credentials {
    /// While the token's file is missing or empty, no caller is let in.
    pub(super) fn admits(&self, sent: Option<&HeaderValue>) -> bool {
        let Some(path) = &self.token_file else {
            return true;
        };
        let mut token = String::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_TOKEN).read_to_string(&mut token));
        let expected = Authorization::new(None, None, Some(token.trim()));
        // How long it takes to compare two digests says nothing of the token.
        let hash = |header: &HeaderValue| digest(&SHA256, header.as_bytes());
        match (read, expected, sent) {
            (Ok(_), Ok(expected), Some(sent)) => {
                hash(&expected.header).as_ref() == hash(sent).as_ref()
            }
            _ => false,
        }
    }

    #[allow(deprecated, reason = "ring is the provider that kube links")]
    pub(super) fn tls(&self) -> anyhow::Result<Option<Arc<ServerConfig>>> {
        let Some((certificate, key)) = &self.tls_files else {
            return Ok(None);
        };
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.with_context(|| format!("cannot read {}", certificate.display()))?;
        // The parser's own error may quote the file.
        let key = (PrivateKeyDer::from_pem_file(key).ok())
            .with_context(|| format!("cannot read a private key from {}", key.display()))?;
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, key)?;
        Ok(Some(config.into()))
    }
}
