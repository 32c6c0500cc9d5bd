//! A policy's `connection`, read from its Secrets.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use super::Cause;
use crate::{
    api::{CREDENTIALS_LABEL, Connection, Name, Reason, SIDECAR_CERTIFICATE},
    apiserver::call,
    engine::RetryWindow,
    pinot::{Authorization, Tls},
};

#[derive(Clone, Default)]
pub struct Credentials {
    pub broker: Login,
    pub controller: Login,
    pub sidecar: Login,
    /// In place of `tls`, if the sidecars' certificate is pinned.
    pub sidecar_tls: Option<Tls>,
    pub tls: Tls,
    pub server_name: Option<String>,
    /// A hash of the Secrets that they were read from.
    pub fingerprint: u64,
}

#[derive(Clone, Default)]
pub struct Login {
    pub authorization: Option<Authorization>,
    /// What to do if it is refused.
    pub advice: String,
}

/// Where Secrets come from: one namespace, by name only.
pub struct Secrets {
    /// If there is none, why not.
    pub api: Result<Api<Secret>, String>,
    pub retry_for: Duration,
    pub last: LastSecrets,
}

/// A policy's Secrets as they were last read. They stay in use while the API server times out or
/// fails, but not once it has said that they are gone or may not be used.
#[derive(Clone, Default)]
pub struct LastSecrets(Arc<Mutex<BTreeMap<String, Read>>>);

impl LastSecrets {
    /// Forgets all others, and returns a hash of these. It may reach a status, so their UIDs salt it.
    fn keep(&self, names: &[Option<&Name>]) -> u64 {
        let mut secrets = self.0.lock();
        secrets.retain(|name, _| names.iter().flatten().any(|it| it.as_str() == name));
        let mut hasher = DefaultHasher::new();
        for (name, Read { uid, data }) in &*secrets {
            data.iter()
                .for_each(|(key, value)| (uid, name, key, &value.0).hash(&mut hasher));
        }
        hasher.finish()
    }
}

type Data = BTreeMap<String, ByteString>;

#[derive(Clone)]
struct Read {
    uid: Option<String>,
    data: Data,
}

fn unusable(name: &Name, problem: impl std::fmt::Display) -> Cause {
    Cause::new(Reason::SecretUnusable, format!("Secret {name} {problem}"))
}

impl Secrets {
    /// Reads them anew, so that a run uses what was last rotated in.
    pub async fn credentials(
        &self,
        connection: &Connection,
        sidecar_token: Option<&Name>,
    ) -> Result<Credentials, Cause> {
        let broker = self.login(connection.credentials_secret.as_ref()).await?;
        let controller = match &connection.controller_credentials_secret {
            Some(name) => self.login(Some(name)).await?,
            None => broker.clone(),
        };
        let tls = match &connection.tls_secret {
            Some(name) => {
                tls(&self.read(name).await?).map_err(|problem| unusable(name, problem))?
            }
            None => Tls::default(),
        };
        let (sidecar, sidecar_tls) = self.sidecar_login(sidecar_token).await;
        Ok(Credentials {
            broker,
            controller,
            sidecar,
            sidecar_tls,
            tls,
            server_name: connection.server_name.as_ref().map(Name::to_string),
            fingerprint: self.last.keep(&[
                connection.credentials_secret.as_ref(),
                connection.controller_credentials_secret.as_ref(),
                connection.tls_secret.as_ref(),
                sidecar_token,
            ]),
        })
    }

    /// Pinot's list serves without a sidecar, so a token that cannot be read fails nothing.
    async fn sidecar_login(&self, name: Option<&Name>) -> (Login, Option<Tls>) {
        let without = |advice| Login {
            authorization: None,
            advice,
        };
        let Some(name) = name else {
            return (
                without("none was sent, so set spec.sidecar.tokenSecret".into()),
                None,
            );
        };
        let read = self.read(name).await;
        read.and_then(|data| Ok((login(name, &data)?, pinned(name, &data)?)))
            .unwrap_or_else(|cause| (without(cause.message), None))
    }

