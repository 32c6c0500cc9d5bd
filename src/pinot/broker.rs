//! Lists and deletes the responses of one broker, at one address.

use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    Access, Class, Endpoint, Entry, Failure, ResponseId,
    classify::{Meaning, Request},
    connection::{Connection, timed_out},
    list::ListParser,
};

/// A broker that has been silent for this long may have restarted, and may be reusing ids.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// "May I still delete?" There is no way to delete without one.
pub trait Fence: Sync {
    fn is_open(&self) -> bool;
}

#[derive(Debug)]
pub enum Deletion {
    Deleted,
    Gone,
    Failed(Failure),
    /// Not sent: the fence is closed.
    Fenced,
    /// Not sent: the broker may have restarted since it was listed.
    Stale,
}

/// Keeps connections alive, at most as many as there are requests at once.
pub struct BrokerClient<'a> {
    endpoint: Endpoint,
    access: &'a Access,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: Vec<Idle>,
    /// The latest answer in an unbroken series since the last listing.
    heard: Option<Instant>,
    /// Set while this server seems to close every connection without saying so.
    closes_silently: bool,
    activity: u64,
}

struct Idle {
    connection: Connection,
    since: Instant,
    /// Whether the last listing came over it.
    listed: bool,
}

impl State {
    fn is_fresh(&self) -> bool {
        self.heard
            .is_some_and(|heard| heard.elapsed() < MAX_SILENCE)
    }
}

