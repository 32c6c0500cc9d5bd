//! A gateway before the API server, which times out on a write that goes through.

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
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let server = format!("http://{}", listener.local_addr().expect("a bound socket"));
        let (client, struck) = (ns.api().client(), Arc::new(AtomicBool::new(false)));
        let strikes = struck.clone();
        let relay = service_fn(move |request: Request<Incoming>| {
            let is_meant = request.method() == Method::PUT && request.uri().path() == path;
            let strike = is_meant && !strikes.swap(true, Ordering::Relaxed);
            relay(client.clone(), request, strike)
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

    /// Whether it has given its 504.
    pub fn has_struck(&self) -> bool {
        self.struck.load(Ordering::Relaxed)
    }
}

async fn relay(
    client: kube::Client,
    request: Request<Incoming>,
    strike: bool,
) -> anyhow::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = Body::from(body.collect().await?.to_bytes());
    let mut reply = client.send(Request::from_parts(head, body)).await?;
    if strike {
        reply = Response::new(Body::from(b"upstream timed out".to_vec()));
        *reply.status_mut() = StatusCode::GATEWAY_TIMEOUT;
    }
    Ok(reply)
}
