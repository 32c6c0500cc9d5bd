//! Requests to the Kubernetes API server: bounded in time, with errors that fit on one line.

use std::{error::Error as _, time::Duration};

use kube::runtime::watcher;
use tokio::sync::Semaphore;

const TIMEOUT: Duration = Duration::from_secs(10);
const WATCH_SECONDS: u32 = 20;
/// However many runs are under way, they open no more connections than this.
static IN_FLIGHT: Semaphore = Semaphore::const_new(32);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the API server's reply cannot be read: {0}")]
    Undecodable(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused {
                code: status.code,
                message: status.message.trim().to_owned(),
            },
            kube::Error::SerdeError(error) => Self::Undecodable(error.to_string()),
            other => {
                let root = std::iter::successors(other.source(), |&cause| cause.source()).last();
                Self::Unreachable(root.map_or_else(|| other.to_string(), ToString::to_string))
            }
        }
    }
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A lost compare-and-swap, or a name that is taken.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether a ResourceQuota has no room for the object.
    pub fn is_over_quota(&self) -> bool {
        matches!(self, Self::Refused { code: 403, message } if message.contains("exceeded quota"))
    }

    /// Whether the same request may succeed if nobody does anything.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Timeout(_)
                | Self::Unreachable(_)
                | Self::Refused {
                    code: 429 | 500..,
                    ..
                }
        )
    }
}

/// Finds the cluster as kubectl does. The client never retries: callers decide what happens next.
pub async fn config() -> anyhow::Result<kube::Config> {
    let mut config = kube::Config::infer().await.map_err(|error| {
        let cause = error
            .source()
            .map_or_else(|| error.to_string(), ToString::to_string);
        anyhow::anyhow!(
            "no cluster found ({cause}): set KUBECONFIG, or run in a pod with a service account"
        )
    })?;
    config.default_retry = false;
    Ok(config)
}

/// A connection that dies silently is only ever noticed by its silence. So every watch is ended
/// after `WATCH_SECONDS`, and this drops any connection, in use or idle, that is silent for longer.
pub fn drop_silent_connections(config: &mut kube::Config) {
    config.read_timeout = Some(Duration::from_secs(u64::from(WATCH_SECONDS) + 4));
    config.reset_reader_on_write = true;
}

pub fn watch_config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS)
}

/// kube's client has no timeout of its own, so every request goes through here.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let _turn = IN_FLIGHT.acquire().await;
    within(TIMEOUT, request).await
}

/// For the Lease, whose requests must never queue behind others.
pub async fn within<T>(
    timeout: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    Ok(tokio::time::timeout(timeout, request)
        .await
        .map_err(|_| Error::Timeout(timeout))??)
}

/// A broken watch is tried again within two seconds. kube's default grows to a minute, during
/// which a released Lease or a suspended policy would go unseen.
pub struct WatchBackoff;

impl Iterator for WatchBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(fastrand::u64(500..2000)))
    }
}

impl kube::runtime::utils::Backoff for WatchBackoff {
    fn reset(&mut self) {}
}
