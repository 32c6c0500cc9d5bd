//! How a policy's brokers are found and spoken to.

use std::sync::Arc;

use http::HeaderValue;

use super::{Credentials, Environment, ResolvedSpec};
use crate::{
    api::Source,
    discovery::{Discovery, Namespace},
    pinot::{Access, AllowedHosts},
};

/// The client and the policy's namespace, if there is a cluster.
pub type Cluster<'a> = Option<(&'a kube::Client, &'a str)>;

pub struct Contact<'a> {
    spec: &'a ResolvedSpec,
    environment: &'a Environment,
    pub brokers: Arc<Access>,
    controllers: Access,
}

impl<'a> Contact<'a> {
    /// `runner` is who asks, as brokers' access logs will show.
    pub fn new(
        spec: &'a ResolvedSpec,
        environment: &'a Environment,
        runner: &str,
        credentials: Credentials,
    ) -> Self {
        let source = &spec.source;
        let user_agent = format!(
            "{}/{} ({})",
            env!("CARGO_PKG_NAME"),
            env!("CARGO_PKG_VERSION"),
            runner
        );
        let access = Access {
            login: credentials.broker.authorization,
            login_advice: credentials.broker.advice,
            found_by: Some(source.kind()),
            tls: credentials.tls,
            server_name: credentials.server_name,
            // Pods are in the policy's own namespace, so only addresses that it names are limited.
            hosts: if matches!(source, Source::Urls(_) | Source::Controllers(_)) {
                environment.hosts.clone()
            } else {
                AllowedHosts::default()
            },
            tunnel: environment.tunnel.clone(),
            user_agent: HeaderValue::try_from(user_agent)
                .unwrap_or(HeaderValue::from_static(env!("CARGO_PKG_NAME"))),
            request_timeout: spec.request_timeout,
        };
        Self {
            spec,
            environment,
            controllers: Access {
                login: credentials.controller.authorization,
                login_advice: credentials.controller.advice,
                found_by: None,
                ..access.clone()
            },
            brokers: access.into(),
        }
    }

    pub fn discovery(&'a self, cluster: Cluster<'a>) -> Discovery<'a> {
        Discovery {
            source: &self.spec.source,
            guard: self.spec.guard.as_ref(),
            shared_store: self.spec.settings.shared_store,
            namespace: cluster.map(|(client, name)| Namespace {
                client,
                name,
                cluster_domain: &self.environment.cluster_domain,
                claims: &self.environment.claims,
            }),
            controllers: &self.environment.controllers,
            controller_access: &self.controllers,
        }
    }
}
