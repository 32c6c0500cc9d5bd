//! From flags, a file and the environment to one checked request.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, anyhow};
use kube::Client;

use super::{Args, policy_file};
use crate::{
    api::{Brokers, Connection, ControllersSource, Name, PolicySpec, Retention, Source},
    apiserver,
    pinot::{Authorization, Tls},
    run::{Credentials, Environment, Login, Overrides, ResolvedSpec},
};

/// All that the flags, the file and the environment ask for, checked.
pub struct Request {
    pub spec: ResolvedSpec,
    namespace: Option<Name>,
    /// Only the Secrets that nothing takes the place of.
    pub connection: Connection,
    login: Option<Authorization>,
    tls: Option<Tls>,
}

impl Args {
    pub(super) fn request(self, environment: &Environment) -> anyhow::Result<Request> {
        let (spec, namespace) = match &self.file {
            Some(path) => {
                let document = policy_file::read(
                    path,
                    self.name.as_deref(),
                    self.namespace.as_ref().map(Name::as_str),
                )?;
                (
                    document.spec,
                    document.metadata.namespace.or(self.namespace),
                )
            }
            None => {
                let controllers = (!self.controller.is_empty()).then_some(ControllersSource {
                    urls: self.controller.iter().map(Into::into).collect(),
                    tenant: self.tenant,
                    broker_scheme: self.broker_scheme,
                    broker_port: self.broker_port,
                });
                let urls =
                    (!self.broker.is_empty()).then(|| self.broker.iter().map(Into::into).collect());
                (
                    PolicySpec {
                        brokers: Brokers {
                            controllers,
                            urls,
                            ..Brokers::default()
                        },
                        ..PolicySpec::default()
                    },
                    None,
                )
            }
        };
        let retention = Retention {
            max_age: self.max_age,
            tables: None,
            max_size_per_broker: self.max_size,
            max_responses_per_broker: self.max_responses,
            min_age: self.min_age,
        };
        let resolved = ResolvedSpec::new(
            &spec,
            Overrides {
                dry_run: self.dry_run,
                retention: Some(retention),
                ..Overrides::default()
            },
            environment,
        )?;

        let login = match ["PINOT_USERNAME", "PINOT_PASSWORD", "PINOT_TOKEN"].map(|name| env::var(name).ok().filter(|value| !value.is_empty())) {
            [None, None, None] => None,
            [username, password, token] => Some(
                Authorization::new(username.as_deref(), password.as_deref(), token.as_deref())
                    .map_err(|_| anyhow!("set both PINOT_USERNAME and PINOT_PASSWORD, or only PINOT_TOKEN (on one line)"))?,
            ),
        };
        let read = |path: Option<PathBuf>| {
            path.map(|path| {
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
            })
            .transpose()
        };
        let (ca, certificate, key) = (
            read(self.ca_file)?,
            read(self.cert_file)?,
            read(self.key_file)?,
        );
        let given = ca.is_some() || certificate.is_some();
        let tls = given
            .then(|| Tls::new(ca.as_deref(), certificate.as_deref().zip(key.as_deref())))
            .transpose()
            .context("cannot use --ca-file, --cert-file or --key-file")?;

        let named = spec.connection.unwrap_or_default();
        let connection = Connection {
            credentials_secret: named.credentials_secret.filter(|_| login.is_none()),
            controller_credentials_secret: named
                .controller_credentials_secret
                .filter(|_| login.is_none()),
            tls_secret: named.tls_secret.filter(|_| tls.is_none()),
            server_name: self.server_name.or(named.server_name),
        };
        Ok(Request {
            spec: resolved,
            namespace,
            connection,
            login,
            tls,
        })
    }
}

impl Request {
    /// The client and the namespace, if the policy needs a cluster.
    pub async fn cluster(&self) -> anyhow::Result<Option<(Client, String)>> {
        let Connection {
            credentials_secret,
            controller_credentials_secret,
            tls_secret,
            ..
        } = &self.connection;
        let secret = [
            credentials_secret,
            controller_credentials_secret,
            tls_secret,
        ]
        .into_iter()
        .flatten()
        .next();
        let need = match (&self.spec.source, secret) {
            (Source::Service(_) | Source::Pods { .. }, _) => "the policy finds its brokers in a cluster (without one, use --broker or --controller)".into(),
            (_, Some(name)) => format!("the policy names Secret {name} (without a cluster, set PINOT_USERNAME and PINOT_PASSWORD or PINOT_TOKEN, and --ca-file)"),
            (_, None) => return Ok(None),
        };
        let config = apiserver::config().await.context(need)?;
        let namespace = self
            .namespace
            .as_ref()
            .map_or(config.default_namespace.clone(), Name::to_string);
        Ok(Some((
            Client::try_from(config).context("cannot use the cluster's configuration")?,
            namespace,
        )))
    }

    /// Fills in what the flags and the environment give.
    pub fn complete(&self, mut credentials: Credentials) -> Credentials {
        for login in [&mut credentials.broker, &mut credentials.controller]
            .into_iter()
            .filter(|login| login.authorization.is_none())
        {
            let verb = if self.login.is_some() {
                "check"
            } else {
                "none were sent, so set"
            };
            *login = Login {
                authorization: self.login.clone(),
                advice: format!("{verb} PINOT_USERNAME and PINOT_PASSWORD, or PINOT_TOKEN"),
            };
        }
        Credentials {
            tls: self.tls.clone().unwrap_or(credentials.tls),
            ..credentials
        }
    }
}
