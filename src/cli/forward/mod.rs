//! Reaches pods from outside their cluster: one port-forward for each connection.
//!
//! No local port is opened. TLS is still between this process and the broker. If there is no
//! port-forward, the pod's address is not dialled: on this network, it may be anybody's.

mod name;

use std::{fmt, io, net::IpAddr, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use tokio::{net::lookup_host, sync::OnceCell, time::timeout};
use tokio_util::io::{ReaderStream, StreamReader};

use super::cluster::{Cluster, ClusterFlags};
use crate::{
    api::{Port, ServiceSource},
    apiserver::{self, call},
    discovery::StoreSpec,
    discovery::{Claims, Namespace},
    pinot::{Class, Destination, Failure, Stream, Tunnel, clean},
};
use name::ClusterName;

/// macOS takes five seconds to deny a name that ends in `.local`.
const DNS_PATIENCE: Duration = Duration::from_secs(2);

pub struct PortForwards {
    flags: ClusterFlags,
    /// Unless the command needs one anyway, it is looked for only when a host's name calls for it.
    cluster: OnceCell<Option<Cluster>>,
}

impl fmt::Debug for PortForwards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PortForwards").finish_non_exhaustive()
    }
}

/// Why there is no port-forward.
enum Obstacle {
    Api(apiserver::Error),
    Host(Failure),
}

impl From<apiserver::Error> for Obstacle {
    fn from(error: apiserver::Error) -> Self {
        Self::Api(error)
    }
}

impl Tunnel for PortForwards {
    fn route<'a>(&'a self, to: Destination<'a>) -> BoxFuture<'a, Result<Option<Stream>, Failure>> {
        Box::pin(async move {
            let error = match self.forward(to).await {
                Ok(stream) => return Ok(stream),
                Err(Obstacle::Host(failure)) => return Err(failure),
                Err(Obstacle::Api(error)) => error,
            };
            let advice = match error.code() {
                Some(403) => " (you need get and create on pods/portforward)",
                _ => "",
            };
            let why = format!(
                "no port-forward{advice}: {}. If this machine is on the pods' network, pass --direct",
                clean(&error.to_string())
            );
            let may_pass = error.is_transient() || error.is_not_found();
            Err(Failure::new(
                if may_pass {
                    Class::Unreachable
                } else {
                    Class::Fatal
                },
                why,
            ))
        })
    }
}

impl PortForwards {
    pub fn new(flags: ClusterFlags, cluster: Option<Cluster>) -> Self {
        Self {
            flags,
            cluster: OnceCell::new_with(cluster.map(Some)),
        }
    }

    /// The cluster, if we are outside it.
    async fn cluster(&self, look_for_it: bool) -> Option<&Cluster> {
        let connect = || async { self.flags.connect().await.ok() };
        let cluster = match look_for_it {
            true => self.cluster.get_or_init(connect).await,
            false => self.cluster.get()?,
        };
        cluster.as_ref().filter(|cluster| !cluster.is_around_us)
    }

    /// `None` for a destination that is not in the cluster.
    async fn forward(&self, to: Destination<'_>) -> Result<Option<Stream>, Obstacle> {
        let written = to.host.parse::<IpAddr>().ok();
        match (to.address, written) {
            (None, None) => self.to_name(to).await,
            (None, Some(address)) if address.is_loopback() => Ok(None),
            (Some(address), _) | (_, Some(address)) => self.to_address(address, to).await,
        }
    }

    async fn to_address(
        &self,
        address: IpAddr,
        to: Destination<'_>,
    ) -> Result<Option<Stream>, Obstacle> {
        let Some(cluster) = self.cluster(false).await else {
            return Ok(None);
        };
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
        let there = format!("status.podIP={address},status.phase=Running");
        let found = call(pods.list_metadata(&ListParams::default().fields(&there))).await?;
        // Running pods with one address share their node's network, so any of them will do.
        match found.items.first() {
            Some(pod) => open(&pods, &pod.name_any(), to.port).await.map(Some),
            None if to.address.is_some() => Err(unreachable("its pod is no longer running".into())),
            None => Ok(None),
        }
    }

