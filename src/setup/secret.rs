//! The Secrets that a policy names.

use anyhow::{anyhow, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::ObjectMeta};
use ring::rand::{SecureRandom, SystemRandom};

use crate::api::CREDENTIALS_LABEL;

/// A Secret with a new token for the sidecar.
pub fn with_new_token(name: &str) -> anyhow::Result<Secret> {
    let mut random = [0; 32];
    (SystemRandom::new().fill(&mut random))
        .map_err(|_| anyhow!("this machine gives no random bytes for a token"))?;
    let token = BASE64_URL_SAFE_NO_PAD.encode(random);
    Ok(Secret {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some([(CREDENTIALS_LABEL.into(), "true".into())].into()),
            ..ObjectMeta::default()
        },
        data: Some([("token".into(), ByteString(token.into()))].into()),
        ..Secret::default()
    })
}

/// Checks that the operator may use a Secret, and that it has one of `keys`. The label is its
/// owner's consent, so `setup` never adds it to a Secret that exists.
pub fn ensure_usable(secret: &Secret, keys: &[&str]) -> anyhow::Result<()> {
    let (name, namespace) = (secret.name_any(), secret.namespace().unwrap_or_default());
    ensure!(
        secret
            .labels()
            .get(CREDENTIALS_LABEL)
            .is_some_and(|value| value == "true"),
        "Secret {name} lacks the label that allows its use: kubectl label secret {name} -n {namespace} {CREDENTIALS_LABEL}=true"
    );
    let mut data = secret.data.iter().flatten();
    ensure!(
        data.any(|(key, value)| keys.contains(&key.as_str()) && !value.0.is_empty()),
        "Secret {name} has no {}: add that key to it",
        keys.join(" or ")
    );
    Ok(())
}
