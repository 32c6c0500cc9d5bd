//! What a simulated server sends back.

use std::io;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::StreamBody;
use hyper::body::Frame;

/// The size in which long bodies are sent.
pub(super) const CHUNK: usize = 64 * 1024;

pub(super) type Chunks = BoxStream<'static, io::Result<Bytes>>;
pub(super) type Reply = http::Response<Chunks>;
pub(super) type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

/// A chunked reply. Pinot labels every body as JSON, even plain text.
pub(super) fn streamed(status: u16, chunks: Chunks) -> Reply {
    http::Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "application/json")
        .body(chunks)
        .expect("a valid status")
}

/// A reply of known length.
pub(super) fn text(status: u16, body: impl Into<Bytes>) -> Reply {
    let body = body.into();
    let length = body.len();
    let mut reply = streamed(status, stream::iter([Ok(body)]).boxed());
    reply.headers_mut().insert(CONTENT_LENGTH, length.into());
    reply
}

/// The same, from one of the few resources that say that they write plain text.
pub(super) fn plain(body: impl Into<Bytes>) -> Reply {
    let mut reply = text(200, body);
    let plain = http::HeaderValue::from_static("text/plain");
    reply.headers_mut().insert(CONTENT_TYPE, plain);
    reply
}

/// The JSON in which Pinot wraps an error that no resource handled.
pub(super) fn error(status: u16) -> Reply {
    let phrase = http::StatusCode::from_u16(status)
        .ok()
        .and_then(|status| status.canonical_reason())
        .unwrap_or_default();
    text(
        status,
        format!(r#"{{"code":{status},"error":"HTTP {status} {phrase}"}}"#),
    )
}

pub(super) fn framed(reply: Reply) -> http::Response<Body> {
    reply.map(|chunks| StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)).boxed()))
}
