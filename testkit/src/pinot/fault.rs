//! The ways in which a server, or a proxy before it, misbehaves.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, StreamExt};
use http::header::CONTENT_LENGTH;
use tokio::time::sleep;

use super::log::Request;
use super::reply::{self, CHUNK, Reply};

/// The requests that a fault strikes.
#[derive(Clone, Debug)]
pub enum On {
    /// Every request.
    Any,
    /// A broker's list of responses, or a controller's list of brokers.
    List,
    /// Every question for a broker's start time.
    StartTime,
    /// Every question for a broker's uptime.
    Uptime,
    /// Every GET of a single response.
    Response,
    /// Every DELETE.
    Delete,
    /// The DELETE of this response.
    DeleteOf(String),
    /// Any request for this path.
    Path(&'static str),
}

impl On {
    pub(super) fn matches(&self, request: &Request) -> bool {
        match self {
            Self::Any => true,
            Self::List => request.is_list(),
            Self::StartTime => request.is_start_time(),
            Self::Uptime => request.is_uptime(),
            Self::Path(path) => request.path == *path,
            Self::Response => !request.is_delete() && request.path.contains("/responseStore/"),
            Self::Delete => request.is_delete(),
            Self::DeleteOf(id) => request.is_delete() && request.id() == Some(id),
        }
    }
}

/// What happens in place of the right answer.
#[derive(Clone, Debug)]
pub enum Fault {
    /// No answer, ever.
    Hang,
    /// The connection is closed, and nothing is done.
    Close,
    /// The work is done, but the connection is closed before the answer.
    LoseReply,
    /// The right answer, after a wait.
    Delay(Duration),
    /// The right answer, twenty bytes a second.
    Trickle,
    /// The connection breaks in the middle of the body.
    CutShort,
    /// The body stops in the middle, but the reply ends properly, as a buffering proxy would end it.
    Truncate,
    /// A list whose first entry never ends.
    EndlessEntry,
    /// This status, with a body that never ends.
    EndlessBody(u16),
    /// A redirect to this location, whose connection breaks in the middle of the body.
    BrokenRedirect(String),
    /// This reply, and nothing is done.
    Reply {
        /// Its status.
        status: u16,
        /// Its headers.
        headers: Vec<(&'static str, String)>,
        /// Its body.
        body: String,
    },
}

impl Fault {
    /// This status and body.
    pub fn status(status: u16, body: &str) -> Self {
        Self::with_headers(status, Vec::new(), body)
    }

    /// A web page, as a login portal or an ingress sends it.
    pub fn html(status: u16) -> Self {
        let page = "<!DOCTYPE html>\n<html><body><h1>Welcome</h1></body></html>\n";
        Self::with_headers(status, vec![("content-type", "text/html".into())], page)
    }

    /// 429, with a `Retry-After` of so many seconds.
    pub fn throttle(seconds: u64) -> Self {
        Self::with_headers(429, vec![("retry-after", seconds.to_string())], "slow down")
    }

    /// 307 to `location`, exactly as given.
    pub fn redirect(location: impl Into<String>) -> Self {
        Self::with_headers(307, vec![("location", location.into())], "")
    }

    fn with_headers(status: u16, headers: Vec<(&'static str, String)>, body: &str) -> Self {
        Self::Reply {
            status,
            headers,
            body: body.into(),
        }
    }

    /// Answers in place of `right`, which is run only by the faults that do the work.
    pub(super) async fn strike(self, right: impl Future<Output = Reply>) -> io::Result<Reply> {
        match self {
            Self::Hang => std::future::pending().await,
            Self::Close => Err(broken()),
            Self::LoseReply => {
                drop(right.await);
                Err(broken())
            }
            Self::Delay(wait) => {
                sleep(wait).await;
                Ok(right.await)
            }
            Self::Trickle => Ok(trickled(right.await)),
            Self::CutShort => Ok(cut_short(right.await)),
            Self::BrokenRedirect(location) => {
                let headers = vec![("location", location)];
                Ok(cut_short(canned(307, headers, "Temporary Redirect".into())))
            }
            Self::Truncate => Ok(halved(right.await)),
            Self::EndlessEntry => Ok(endless(200, r#"[{"requestId":"1","traceInfo":{"trace":""#)),
            Self::EndlessBody(status) => Ok(endless(status, "java.lang.StackOverflowError ")),
            Self::Reply {
                status,
                headers,
                body,
            } => Ok(canned(status, headers, body)),
        }
    }
}

fn canned(status: u16, headers: Vec<(&'static str, String)>, body: String) -> Reply {
    let mut reply = reply::text(status, body);
    for (name, value) in headers {
        let value = value.parse().expect("a valid header value");
        reply.headers_mut().insert(name, value);
    }
    reply
}

fn cut_short(reply: Reply) -> Reply {
    // The pause lets the first half reach the client before the connection breaks.
    let cut = stream::once(async {
        sleep(Duration::from_millis(20)).await;
        Err(broken())
    });
    halved(reply).map(|half| half.chain(cut).boxed())
}

fn broken() -> io::Error {
    io::ErrorKind::ConnectionAborted.into()
}

fn trickled(reply: Reply) -> Reply {
    reply.map(|chunks| {
        chunks
            .flat_map(|chunk| stream::iter(chunk.unwrap_or_default()))
            .then(|byte| async move {
                sleep(Duration::from_millis(50)).await;
                Ok(Bytes::from(vec![byte]))
            })
            .boxed()
    })
}

/// Keeps the first half of the first chunk.
fn halved(mut reply: Reply) -> Reply {
    reply.headers_mut().remove(CONTENT_LENGTH);
    reply.map(|chunks| {
        let half = |chunk: Bytes| chunk.slice(..chunk.len() / 2);
        chunks.take(1).map(move |chunk| chunk.map(half)).boxed()
    })
}

fn endless(status: u16, start: &'static str) -> Reply {
    let filler = stream::repeat(Bytes::from(vec![b'x'; CHUNK]));
    let chunks = stream::iter([Bytes::from(start)]).chain(filler);
    reply::streamed(status, chunks.map(Ok).boxed())
}
