//! The way from a policy's spec to a run's status, which the controller and `sweep` share.

mod budget;
mod credentials;
mod status;
mod stop;

use std::time::Duration;

use clap::ValueEnum;
use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{
        ApiDuration, Invalid, PolicySpec, Reason, Retention, RunStatus, Size, Source, SourceKind,
    },
    discovery::{Discovery, Namespace, explain_empty},
    pinot::{Access, AllowedHosts, Class, Controllers},
    sweep::{Capacity, Progress, Rules, Settings, Sweep},
};
pub use credentials::{Credentials, Login, Secrets};
pub use stop::{Cause, Stop};

/// How long deletes that are in flight may take to be counted, once a run is cut short.
const GRACE: Duration = Duration::from_millis(300);

/// What all runs of a process share, and what its administrator allows them.
#[derive(Debug)]
pub struct Environment {
    pub sources: Vec<SourceKind>,
    pub hosts: AllowedHosts,
    pub cluster_domain: String,
    /// Whether expired responses are logged as they are deleted, like the others.
    pub log_expired: bool,
    pub capacity: Capacity,
    pub controllers: Controllers,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            sources: SourceKind::value_variants().into(),
            hosts: AllowedHosts::default(),
            cluster_domain: "cluster.local".into(),
            log_expired: false,
            capacity: Capacity::default(),
            controllers: Controllers::default(),
        }
    }
}

/// How one run differs from its policy.
#[derive(Debug, Default)]
pub struct Overrides {
    pub dry_run: bool,
    pub brokers: Option<Vec<String>>,
    /// `brokers` are those that failed before, so one that no longer exists is no error.
    pub retry: bool,
    pub retention: Option<Retention>,
    pub free_to: Option<Size>,
}

/// A valid spec, with its overrides and defaults.
#[derive(Debug, Clone)]
pub struct ResolvedSpec {
    pub source: Source,
    pub settings: Settings,
    request_timeout: Duration,
    run_timeout: Duration,
}

pub fn run_timeout(spec: &PolicySpec) -> Duration {
    spec.limits
        .as_ref()
        .and_then(|limits| limits.run_timeout)
        .map_or(Duration::from_secs(3600), |span| span.0)
}

impl ResolvedSpec {
    pub fn new(
        spec: &PolicySpec,
        overrides: Overrides,
        environment: &Environment,
    ) -> Result<Self, Invalid> {
        let retention = overrides
            .retention
            .unwrap_or_default()
            .over(spec.retention.clone());
        let rules = Rules::from(&retention);
        PolicySpec {
            retention: Some(retention),
            ..spec.clone()
        }
        .check()?;
        let source = spec.brokers.source()?;
        if !environment.sources.contains(&source.kind()) {
            let allowed = format!("{:?}", environment.sources).to_lowercase();
            return Err(Invalid::new(
                "spec.brokers",
                format!("the operator's --broker-sources allows only {allowed}: use one of those"),
            ));
        }
        let limits = spec.limits.clone().unwrap_or_default();
        let or_seconds = |span: Option<ApiDuration>, seconds| {
            span.map_or(Duration::from_secs(seconds), |span| span.0)
        };
        Ok(Self {
            source,
            settings: Settings {
                rules,
                dry_run: overrides.dry_run || spec.is_dry(),
                only: overrides.brokers.map(|names| {
                    names
                        .iter()
                        .map(|name| name.trim_end_matches('/').into())
                        .collect()
                }),
                concurrency: limits.concurrency.unwrap_or(4) as usize,
                brokers_at_once: limits.brokers_at_once.unwrap_or(32) as usize,
                deletes_per_second: limits.deletes_per_second,
                list_timeout: or_seconds(limits.list_timeout, 300),
                retry_for: or_seconds(limits.retry_for, 120),
            },
            request_timeout: or_seconds(limits.request_timeout, 10),
            run_timeout: run_timeout(spec),
        })
    }
}

