//! The TLS handshake, watched closely enough to say why a silent server ended it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use rustls::{
    SignatureScheme, client::ResolvesClientCert, pki_types::ServerName, sign::CertifiedKey,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, timeout_at},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Access, Class, Failure, tls_advice};

/// Shows the client certificate, if there is one, and notes that it was asked for.
#[derive(Debug)]
struct Identity {
    certificate: Option<Arc<CertifiedKey>>,
    asked: AtomicBool,
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.asked.store(true, Ordering::Relaxed);
        self.certificate.clone()
    }

    fn has_certs(&self) -> bool {
        self.certificate.is_some()
    }
}

/// Verifies the server as `serverName`, or else as `host`.
pub async fn handshake<T: AsyncRead + AsyncWrite + Unpin>(
    io: T,
    host: String,
    access: &Access,
    deadline: Instant,
) -> Result<TlsStream<T>, Failure> {
    let name = ServerName::try_from(access.server_name.clone().unwrap_or(host)).map_err(|_| {
        Failure::new(
            Class::Fatal,
            "its host is not a name that TLS can verify: set serverName",
        )
    })?;
    let identity = Arc::new(Identity {
        certificate: access.tls.certificate.clone(),
        asked: AtomicBool::new(false),
    });
    let config = access
        .tls
        .trusting()
        .with_client_cert_resolver(identity.clone());
    let connecting = TlsConnector::from(Arc::new(config)).connect(name, io);
    let error = match timeout_at(deadline, connecting).await {
        Ok(Ok(stream)) => return Ok(stream),
        Ok(Err(error)) => error,
        Err(_) => {
            let message = tls_advice::ignored_hello(access.request_timeout, access);
            return Err(Failure::new(Class::Unreachable, message));
        }
    };
    if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return Err(Failure::new(
            Class::Fatal,
            tls_advice::explain_handshake(error, access),
        ));
    }
    let closed = Failure::from_error(&error);
    let (class, when) = match identity.asked.load(Ordering::Relaxed) {
        true => (
            Class::Fatal,
            tls_advice::closed_on_client(identity.has_certs()),
        ),
        false => (closed.class, tls_advice::closed_on_hello(access)),
    };
    Err(Failure::new(class, format!("{closed} {when}")))
}
