//! Asks each broker whether it has a response. That costs it one file, and never a list.

use std::{cmp::Reverse, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tokio::time::timeout;

use super::answer::{BrokerStart, Stored, Unasked};
use crate::{
    api::{PolicySpec, whole_second},
    cli::{
        Error,
        cluster::{Cluster, ClusterFlags},
        request::Flags,
    },
    engine::{Discover, Member},
    pinot::{BrokerClient, Failure, Http, Lookup, Probe, ResponseId},
    retention::Usage,
};

const AT_ONCE: usize = 16;
/// Someone is waiting, and the runs may have the answer.
const PATIENCE: Duration = Duration::from_secs(10);

struct Reply {
    broker: String,
    lookup: Result<Lookup, Failure>,
    started: Option<Time>,
}

/// What each broker said, or why none could be asked.
pub struct Asked(Result<Vec<Reply>, String>);

pub async fn ask(
    cluster: &Cluster,
    flags: ClusterFlags,
    direct: bool,
    policy: &PolicySpec,
    id: &ResponseId,
) -> Asked {
    let asking = async {
        let request = Flags::only(flags, direct).request_in(cluster, policy).await;
        let request =
            request.map_err(|(Error::Usage(why) | Error::Failed(why))| format!("{why:#}"))?;
        let finding = async {
            let (discovery, http) = request.clients("why").await?;
            let found = discovery.brokers().await.map_err(|it| it.message)?;
            Ok::<_, String>((found.brokers, http))
        };
        let too_slow = |_| format!("they were not found within {}s", PATIENCE.as_secs());
        let (brokers, http) = timeout(PATIENCE, finding).await.map_err(too_slow)??;
        if brokers.is_empty() {
            return Err("the policy finds no brokers".into());
        }
        let replies = stream::iter(brokers).map(|broker| ask_one(broker, &http, id));
        Ok(replies.buffered(AT_ONCE).collect().await)
    };
    Asked(asking.await)
}

async fn ask_one(broker: Member, http: &Http, id: &ResponseId) -> Reply {
    let mut started = None;
    let asking = async {
        let client = BrokerClient::new(broker.endpoint?, http.brokers.clone());
        let lookup = client.look_up(id).await?;
        if let Probe::Started(time) = client.start_time().await {
            started = time_of(time.as_millisecond());
        }
        Ok(lookup)
    };
    Reply {
        lookup: asking.await,
        broker: broker.name,
        started,
    }
}

fn time_of(ms: i64) -> Option<Time> {
    Timestamp::from_millisecond(ms).ok().map(whole_second)
}

impl Asked {
    fn replies(&self) -> impl Iterator<Item = &Reply> {
        self.0.iter().flatten()
    }

    pub fn stored(&self) -> Option<Stored> {
        self.replies().find_map(|reply| {
            let Ok(Lookup::Stored(entry)) = &reply.lookup else {
                return None;
            };
            Some(Stored {
                broker: reply.broker.clone(),
                bytes: entry.bytes.map(|bytes| Usage::of(bytes).disk_bytes()),
                expiration_time: entry.expires_ms.and_then(time_of),
            })
        })
    }

    pub fn starts(&self) -> Vec<BrokerStart> {
        let start = |reply: &Reply| {
            Some(BrokerStart {
                broker: reply.broker.clone(),
                time: reply.started.clone()?,
            })
        };
        let mut starts: Vec<_> = self.replies().filter_map(start).collect();
        starts.sort_by_key(|start| Reverse(start.time.0));
        starts
    }

    pub fn unasked(&self) -> Vec<Unasked> {
        let failed = |reply: &Reply| {
            Some(Unasked {
                broker: Some(reply.broker.clone()),
                error: reply.lookup.as_ref().err()?.to_string(),
            })
        };
        match &self.0 {
            Ok(replies) => replies.iter().filter_map(failed).collect(),
            Err(error) => vec![Unasked {
                broker: None,
                error: error.clone(),
            }],
        }
    }
}
