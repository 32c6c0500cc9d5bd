//! The verbs for a guarded broker.

use serde_json::{Value, json};

use super::{BrokerPod, Site};
use crate::cluster::Kind;

impl Site {
    /// The operator, and `pinot-broker-0` under the policy `pinot`, which guards it.
    pub async fn guarded_broker(&self) -> BrokerPod<'_> {
        let broker = self.real_broker("pinot-broker-0");
        let (broker, ()) =
            tokio::join!(broker, self.install_operator(json!({"logLevel": "debug"})));
        self.guard(json!({})).await;
        broker
    }

    /// Applies the policy `pinot` with nothing but this `guard`, and waits until it is `Guarded`.
    pub async fn guard(&self, guard: Value) {
        self.policy("pinot", json!({"guard": guard})).await;
        self.until_condition("pinot", "Guarded", "True").await;
    }

    /// The runs that a guard has started.
    pub async fn guard_runs(&self) -> Vec<Value> {
        let mut runs = self.list(Kind::RUN).await;
        runs.retain(|run| run["metadata"]["labels"]["responsestore.dev/trigger"] == "guard");
        runs
    }
}