    async fn to_name(&self, to: Destination<'_>) -> Result<Option<Stream>, Obstacle> {
        let name = ClusterName::parse(to.host);
        let is_explicit = name.as_ref().is_some_and(|name| name.is_explicit);
        if !is_explicit && self.cluster(false).await.is_none() {
            return Ok(None);
        }
        match timeout(DNS_PATIENCE, lookup_host((to.host, to.port))).await {
            Ok(Ok(_)) => return Ok(None),
            Err(_) if !is_explicit => return Ok(None),
            _ => {}
        }
        let Some(cluster) = self.cluster(true).await else {
            return Ok(None);
        };
        let unknown = || {
            unreachable(format!(
                "DNS cannot resolve {}, and it is not the full name of a running pod or a Service, as in SERVICE.{}.svc",
                clean(to.host),
                cluster.namespace
            ))
        };
        let name = name.ok_or_else(unknown)?;
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), name.namespace);
        let found = match name.pod {
            Some(pod) => (call(pods.get_opt(pod)).await?.and_then(|pod| pod.spec))
                .filter(|spec| spec.hostname.as_deref() == Some(pod))
                .filter(|spec| spec.subdomain.as_deref() == Some(name.service))
                .map(|_| (pod.to_owned(), to.port)),
            None => behind_service(cluster, &name, to).await?,
        };
        let (pod, port) = found.ok_or_else(unknown)?;
        open(&pods, &pod, port).await.map(Some)
    }
}

fn unreachable(message: String) -> Obstacle {
    Obstacle::Host(Failure::new(Class::Unreachable, message))
}

/// A ready pod of the Service, and the pod's port.
async fn behind_service(
    cluster: &Cluster,
    name: &ClusterName<'_>,
    to: Destination<'_>,
) -> Result<Option<(String, u16)>, Obstacle> {
    let namespace = Namespace {
        client: &cluster.client,
        name: name.namespace,
        cluster_domain: "cluster.local",
        claims: &Claims::default(),
    };
    let service = ServiceSource {
        name: name.service.parse().expect("its labels were checked"),
        port: Some(Port::Number(to.port)),
        scheme: None,
    };
    let pods = match namespace
        .behind_service(&service, StoreSpec::default())
        .await
    {
        Ok(found) => found.brokers,
        Err(failure) if failure.class != Class::Fatal => return Err(Obstacle::Host(failure)),
        Err(_) => return Ok(None),
    };
    if to.is_broker && pods.len() > 1 {
        let problem = format!(
            "Service {} balances {} pods, and each has its own store: use brokers.service, or name each pod",
            name.service,
            pods.len()
        );
        return Err(Obstacle::Host(Failure::new(Class::Fatal, problem)));
    }
    let ready = pods.into_iter().filter(|pod| pod.confirmed);
    let ready =
        ready.filter_map(|pod| Some((pod.name, pod.endpoint.ok()?.url.port_or_known_default()?)));
    Ok(fastrand::choice(ready.collect::<Vec<_>>()))
}

async fn open(pods: &Api<Pod>, pod: &str, port: u16) -> Result<Stream, Obstacle> {
    let mut forward = call(pods.portforward(pod, &[port])).await?;
    let ends = forward.take_stream(port).zip(forward.take_error(port));
    let (stream, complaint) = ends.expect("the port was asked for");
    // The kubelet says beside the stream why it ended it, such as that nothing listens.
    let complaint = stream::once(async move { complaint.now_or_never().flatten() });
    let complaint = complaint.filter_map(move |text: Option<String>| async move {
        Some(Err(match text?.contains("connection refused") {
            true => io::Error::from(io::ErrorKind::ConnectionRefused),
            false => io::Error::from(io::ErrorKind::ConnectionAborted),
        }))
    });
    let (reader, writer) = tokio::io::split(stream);
    let reader = StreamReader::new(
        ReaderStream::with_capacity(reader, 64 << 10)
            .chain(complaint)
            .boxed(),
    );
    Ok(Box::new(tokio::io::join(reader, writer)))
}
