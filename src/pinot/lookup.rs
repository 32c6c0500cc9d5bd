//! Asks a broker about one response. That costs it one file, whatever the size of its store.

use http::StatusCode;

use super::{
    BrokerClient, Class, Entry, Failure, ListParser, Probe, ResponseId,
    classify::{Reply, refused_login},
};

#[derive(Debug)]
pub enum Lookup {
    /// The entry is empty if the broker does not let this login see the response.
    Stored(Box<Entry>),
    Absent,
}

impl BrokerClient {
    pub async fn look_up(&self, id: &ResponseId) -> Result<Lookup, Failure> {
        let reply = self.metadata(id).await?;
        let found = match reply.status.as_u16() {
            200 if reply.body.starts_with('{') => Some(entry(&reply.body)),
            // Pinot checks access to the tables only once it has found the response.
            403 => Some(Entry::default()),
            404 if reply.body.contains(&format!(" {id} not found")) => return Ok(Lookup::Absent),
            401 => return Err(refused_login(&self.access.login_advice)),
            _ => None,
        };
        match found {
            Some(entry) if entry.id.is_some() || self.tells_ids_apart().await? => {
                Ok(Lookup::Stored(entry.into()))
            }
            // The body may name the response, whose id is a secret while it is stored.
            _ => {
                let message = format!("it answered with HTTP {}", reply.status.as_u16());
                Err(Failure::new(Class::Unknown, message))
            }
        }
    }

    /// Whether the broker's store has this response, and not only another with its id.
    pub async fn has(&self, id: &ResponseId, submitted_ms: i64) -> Result<bool, Failure> {
        Ok(match self.look_up(id).await? {
            Lookup::Stored(entry) => entry.submitted_ms.is_none_or(|time| time == submitted_ms),
            Lookup::Absent => false,
        })
    }

    /// A gateway that gives the same answer for every id says nothing of any.
    async fn tells_ids_apart(&self) -> Result<bool, Failure> {
        Ok(self.metadata(&ResponseId::UNUSED).await?.status == StatusCode::NOT_FOUND)
    }

    async fn metadata(&self, id: &ResponseId) -> Result<Reply, Failure> {
        match self.ask(&["responseStore", &id.to_string()]).await {
            Ok(reply) => Ok(reply),
            Err(Probe::Unreachable(failure)) => Err(failure),
            Err(_) => Err(Failure::new(Class::TimedOut, "it does not answer")),
        }
    }
}

/// The metadata is an entry of Pinot's list. Only the start of a long one is read, which gives none.
fn entry(body: &str) -> Entry {
    let mut found = Entry::default();
    let list = format!("[{body}]");
    let _ = ListParser::default().feed(list.as_bytes(), &mut |entry| found = entry);
    found
}
