//! Whether the cluster's CRDs are this release's. An older one drops the fields that it does not
//! know from every policy, in silence.

use std::time::Duration;

use kube::{Client, Resource};
use serde_json::Value;
use tokio::time::sleep;
use tracing::{error, info};

use super::Operator;
use crate::{
    api::{
        ResponseStorePolicy,
        crds::{self, OLD_CRDS},
    },
    apiserver::{Error, call},
};

const RECHECK: Duration = Duration::from_secs(10);

/// Reads the published schema, which needs no right to read CRDs.
pub async fn are_old(client: &Client) -> Result<bool, Error> {
    let mut request = http::Request::new(Vec::new());
    let path = format!("/openapi/v3/apis/{}", ResponseStorePolicy::api_version(&()));
    *request.uri_mut() = path
        .parse()
        .expect("the group and the version are plain words");
    let published: Value = call(client.request(request)).await?;
    let schemas = published["components"]["schemas"].as_object();
    let lacks_a_field = |crd: Value| {
        let name = format!(
            ".{}",
            crd["spec"]["names"]["kind"].as_str().unwrap_or_default()
        );
        let installed = schemas
            .into_iter()
            .flatten()
            .find(|(key, _)| key.ends_with(&name));
        let own = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        installed.is_some_and(|(_, installed)| !has_fields(installed, own))
    };
    Ok([crds::policy(), crds::run()].into_iter().any(lacks_a_field))
}

fn has_fields(installed: &Value, own: &Value) -> bool {
    let mut fields = own["properties"].as_object().into_iter().flatten();
    fields.all(|(name, own)| {
        installed["properties"]
            .get(name)
            .is_some_and(|it| has_fields(it, own))
    })
}

impl Operator {
    /// Checks at the start, and then for as long as they are old, or a status write shows them to be.
    pub(super) async fn follow_crds(&self) -> ! {
        let (mut suspicions, mut were_old) = (self.old_crds.subscribe(), false);
        let mut is_first = true;
        loop {
            if let Ok(old) = are_old(&self.client).await {
                self.old_crds.send_replace(old);
                match (std::mem::replace(&mut were_old, old), old) {
                    (false, true) => error!("{OLD_CRDS}"),
                    (true, false) => info!("the CRDs are up to date"),
                    _ => {}
                }
            }
            // A schema is published a moment after it is installed, so one look is not enough.
            if !std::mem::take(&mut is_first) {
                drop(suspicions.wait_for(|&old| old).await);
            }
            sleep(RECHECK).await;
        }
    }
}
