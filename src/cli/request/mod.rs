//! From flags, a policy and the environment to one checked request, and its run in this process.

mod asking;
mod flags;
mod policy_file;
mod policy_notes;

use std::{env, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use tracing::Level;

use super::{Error, cluster::Cluster, forward::PortForwards, spinner::Spinner, termination};
use crate::{
    api::{
        Brokers, Connection, ControllersSource, Name, Phase, PolicySpec, Reason, Retention,
        RunStatus, Source, quantity_bytes, whole_second,
    },
    engine::Fleet,
    pinot::{Authorization, Tls},
    run::{
        Credentials, Environment, LastSecrets, Login, Overrides, ResolvedSpec, Run, Secrets, Stop,
    },
    sweep::{ListingObserver, Progress},
    telemetry::logs,
};
pub use flags::Flags;

/// All that the flags, the policy and the environment ask for, checked.
pub struct Request {
    pub spec: ResolvedSpec,
    /// What the cluster says of the policy that no listing shows.
    pub notes: Vec<String>,
    /// What the policy's guard has learned, if it has seen any write.
    pub surge: Option<u64>,
    environment: Environment,
    cluster: Option<Cluster>,
    /// Only the Secrets that nothing takes the place of.
    connection: Connection,
    login: Option<Authorization>,
    sidecar_login: Option<Authorization>,
    tls: Option<Tls>,
}

impl Flags {
    /// `policy` is one in the cluster, in place of the flags' own source.
    pub async fn request(
        mut self,
        policy: Option<Name>,
        dry_run: bool,
        environment: Environment,
    ) -> Result<Request, Error> {
        let (mut notes, mut surge) = (Vec::new(), None);
        let (cluster, policy) = match policy {
            Some(name) => {
                let cluster = self.cluster.connect().await?;
                let policy = cluster.policy(&name).await?;
                notes = policy_notes::of(&cluster, &policy).await;
                let learned = policy.status.and_then(|status| status.surge);
                surge = learned
                    .and_then(|it| quantity_bytes(&it))
                    .filter(|&it| it > 0);
                (Some(cluster), policy.spec)
            }
            None => (None, self.policy().map_err(Error::Usage)?),
        };
        let request = self
            .request_for(cluster, policy, dry_run, environment)
            .await?;
        Ok(Request {
            notes,
            surge,
            ..request
        })
    }

    async fn request_for(
        self,
        mut cluster: Option<Cluster>,
        mut policy: PolicySpec,
        dry_run: bool,
        mut environment: Environment,
    ) -> Result<Request, Error> {
        if self.free_to.is_some() && policy.is_dry() && !dry_run {
            return Err(Error::Failed(anyhow!(
                "the policy has dryRun: true, so --free-to would delete nothing: pass --dry-run, or set dryRun: false in the file"
            )));
        }
        if self.capacity.is_some() {
            policy.guard.get_or_insert_default().capacity = self.capacity;
        }
        if self.sidecar_port.is_some() {
            policy.sidecar.get_or_insert_default().port = self.sidecar_port;
        }
        let spec = ResolvedSpec::new(&policy, self.overrides(dry_run), &environment)
            .map_err(|invalid| Error::Usage(invalid.into()))?;
        let login = login().map_err(Error::Usage)?;
        let sidecar_login = sidecar_login().map_err(Error::Usage)?;
        let tls = self.tls().map_err(Error::Usage)?;

        let named = policy.connection.unwrap_or_default();
        let connection = Connection {
            credentials_secret: named.credentials_secret.filter(|_| login.is_none()),
            controller_credentials_secret: named
                .controller_credentials_secret
                .filter(|_| login.is_none()),
            tls_secret: named.tls_secret.filter(|_| tls.is_none()),
            server_name: self.server_name.or(named.server_name),
        };
        let need = need_of_a_cluster(&spec.source, &connection).or_else(|| {
            let secret = spec.sidecar_token().filter(|_| sidecar_login.is_none())?;
            Some(format!(
                "the policy names Secret {secret} (without a cluster, set SIDECAR_TOKEN)"
            ))
        });
        if let (None, Some(need)) = (&cluster, need) {
            cluster = Some(self.cluster.connect().await.context(need)?);
        }
        if !self.direct {
            environment.tunnel = Some(Arc::new(PortForwards::new(self.cluster, cluster.clone())));
        }
        Ok(Request {
            spec,
            notes: Vec::new(),
            surge: None,
            environment,
            cluster,
            connection,
            login,
            sidecar_login,
            tls,
        })
    }

    /// The file's policy, whose namespace then holds, or one of the flags' brokers.
    fn policy(&mut self) -> anyhow::Result<PolicySpec> {
        if let Some(path) = &self.file {
            let namespace = self.cluster.namespace.take();
            let document = policy_file::read(
                path,
                self.name.as_deref(),
                namespace.as_ref().map(Name::as_str),
            )?;
            self.cluster.namespace = document.metadata.namespace.or(namespace);
            return Ok(document.spec);
        }
        let controllers = (!self.controller.is_empty()).then(|| ControllersSource {
            urls: self.controller.iter().map(Into::into).collect(),
            tenant: self.tenant.clone(),
            broker_scheme: self.broker_scheme,
            broker_port: self.broker_port,
        });
        let urls = (!self.broker.is_empty()).then(|| self.broker.iter().map(Into::into).collect());
        Ok(PolicySpec {
            brokers: Brokers {
                controllers,
                urls,
                ..Brokers::default()
            },
            ..PolicySpec::default()
        })
    }

    fn overrides(&self, dry_run: bool) -> Overrides {
        Overrides {
            dry_run,
            retention: Some(Retention {
                max_age: self.max_age,
                tables: None,
                max_size_per_broker: self.max_size,
                max_responses_per_broker: self.max_responses,
                min_age: self.min_age,
            }),
            free_to: self.free_to,
            ..Overrides::default()
        }
    }

    fn tls(&self) -> anyhow::Result<Option<Tls>> {
        let read = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| {
                    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
                })
                .transpose()
        };
        let (ca, certificate, key) = (
            read(&self.ca_file)?,
            read(&self.cert_file)?,
            read(&self.key_file)?,
        );
        let given = ca.is_some() || certificate.is_some();
        given
            .then(|| Tls::new(ca.as_deref(), certificate.as_deref().zip(key.as_deref())))
            .transpose()
            .context("cannot use --ca-file, --cert-file or --key-file")
    }
}

