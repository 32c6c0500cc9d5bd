//! Simulated brokers as pods behind a Service, named and labelled as by Pinot's chart.

use serde_json::{Value, json};

use super::api::Kind;
use super::namespace::Namespace;
use super::pattern::merged;
use super::pod_runner::running;
use crate::pinot::Broker;

impl Namespace {
    /// Pods `pinot-broker-0` and so on, each with so many responses, behind `pinot-broker`.
    pub async fn brokers(&self, count: usize, expired: usize, live: usize) -> Vec<Broker> {
        let ports = json!([{"name": "broker", "port": 8099}]);
        let spec = json!({"selector": {"component": "broker"}, "ports": ports});
        self.apply(Kind::SERVICE, "pinot-broker", json!({"spec": spec}))
            .await;
        let mut brokers = Vec::new();
        for index in 0..count {
            let broker = Broker::holding(expired, live);
            self.broker_pod(&format!("pinot-broker-{index}"), &broker, json!({}))
                .await;
            brokers.push(broker);
        }
        brokers
    }

    /// The only broker behind `pinot-broker`.
    pub async fn broker(&self, expired: usize, live: usize) -> Broker {
        self.brokers(1, expired, live).await.remove(0)
    }

    /// Creates a running, ready pod at the broker's address, with `changes` laid over it.
    ///
    /// The pod has no node, so deleting it removes it at once.
    pub async fn broker_pod(&self, name: &str, broker: &Broker, changes: Value) {
        let pod = json!({
            "metadata": {"labels": {"app": "pinot", "component": "broker"}},
            "spec": {"containers": [{
                "name": "broker",
                "image": "pinot",
                "ports": [{"name": "broker", "containerPort": broker.port()}],
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                    "runAsNonRoot": true,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }]},
        });
        self.brokers.lock().push(broker.clone());
        self.apply(Kind::POD, name, merged(pod, changes)).await;
        self.report_pod(name, broker, true).await;
    }

    /// Reports a pod as running at the broker's present address, and as ready or not.
    pub async fn report_pod(&self, name: &str, broker: &Broker, ready: bool) {
        let status = json!({"status": running(&broker.ip().to_string(), ready)});
        self.patch(Kind::POD, &format!("{name}/status"), status)
            .await;
    }
}
