//! What every request passes on its way to the resources: the login, the faults and the log.

use std::io;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;

use super::fault::{Fault, On};
use super::log::{Outcome, Request};
use super::reply::{self, Reply};

/// The resources behind an endpoint.
pub(super) trait Resources: Send + Sync {
    /// Answers a request for `path`, which is free of any prefix.
    fn answer<'a>(&'a self, request: &'a Request, path: &'a str)
    -> BoxFuture<'a, (Outcome, Reply)>;

    /// Its process has started anew.
    fn restarted(&self) {}
}

/// The credentials that a server asks for.
#[derive(Clone, Debug)]
pub struct Login(String);

impl Login {
    /// A user name and a password.
    pub fn basic(username: &str, password: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{username}:{password}"));
        Self(format!("Basic {pair}"))
    }

    /// A bearer token.
    pub fn bearer(token: &str) -> Self {
        Self(format!("Bearer {token}"))
    }

    /// The `Authorization` header that it stands for.
    pub fn header(&self) -> &str {
        &self.0
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) quiet_about_tls: bool,
    pub(super) login: Option<Login>,
    pub(super) prefix: String,
    pub(super) faults: Vec<(On, Fault, usize)>,
    pub(super) connections: usize,
    pub(super) connections_to_drop: usize,
    pub(super) log: Vec<Request>,
}

/// The part of an endpoint that its connections share.
pub(super) struct Front {
    pub(super) state: Mutex<State>,
    pub(super) resources: Arc<dyn Resources>,
}

impl Front {
    /// Numbers a new connection, unless it is to be dropped.
    pub(super) fn admit(&self) -> Option<usize> {
        let mut state = self.state.lock();
        state.connections += 1;
        if state.connections_to_drop > 0 {
            state.connections_to_drop -= 1;
            return None;
        }
        Some(state.connections)
    }

    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.state.lock().tls.clone()
    }

    pub(super) fn is_quiet_about_tls(&self) -> bool {
        self.state.lock().quiet_about_tls
    }

    pub(super) async fn answer(
        &self,
        head: &http::request::Parts,
        connection: usize,
    ) -> io::Result<Reply> {
        let request = Request::arriving(head, connection);
        let (line, fault) = self.log_arrival(&request);
        let right = async {
            let (outcome, reply) = self.answer_rightly(&request).await;
            self.state.lock().log[line].outcome = outcome;
            reply
        };
        let reply = match fault {
            Some(fault) => fault.strike(right).await?,
            None => right.await,
        };
        let logged = &mut self.state.lock().log[line];
        logged.status = Some(reply.status().as_u16());
        logged.took = request.at.elapsed();
        Ok(reply)
    }

    fn log_arrival(&self, request: &Request) -> (usize, Option<Fault>) {
        let mut state = self.state.lock();
        let mut faults = state.faults.iter_mut();
        let fault = faults.find(|(on, _, left)| *left > 0 && on.matches(request));
        let fault = fault.map(|(_, fault, left)| {
            *left -= 1;
            fault.clone()
        });
        let mut logged = request.clone();
        if fault.is_some() {
            logged.outcome = Outcome::Faulted;
        }
        state.log.push(logged);
        (state.log.len() - 1, fault)
    }

    async fn answer_rightly(&self, request: &Request) -> (Outcome, Reply) {
        let path = {
            let state = self.state.lock();
            let wanted = state.login.as_ref().map(Login::header);
            if wanted.is_some() && wanted != request.authorization.as_deref() {
                return (Outcome::Refused, reply::error(401));
            }
            request.path.strip_prefix(&state.prefix)
        };
        match path {
            Some(path) => self.resources.answer(request, path).await,
            None => (Outcome::Other, reply::error(404)),
        }
    }
}