/// One run of a [`ResolvedSpec`].
pub struct Run<'a> {
    pub spec: &'a ResolvedSpec,
    pub environment: &'a Environment,
    /// The client and the policy's namespace, if there is a cluster.
    pub cluster: Option<(&'a kube::Client, &'a str)>,
    /// Who runs it, as brokers' access logs will show.
    pub runner: &'a str,
    pub stop: &'a Stop,
    pub progress: &'a Progress,
}

impl Run<'_> {
    /// Runs to the end or until it is cut short, and makes `status` final.
    pub async fn run(
        &self,
        credentials: impl Future<Output = Result<Credentials, Cause>>,
        mut status: RunStatus,
    ) -> RunStatus {
        let cut_short = async {
            let limit = self.spec.run_timeout;
            if tokio::time::timeout(limit, self.stop.stopped())
                .await
                .is_err()
            {
                self.stop.stop(
                    Reason::Timeout,
                    format!(
                        "the run took longer than {} (raise limits.runTimeout if it is only slow)",
                        ApiDuration(limit)
                    ),
                );
            }
            tokio::time::sleep(GRACE).await;
        };
        let failed = tokio::select! {
            result = async { self.sweep(credentials.await?).await } => result.err(),
            () = cut_short => None,
        };
        let cause = self.stop.cause().or(failed);
        self.progress.read(|report| {
            status::conclude(
                &mut status,
                report,
                &self.spec.settings,
                cause,
                Timestamp::now(),
            )
        });
        status
    }

    /// `status` with the counts so far.
    pub fn so_far(&self, mut status: RunStatus) -> RunStatus {
        self.progress
            .read(|report| status::update(&mut status, report, &self.spec.settings));
        status
    }

    async fn sweep(&self, credentials: Credentials) -> Result<(), Cause> {
        let ResolvedSpec {
            source,
            settings,
            request_timeout,
            ..
        } = self.spec;
        let user_agent = format!(
            "{}/{} ({})",
            env!("CARGO_PKG_NAME"),
            env!("CARGO_PKG_VERSION"),
            self.runner
        );
        let access = Access {
            login: credentials.broker.authorization,
            login_advice: credentials.broker.advice,
            found_by: Some(source.kind()),
            tls: credentials.tls,
            server_name: credentials.server_name,
            // Pods are in the policy's own namespace, so only addresses that it names are limited.
            hosts: if matches!(source, Source::Urls(_) | Source::Controllers(_)) {
                self.environment.hosts.clone()
            } else {
                AllowedHosts::default()
            },
            user_agent: HeaderValue::try_from(user_agent)
                .unwrap_or(HeaderValue::from_static(env!("CARGO_PKG_NAME"))),
            request_timeout: *request_timeout,
        };
        let discovery = Discovery {
            source,
            namespace: self.cluster.map(|(client, name)| Namespace {
                client,
                name,
                cluster_domain: &self.environment.cluster_domain,
            }),
            controllers: &self.environment.controllers,
            controller_access: &Access {
                login: credentials.controller.authorization,
                login_advice: credentials.controller.advice,
                found_by: None,
                ..access.clone()
            },
        };

        let sweep = Sweep {
            settings,
            access: &access,
            fence: self.stop,
            capacity: &self.environment.capacity,
            progress: self.progress,
        };
        sweep
            .run(&discovery)
            .await
            .map_err(|failure| match failure.class {
                Class::Unauthorized => Cause::new(Reason::Unauthorized, failure.message),
                _ => Cause::new(Reason::DiscoveryFailed, failure.message),
            })?;
        let none = self
            .progress
            .read(|report| report.brokers.is_empty().then(|| report.unmatched.clone()));
        none.map_or(Ok(()), |unmatched| {
            Err(Cause::new(
                Reason::NoBrokers,
                unmatched.unwrap_or_else(|| explain_empty(source)),
            ))
        })
    }
}
