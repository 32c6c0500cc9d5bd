//! Requests to the Kubernetes API server: bounded in time, with errors that fit on one line.

use std::{error::Error as _, net::IpAddr, time::Duration};

use kube::{client::oidc_errors, runtime::watcher};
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
    #[error(
        "cannot log in to the cluster: {0}. Run any kubectl command to renew the login, and try again"
    )]
    Login(String),
    #[error(
        "the API server, or a proxy before it, presents a CA's certificate as its own, which this program cannot verify: have it serve a certificate that the CA has signed, or run `kubectl proxy` and use a kubeconfig whose server is http://127.0.0.1:8001"
    )]
    ServesCa,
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
                let causes = || std::iter::successors(other.source(), |&cause| cause.source());
                if let Some(login) = causes().find(|cause| cause.is::<oidc_errors::Error>()) {
                    return Self::Login(login.to_string());
                }
                let root = causes().last();
                let root = root.map_or_else(|| other.to_string(), ToString::to_string);
                // rustls has no variant of its own for this.
                match root.contains("CaUsedAsEndEntity") {
                    true => Self::ServesCa,
                    false => Self::Unreachable(root),
                }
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

/// The client never retries: callers decide what happens next.
pub fn prepared(mut config: kube::Config) -> kube::Config {
    config.default_retry = false;
    choose_proxy(&mut config, |name| std::env::var(name).ok());
    config
}

/// kube takes `HTTPS_PROXY` in cases where kubectl does not, and only with a scheme.
fn choose_proxy(config: &mut kube::Config, env: impl Fn(&str) -> Option<String>) {
    let set = |name: &str| env(name).filter(|value| !value.is_empty());
    let variable = |name: &str| set(name).or_else(|| set(&name.to_lowercase()));
    let is_in_use = |proxy: &String| proxy.parse().ok() == config.proxy_url;
    let Some(proxy) = variable("HTTPS_PROXY").filter(is_in_use) else {
        return;
    };
    let host = config.cluster_url.host().unwrap_or_default().to_lowercase();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let exempt = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_direct = config.cluster_url.scheme_str() != Some("https")
        || host == "localhost"
        || address.is_ok_and(|address| address.is_loopback())
        || (exempt.split(',')).any(|domain| host.ends_with(&format!(".{}", domain.trim())));
    if is_direct {
        config.proxy_url = None;
    } else if !proxy.contains("://") {
        config.proxy_url = format!("http://{proxy}").parse().ok();
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_chosen_as_kubectl_chooses_it() {
        let (ours, theirs) = (Some("http://proxy:3128/"), Some("http://other:1/"));
        for (server, configured, chosen) in [
            ("https://api.example", "proxy:3128", ours),
            ("https://api.notcorp.example", "proxy:3128", ours),
            ("https://api.corp.example", "proxy:3128", None),
            ("http://api.example", "proxy:3128", None),
            ("https://localhost:6443", "proxy:3128", None),
            ("https://[::1]:6443", "proxy:3128", None),
            ("https://localhost:6443", "http://other:1", theirs),
        ] {
            let mut config = kube::Config::new(server.parse().unwrap());
            config.proxy_url = configured.parse().ok();
            choose_proxy(&mut config, |name| match name {
                "https_proxy" => Some("proxy:3128".into()),
                "NO_PROXY" => Some("10.0.0.0/8, corp.example".into()),
                _ => None,
            });
            let proxy = config.proxy_url.map(|proxy| proxy.to_string());
            assert_eq!(proxy.as_deref(), chosen, "{server}");
        }
    }
}
