//! A client of plain HTTP, as a user's program would be.

use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use http::HeaderMap;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::pinot::Login;

/// Keeps one connection to a server, and makes another when that has been closed.
pub struct Client {
    address: SocketAddr,
    login: Option<Login>,
    sender: Option<SendRequest<Full<Bytes>>>,
}

/// What a server said.
#[derive(Debug)]
pub struct Answer {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: String,
}

impl Client {
    /// A client of this server. It connects when it first has something to send.
    pub fn of(address: SocketAddr) -> Self {
        Self {
            address,
            login: None,
            sender: None,
        }
    }

    /// The same, with these credentials.
    pub fn with(mut self, login: Option<Login>) -> Self {
        self.login = login;
        self
    }

    /// Sends a GET. Panics if there is no answer.
    pub async fn get(&mut self, path: &str) -> Answer {
        self.ask("GET", path, "").await
    }

    /// Sends a DELETE. Panics if there is no answer.
    pub async fn delete(&mut self, path: &str) -> Answer {
        self.ask("DELETE", path, "").await
    }

    /// Sends a request, with a body of JSON or none. Panics if there is no answer.
    pub async fn ask(&mut self, method: &str, path: &str, body: &str) -> Answer {
        let answer = self.send(method, path, body).await;
        answer.unwrap_or_else(|error| panic!("{method} {}{path}: {error:#}", self.address))
    }

    /// The same, for a server that may be away.
    pub async fn send(&mut self, method: &str, path: &str, body: &str) -> Result<Answer> {
        let mut request = http::Request::builder().method(method).uri(path);
        request = request.header(HOST, self.address.to_string());
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        if let Some(login) = &self.login {
            request = request.header(AUTHORIZATION, login.header());
        }
        let request = request.body(Full::from(body.to_owned()))?;

        let mut sender = self.connection().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        self.sender = Some(sender);
        Ok(Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body: String::from_utf8(body.into())?,
        })
    }

    async fn connection(&mut self) -> Result<SendRequest<Full<Bytes>>> {
        if let Some(mut kept) = self.sender.take()
            && kept.ready().await.is_ok()
        {
            return Ok(kept);
        }
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

impl Answer {
    /// The value of a header, or nothing.
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name).and_then(|value| value.to_str().ok());
        value.unwrap_or_default()
    }

    /// The JSON of an answer that must be 200.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).expect("a body of JSON")
    }
}
