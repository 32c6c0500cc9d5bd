//! The requests to one broker, at one address.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    Access, Class, Endpoint, Failure, ResponseId, Sink,
    classify::{Meaning, Reply, Request, refused_login},
    connection::{Connection, timed_out},
    list::ListParser,
};

/// No server's idle timeout is this short, so one that closes a connection sooner may have ended.
const MAX_IDLE: Duration = Duration::from_secs(5);
/// The start time is worth no longer a wait, since a listing can do without it.
const MAX_PROBE: Duration = Duration::from_secs(5);
/// A broker that has been silent for five seconds may have restarted, and closes the fence. After
/// connecting for this long, the next connection would find it closed too.
const SLOW_CONNECTION: Duration = Duration::from_secs(4);

/// "May I still delete?" There is no way to delete without one.
pub trait Fence: Send + Sync {
    fn is_open(&self) -> bool;

    /// The last check, made in the poll that writes the request.
    fn pass(&self) -> bool {
        self.is_open()
    }
}

/// The answer to `GET /start-time`.
#[derive(Debug, Clone)]
pub enum Probe {
    Started(Timestamp),
    /// The broker is there, and does not say.
    Denied,
    /// The broker is there, and has refused the login.
    Refused(Failure),
    Failed,
    Silent,
    /// No connection could be made.
    Unreachable(Failure),
}