fn login() -> anyhow::Result<Option<Authorization>> {
    Ok(match ["PINOT_USERNAME", "PINOT_PASSWORD", "PINOT_TOKEN"].map(|name| env::var(name).ok().filter(|value| !value.is_empty())) {
            [None, None, None] => None,
            [username, password, token] => Some(
                Authorization::new(username.as_deref(), password.as_deref(), token.as_deref())
                    .map_err(|_| anyhow!("set both PINOT_USERNAME and PINOT_PASSWORD, or only PINOT_TOKEN (on one line)"))?,
            ),
        })
}

fn sidecar_login() -> anyhow::Result<Option<Authorization>> {
    let token = env::var("SIDECAR_TOKEN")
        .ok()
        .filter(|token| !token.is_empty());
    (token
        .map(|token| Authorization::new(None, None, Some(&token)))
        .transpose())
    .map_err(|_| anyhow!("write SIDECAR_TOKEN on one line"))
}

fn need_of_a_cluster(source: &Source, connection: &Connection) -> Option<String> {
    if matches!(source, Source::Service(_) | Source::Pods { .. }) {
        return Some(
            "the policy finds its brokers in a cluster (without one, use --broker or --controller)"
                .into(),
        );
    }
    let secret = (connection.credentials_secret.as_ref())
        .or(connection.controller_credentials_secret.as_ref())
        .or(connection.tls_secret.as_ref())?;
    Some(format!(
        "the policy names Secret {secret} (without a cluster, set PINOT_USERNAME and PINOT_PASSWORD or PINOT_TOKEN, and --ca-file)"
    ))
}

impl Request {
    pub fn retry_for_at_most(&mut self, limit: Duration) {
        let settings = Arc::make_mut(&mut self.spec.settings);
        settings.retry_for = settings.retry_for.min(limit);
    }

    /// Runs until the end or Ctrl-C, with progress and logs on standard error.
    pub async fn run(
        &self,
        command: &str,
        log_level: Level,
        observer: Option<&dyn ListingObserver>,
    ) -> anyhow::Result<(RunStatus, Progress)> {
        let spinner = Spinner::new();
        logs::init(logs::Format::Text, log_level, {
            let spinner = spinner.clone();
            move || spinner.clone()
        });
        let terminated = termination()?;

        let (stop, progress) = (Arc::new(Stop::by_hand()), Progress::default());
        let cluster = (self.cluster.as_ref()).map(|cluster| (&cluster.client, &*cluster.namespace));
        let fleet = Arc::<Fleet>::default();
        *fleet.surge.lock() = self.surge;
        let run = Run {
            spec: &self.spec,
            environment: &self.environment,
            cluster,
            runner: command,
            stop: &stop,
            progress: &progress,
            fleet: &fleet,
            observer,
        };
        let secrets = self.secrets(self.spec.settings.retry_for);
        let sidecar_token = (self.spec.sidecar_token()).filter(|_| self.sidecar_login.is_none());
        let credentials = async {
            Ok(self.complete(secrets.credentials(&self.connection, sidecar_token).await?))
        };
        let started = RunStatus {
            phase: Phase::Running,
            start_time: Some(whole_second(Timestamp::now())),
            ..RunStatus::default()
        };

        let interrupting = async {
            terminated.await;
            stop.stop(Reason::Interrupted, format!("{command} was interrupted"));
        };
        let showing = async {
            loop {
                let mut status = run.so_far(RunStatus::default());
                status.counters.listed += progress.arriving();
                spinner.show(&status);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let status = tokio::select! {
            status = run.run(credentials, started) => status,
            ((), never) = async { tokio::join!(interrupting, showing) } => never,
        };
        spinner.clear();
        Ok((status, progress))
    }

    fn secrets(&self, retry_for: Duration) -> Secrets {
        let cluster = self.cluster.as_ref();
        let api = cluster.map(|it| Api::namespaced(it.client.clone(), &it.namespace));
        Secrets {
            api: api.ok_or_else(|| "there is no cluster".to_owned()),
            retry_for,
            last: LastSecrets::default(),
        }
    }

    /// Fills in what the flags and the environment give.
    fn complete(&self, mut credentials: Credentials) -> Credentials {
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
        if self.sidecar_login.is_some() || self.spec.sidecar_token().is_none() {
            credentials.sidecar = Login {
                authorization: self.sidecar_login.clone(),
                advice: "set SIDECAR_TOKEN to the sidecar's token".into(),
            };
        }
        Credentials {
            tls: self.tls.clone().unwrap_or(credentials.tls),
            ..credentials
        }
    }
}
