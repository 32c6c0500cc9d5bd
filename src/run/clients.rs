//! How a policy's brokers are found and spoken to, with one set of credentials.

use std::sync::Arc;

use http::HeaderValue;

use super::{Credentials, Environment, Login, ResolvedSpec};
use crate::{
    api::Source,
    discovery::{Discovery, Namespace},
    pinot::{Access, AllowedHosts, Http, Network},
};

/// The client and the policy's namespace, if there is a cluster.
pub type Cluster<'a> = Option<(&'a kube::Client, &'a str)>;

/// `runner` is who asks, as brokers' access logs will show.
pub fn clients<'a>(
    spec: &'a ResolvedSpec,
    environment: &'a Environment,
    cluster: Cluster<'a>,
    runner: &str,
    credentials: Credentials,
) -> (Discovery<'a>, Arc<dyn Network>) {
    let (discovery, http) = http_clients(spec, environment, cluster, runner, credentials);
    (discovery, Arc::new(http))
}

/// The same, for a command that makes requests which the engine does not.
pub fn http_clients<'a>(
    spec: &'a ResolvedSpec,
    environment: &'a Environment,
    cluster: Cluster<'a>,
    runner: &str,
    credentials: Credentials,
) -> (Discovery<'a>, Http) {
    let (source, name) = (&spec.source, env!("CARGO_PKG_NAME"));
    let user_agent = format!("{name}/{} ({runner})", env!("CARGO_PKG_VERSION"));
    let access = |login: Login, found_by| Access {
        login: login.authorization,
        login_advice: login.advice,
        found_by,
        tls: credentials.tls.clone(),
        server_name: credentials.server_name.clone(),
        // Pods are in the policy's own namespace, so only addresses that it names are limited.
        hosts: match source {
            Source::Urls(_) | Source::Controllers(_) => environment.hosts.clone(),
            _ => AllowedHosts::default(),
        },
        tunnel: environment.tunnel.clone(),
        user_agent: HeaderValue::try_from(&user_agent).unwrap_or(HeaderValue::from_static(name)),
        request_timeout: spec.settings.request_timeout,
    };
    let found_by = Some(source.kind());
    let mut sidecar = access(credentials.sidecar, found_by);
    sidecar.tls = credentials.sidecar_tls.unwrap_or(sidecar.tls);
    let network = Http {
        credentials: credentials.fingerprint,
        brokers: access(credentials.broker, found_by).into(),
        sidecars: (spec.sidecar.clone()).map(|it| (it, sidecar.into())),
    };
    let discovery = Discovery {
        source,
        guard: spec.guard.as_ref(),
        has_sidecar: spec.sidecar.is_some(),
        shared_store: spec.settings.shared_store,
        namespace: cluster.map(|(client, name)| Namespace {
            client,
            name,
            cluster_domain: &environment.cluster_domain,
            claims: &environment.claims,
        }),
        controllers: &environment.controllers,
        controller_access: access(credentials.controller, None),
    };
    (discovery, network)
}
