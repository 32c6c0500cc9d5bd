//! From a policy's spec, and how one run differs from it, to a sweep's settings.

use std::{sync::Arc, time::Duration};

use clap::ValueEnum;

use crate::{
    api::{
        ApiDuration, GuardSpec, Invalid, Name, PolicySpec, Retention, SidecarSpec, Size, Source,
        SourceKind,
    },
    discovery::Claims,
    engine::{Resources, Settings},
    pinot::{AllowedHosts, Controllers, Tunnel},
    retention::Rules,
    sweep::Turns,
};

/// What all runs of a process share, and what its administrator allows them.
#[derive(Debug)]
pub struct Environment {
    pub sources: Vec<SourceKind>,
    pub hosts: AllowedHosts,
    /// For a command that runs outside the cluster.
    pub tunnel: Option<Arc<dyn Tunnel>>,
    pub cluster_domain: String,
    /// Whether expired responses are logged as they are deleted, like the others.
    pub log_expired: bool,
    pub resources: Arc<Resources>,
    pub turns: Turns,
    pub claims: Claims,
    pub controllers: Controllers,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            sources: SourceKind::value_variants().into(),
            hosts: AllowedHosts::default(),
            tunnel: None,
            cluster_domain: "cluster.local".into(),
            log_expired: false,
            resources: Arc::default(),
            turns: Turns::default(),
            claims: Claims::default(),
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
    /// Whether the policy's guard is at work beside this run.
    pub guarded: bool,
    /// Whether a user has asked for this run, and no schedule.
    pub by_user: bool,
}

/// A valid spec, with its overrides and defaults.
#[derive(Debug, Clone)]
pub struct ResolvedSpec {
    pub source: Source,
    pub guard: Option<GuardSpec>,
    pub sidecar: Option<SidecarSpec>,
    pub settings: Arc<Settings>,
    pub run_timeout: Duration,
}

pub fn run_timeout(spec: &PolicySpec) -> Duration {
    spec.limits
        .as_ref()
        .and_then(|limits| limits.run_timeout)
        .map_or(Duration::from_secs(3600), |span| span.0)
}

impl ResolvedSpec {
    /// The Secret with the token of the policy's sidecars.
    pub fn sidecar_token(&self) -> Option<&Name> {
        self.sidecar.as_ref()?.token_secret.as_ref()
    }

    pub fn new(
        spec: &PolicySpec,
        overrides: Overrides,
        environment: &Environment,
    ) -> Result<Self, Invalid> {
        let retention = overrides
            .retention
            .unwrap_or_default()
            .over(spec.retention.clone());
        let mut rules = Rules::from(&retention);
        rules.marks = spec.guard.as_ref().map(GuardSpec::marks);
        rules.weights = spec.guard.iter().flat_map(GuardSpec::weights).collect();
        rules.free_to = overrides.free_to.map(|size| size.0);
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
            guard: spec.guard.clone(),
            sidecar: spec.sidecar.clone(),
            settings: Arc::new(Settings {
                rules: rules.into(),
                is_live_policy: !spec.is_dry() && !spec.is_suspended(),
                guarded: overrides.guarded,
                by_user: overrides.by_user,
                sidecar: spec.sidecar.is_some(),
                dry_run: overrides.dry_run || spec.is_dry(),
                only: overrides.brokers.map(|names| {
                    names
                        .iter()
                        .map(|name| name.trim_end_matches('/').into())
                        .collect()
                }),
                retry: overrides.retry,
                shared_store: spec.shares_store(),
                log_expired: environment.log_expired,
                max_concurrency: limits.concurrency.map(|limit| limit as usize),
                brokers_at_once: limits.brokers_at_once.unwrap_or(32) as usize,
                deletes_per_second: limits.deletes_per_second,
                request_timeout: or_seconds(limits.request_timeout, 10),
                list_timeout: or_seconds(limits.list_timeout, 300),
                retry_for: or_seconds(limits.retry_for, 120),
            }),
            run_timeout: run_timeout(spec),
        })
    }
}
