//! Reads and writes the election's record as a Lease.

use std::{fmt, time::Duration};

use futures::{Stream, StreamExt, future::ready};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::PostParams,
    runtime::{WatchStreamExt, watcher},
};

use super::election::{Outcome, Record, Seat, Stored};
use crate::apiserver::{self, within};

/// Whose seat the next two describe, so that editing `holderIdentity` voids them.
const HOLDER: &str = "responsestore.dev/holder";
const POD_UID: &str = "responsestore.dev/pod-uid";
const LISTEN: &str = "responsestore.dev/listen";
const RELEASED: &str = "responsestore.dev/released";

#[derive(Debug, Clone)]
pub struct LeaseRef {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for LeaseRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the Lease: {0}")]
    Read(apiserver::Error),
    #[error("cannot write the Lease: {0}")]
    Write(apiserver::Error),
}

pub struct LeaseStore {
    api: Api<Lease>,
    name: String,
    timeout: Duration,
    /// What the next write goes over.
    last: Option<Lease>,
}

impl LeaseStore {
    pub fn new(client: kube::Client, lease: LeaseRef, timeout: Duration) -> Self {
        Self {
            api: Api::namespaced(client, &lease.namespace),
            name: lease.name,
            timeout,
            last: None,
        }
    }

    /// The versions that the Lease takes on; `None` when it is deleted.
    pub fn changes(&self) -> impl Stream<Item = Option<String>> + use<> {
        let config = apiserver::watch_config().fields(&format!("metadata.name={}", self.name));
        // Polling finds what the watch misses, and reports the errors.
        watcher(self.api.clone(), config)
            .backoff(apiserver::WatchBackoff)
            .filter_map(|event| {
                ready(match event {
                    Ok(watcher::Event::Apply(lease) | watcher::Event::InitApply(lease)) => {
                        Some(lease.resource_version())
                    }
                    Ok(watcher::Event::Delete(_)) => Some(None),
                    _ => None,
                })
            })
    }

    pub fn has_seen(&self, version: Option<&str>) -> bool {
        self.last
            .as_ref()
            .and_then(|lease| lease.metadata.resource_version.as_deref())
            == version
    }

    pub async fn read(&mut self) -> Result<Outcome, Error> {
        self.last = within(self.timeout, self.api.get_opt(&self.name))
            .await
            .map_err(Error::Read)?;
        Ok(Outcome::Read(self.last.as_ref().map(decode)))
    }

    pub async fn write(&mut self, record: &Record) -> Result<Outcome, Error> {
        let mut lease = self.last.clone().unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        encode(record, &mut lease, Timestamp::now());
        let params = PostParams::default();
        let result = match self.last {
            Some(_) => within(self.timeout, self.api.replace(&self.name, &params, &lease)).await,
            None => within(self.timeout, self.api.create(&params, &lease)).await,
        };
        match result {
            Ok(lease) => Ok(Outcome::Written(decode(self.last.insert(lease)))),
            Err(error) if error.is_conflict() || self.last.is_some() && error.is_not_found() => {
                Ok(Outcome::Conflict)
            }
            Err(error) => Err(Error::Write(error)),
        }
    }
}

fn decode(lease: &Lease) -> Stored {
    let spec = lease.spec.clone().unwrap_or_default();
    let mark = |key| lease.annotations().get(key).cloned();
    let holder = spec.holder_identity.filter(|holder| !holder.is_empty());
    let seat = mark(POD_UID)
        .zip(mark(LISTEN))
        .filter(|_| holder.is_some() && mark(HOLDER) == holder);
    Stored {
        record: Record {
            holder,
            term: spec.lease_transitions.unwrap_or(0),
            duration: Duration::from_secs(
                spec.lease_duration_seconds
                    .unwrap_or(0)
                    .unsigned_abs()
                    .into(),
            ),
            seat: seat.map(|(pod_uid, listen)| Seat { pod_uid, listen }),
            released_by: mark(RELEASED),
        },
        version: lease.resource_version().unwrap_or_default(),
        renewal: spec.renew_time.map(|time| time.0.as_microsecond().into()),
    }
}

fn encode(record: &Record, lease: &mut Lease, now: Timestamp) {
    let before = lease.spec.take().unwrap_or_default();
    let same_term = before.lease_transitions == Some(record.term);
    lease.spec = Some(LeaseSpec {
        holder_identity: record.holder.clone(),
        lease_transitions: Some(record.term),
        lease_duration_seconds: Some(record.duration.as_secs_f64().ceil() as i32),
        acquire_time: before
            .acquire_time
            .filter(|_| same_term)
            .or(Some(MicroTime(now))),
        renew_time: Some(MicroTime(now)),
        ..LeaseSpec::default()
    });
    let seat = record.seat.as_ref();
    for (key, value) in [
        (HOLDER, seat.and(record.holder.as_ref())),
        (POD_UID, seat.map(|seat| &seat.pod_uid)),
        (LISTEN, seat.map(|seat| &seat.listen)),
        (RELEASED, record.released_by.as_ref()),
    ] {
        match value {
            Some(value) => lease.annotations_mut().insert(key.into(), value.clone()),
            None => lease.annotations_mut().remove(key),
        };
    }
}