    async fn login(&self, name: Option<&Name>) -> Result<Login, Cause> {
        let Some(name) = name else {
            return Ok(Login {
                authorization: None,
                advice: "none were sent, so set spec.connection.credentialsSecret".into(),
            });
        };
        login(name, &self.read(name).await?)
    }

    async fn read(&self, name: &Name) -> Result<Data, Cause> {
        let read = self.fetch(name).await;
        let mut last = self.last.0.lock();
        match &read {
            Ok(read) => last.insert(name.to_string(), read.clone()),
            Err(_) => last.remove(name.as_str()),
        };
        read.map(|it| it.data)
    }

    async fn fetch(&self, name: &Name) -> Result<Read, Cause> {
        let last = || self.last.0.lock().get(name.as_str()).cloned();
        let api = self
            .api
            .as_ref()
            .map_err(|why| unusable(name, format!("cannot be read: {why}")))?;
        let mut budget = RetryWindow::new(self.retry_for);
        let secret = loop {
            match call(api.get(name.as_str())).await {
                Ok(secret) => break secret,
                Err(error) if error.is_not_found() => {
                    return Err(unusable(
                        name,
                        "was not found: create it in the policy's namespace",
                    ));
                }
                Err(error)
                    if error.is_transient()
                        && let Some(read) = last() =>
                {
                    return Ok(read);
                }
                Err(error) if error.is_transient() && budget.back_off(None).await => {}
                Err(error) if error.code() == Some(403) => {
                    let advice = format!(
                        "add {name} to the Helm value rbac.secretNames if it is the operator that was refused"
                    );
                    return Err(unusable(
                        name,
                        format!("cannot be read ({error}): {advice}"),
                    ));
                }
                Err(error) => return Err(unusable(name, format!("cannot be read: {error}"))),
            }
        };
        if secret
            .labels()
            .get(CREDENTIALS_LABEL)
            .is_none_or(|value| value != "true")
        {
            return Err(unusable(
                name,
                format!(
                    "lacks the label that allows its use: kubectl label secret {name} {CREDENTIALS_LABEL}=true"
                ),
            ));
        }
        Ok(Read {
            uid: secret.metadata.uid,
            data: secret.data.unwrap_or_default(),
        })
    }
}

fn login(name: &Name, data: &Data) -> Result<Login, Cause> {
    let text = |key| {
        data.get(key)
            .map(|value: &ByteString| str::from_utf8(&value.0))
            .transpose()
            .map_err(|_| unusable(name, format!("has a {key} that is not UTF-8 text")))
    };
    let login = Authorization::new(text("username")?, text("password")?, text("token")?)
        .map_err(|problem| unusable(name, problem))?;
    Ok(Login {
        authorization: Some(login),
        advice: format!("check Secret {name}"),
    })
}

fn pinned(name: &Name, data: &Data) -> Result<Option<Tls>, Cause> {
    let not_pem = || {
        unusable(
            name,
            format!("has a {SIDECAR_CERTIFICATE} that is not a PEM certificate"),
        )
    };
    let pem = data.get(SIDECAR_CERTIFICATE);
    pem.map(|pem| Tls::pinned(&pem.0).ok_or_else(not_pem))
        .transpose()
}

fn tls(data: &Data) -> Result<Tls, String> {
    let [ca, certificate, key] =
        ["ca.crt", "tls.crt", "tls.key"].map(|key| data.get(key).map(|value| value.0.as_slice()));
    match (ca, certificate, key) {
        (None, None, None) => Err("has no key ca.crt, tls.crt or tls.key: add ca.crt".into()),
        (_, Some(_), None) => Err("has tls.crt but no key tls.key: mutual TLS needs both".into()),
        (_, None, Some(_)) => Err("has tls.key but no key tls.crt: mutual TLS needs both".into()),
        _ => Tls::new(ca, certificate.zip(key)).map_err(|error| format!("cannot be used: {error}")),
    }
}
