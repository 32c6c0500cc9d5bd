//! What `setup` has made besides its change to the workload, and how that is taken back.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{namespace::Write, plan::bare_policy, session::Session};
use crate::api::ResponseStorePolicy;

#[derive(Default)]
pub struct Made {
    pub policies: Vec<ResponseStorePolicy>,
    /// The names of the policies to which it has only added the sidecar.
    pub sidecar_in: Vec<String>,
    pub secret: Option<Secret>,
}

impl Made {
    pub async fn take_back(mut self, session: &Session<'_>) -> anyhow::Result<()> {
        let namespace = &session.namespace;
        for policy in &self.policies {
            namespace.delete(policy).await?;
            session.done(format!("Deleted policy {}", policy.name_any()));
        }
        for name in &self.sidecar_in {
            let bare = bare_policy(&namespace.name, name);
            let policy = namespace.apply_policy(name, &bare, Write::Real).await?;
            if policy.spec.sidecar.is_some() {
                self.secret = None;
                session.done(format!("Left the sidecar in policy {name}, and its Secret, because somebody else sets it too"));
            } else {
                session.done(format!("Removed the sidecar from policy {name}"));
            }
        }
        if let Some(secret) = &self.secret {
            namespace.delete(secret).await?;
            session.done(format!("Deleted Secret {}", secret.name_any()));
        }
        Ok(())
    }
}
