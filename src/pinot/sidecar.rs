//! The request to one broker's sidecar, and the reader of its reply.

use std::{sync::Arc, time::Duration};

use http::{Method, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    Access, Class, Endpoint, Entry, Failure, ResponseId, Sink,
    connection::{Connection, timed_out},
};
use crate::{
    api::{Scheme, SidecarSpec},
    protocol::{Batch, Item, Line, PATH, Query},
    retention::SidecarTrouble,
};

/// A sidecar answers from memory. While one is waited for, Pinot's list could be read instead.
const MAX_SILENCE: Duration = Duration::from_secs(2);
const MAX_LINE: usize = 256 << 10;
const NOT_A_SIDECAR: &str = "the reply is not a sidecar's: check spec.sidecar.port";

pub struct SidecarClient {
    endpoint: Endpoint,
    access: Arc<Access>,
    idle: Mutex<Option<Connection>>,
}

impl SidecarClient {
    /// A sidecar is on its broker's host, and has no path prefix.
    pub fn beside(broker: &Endpoint, spec: &SidecarSpec, access: Arc<Access>) -> Self {
        let mut endpoint = broker.clone();
        let url = &mut endpoint.url;
        let scheme = (spec.scheme).or(access.tls.is_pinned().then_some(Scheme::Https));
        // Neither can fail on a URL that has a host and the scheme http or https.
        let _ = scheme.map(|scheme| url.set_scheme(scheme.as_str()));
        let _ = url.set_port(Some(spec.port()));
        url.set_path("/");
        Self {
            endpoint,
            access,
            idle: Mutex::default(),
        }
    }

    pub fn hang_up(&self) {
        *self.idle.lock() = None;
    }

    pub async fn list(&self, query: Query, sink: &mut dyn Sink) -> Result<(), Failure> {
        let patience = MAX_SILENCE.min(self.access.request_timeout);
        let late = |_| timed_out("the request", patience);
        let (mut connection, response) =
            timeout(patience, self.ask(query)).await.map_err(late)??;
        if response.status() != StatusCode::OK {
            let reply = timeout(patience, connection.reply(response, &self.access));
            let reply = reply.await.map_err(late)??;
            let message = match reply.status.as_u16() {
                401 => format!("it refused the token (401): {}", self.access.login_advice),
                503 => format!("it is not ready: {}", reply.quote),
                code => format!("HTTP {code}, so {NOT_A_SIDECAR}"),
            };
            let class = match reply.status {
                StatusCode::UNAUTHORIZED => Class::Unauthorized,
                StatusCode::SERVICE_UNAVAILABLE if may_not_read(&reply.body) => Class::Unreadable,
                _ => Class::Unknown,
            };
            return Err(Failure::new(class, message));
        }
        let (mut body, mut reader) = (response.into_body(), Reader::default());
        loop {
            sink.make_room().await;
            let chunk = timeout(patience, connection.chunk(&mut body)).await;
            match chunk.map_err(late)?.map_err(|_| cut_off())? {
                Some(chunk) => reader.feed(&chunk, sink)?,
                None => break,
            }
        }
        *self.idle.lock() = Some(connection).filter(Connection::is_reusable);
        reader.finish()
    }

    async fn ask(&self, query: Query) -> Result<(Connection, Response<Incoming>), Failure> {
        let mut url = self.endpoint.join(&PATH);
        url.set_query(Some(&*query.to_string()).filter(|it| !it.is_empty()));
        let idle = self.idle.lock().take();
        if let Some(mut connection) = idle
            && connection.ready().await.is_ok()
            && let Ok(response) = connection.send(Method::GET, &url, &self.access).await
        {
            return Ok((connection, response));
        }
        let mut connection = Connection::open(&self.endpoint, &self.access).await?;
        let response = connection.send(Method::GET, &url, &self.access).await?;
        Ok((connection, response))
    }
}

/// Whether this is a sidecar's own word that it may not read the store's directory. A proxy's 503
/// can also say "Permission denied", of a connection.
fn may_not_read(body: &str) -> bool {
    body.starts_with("it cannot read ") && body.contains(": Permission denied")
}

/// From a sidecar's failure to give a listing.
impl From<Failure> for SidecarTrouble {
    fn from(failure: Failure) -> Self {
        match failure.class {
            Class::Unreadable => Self::Unreadable,
            _ => Self::Absent(failure.message),
        }
    }
}

impl From<Item> for Entry {
    fn from(item: Item) -> Self {
        let batch = item.batch.filter(|batch| batch.responses > 1);
        Self {
            id: ResponseId::parse(&item.id),
            submitted_ms: Some(item.submitted_ms),
            expires_ms: Some(item.expires_ms),
            bytes: Some(item.bytes),
            broker: item.writer.broker,
            broker_host: item.writer.host,
            broker_port: item.writer.port,
            tables: item.writer.tables,
            disk: Some(item.disk_bytes),
            read_ms: item.read_ms,
            is_recalled: false,
            is_watched: item.watched == Some(true),
            // The cap keeps every sum of a reply's counts far from overflowing.
            batch: batch.map(|batch| Batch {
                responses: batch.responses.min(u32::MAX.into()),
                ..batch
            }),
        }
    }
}

fn cut_off() -> Failure {
    Failure::new(Class::ServerError, "its reply was cut off")
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    /// After this many responses.
    Responses(u64),
    End,
}

/// The entries and the result do not depend on how the bytes are split.
#[derive(Debug, Default)]
struct Reader {
    place: Place,
    line: Vec<u8>,
}