impl Probe {
    /// Whether the broker itself has answered, and not only a proxy before it.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Started(_) | Self::Denied | Self::Refused(_))
    }

    pub fn started(&self) -> Option<Timestamp> {
        match self {
            Self::Started(time) => Some(*time),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub enum Deletion {
    Deleted,
    Gone,
    /// A success, but not in Pinot's words. This is what was said.
    Doubtful(String),
    Failed(Failure),
    /// Not sent: the fence is closed.
    Fenced,
    /// Not sent: a connection that should have been open was not.
    Dropped,
    /// Not sent: no connection could be made.
    Unreachable(Failure),
}

/// Keeps connections alive, at most as many as there are requests at once.
pub struct BrokerClient {
    endpoint: Endpoint,
    pub(super) access: Arc<Access>,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    idle: Vec<(Connection, Instant)>,
    broken: u64,
    /// Whether a connection has ever lasted for a delete.
    proven: bool,
}

impl BrokerClient {
    pub fn new(endpoint: Endpoint, access: Arc<Access>) -> Self {
        Self {
            endpoint,
            access,
            pool: Mutex::default(),
        }
    }

    pub async fn start_time(&self) -> Probe {
        let reply = match self.ask(&["start-time"]).await {
            Ok(reply) => reply,
            Err(probe) => return probe,
        };
        // A proxy's own page would be the same after any restart, so only a time will do.
        match reply.body.trim().trim_matches('"').parse() {
            Ok(time) if reply.status == StatusCode::OK => Probe::Started(time),
            _ if reply.status.is_server_error() => Probe::Failed,
            _ if reply.status == StatusCode::UNAUTHORIZED => {
                Probe::Refused(refused_login(&self.access.login_advice))
            }
            _ => Probe::Denied,
        }
    }

    /// In whole seconds, rounded down.
    pub async fn uptime(&self) -> Option<Duration> {
        let reply = self.ask(&["uptime"]).await.ok()?;
        let seconds: u32 = reply.body.trim().parse().ok()?;
        (reply.status == StatusCode::OK).then(|| Duration::from_secs(seconds.into()))
    }

    /// A request that costs the broker next to nothing.
    pub(super) async fn ask(&self, path: &[&str]) -> Result<Reply, Probe> {
        let mut connection = self.connect().await.map_err(Probe::Unreachable)?;
        let asking = async {
            let url = self.endpoint.join(path);
            let response = connection.send(Method::GET, &url, &self.access).await?;
            connection.reply(response, &self.access).await
        };
        let reply = timeout(self.access.request_timeout.min(MAX_PROBE), asking).await;
        let reply = reply.map_err(|_| Probe::Silent)?;
        self.note(reply.as_ref().err());
        self.keep(connection);
        reply.map_err(|_| Probe::Failed)
    }

    /// Streams the broker's responses to `sink`. They are all of them only if this succeeds.
    pub async fn list(&self, sink: &mut dyn Sink) -> Result<(), Failure> {
        let mut connection = self.connect().await?;
        let listed = self.read_list(&mut connection, sink).await;
        self.note(listed.as_ref().err());
        self.keep(connection);
        listed
    }

    async fn read_list(
        &self,
        connection: &mut Connection,
        sink: &mut dyn Sink,
    ) -> Result<(), Failure> {
        let url = self.endpoint.join(&["responseStore"]);
        let response = connection.send(Method::GET, &url, &self.access).await?;
        if response.status() != StatusCode::OK {
            let reply = connection.reply(response, &self.access).await?;
            return Err(
                match reply.meaning(Request::List, &self.access.login_advice) {
                    Meaning::Failed(failure) => failure,
                    other => Failure::new(Class::Unknown, format!("it answered with {other:?}")),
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
            sink.make_room().await;
            parser.feed(&chunk, &mut |entry| sink.entry(entry))?;
        }
        Ok(parser.finish()?)
    }

    pub async fn delete(&self, id: &ResponseId, fence: &dyn Fence) -> Deletion {
        let Ok(idle) = self.take_idle().await else {
            return Deletion::Dropped;
        };
        let reused = idle.is_some();
        let began = Instant::now();
        let mut connection = match self.or_open(idle).await {
            Ok(connection) => connection,
            Err(failure) => return Deletion::Unreachable(failure),
        };
        if began.elapsed() >= SLOW_CONNECTION && !fence.is_open() {
            self.keep(connection);
            let message = format!(
                "connecting took {}s, and it could restart unnoticed in that time: let the broker, or the proxy before it, keep connections open",
                began.elapsed().as_secs()
            );
            return Deletion::Unreachable(Failure::new(Class::Unreachable, message));
        }
        let deleting = async {
            // Connecting may have taken seconds. Nothing is awaited between this check and the write.
            if !fence.pass() {
                return Ok(Deletion::Fenced);
            }
            let response = connection
                .send(Method::DELETE, &self.url_of(id), &self.access)
                .await?;
            let reply = connection.reply(response, &self.access).await?;
            self.pool.lock().proven |= reused;
            match reply.meaning(Request::Delete(id), &self.access.login_advice) {
                Meaning::Deleted => Ok(Deletion::Deleted),
                Meaning::Gone => Ok(Deletion::Gone),
                Meaning::Doubtful(said) => Ok(Deletion::Doubtful(said)),
                Meaning::Failed(failure) => Err(failure),
                Meaning::Redirect(_) => Err(Failure::new(Class::Fatal, "it sent a redirect")),
            }
        };
        let limit = self.access.request_timeout;
        let Ok(result) = timeout(limit, deleting).await else {
            return Deletion::Failed(timed_out("the delete", limit));
        };
        self.note(result.as_ref().err());
        self.keep(connection);
        result.unwrap_or_else(Deletion::Failed)
    }

    /// How many connections it has found broken.
    pub fn breaks(&self) -> u64 {
        self.pool.lock().broken
    }

    /// Closes the idle connections.
    pub fn hang_up(&self) {
        self.pool.lock().idle.clear();
    }

    fn url_of(&self, id: &ResponseId) -> url::Url {
        self.endpoint.join(&["responseStore", &id.to_string()])
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        self.or_open(self.take_idle().await.unwrap_or_default())
            .await
    }

    async fn or_open(&self, idle: Option<Connection>) -> Result<Connection, Failure> {
        match idle {
            Some(connection) => Ok(connection),
            None => Connection::open(&self.endpoint, &self.access).await,
        }
    }

    /// Fails if the server has closed it.
    async fn take_idle(&self) -> Result<Option<Connection>, Failure> {
        let Some((mut connection, _)) = ({
            let idle = &mut self.pool.lock().idle;
            idle.retain(|(_, since)| since.elapsed() < MAX_IDLE);
            idle.pop()
        }) else {
            return Ok(None);
        };
        let ready = timeout(self.access.request_timeout, connection.ready()).await;
        if matches!(ready, Ok(Ok(()))) {
            return Ok(Some(connection));
        }
        let failure = Failure::new(Class::Unreachable, "connection closed");
        self.note(Some(&failure));
        Err(failure)
    }

    /// When one connection breaks, the others are not to be trusted.
    fn note(&self, failure: Option<&Failure>) {
        if failure.is_some_and(|failure| failure.class == Class::Unreachable) {
            let mut pool = self.pool.lock();
            (pool.idle, pool.broken) = (Vec::new(), pool.broken + 1);
        }
    }

    /// A server that closes every connection without warning gets a new one for each request.
    fn keep(&self, connection: Connection) {
        let mut pool = self.pool.lock();
        if connection.is_reusable() && (pool.proven || pool.broken < 2) {
            pool.idle.push((connection, Instant::now()));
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
    async fn a_delete_is_sent_only_through_an_open_fence() {
        let broker = testkit::pinot::Broker::holding(1, 0);
        let id = ResponseId::parse(&broker.ids()[0]).unwrap();
        let access = Access {
            login: None,
            tls: Tls::default(),
            server_name: None,
            hosts: AllowedHosts::default(),
            tunnel: None,
            user_agent: http::HeaderValue::from_static("test"),
            request_timeout: Duration::from_secs(60),
            login_advice: String::new(),
            found_by: None,
        };
        let endpoint = Endpoint {
            url: broker.url().parse().unwrap(),
            address: None,
        };
        let client = BrokerClient::new(endpoint, access.into());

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
