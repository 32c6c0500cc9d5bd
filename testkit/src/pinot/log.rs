//! The record of what a simulated server was asked.

use std::time::{Duration, Instant, SystemTime};

use http::Method;
use http::header::{AUTHORIZATION, HOST, USER_AGENT};

/// One request, logged when it arrives and completed when it is answered.
#[derive(Clone, Debug)]
pub struct Request {
    /// When it arrived, on the monotonic clock.
    pub at: Instant,
    /// When it arrived, on the wall clock.
    pub time: SystemTime,
    /// Its method.
    pub method: Method,
    /// Its path and query.
    pub path: String,
    /// Its `User-Agent`, or nothing.
    pub user_agent: String,
    /// Its `Host`, or nothing.
    pub host: String,
    /// Its `Authorization`.
    pub authorization: Option<String>,
    /// Which connection to this server carried it, counted from 1.
    pub connection: usize,
    /// The status of the reply, if there was one.
    pub status: Option<u16>,
    /// How long it waited for that reply.
    pub took: Duration,
    /// What came of it.
    pub outcome: Outcome,
}

/// What came of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is still held, or its client hung up first.
    Unanswered,
    /// It was answered with a list of responses or brokers.
    Listed,
    /// It removed a response.
    Deleted {
        /// The response had not expired.
        live: bool,
        /// The size of the response.
        bytes: u64,
    },
    /// It named a response that was not there.
    NotFound,
    /// It lost a race with another cleaner and was answered with 500.
    Raced,
    /// It named a response that cannot be deleted.
    Undeletable,
    /// Its credentials were refused.
    Refused,
    /// It met an injected fault.
    Faulted,
    /// It was something else, and was answered.
    Other,
}

impl Request {
    pub(super) fn arriving(head: &http::request::Parts, connection: usize) -> Self {
        let header = |name| {
            let value = head.headers.get(name)?;
            Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        Self {
            at: Instant::now(),
            time: SystemTime::now(),
            method: head.method.clone(),
            path: head.uri.to_string(),
            user_agent: header(USER_AGENT).unwrap_or_default(),
            host: header(HOST).unwrap_or_default(),
            authorization: header(AUTHORIZATION),
            connection,
            status: None,
            took: Duration::ZERO,
            outcome: Outcome::Unanswered,
        }
    }

    /// Whether this is a DELETE.
    pub fn is_delete(&self) -> bool {
        self.method == Method::DELETE
    }

    /// Whether this asks for a list, of responses or of brokers.
    pub fn is_list(&self) -> bool {
        self.method == Method::GET && self.id().is_none() && !self.is_about_time()
    }

    /// Whether this asks when the broker started.
    pub fn is_start_time(&self) -> bool {
        self.path.ends_with("/start-time")
    }

    /// Whether this asks how long the broker has been running.
    pub fn is_uptime(&self) -> bool {
        self.path.ends_with("/uptime")
    }

    /// Whether this asks for the start time or the uptime.
    pub fn is_about_time(&self) -> bool {
        self.is_start_time() || self.is_uptime()
    }

    /// The response that the path names.
    pub fn id(&self) -> Option<&str> {
        let (_, id) = self.path.split_once("/responseStore/")?;
        Some(id).filter(|id| !id.is_empty())
    }

    /// The identity and term of the operator replica that sent this.
    pub fn sender(&self) -> Option<(&str, u64)> {
        let (_, comment) = self.user_agent.split_once('(')?;
        let (identity, term) = comment.strip_suffix(')')?.split_once("; term ")?;
        Some((identity, term.parse().ok()?))
    }
}
