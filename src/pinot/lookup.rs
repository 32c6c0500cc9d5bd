//! Asks a broker about one response, for somebody who knows only its id.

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
        match reply.status.as_u16() {
            200 if reply.body.starts_with('{') => Ok(Lookup::Stored(entry(&reply.body).into())),
            // Pinot checks access to the tables only once it has found the response.
            // A gateway that refuses every id says nothing of this one.
            403 if self.metadata(&ResponseId::UNUSED).await?.status == StatusCode::NOT_FOUND => {
                Ok(Lookup::Stored(Box::default()))
            }
            404 if reply.body.contains(&format!(" {id} not found")) => Ok(Lookup::Absent),
            401 => Err(refused_login(&self.access.login_advice)),
            status => {
                let message = format!("it answered with HTTP {status}");
                Err(Failure::new(Class::Unknown, message))
            }
        }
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