impl Reader {
    fn feed(&mut self, chunk: &[u8], sink: &mut dyn Sink) -> Result<(), Failure> {
        let wrong = || Failure::new(Class::Fatal, NOT_A_SIDECAR);
        for part in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(part);
            if self.line.len() > MAX_LINE {
                return Err(wrong());
            }
            if !self.line.ends_with(b"\n") {
                continue;
            }
            let line: Line = serde_json::from_slice(&self.line).map_err(|_| wrong())?;
            self.line.clear();
            self.place = match (self.place, line) {
                (Place::Start, Line::Overview(overview)) => {
                    sink.overview(overview)?;
                    Place::Responses(0)
                }
                (Place::Responses(count), Line::Response(item)) => {
                    sink.entry(item.into());
                    Place::Responses(count + 1)
                }
                (Place::Responses(count), Line::End(sent)) if count == sent => Place::End,
                _ => return Err(wrong()),
            };
        }
        Ok(())
    }

    fn finish(self) -> Result<(), Failure> {
        match self.place {
            Place::End if self.line.is_empty() => Ok(()),
            Place::Responses(_) => Err(cut_off()),
            Place::Start | Place::End => Err(Failure::new(Class::Fatal, NOT_A_SIDECAR)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use fastrand::Rng;
    use futures::{FutureExt, future::BoxFuture};

    use super::*;
    use crate::{
        pinot::Entry,
        protocol::{BrokerId, Overview},
    };

    /// A reply of protocol version 1, with a field that a later release might add.
    const REPLY: &str = r#"{"overview":{"nowMs":9,"ageMs":0,"responses":4,"severalBrokers":false,"truncated":false,"writingBytes":0,"otherBytes":0,"otherInodes":0,"fileSystem":null,"later":1}}
{"response":{"id":"7","submittedMs":1,"expiresMs":2,"bytes":3,"diskBytes":12288,"readMs":5,"writer":{"broker":1,"host":"b","port":8099,"tables":["t"]}}}
{"response":{"id":"8","submittedMs":1,"expiresMs":2,"bytes":9,"diskBytes":36864,"batch":{"responses":3,"lastSubmittedMs":4},"writer":{"broker":1,"host":"b","port":8099,"tables":["t"]}}}
{"end":2}
"#;

    impl Sink for Vec<Entry> {
        fn overview(&mut self, _: Overview) -> Result<(), Failure> {
            Ok(())
        }

        fn entry(&mut self, entry: Entry) {
            self.push(entry);
        }

        fn make_room(&mut self) -> BoxFuture<'_, ()> {
            async {}.boxed()
        }
    }

    fn read(bytes: &[u8], chunk: usize) -> Result<Vec<Entry>, Failure> {
        let (mut reader, mut entries) = (Reader::default(), Vec::new());
        (bytes.chunks(chunk)).try_for_each(|chunk| reader.feed(chunk, &mut entries))?;
        reader.finish().map(|()| entries)
    }

    #[test]
    fn a_connection_that_is_denied_is_not_blamed_on_the_permissions_of_the_store() {
        let denied = io::Error::from(rustix::io::Errno::ACCESS);
        let trouble = SidecarTrouble::from(Failure::from_error(&denied));
        assert_eq!(trouble, SidecarTrouble::Absent(denied.to_string()));

        assert!(may_not_read(&format!(
            "it cannot read /store/data: {denied}"
        )));
        assert!(!may_not_read(
            "upstream connect error: delayed connect error: Permission denied"
        ));
    }

    #[test]
    fn a_reply_reads_the_same_however_it_is_split() {
        let whole = read(REPLY.as_bytes(), usize::MAX).unwrap();
        assert_eq!(whole[0].read_ms, Some(5));
        assert_eq!(whole[1].batch.unwrap().responses, 3);
        for chunk in 1..REPLY.len() {
            assert_eq!(read(REPLY.as_bytes(), chunk).unwrap(), whole);
        }
    }

    #[test]
    fn what_a_sidecar_of_release_0_2_0_answers_is_read_and_names_its_broker_as_we_would() {
        let recorded = [
            &include_bytes!("sidecar/recorded-0.2.0-whole.ndjson")[..],
            include_bytes!("sidecar/recorded-0.2.0-sample.ndjson"),
        ];
        for reply in recorded {
            let entries = read(reply, 4096).unwrap();
            let first = reply.split(|&byte| byte == b'\n').next().unwrap();
            let Ok(Line::<()>::Overview(overview)) = serde_json::from_slice(first) else {
                panic!("the reply does not begin with an overview");
            };

            let counts = entries
                .iter()
                .map(|it| it.batch.map_or(1, |batch| batch.responses));
            assert_eq!(counts.sum::<u64>(), overview.responses);
            assert!(
                entries
                    .iter()
                    .all(|it| it.broker == Some(BrokerId::of("Broker_b0_8099")))
            );
            assert_eq!(
                (
                    overview.unreadable,
                    overview.surge_bytes,
                    overview.reads_unseen
                ),
                (0, 0, false)
            );
        }
    }

    #[test]
    fn a_reply_that_is_cut_off_anywhere_or_has_lost_a_line_is_no_listing() {
        for end in 0..REPLY.len() {
            assert!(read(&REPLY.as_bytes()[..end], 64).is_err(), "{end}");
        }
        for lost in REPLY.split_inclusive('\n') {
            assert!(read(REPLY.replace(lost, "").as_bytes(), 64).is_err());
        }
    }

    #[test]
    fn a_damaged_reply_is_refused_or_has_all_its_entries() {
        for seed in 0..5000 {
            let (rng, mut bytes) = (&mut Rng::with_seed(seed), REPLY.as_bytes().to_vec());
            bytes[rng.usize(..REPLY.len())] = rng.u8(..);
            let entries = read(&bytes, rng.usize(1..200));
            assert!(entries.map_or(true, |all| all.len() == 2), "seed {seed}");
        }
    }
}
