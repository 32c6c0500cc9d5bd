//! Brokers that are pods.

use std::net::IpAddr;

use k8s_openapi::{
    api::core::v1::{Pod, Service, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    Claims,
    address::base_url,
    capacity::{Bound, placement},
    limits::PodStore,
    listed_pod::ListedPod,
    readiness,
};
use crate::{
    api::{GuardSpec, Port, Scheme, Selector, ServiceSource},
    apiserver::{self, call},
    engine::{Member, Members, Waiting},
    pinot::{Class, Endpoint, Failure},
};

/// What a policy says of its brokers' stores.
#[derive(Clone, Copy, Default)]
pub struct StoreSpec<'a> {
    pub guard: Option<&'a GuardSpec>,
    pub has_sidecar: bool,
    pub shared_store: bool,
}

/// The namespace in which a policy looks for pods.
pub struct Namespace<'a> {
    pub client: &'a Client,
    pub name: &'a str,
    pub cluster_domain: &'a str,
    pub claims: &'a Claims,
}

impl Namespace<'_> {
    pub async fn behind_service(
        &self,
        source: &ServiceSource,
        stores: StoreSpec<'_>,
    ) -> Result<Members, Failure> {
        let name = source.name.as_str();
        let fatal =
            |problem: String| Failure::new(Class::Fatal, format!("Service {name} {problem}"));
        let service =
            call(Api::<Service>::namespaced(self.client.clone(), self.name).get_opt(name))
                .await
                .map_err(|error| failure(&format!("read Service {name}"), &error))?
                .ok_or_else(|| {
                    fatal(format!(
                        "was not found in namespace {}: check spec.brokers.service.name",
                        self.name
                    ))
                })?;
        let spec = service.spec.unwrap_or_default();
        let selector = Selector {
            match_labels: spec.selector,
            match_expressions: None,
        };
        let selector = selector
            .query()
            .map_err(|_| fatal("has no selector: use pods, controllers or urls".into()))?;
        let port =
            target_port(&spec.ports.unwrap_or_default(), source.port.as_ref()).map_err(fatal)?;
        self.matching(&selector, &port, source.scheme.unwrap_or_default(), stores)
            .await
    }

    pub(super) async fn matching(
        &self,
        selector: &str,
        port: &Port,
        scheme: Scheme,
        stores: StoreSpec<'_>,
    ) -> Result<Members, Failure> {
        let not_ended = ListParams::default()
            .labels(selector)
            .fields("status.phase!=Succeeded,status.phase!=Failed");
        let pods =
            call(Api::<ListedPod>::namespaced(self.client.clone(), self.name).list(&not_ended))
                .await
                .map_err(|error| failure("list pods", &error))?;
        let is_running = |pod: &Pod| {
            pod.status
                .iter()
                .any(|it| it.phase.as_deref() == Some("Running"))
        };
        let (pods, pending): (Vec<_>, Vec<_>) =
            pods.into_iter().map(Pod::from).partition(is_running);
        let StoreSpec {
            guard,
            has_sidecar,
            shared_store,
        } = stores;
        let path = guard.and_then(|guard| guard.path.as_deref());
        let placements: Vec<_> = pods.iter().map(|pod| placement(pod, port, path)).collect();
        // Without a guard or a sidecar, a claim is not worth a request.
        let is_wanted =
            |room: &Bound| guard.is_some() || has_sidecar || matches!(room, Bound::Bytes(_));
        let rooms = (placements.iter().map(|it| it.room.clone()))
            .map(|room| room.and_then(|room| Some(room).filter(is_wanted).ok_or_else(String::new)));
        let sizes = self
            .claims
            .capacities(self.client, self.name, rooms.collect())
            .await;
        let each = pods.iter().zip(&placements).zip(sizes);
        let found = each.filter_map(|((pod, placement), allowance)| {
            let mut broker = broker(pod, port, scheme, self.cluster_domain)?;
            let is_claim = matches!(placement.room, Ok(Bound::Claim(_)));
            let others = placements
                .iter()
                .filter(|it| is_claim && it.room == placement.room);
            let room = PodStore {
                placement: placement.clone(),
                allowance,
                brokers: others.count().max(1) as u64,
                shared_store,
            };
            room.apply_to(&mut broker, guard.map(GuardSpec::capacity));
            Some(broker)
        });
        let starting = pending
            .iter()
            .filter(|it| it.metadata.deletion_timestamp.is_none());
        let waiting = Vec::from_iter(starting.map(|pod| Waiting {
            name: pod.name_any(),
            transition: readiness::transition(pod),
        }));
        let brokers = Vec::from_iter(found);
        Ok(Members {
            missing: readiness::first_obstacle(&brokers, &waiting),
            brokers,
            waiting,
        })
    }
}

fn failure(action: &str, error: &apiserver::Error) -> Failure {
    let advice = if error.code() == Some(403) {
        ": grant this in RBAC, as the chart does"
    } else {
        ""
    };
    Failure::new(
        if error.is_transient() {
            Class::Unreachable
        } else {
            Class::Fatal
        },
        format!("cannot {action}: {error}{advice}"),
    )
}

