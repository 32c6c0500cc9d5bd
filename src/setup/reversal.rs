//! How each thing that `setup` writes beside the workload is taken back.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;

use super::{namespace::Write, secret::SIDECAR_KEY, session::Session};
use crate::api::{ResponseStorePolicy, SIDECAR_CERTIFICATE};

pub enum Reversal {
    DeletePolicy(Box<ResponseStorePolicy>),
    /// To a policy of this name, in place of what was applied last.
    ApplyToPolicy(String, Value),
    DeleteSecret(Box<Secret>),
    /// From the Secret of this name.
    RemoveCertificate(String),
}

impl Reversal {
    pub async fn carry_out(&self, session: &Session<'_>) -> anyhow::Result<()> {
        let namespace = &session.namespace;
        session.done(match self {
            Self::DeletePolicy(policy) => {
                namespace.delete(&**policy).await?;
                format!("Deleted policy {}", policy.name_any())
            }
            Self::ApplyToPolicy(name, fields) => {
                namespace.apply_policy(name, fields, Write::Real).await?;
                format!("Restored policy {name}")
            }
            Self::DeleteSecret(secret) => {
                namespace.delete(&**secret).await?;
                format!("Deleted Secret {}", secret.name_any())
            }
            Self::RemoveCertificate(name) => {
                namespace
                    .remove_keys(name, [SIDECAR_CERTIFICATE, SIDECAR_KEY])
                    .await?;
                format!("Removed the certificate from Secret {name}")
            }
        });
        Ok(())
    }
}
