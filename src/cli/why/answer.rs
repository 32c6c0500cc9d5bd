//! What `why` has found. `-o json` prints it as it is.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;

use crate::api::{DeletedResponse, RuleName, Size, show_bytes};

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
    pub response: DeletedResponse,
    pub would_have_kept_it: String,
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

/// `free_to` is that of the run, if somebody asked it to free space.
pub fn what_would_have_kept(response: &DeletedResponse, free_to: Option<Size>) -> String {
    let age = &response.age;
    match (response.rule, free_to) {
        (RuleName::Expired, _) => {
            "a longer pinot.broker.cursor.response.store.expiration on the broker".into()
        }
        (RuleName::TooOld, _) => {
            format!("a retention.maxAge, or an age limit for its tables, of more than {age}")
        }
        (RuleName::OverBudget, _) => format!(
            "a larger retention.maxSizePerBroker or maxResponsesPerBroker, or a minAge of more than {age}"
        ),
        (RuleName::Pressure, Some(size)) => {
            let size = show_bytes(size.0);
            format!("a larger target than the {size} that this run was asked to free the store to")
        }
        (RuleName::Pressure, None) => {
            "a larger store, a higher weight for its tables in guard.tables, or fewer and smaller cursors on them".into()
        }
    }
}
