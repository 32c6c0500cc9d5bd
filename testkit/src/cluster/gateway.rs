//! A gateway before the API server, which fails some requests after they have gone through.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use serde_json::json;
use tokio::net::TcpListener;

use super::namespace::Namespace;
use super::process::scratch;

/// Passes requests on as an administrator's, on loopback, until the test ends.
pub struct Gateway {
    kubeconfig: PathBuf,
    struck: Arc<AtomicBool>,
}

impl Gateway {
    /// The first PUT to `path` lands, and is answered with a 504.
    pub async fn timing_out_on(ns: &Namespace, path: String) -> Self {
        let is_first = AtomicBool::new(true);
        Self::failing(ns, move |method, its_path| {
            let is_meant = method == Method::PUT && its_path == path;
            (is_meant && is_first.swap(false, Ordering::Relaxed))
                .then_some(StatusCode::GATEWAY_TIMEOUT)
        })
        .await
    }

    /// Requests for Secrets are answered with a 500 while `is_down` is set.
    pub async fn failing_secrets(ns: &Namespace, is_down: Arc<AtomicBool>) -> Self {
        Self::failing(ns, move |_, path| {
            (path.contains("/secrets/") && is_down.load(Ordering::Relaxed))
                .then_some(StatusCode::INTERNAL_SERVER_ERROR)
        })
        .await
    }

    /// `failure` gives the status to answer with in place of the API server's reply, if any.
    async fn failing(
        ns: &Namespace,
        failure: impl Fn(&Method, &str) -> Option<StatusCode> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let server = format!("http://{}", listener.local_addr().expect("a bound socket"));
        let (client, struck) = (ns.api().client(), Arc::new(AtomicBool::new(false)));
        let (strikes, failure) = (struck.clone(), Arc::new(failure));
        let relay = service_fn(move |request: Request<Incoming>| {
            let failure = failure(request.method(), request.uri().path());
            strikes.fetch_or(failure.is_some(), Ordering::Relaxed);
            relay(client.clone(), request, failure)
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = TokioIo::new(stream);
                tokio::spawn(http1::Builder::new().serve_connection(stream, relay.clone()));
            }
        });

        let context = json!({"cluster": "gateway", "namespace": ns.name()});
        let config = json!({
            "current-context": "gateway",
            "clusters": [{"name": "gateway", "cluster": {"server": server}}],
            "contexts": [{"name": "gateway", "context": context}],
        });
        let kubeconfig = scratch().join("kubeconfig");
        fs::write(&kubeconfig, config.to_string()).expect("a writable folder");
        Self { kubeconfig, struck }
    }

    /// A kubeconfig that goes through it.
    pub fn kubeconfig(&self) -> &PathBuf {
        &self.kubeconfig
    }

    /// Whether it has failed a request.
    pub fn has_struck(&self) -> bool {
        self.struck.load(Ordering::Relaxed)
    }
}

async fn relay(
    client: kube::Client,
    request: Request<Incoming>,
    failure: Option<StatusCode>,
) -> anyhow::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = Body::from(body.collect().await?.to_bytes());
    let mut reply = client.send(Request::from_parts(head, body)).await?;
    if let Some(status) = failure {
        reply = Response::new(Body::from(b"the upstream has failed".to_vec()));
        *reply.status_mut() = status;
    }
    Ok(reply)
}
