//! From a policy's source to its brokers, as they are now.

mod pods;

use std::net::Ipv6Addr;

use url::Url;

use crate::{
    api::{ControllersSource, Scheme, Source},
    pinot::{Access, Class, Controllers, Endpoint, Failure, Instance, clean},
    sweep::{Broker, Discover},
};
pub use pods::Namespace;

/// Nothing is cached: each lookup asks the API server, or a controller, for this source alone.
pub struct Discovery<'a> {
    pub source: &'a Source,
    /// Absent when there is no cluster.
    pub namespace: Option<Namespace<'a>>,
    pub controllers: &'a Controllers,
    pub controller_access: &'a Access,
}

impl Discover for Discovery<'_> {
    async fn brokers(&self) -> Result<Vec<Broker>, Failure> {
        let namespace = || {
            self.namespace
                .as_ref()
                .ok_or_else(|| Failure::new(Class::Fatal, "service and pods need a cluster"))
        };
        let mut brokers = match self.source {
            Source::Service(service) => namespace()?.behind_service(service).await?,
            Source::Pods {
                selector,
                port,
                scheme,
            } => namespace()?.matching(selector, port, *scheme).await?,
            Source::Controllers(source) => self.named_by_controllers(source).await?,
            Source::Urls(urls) => urls
                .iter()
                .map(|url| at_url(url.to_string(), Ok(url.url().clone())))
                .collect(),
        };
        // A broker can be in several tenants, and a URL written twice.
        brokers.sort_by(|a, b| a.name.cmp(&b.name));
        brokers.dedup_by(|a, b| a.name == b.name);
        Ok(brokers)
    }
}

impl Discovery<'_> {
    async fn named_by_controllers(
        &self,
        source: &ControllersSource,
    ) -> Result<Vec<Broker>, Failure> {
        let urls: Vec<_> = source.urls.iter().map(|url| url.url().clone()).collect();
        let instances = self
            .controllers
            .brokers(&urls, source.tenant.as_deref(), self.controller_access)
            .await?;
        let broker = |Instance {
                          instance_name,
                          host,
                          port,
                      }| {
            let port = port.and_then(|port: i64| port.try_into().ok());
            let url = host.zip(port).and_then(|(host, port): (String, _)| {
                base_url(source.broker_scheme.unwrap_or_default(), &host, port)
            });
            at_url(
                clean(&instance_name),
                url.ok_or_else(|| {
                    Failure::new(
                        Class::Fatal,
                        "the controller gives it no usable host and port",
                    )
                }),
            )
        };
        Ok(instances.into_iter().map(broker).collect())
    }
}

/// What to check when a source has no brokers.
pub fn explain_empty(source: &Source) -> String {
    match source {
        Source::Service(service) => format!("Service {} selects no running pod: check its selector, and that the brokers are running", service.name),
        Source::Pods { selector, .. } => format!("no running pod matches {selector}: check the selector, and that the brokers are running"),
        Source::Controllers(_) => "the controller names no online broker: check that the brokers are running, and tagged with the tenant".into(),
        Source::Urls(_) => "no URL is given".into(),
    }
}

fn at_url(name: String, url: Result<Url, Failure>) -> Broker {
    Broker {
        name,
        endpoint: url.map(|url| Endpoint { url, address: None }),
        own_hosts: Vec::new(),
        confirmed: true,
    }
}

/// `None` unless `host` is only a host: it comes from outside, and must not bring a path with it.
fn base_url(scheme: Scheme, host: &str, port: u16) -> Option<Url> {
    let host = match host.parse::<Ipv6Addr>() {
        Ok(address) => url::Host::Ipv6(address),
        Err(_) => url::Host::parse(host).ok()?,
    };
    Url::parse(&format!("{}://{host}:{port}", scheme.as_str()))
        .ok()
        .filter(|_| port != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_stays_a_host() {
        assert_eq!(
            base_url(Scheme::Http, "::1", 8099).unwrap().as_str(),
            "http://[::1]:8099/"
        );
        for host in ["", "a/b", "user@b", "a:1", "a?b", "a#b", "a b"] {
            assert_eq!(base_url(Scheme::Http, host, 8099), None, "{host}");
        }
    }
}
