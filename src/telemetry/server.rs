//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tracing::warn;

use super::Metrics;

/// Each connection serves one request within this time, so idle clients cannot pile up.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Liveness depends on nothing. Readiness is `ready`, which is set once and never cleared.
pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>, ready: Arc<AtomicBool>) {
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                warn!("cannot accept a probe: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (metrics, ready) = (metrics.clone(), ready.clone());
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(
                request.uri().path(),
                &metrics,
                &ready,
            )))
        });
        tokio::spawn(timeout(
            CONNECTION_TIMEOUT,
            http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(socket), service),
        ));
    }
}

fn answer(path: &str, metrics: &Metrics, ready: &AtomicBool) -> Response<Full<Bytes>> {
    let (status, kind, body) = match path {
        "/metrics" => (StatusCode::OK, OPEN_METRICS, metrics.render()),
        "/readyz" if !ready.load(Ordering::Relaxed) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "text/plain",
            "the start-up check has not passed: see the log\n".into(),
        ),
        "/healthz" | "/readyz" => (StatusCode::OK, "text/plain", "ok\n".into()),
        _ => (
            StatusCode::NOT_FOUND,
            "text/plain",
            "try /healthz, /readyz or /metrics\n".into(),
        ),
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
    response
}
