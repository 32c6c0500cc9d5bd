//! Answers the operator, from the index alone and in bounded memory.

use std::{convert::Infallible, str::FromStr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Frame, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    task::AbortHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{Credentials, index::Index, last_samples::LastSamples, unsent::Unsent};
use crate::{
    pinot::Stream,
    protocol::{Item, Line, PATH, Query, Writer},
};

const CONTENT_TYPE: &str = "application/x-ndjson";
/// A new connection takes the place of the oldest, so callers that hang cannot lock others out.
const MAX_CONNECTIONS: usize = 64;
const MAX_LIMIT: usize = 16_384;
const PAGE: usize = 128;
/// For a handshake, and for the next request.
const IDLE: Duration = Duration::from_secs(30);

type Body = UnsyncBoxBody<Bytes, Infallible>;
type Page = Vec<Item<Arc<Writer>>>;

struct Server {
    index: Arc<Mutex<Index>>,
    credentials: Credentials,
    samples: Unsent,
    last_samples: Mutex<LastSamples>,
}

pub async fn serve(listener: TcpListener, index: Arc<Mutex<Index>>, credentials: Credentials) -> ! {
    let server = Arc::new(Server {
        index,
        credentials,
        samples: Unsent::default(),
        last_samples: Mutex::default(),
    });
    let (mut connections, mut last_problem) = (Vec::<AbortHandle>::new(), None);
    loop {
        let accepted = listener.accept().await.map_err(anyhow::Error::from);
        match accepted.and_then(|(socket, _)| Ok((socket, server.credentials.tls()?))) {
            Ok((socket, tls)) => {
                connections.retain(|connection| !connection.is_finished());
                if connections.len() >= MAX_CONNECTIONS {
                    connections.remove(0).abort();
                }
                let serving = server.clone().converse(socket, tls.map(TlsAcceptor::from));
                connections.push(tokio::spawn(serving).abort_handle());
                last_problem = None;
            }
            Err(error) => {
                let problem = format!("{error:#}");
                if last_problem.replace(problem.clone()).as_ref() != Some(&problem) {
                    warn!("cannot take a connection: {problem}");
                }
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

impl Server {
    async fn converse(self: Arc<Self>, socket: TcpStream, tls: Option<TlsAcceptor>) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        let stream: Stream = match tls {
            Some(tls) => Box::new(timeout(IDLE, tls.accept(socket)).await.ok()?.ok()?),
            None => Box::new(socket),
        };
        let hang_up = CancellationToken::new();
        let service = service_fn(|request| {
            std::future::ready(Ok::<_, Infallible>(self.answer(&request, &hang_up)))
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(64 << 10);
        let serving = builder.serve_connection(TokioIo::new(stream), service);
        hang_up.run_until_cancelled(serving).await?.ok()
    }

    fn answer<B>(&self, request: &Request<B>, hang_up: &CancellationToken) -> Response<Body> {
        let (status, kind, body) = match self.responses(request, hang_up) {
            Ok(body) => (StatusCode::OK, CONTENT_TYPE, body),
            Err((status, why)) => (status, "text/plain", Full::from(why + "\n").boxed_unsync()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        (response.headers_mut())
            .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
        response
    }

    fn responses<B>(
        &self,
        request: &Request<B>,
        hang_up: &CancellationToken,
    ) -> Result<Body, (StatusCode, String)> {
        if !self
            .credentials
            .admits(request.headers().get(header::AUTHORIZATION))
        {
            return Err((
                StatusCode::UNAUTHORIZED,
                "send the token of --token-file".into(),
            ));
        }
        let path = format!("/{}", PATH.join("/"));
        if (request.method(), request.uri().path()) != (&Method::GET, &path) {
            return Err((StatusCode::NOT_FOUND, format!("try GET {path}")));
        }
        let query = Query::from_str(request.uri().query().unwrap_or_default())
            .map_err(|why| (StatusCode::BAD_REQUEST, why))?;

        let unavailable = |why: String| (StatusCode::SERVICE_UNAVAILABLE, why);
        let index = self.index.lock();
        let overview = index
            .overview(Timestamp::now().as_millisecond(), query.since_ms)
            .map_err(unavailable)?;
        let mut pages: Box<dyn Iterator<Item = Page> + Send> = match query.limit {
            None => Box::new(all_pages(self.index.clone())),
            Some(limit) => {
                let place = self.samples.admit(hang_up.clone());
                let limit = limit.clamp(1, MAX_LIMIT);
                let sample = (self.last_samples.lock()).get_or_make(&index, limit, query.ids);
                let mut items = (0..sample.len()).map(move |at| sample[at].clone());
                Box::new(std::iter::from_fn(move || {
                    let _held = &place;
                    Some(items.by_ref().take(PAGE).collect()).filter(|page: &Page| !page.is_empty())
                }))
            }
        };
        let mut sent = Some(0);
        let rest = std::iter::from_fn(move || match pages.next() {
            Some(page) => {
                sent = sent.map(|sent| sent + page.len() as u64);
                Some(encode(page.into_iter().map(Line::Response)))
            }
            None => sent.take().map(|sent| encode([Line::End(sent)])),
        });
        let chunks = stream::iter([encode([Line::Overview(overview)])].into_iter().chain(rest));
        Ok(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync())
    }
}

/// The index is locked for one page at a time. What comes or goes meanwhile may or may not be sent.
fn all_pages(index: Arc<Mutex<Index>>) -> impl Iterator<Item = Page> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let index = index.lock();
        let mut rest = index.responses.range(next?..);
        let page = rest
            .by_ref()
            .take(PAGE)
            .map(|(&id, record)| index.item(id, record));
        let page = page.collect();
        next = rest.next().map(|(&id, _)| id);
        Some(page)
    })
}

fn encode(lines: impl IntoIterator<Item = Line<Arc<Writer>>>) -> Bytes {
    let mut bytes = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut bytes, &line).expect("a line has nothing that JSON cannot hold");
        bytes.push(b'\n');
    }
    bytes.into()
}
