//! One HTTP/1.1 connection.
//!
//! It is driven by whoever uses it and not by a task of its own. So a request is written in the
//! same poll as the check before it, and dropping a sweep closes its sockets.

use std::{
    future::poll_fn,
    net::{IpAddr, SocketAddr},
    pin::pin,
    task::Poll,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Method, Response, Version, header};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};
use url::{Host, Position, Url};

use super::{
    Access, Class, Destination, Endpoint, Failure, Stream, classify::Reply, clean,
    handshake::handshake, tls_advice,
};
use crate::api::ApiDuration;

/// Small, since a new leader looks at every guarded broker at once. It also bounds a reply's headers.
const MAX_BUFFER: usize = 32 << 10;
const MAX_ERROR_BODY: usize = 4 << 10;

pub(super) struct Connection {
    sender: http1::SendRequest<Empty<Bytes>>,
    driver: Driver,
    /// Whether the last reply was read to its end, and said that the connection stays open.
    reusable: bool,
    keep_alive: bool,
    /// Plain, and not yet asked anything.
    may_want_tls: bool,
}

struct Driver {
    io: Option<BoxFuture<'static, hyper::Result<()>>>,
    error: Option<hyper::Error>,
}

impl Driver {
    async fn run<T>(&mut self, work: impl Future<Output = hyper::Result<T>>) -> Result<T, Failure> {
        let mut work = pin!(work);
        let result = poll_fn(|cx| {
            if let Some(Poll::Ready(end)) = self.io.as_mut().map(|io| io.poll_unpin(cx)) {
                (self.io, self.error) = (None, end.err());
            }
            work.as_mut().poll(cx)
        })
        .await;
        // A request on a dead connection is only told that it was cancelled; the driver knows why.
        result.map_err(|error| {
            Failure::from_error(
                self.error
                    .as_ref()
                    .filter(|_| error.is_canceled() || error.is_closed())
                    .unwrap_or(&error),
            )
        })
    }
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, access: &Access) -> Result<Self, Failure> {
        let deadline = Instant::now() + access.request_timeout;
        let host = match endpoint.url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => endpoint.url.host_str().unwrap_or_default().to_owned(),
        };
        let late = |_| {
            let limit = ApiDuration(access.request_timeout);
            Failure::new(
                Class::Unreachable,
                format!("connecting timed out after {limit}"),
            )
        };
        let stream = timeout_at(deadline, connect(&host, endpoint, access))
            .await
            .map_err(late)??;
        if endpoint.url.scheme() == "https" {
            return Self::over(handshake(stream, host, access, deadline).await?).await;
        }
        let mut connection = Self::over(stream).await?;
        connection.may_want_tls = true;
        Ok(connection)
    }

    async fn over(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, Failure> {
        let handshake = http1::Builder::new()
            .max_buf_size(MAX_BUFFER)
            .handshake(TokioIo::new(io))
            .await;
        let (sender, io) = handshake.map_err(|error| Failure::from_error(&error))?;
        let mut connection = Self {
            sender,
            driver: Driver {
                io: Some(io.boxed()),
                error: None,
            },
            reusable: false,
            keep_alive: false,
            may_want_tls: false,
        };
        connection.ready().await?;
        Ok(connection)
    }

    pub fn is_reusable(&self) -> bool {
        self.reusable
    }

    /// Fails if the server has closed the connection.
    pub async fn ready(&mut self) -> Result<(), Failure> {
        self.driver.run(self.sender.ready()).await
    }

    pub async fn send(
        &mut self,
        method: Method,
        url: &Url,
        access: &Access,
    ) -> Result<Response<Incoming>, Failure> {
        // A delete follows a listing, which has proved the scheme.
        let unproved = std::mem::take(&mut self.may_want_tls) && method == Method::GET;
        let mut request = http::Request::builder()
            .method(method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(
                header::HOST,
                &url[Position::BeforeHost..Position::AfterPort],
            )
            .header(header::ACCEPT, "application/json, */*")
            .header(header::USER_AGENT, &access.user_agent);
        if let Some(login) = &access.login {
            request = request.header(header::AUTHORIZATION, &login.header);
        }
        let request = request.body(Empty::new()).map_err(|error| {
            Failure::new(
                Class::Fatal,
                format!("its URL cannot be requested: {error}"),
            )
        })?;
        self.reusable = false;
        let response = match self.driver.run(self.sender.send_request(request)).await {
            // A port-forward opens first, and says only now that nothing listens.
            Err(refused) if refused.message.ends_with("refused") => return Err(refused),
            Err(closed) if unproved && closed.class == Class::Unreachable => {
                let message = format!("{closed}: {}", tls_advice::closed_on_plain_http(access));
                return Err(Failure { message, ..closed });
            }
            response => response?,
        };
        let closes = header_text(response.headers(), header::CONNECTION)
            .is_some_and(|value| value.to_ascii_lowercase().contains("close"));
        self.keep_alive = response.version() == Version::HTTP_11 && !closes;
        Ok(response)
    }

    /// The next piece of a body; `None` at its end.
    pub async fn chunk(&mut self, body: &mut Incoming) -> Result<Option<Bytes>, Failure> {
        let frame = self.driver.run(body.frame().map(Option::transpose)).await?;
        self.reusable = frame.is_none() && self.keep_alive;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Reads a body until it ends or is longer than `limit`.
    pub async fn read(&mut self, body: &mut Incoming, limit: usize) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        while bytes.len() <= limit
            && let Some(chunk) = self.chunk(body).await?
        {
            bytes.extend_from_slice(&chunk[..chunk.len().min(limit + 1 - bytes.len())]);
        }
        Ok(bytes)
    }

    /// Reads as much of a reply as the classifier needs.
    pub async fn reply(
        &mut self,
        response: Response<Incoming>,
        access: &Access,
    ) -> Result<Reply, Failure> {
        let (head, mut body) = response.into_parts();
        let late = |_| timed_out("the reply's body", access.request_timeout);
        let reading = async {
            timeout(access.request_timeout, self.read(&mut body, MAX_ERROR_BODY))
                .await
                .map_err(late)?
        };
        let bytes = match head.status.as_u16() {
            // The head says it all, so a broken body cannot hide it.
            300..=399 | 401 | 403 => Vec::new(),
            // Only the body tells Pinot's answer from a proxy's.
            200..=299 | 404 => reading.await?,
            _ => reading.await.unwrap_or_default(),
        };
        let body = String::from_utf8_lossy(&bytes).into_owned();
        Ok(Reply {
            status: head.status,
            location: header_text(&head.headers, header::LOCATION)
                .filter(|location| !location.is_empty())
                .map(Into::into),
            retry_after: header_text(&head.headers, header::RETRY_AFTER)
                .and_then(parse_retry_after),
            quote: access.quote(&body),
            body,
        })
    }
}

pub(super) fn timed_out(what: &str, limit: Duration) -> Failure {
    Failure::new(
        Class::TimedOut,
        format!("{what} timed out after {}", ApiDuration(limit)),
    )
}

async fn connect(host: &str, endpoint: &Endpoint, access: &Access) -> Result<Stream, Failure> {
    let to = Destination {
        host,
        address: endpoint.address,
        port: endpoint.url.port_or_known_default().unwrap_or_default(),
        is_broker: access.found_by.is_some(),
    };
    if let Some(tunnel) = &access.tunnel
        && let Some(stream) = tunnel.route(to).await?
    {
        return Ok(stream);
    }
    Ok(Box::new(dial(to, access).await?))
}

async fn dial(to: Destination<'_>, access: &Access) -> Result<TcpStream, Failure> {
    let Destination { host, port, .. } = to;
    let addresses: Vec<IpAddr> = match to.address {
        Some(address) => vec![address],
        None => tokio::net::lookup_host((host, port))
            .await
            .map_err(|error| {
                Failure::new(
                    Class::Unreachable,
                    format!("DNS cannot resolve {}: {error}", clean(host)),
                )
            })?
            .map(|found| found.ip())
            .collect(),
    };
    let mut failure = None;
    for (address, untried) in addresses.iter().zip((1..=addresses.len() as u32).rev()) {
        if let Err(forbidden) = access.hosts.check(host, *address) {
            failure.get_or_insert(Failure::new(Class::Fatal, forbidden.to_string()));
            continue;
        }
        // An address that drops packets must leave time for the others.
        let connecting = timeout(
            access.request_timeout / untried,
            TcpStream::connect(SocketAddr::new(*address, port)),
        );
        match connecting
            .await
            .unwrap_or_else(|late| Err(late.into()))
            .and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp))
        {
            Ok(tcp) => return Ok(tcp),
            Err(error) => {
                failure = Some(Failure {
                    class: Class::Unreachable,
                    ..Failure::from_error(&error)
                })
            }
        }
    }
    Err(failure.unwrap_or_else(|| {
        Failure::new(
            Class::Unreachable,
            format!("DNS has no address for {}", clean(host)),
        )
    }))
}

fn header_text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn parse_retry_after(text: &str) -> Option<Duration> {
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok(),
    }
}