/// The pods' port for the wanted port of a Service.
fn target_port(ports: &[ServicePort], wanted: Option<&Port>) -> Result<Port, String> {
    let named = |name: &str| ports.iter().find(|port| port.name.as_deref() == Some(name));
    let port = match (wanted, ports) {
        (Some(Port::Name(name)), _) => named(name),
        (Some(Port::Number(number)), _) => {
            ports.iter().find(|port| port.port == i32::from(*number))
        }
        (None, [only]) => Some(only),
        (None, _) => named("broker"),
    };
    let Some(port) = port else {
        let choices: Vec<_> = ports
            .iter()
            .map(|port| {
                format!(
                    "{} ({})",
                    port.name.as_deref().unwrap_or("unnamed"),
                    port.port
                )
            })
            .collect();
        let wanted = wanted.map_or("broker".into(), Port::to_string);
        return Err(format!(
            "has no port {wanted}: set spec.brokers.service.port to one of its ports: {}",
            choices.join(", ")
        ));
    };
    Ok(match &port.target_port {
        Some(IntOrString::String(name)) => Port::Name(name.clone()),
        Some(IntOrString::Int(number)) => Port::Number(*number as u16),
        None => Port::Number(port.port as u16),
    })
}

/// `None` for a pod that has no address.
fn broker(pod: &Pod, port: &Port, scheme: Scheme, cluster_domain: &str) -> Option<Member> {
    let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
    let address: IpAddr = status.pod_ip.as_ref()?.parse().ok()?;

    // Not its address: that is the very thing that may have passed to another pod.
    let mut own_hosts = vec![spec.hostname.clone().unwrap_or_else(|| pod.name_any())];
    let mut host = address.to_string();
    if let (Some(hostname), Some(subdomain)) = (&spec.hostname, &spec.subdomain) {
        host = hostname.clone();
        for label in [subdomain, &pod.namespace()?, "svc", cluster_domain] {
            host = format!("{host}.{label}");
            own_hosts.push(host.clone());
        }
    }

    let mut declared = spec
        .containers
        .iter()
        .chain(spec.init_containers.iter().flatten())
        .flat_map(|container| container.ports.iter().flatten());
    let number = match port {
        Port::Number(number) => Some(*number),
        Port::Name(name) => declared
            .find(|port| port.name.as_ref() == Some(name))
            .map(|port| port.container_port as u16),
    };
    let endpoint = number
        .and_then(|number| base_url(scheme, &host, number))
        .map(|url| Endpoint { url, address: Some(address) })
        .ok_or_else(|| Failure::new(Class::Fatal, format!("the pod has no container port named {port}: set the port to a name that it has, or to a number")));

    let ready = readiness::is_ready(pod);
    // A sidecar that is down makes its pod unready, while the broker still has the address.
    let [main, sidecars] = [&status.container_statuses, &status.init_container_statuses]
        .map(|statuses| statuses.as_deref().unwrap_or_default());
    let lacks_only_a_sidecar =
        !main.is_empty() && main.iter().all(|it| it.ready) && sidecars.iter().any(|it| !it.ready);
    let is_staying = pod.metadata.deletion_timestamp.is_none();
    Some(Member {
        own_hosts,
        confirmed: (ready || lacks_only_a_sidecar) && is_staying,
        transition: (!ready || !is_staying).then(|| readiness::transition(pod)),
        ..Member::new(pod.name_any(), endpoint)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_services_port_is_the_named_one_the_only_one_or_broker() {
        let ports: Vec<ServicePort> = from_value(json!([
            {"name": "metrics", "port": 9404},
            {"name": "broker", "port": 80, "targetPort": "http"},
        ]))
        .unwrap();
        assert_eq!(target_port(&ports, None), Ok(Port::Name("http".into())));
        assert_eq!(
            target_port(&ports, Some(&Port::Number(80))),
            Ok(Port::Name("http".into()))
        );
        assert_eq!(target_port(&ports[..1], None), Ok(Port::Number(9404)));
        assert!(
            target_port(&ports, Some(&Port::Number(8099)))
                .unwrap_err()
                .ends_with("metrics (9404), broker (80)")
        );
    }

    #[test]
    fn an_unready_pod_owns_only_what_bears_its_name() {
        let pod = from_value(json!({
            "metadata": {"name": "broker-0", "namespace": "a"},
            "spec": {"containers": [], "hostname": "broker-0", "subdomain": "headless"},
            "status": {"podIP": "10.0.0.7"},
        }));
        let broker = broker(
            &pod.unwrap(),
            &Port::Number(8099),
            Scheme::Http,
            "cluster.local",
        )
        .unwrap();
        let owns = |host: Option<&str>| {
            let entry = crate::pinot::Entry {
                broker_host: host.map(Into::into),
                ..Default::default()
            };
            broker.owner_by_address(&entry) == crate::retention::Owner::Own
        };
        assert!(owns(Some("broker-0.headless.a.svc.cluster.local")));
        for host in [
            Some("broker-0.headless.b.svc.cluster.local"),
            Some("10.0.0.7"),
            None,
        ] {
            assert!(!owns(host), "{host:?}");
        }
    }
}
