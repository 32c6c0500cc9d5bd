//! What `why` has found. `-o json` prints it as it is.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;

use crate::api::{DeletedResponse, Deletions, RuleName};

#[derive(Debug, Serialize)]
pub struct Answer {
    pub id: String,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Where the response may be stored, for all that is known.
    pub unasked: Vec<Unasked>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Stored(Stored),
    Deleted(Deleted),
    Unknown(Unknown),
}

/// A broker may say only that it has the response.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    pub broker: String,
    /// Its size on disk.
    pub bytes: Option<u64>,
    pub expiration_time: Option<Time>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Deleted {
    pub run: String,
    #[serde(flatten)]
    pub response: Recorded,
    pub would_have_kept_it: String,
}

/// What a run's record has of a response.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Recorded {
    Detailed(DeletedResponse),
    Compact(Compact),
}

/// It has the fields of a [`DeletedResponse`], with null for those that were not kept.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Compact {
    id: String,
    broker: String,
    rule: RuleName,
    /// The start of the minute.
    time: Time,
    tables: (),
    bytes: (),
    age: (),
    last_read_time: (),
    watched: (),
}

impl Recorded {
    /// Pinot 1.3 and 1.4 reuse ids, and it is the latest that somebody misses.
    pub fn find(record: &Deletions, id: &str) -> Option<Self> {
        let detailed = record.responses.iter().filter(|it| it.id == id);
        let groups = record.compact.iter();
        let compact = groups.filter(|group| group.ids().any(|it| it == id));
        let compact = compact.map(|group| Compact {
            id: id.into(),
            broker: group.broker.clone(),
            rule: group.rule,
            time: group.minute.clone(),
            tables: (),
            bytes: (),
            age: (),
            last_read_time: (),
            watched: (),
        });
        let all = compact
            .map(Self::Compact)
            .chain(detailed.cloned().map(Self::Detailed));
        all.max_by_key(|it| it.time().0)
    }

    pub fn detail(&self) -> Option<&DeletedResponse> {
        match self {
            Self::Detailed(response) => Some(response),
            Self::Compact(_) => None,
        }
    }

    pub fn broker(&self) -> &str {
        let (Self::Detailed(DeletedResponse { broker, .. })
        | Self::Compact(Compact { broker, .. })) = self;
        broker
    }

    pub fn rule(&self) -> RuleName {
        let (Self::Detailed(DeletedResponse { rule, .. }) | Self::Compact(Compact { rule, .. })) =
            self;
        *rule
    }

    pub fn time(&self) -> &Time {
        let (Self::Detailed(DeletedResponse { time, .. }) | Self::Compact(Compact { time, .. })) =
            self;
        time
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unknown {
    /// Every run that has deleted an unexpired response since then is still there. `None` if the
    /// policy keeps no such run.
    pub complete_since: Option<Time>,
    /// How many of the runs' deletes their records leave out.
    pub left_out: u64,
    /// The runs whose latest deletes may not be in their records yet.
    pub running: Vec<String>,
    /// The runs whose last deletes may never have been written down.
    pub interrupted: Vec<String>,
    /// The latest first.
    pub broker_starts: Vec<BrokerStart>,
}

#[derive(Debug, Serialize)]
pub struct BrokerStart {
    pub broker: String,
    pub time: Time,
}

#[derive(Debug, Clone, Serialize)]
pub struct Unasked {
    /// `None` stands for all of them.
    pub broker: Option<String>,
    pub error: String,
}