impl<'a> BrokerClient<'a> {
    pub fn new(endpoint: Endpoint, access: &'a Access) -> Self {
        Self {
            endpoint,
            access,
            state: Mutex::default(),
        }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// How many entries have been listed and deletes have ended.
    pub fn activity(&self) -> u64 {
        self.state.lock().activity
    }

    /// Streams the broker's responses to `each`. They are all of them only if this succeeds.
    pub async fn list(&self, limit: Duration, mut each: impl FnMut(Entry)) -> Result<(), Failure> {
        {
            // Behind a load balancer, the same connection most likely reaches the same broker.
            let mut state = self.state.lock();
            state.heard = None;
            state.idle.retain(|idle| idle.listed);
        }
        let mut connection = self.connect().await?.0;
        let listing = async {
            let response = connection
                .send(
                    Method::GET,
                    &self.endpoint.join(&["responseStore"]),
                    self.access,
                )
                .await?;
            if response.status() != StatusCode::OK {
                return Err(
                    match connection
                        .reply(response, self.access)
                        .await?
                        .meaning(Request::List, &self.access.login_advice)
                    {
                        Meaning::Failed(failure) => failure,
                        other => Failure::new(
                            Class::Unknown,
                            format!("the list was answered with {other:?}"),
                        ),
                    },
                );
            }
            let (mut body, mut parser) = (response.into_body(), ListParser::default());
            let cut_off = |cause| {
                Failure::new(
                    Class::ServerError,
                    format!("the list was cut off ({cause})"),
                )
            };
            while let Some(chunk) = connection.chunk(&mut body).await.map_err(cut_off)? {
                let mut entries = 0;
                parser.feed(&chunk, &mut |entry| {
                    entries += 1;
                    each(entry);
                })?;
                self.state.lock().activity += entries;
            }
            Ok(parser.finish()?)
        };
        let late = |_| {
            Failure::new(
                Class::TimedOut,
                format!(
                    "{}: raise limits.listTimeout if the broker is only slow",
                    timed_out("the list", limit)
                ),
            )
        };
        timeout(limit, listing).await.map_err(late)??;
        self.state.lock().heard = Some(Instant::now());
        self.keep(connection, true);
        Ok(())
    }

    /// Deletes a response of the last listing, if that listing can still be trusted.
    pub async fn delete(&self, id: &ResponseId, fence: &dyn Fence) -> Deletion {
        let deletion = self
            .try_delete(id, fence)
            .await
            .unwrap_or_else(Deletion::Failed);
        let mut state = self.state.lock();
        state.activity += 1;
        match &deletion {
            Deletion::Failed(Failure {
                class: Class::Unreachable,
                ..
            }) => (state.heard, state.idle) = (None, Vec::new()),
            Deletion::Failed(Failure {
                class: Class::TimedOut,
                ..
            })
            | Deletion::Fenced
            | Deletion::Stale => {}
            _ => state.heard = state.is_fresh().then(Instant::now),
        }
        deletion
    }

    async fn try_delete(&self, id: &ResponseId, fence: &dyn Fence) -> Result<Deletion, Failure> {
        let url = self.endpoint.join(&["responseStore", &id.to_string()]);
        let (mut connection, listed) = self.connect().await?;
        let deleting = async {
            // Connecting may have taken seconds. Nothing is awaited between these checks and the write.
            if !self.state.lock().is_fresh() {
                return Ok(Deletion::Stale);
            }
            if !fence.is_open() {
                return Ok(Deletion::Fenced);
            }
            let response = connection.send(Method::DELETE, &url, self.access).await?;
            match connection
                .reply(response, self.access)
                .await?
                .meaning(Request::Delete(id), &self.access.login_advice)
            {
                Meaning::Deleted => Ok(Deletion::Deleted),
                Meaning::Gone => Ok(Deletion::Gone),
                Meaning::Failed(failure) => Err(failure),
                Meaning::Redirect(_) => Err(Failure::new(Class::Fatal, "it sent a redirect")),
            }
        };
        let limit = self.access.request_timeout;
        let result = timeout(limit, deleting)
            .await
            .map_err(|_| timed_out("the delete", limit))?;
        self.keep(connection, listed);
        result
    }

    /// A connection that is ready for a request, and whether the last listing came over it.
    async fn connect(&self) -> Result<(Connection, bool), Failure> {
        let idle = {
            let mut state = self.state.lock();
            state.idle.retain(|idle| idle.since.elapsed() < MAX_SILENCE);
            state.idle.pop()
        };
        if let Some(Idle {
            mut connection,
            listed,
            ..
        }) = idle
        {
            let alive = matches!(
                timeout(self.access.request_timeout, connection.ready()).await,
                Ok(Ok(()))
            );
            let mut state = self.state.lock();
            // No idle timeout is this short, so the process that held the connection may have ended.
            if !std::mem::replace(&mut state.closes_silently, !alive) && !alive {
                state.heard = None;
            }
            if alive {
                return Ok((connection, listed));
            }
        }
        Ok((Connection::open(&self.endpoint, self.access).await?, false))
    }

    fn keep(&self, connection: Connection, listed: bool) {
        if connection.is_reusable() {
            self.state.lock().idle.push(Idle {
                connection,
                since: Instant::now(),
                listed,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pinot::{AllowedHosts, Tls};

    struct Fixed(bool);

    impl Fence for Fixed {
        fn is_open(&self) -> bool {
            self.0
        }
    }

    #[tokio::test]
    async fn a_delete_is_sent_only_after_a_listing_and_through_an_open_fence() {
        let broker = testkit::pinot::Broker::holding(1, 0);
        let id = ResponseId::parse(&broker.ids()[0]).unwrap();
        let patience = Duration::from_secs(60);
        let access = Access {
            login: None,
            tls: Tls::default(),
            server_name: None,
            hosts: AllowedHosts::default(),
            user_agent: http::HeaderValue::from_static("test"),
            request_timeout: patience,
            login_advice: String::new(),
            found_by: None,
        };
        let endpoint = Endpoint {
            url: broker.url().parse().unwrap(),
            address: None,
        };
        let client = BrokerClient::new(endpoint, &access);

        assert!(matches!(
            client.delete(&id, &Fixed(true)).await,
            Deletion::Stale
        ));
        client.list(patience, drop).await.unwrap();
        assert!(matches!(
            client.delete(&id, &Fixed(false)).await,
            Deletion::Fenced
        ));
        assert_eq!(broker.expired(), 1);
        assert!(matches!(
            client.delete(&id, &Fixed(true)).await,
            Deletion::Deleted
        ));
    }
}
