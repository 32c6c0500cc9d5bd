//! The Secrets that a policy names.

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::ObjectMeta};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

use super::pod::SIDECAR;
use crate::api::{CREDENTIALS_LABEL, SIDECAR_CERTIFICATE};

pub const SIDECAR_KEY: &str = "sidecar.key";

fn bare(name: &str) -> Secret {
    Secret {
        metadata: ObjectMeta {
            name: Some(name.into()),
            ..ObjectMeta::default()
        },
        ..Secret::default()
    }
}

/// A Secret with a new token for the sidecar.
pub fn with_new_token(name: &str) -> anyhow::Result<Secret> {
    let mut random = [0; 32];
    (SystemRandom::new().fill(&mut random))
        .map_err(|_| anyhow!("this machine gives no random bytes for a token"))?;
    let token = BASE64_URL_SAFE_NO_PAD.encode(random);
    let mut secret = bare(name);
    secret.metadata.labels = Some([(CREDENTIALS_LABEL.into(), "true".into())].into());
    secret.data = Some([("token".into(), ByteString(token.into()))].into());
    Ok(secret)
}

/// The fields that add a new self-signed certificate and its key to a Secret.
pub fn new_certificate(name: &str) -> anyhow::Result<Value> {
    let made = rcgen::generate_simple_self_signed([SIDECAR.to_owned()]);
    let made = made.context("cannot make a certificate for the sidecar")?;
    let data = [
        (SIDECAR_CERTIFICATE, made.cert.pem()),
        (SIDECAR_KEY, made.signing_key.serialize_pem()),
    ];
    let mut secret = bare(name);
    secret.data = Some(
        data.map(|(key, pem)| (key.into(), ByteString(pem.into())))
            .into(),
    );
    Ok(json!(secret))
}

fn has(secret: &Secret, key: &str) -> bool {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    value.is_some_and(|value| !value.0.is_empty())
}

/// Half of a pair is an error, because `setup` replaces neither half.
pub fn has_certificate(secret: &Secret) -> anyhow::Result<bool> {
    ensure!(
        has(secret, SIDECAR_CERTIFICATE) == has(secret, SIDECAR_KEY),
        "Secret {} has only one of {SIDECAR_CERTIFICATE} and {SIDECAR_KEY}: add the other, or remove it so that setup makes both",
        secret.name_any()
    );
    Ok(has(secret, SIDECAR_KEY))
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
    ensure!(
        keys.iter().any(|key| has(secret, key)),
        "Secret {name} has no {}: add that key to it",
        keys.join(" or ")
    );
    Ok(())
}

/// Shell commands that make the sidecar's Secret by hand.
pub fn instructions(name: &str, namespace_flag: &str, has_certificate: bool) -> String {
    let secret = format!("{name}{namespace_flag}");
    let mut create = format!(
        "kubectl create secret generic {secret} --from-literal=token=\"$(openssl rand -hex 32)\""
    );
    let mut lines = Vec::new();
    let mut keys = "the key token".to_owned();
    if has_certificate {
        keys = format!("the keys token, {SIDECAR_CERTIFICATE} and {SIDECAR_KEY}");
        lines.push(format!("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={SIDECAR} -addext subjectAltName=DNS:{SIDECAR} -out {SIDECAR_CERTIFICATE} -keyout {SIDECAR_KEY}"));
        create += &format!(" --from-file={SIDECAR_CERTIFICATE} --from-file={SIDECAR_KEY}");
    }
    lines.push(create);
    lines.push(format!(
        "kubectl label secret {secret} {CREDENTIALS_LABEL}=true"
    ));
    let lines = lines.join("\n  ");
    format!("The sidecar needs a Secret {name} with {keys}. To make it:\n  {lines}")
}
