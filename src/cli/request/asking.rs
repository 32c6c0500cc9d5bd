//! A request of a command that only puts a question to a policy's brokers, and runs nothing.

use std::time::Duration;

use super::{Flags, Request};
use crate::{
    api::PolicySpec,
    cli::{
        Error,
        cluster::{Cluster, ClusterFlags},
    },
    discovery::Discovery,
    pinot::Http,
    run::{Environment, http_clients},
};

impl Flags {
    /// With nothing that takes the place of the policy's own settings.
    pub fn only(cluster: ClusterFlags, direct: bool) -> Self {
        Self {
            cluster,
            direct,
            ..Self::default()
        }
    }

    /// For a policy that has been read from `cluster`.
    pub async fn request_in(
        self,
        cluster: &Cluster,
        policy: &PolicySpec,
    ) -> Result<Request, Error> {
        let cluster = Some(cluster.clone());
        self.request_for(cluster, policy.clone(), true, Environment::default())
            .await
    }
}

impl Request {
    /// They have no login for sidecars.
    pub async fn clients(&self, command: &str) -> Result<(Discovery<'_>, Http), String> {
        let cluster = (self.cluster.as_ref()).map(|cluster| (&cluster.client, &*cluster.namespace));
        let secrets = self.secrets(Duration::ZERO);
        let credentials = secrets.credentials(&self.connection, None).await;
        let credentials = self.complete(credentials.map_err(|cause| cause.message)?);
        let environment = &self.environment;
        Ok(http_clients(
            &self.spec,
            environment,
            cluster,
            command,
            credentials,
        ))
    }
}
