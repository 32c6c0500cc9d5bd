//! A shared store with sidecars, which the chaos run's operator guards beside the other brokers.

use std::time::Duration;

use serde_json::{Value, json};

use super::scene::{CAPACITY, EXPORT, LIFETIME};
use crate::cluster::{Namespace, until};
use crate::pinot::{Broker, Response};
use crate::sidecar::Sidecar;

pub(super) const POLICY: &str = "shared";

pub(super) struct SharedStore {
    pub brokers: [Broker; 2],
    /// It wrote to the store before the operator came.
    departed: Broker,
    sidecars: [Sidecar; 2],
}

impl SharedStore {
    /// Applies a policy with this guarded `spec`, and starts filling.
    pub async fn start(ns: &Namespace, mut spec: Value) -> Self {
        let (departed, export) = (
            Broker::start(),
            Response::live().bytes(EXPORT).tables(&["exports"]),
        );
        departed.add(20, Response::expired());
        departed.add(20, Response::live());
        departed.add(60, export.clone());
        let brokers = [departed.sharing_its_store(), departed.sharing_its_store()];
        let sidecars = [
            Sidecar::beside(&brokers[0]).await,
            Sidecar::beside(&brokers[1]).await,
        ];
        ns.sidecar_token().await;
        spec["brokers"] = json!({"urls": brokers.each_ref().map(|broker| broker.url())});
        spec["sidecar"] = json!({"tokenSecret": "response-store-sidecar"});
        spec["sharedStore"] = true.into();
        ns.policy(POLICY, spec).await;
        for broker in &brokers {
            broker.keep_filling(
                Duration::from_millis(200),
                Response::live().expires_in(LIFETIME),
                200,
            );
            broker.keep_filling(Duration::from_millis(500), export.clone(), 300);
        }
        Self {
            brokers,
            departed,
            sidecars,
        }
    }

    /// From now on, one of its brokers has to be listed through Pinot.
    pub fn lose_a_sidecar(&self) {
        self.sidecars[0].process.kill();
    }

    pub async fn settle(&self) {
        self.brokers.iter().for_each(Broker::stop_filling);
        until("the shared store to be clean", || {
            let mut all = self.brokers.iter().chain([&self.departed]);
            all.all(|it| it.expired() == 0)
                && self.departed.disk_bytes() < (CAPACITY << 20) * 80 / 100
        })
        .await;
    }
}
