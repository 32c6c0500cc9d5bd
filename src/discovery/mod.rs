//! From a policy's source to its brokers, as they are now.

mod address;
mod capacity;
mod claims;
pub mod containers;
mod limits;
mod listed_pod;
mod pods;
pub mod readiness;

use std::{collections::HashMap, time::Duration};

use tokio::time::timeout;
use url::Url;

use crate::{
    api::{Capacity, ControllersSource, GuardSpec, Source},
    engine::{Discover, Member, Members},
    pinot::{Access, Class, Controllers, Endpoint, Failure, Instance, clean},
};
use address::base_url;
pub use claims::Claims;
pub use pods::{Namespace, StoreSpec};

/// A note is not worth holding up the end of a run for longer.
const NOTE_PATIENCE: Duration = Duration::from_secs(10);

/// No broker is cached: each lookup asks the API server, or a controller, for this source alone.
pub struct Discovery<'a> {
    pub source: &'a Source,
    pub guard: Option<&'a GuardSpec>,
    pub has_sidecar: bool,
    pub shared_store: bool,
    /// Absent when there is no cluster.
    pub namespace: Option<Namespace<'a>>,
    pub controllers: &'a Controllers,
    pub controller_access: Access,
}

impl Discover for Discovery<'_> {
    async fn brokers(&self) -> Result<Members, Failure> {
        let namespace = || {
            self.namespace
                .as_ref()
                .ok_or_else(|| Failure::new(Class::Fatal, "service and pods need a cluster"))
        };
        let stores = StoreSpec {
            guard: self.guard,
            has_sidecar: self.has_sidecar,
            shared_store: self.shared_store,
        };
        let Members {
            mut brokers,
            waiting,
            missing,
        } = match self.source {
            Source::Service(service) => namespace()?.behind_service(service, stores).await?,
            Source::Pods {
                selector,
                port,
                scheme,
            } => {
                namespace()?
                    .matching(selector, port, *scheme, stores)
                    .await?
            }
            Source::Controllers(source) => self.named_by_controllers(source).await?.into(),
            Source::Urls(urls) => urls
                .iter()
                .map(|url| at_url(url.to_string(), Ok(url.url().clone())))
                .collect::<Vec<_>>()
                .into(),
        };
        if let Some(Capacity::Fixed(size)) = self.guard.and_then(|guard| guard.capacity) {
            brokers
                .iter_mut()
                .for_each(|broker| broker.capacity = Some(Ok(size.0)));
        }
        // A broker can be in several tenants, and a URL written twice.
        brokers.sort_by(|a, b| a.name.cmp(&b.name));
        brokers.dedup_by(|a, b| a.name == b.name);
        let missing = missing.or_else(|| brokers.is_empty().then(|| explain_empty(self.source)));
        Ok(Members {
            brokers,
            waiting,
            missing,
        })
    }

    async fn notes(&self) -> Vec<String> {
        let Source::Controllers(source) = self.source else {
            return Vec::new();
        };
        let urls = controller_urls(source);
        let asking = self.controllers.untagged(&urls, &self.controller_access);
        let untagged = timeout(NOTE_PATIENCE, asking).await.ok().flatten();
        Vec::from_iter(note_untagged(&untagged.unwrap_or_default()))
    }
}

impl Discovery<'_> {
    async fn named_by_controllers(
        &self,
        source: &ControllersSource,
    ) -> Result<Vec<Member>, Failure> {
        let instances = self
            .controllers
            .brokers(
                &controller_urls(source),
                source.tenant.as_deref(),
                &self.controller_access,
            )
            .await?;
        Ok(named(source, instances))
    }
}

fn controller_urls(source: &ControllersSource) -> Vec<Url> {
    let urls = source.urls().into_iter().flatten();
    urls.map(|url| url.url().clone()).collect()
}

fn note_untagged(names: &[String]) -> Option<String> {
    let (first, others) = names.split_first()?;
    let who = match others.len() {
        0 => format!("{} is", clean(first)),
        more => format!("{} and {more} more are", clean(first)),
    };
    Some(format!(
        "{who} live but in no tenant, and so not swept: add a tenant's tag, or find brokers by service or pods"
    ))
}

fn named(source: &ControllersSource, instances: Vec<Instance>) -> Vec<Member> {
    let mut owners = HashMap::new();
    let mut url_of = |name: &str, instance: Instance| {
        let own_port = instance.port.and_then(|port| port.try_into().ok());
        let port = source.broker_port.map(u16::from).or(own_port);
        let url = instance
            .host
            .zip(port)
            .and_then(|(host, port)| {
                base_url(source.broker_scheme.unwrap_or_default(), &host, port)
            })
            .ok_or("the controller gives it no usable host and port")?;
        // Two sweeps of one broker would break each other's lists.
        match owners.entry(url.clone()).or_insert_with(|| name.to_owned()) {
            owner if owner != name && source.broker_port.is_some() => Err(
                "it shares its host with another broker, so brokerPort cannot tell them apart: use urls",
            ),
            _ => Ok(url),
        }
    };
    instances
        .into_iter()
        .map(|instance| {
            let name = clean(&instance.instance_name);
            let url = url_of(&name, instance).map_err(|why| Failure::new(Class::Fatal, why));
            at_url(name, url)
        })
        .collect()
}

/// What to check when a source has no brokers.
fn explain_empty(source: &Source) -> String {
    match source {
        Source::Service(service) => format!("Service {} selects no running pod: check its selector, and that the brokers are running", service.name),
        Source::Pods { selector, .. } => format!("no running pod matches {selector}: check the selector, and that the brokers are running"),
        Source::Controllers(_) => "the controller names no online broker: check that the brokers are running, and tagged with the tenant".into(),
        Source::Urls(_) => "no URL is given".into(),
    }
}

fn at_url(name: String, url: Result<Url, Failure>) -> Member {
    Member::new(name, url.map(|url| Endpoint { url, address: None }))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn broker_port_replaces_the_controllers_but_never_makes_two_brokers_one() {
        let source =
            json!({"urls": ["http://controller"], "brokerScheme": "https", "brokerPort": 8443});
        let instance = |name, host, port| json!({"instanceName": name, "host": host, "port": port});
        // The first is in two tenants.
        let instances = json!([
            instance("a", "one", 8099),
            instance("a", "one", 8099),
            instance("b", "two", -1),
            instance("c", "one", 8100)
        ]);

        let brokers = named(&from_value(source).unwrap(), from_value(instances).unwrap());

        let urls: Vec<_> = brokers
            .iter()
            .map(|broker| Some(broker.endpoint.as_ref().ok()?.url.as_str()))
            .collect();
        let (one, two) = (Some("https://one:8443/"), Some("https://two:8443/"));
        assert_eq!(urls, [one, one, two, None]);
    }
}
