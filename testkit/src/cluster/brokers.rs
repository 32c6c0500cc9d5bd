//! Brokers as pods behind a Service, named and labelled as by Pinot's chart.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::api::Kind;
use super::namespace::Namespace;
use super::pattern::merged;
use super::pod_runner::running;
use crate::pinot::Broker;

impl Namespace {
    /// Pods `pinot-broker-0` and so on, each with so many responses, behind `pinot-broker`.
    pub async fn brokers(&self, count: usize, expired: usize, live: usize) -> Vec<Broker> {
        self.broker_service().await;
        let mut brokers = Vec::new();
        for index in 0..count {
            let broker = Broker::holding(expired, live);
            self.broker_pod(&format!("pinot-broker-{index}"), &broker, json!({}))
                .await;
            brokers.push(broker);
        }
        brokers
    }

    /// The same pods and Service, for servers that run already, such as real brokers.
    pub async fn brokers_at(&self, addresses: impl IntoIterator<Item = SocketAddr>) {
        self.broker_service().await;
        for (index, address) in addresses.into_iter().enumerate() {
            self.pod_at(&format!("pinot-broker-{index}"), address, json!({}))
                .await;
        }
    }

    /// The Service `pinot-broker` alone.
    pub async fn broker_service(&self) {
        let ports = json!([{"name": "broker", "port": 8099}]);
        let spec = json!({"selector": {"component": "broker"}, "ports": ports});
        self.apply(Kind::SERVICE, "pinot-broker", json!({"spec": spec}))
            .await;
    }

    /// The only broker behind `pinot-broker`.
    pub async fn broker(&self, expired: usize, live: usize) -> Broker {
        self.brokers(1, expired, live).await.remove(0)
    }

    /// Creates a running, ready pod at the broker's address, with `changes` laid over it.
    ///
    /// The pod has no node, so deleting it removes it at once.
    pub async fn broker_pod(&self, name: &str, broker: &Broker, changes: Value) {
        self.brokers.lock().push(broker.clone());
        self.pod_at(name, broker.address(), changes).await;
    }

    /// The same, for a server that the test keeps running.
    pub async fn pod_at(&self, name: &str, address: SocketAddr, changes: Value) {
        let pod = json!({
            "metadata": {"labels": {"app": "pinot", "component": "broker"}},
            "spec": {"containers": [{
                "name": "broker",
                "image": "pinot",
                "ports": [{"name": "broker", "containerPort": address.port()}],
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                    "runAsNonRoot": true,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }]},
        });
        self.apply(Kind::POD, name, merged(pod, changes)).await;
        self.report_pod_at(name, address, true).await;
    }

    /// Reports a pod as running at the broker's present address, and as ready or not.
    pub async fn report_pod(&self, name: &str, broker: &Broker, ready: bool) {
        self.report_pod_at(name, broker.address(), ready).await;
    }

    async fn report_pod_at(&self, name: &str, address: SocketAddr, ready: bool) {
        let status = json!({"status": running(&address.ip().to_string(), ready)});
        self.patch(Kind::POD, &format!("{name}/status"), status)
            .await;
    }
}
