//! The user's cluster, found as kubectl finds it.

use std::path::PathBuf;

use anyhow::bail;
use kube::{Api, Client, Config, ResourceExt, api::ListParams};

use crate::{
    api::{Name, ResponseStorePolicy},
    apiserver::{self, call},
    kubeconfig::{self, some_of},
};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The namespace of the brokers and their policy [default: kubectl's]
    #[arg(short, long)]
    pub namespace: Option<Name>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig to use [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// A group to impersonate; repeat it for more
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
}

/// A policy's name, with or without its kind before it, as in `rsp/pinot`.
pub fn policy_name(text: &str) -> anyhow::Result<Name> {
    const KINDS: [&str; 3] = ["rsp", "responsestorepolicy", "responsestorepolicies"];
    let is_kind =
        |kind: &str| KINDS.contains(&kind.to_lowercase().split('.').next().unwrap_or(kind));
    let name = text.split_once('/').filter(|(kind, _)| is_kind(kind));
    (name.map_or(text, |(_, name)| name).parse()).map_err(anyhow::Error::msg)
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// Whether this process runs in one of its pods, and so reaches the others.
    pub is_around_us: bool,
}

impl ClusterFlags {
    /// The flags that lead another command to the same cluster, as the same user.
    pub fn to_repeat(&self) -> Vec<String> {
        let file = self.kubeconfig.iter().map(|path| path.display());
        let mut flags = Vec::from_iter(file.map(|path| format!("--kubeconfig={path}")));
        flags.extend(self.context.iter().map(|name| format!("--context={name}")));
        flags.extend(self.user.iter().map(|user| format!("--as={user}")));
        flags.extend(self.groups.iter().map(|name| format!("--as-group={name}")));
        flags
    }

    /// Its default namespace is the one to use.
    pub async fn config(&self) -> anyhow::Result<Config> {
        let mut config =
            kubeconfig::find(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        // As in kubectl, each flag replaces only its own field, and an empty one replaces nothing.
        if let Some(user) = self.user.as_ref().filter(|user| !user.is_empty()) {
            config.auth_info.impersonate = Some(user.clone());
        }
        if !self.groups.is_empty() {
            config.auth_info.impersonate_groups = Some(self.groups.clone());
        }
        if let Some(namespace) = &self.namespace {
            config.default_namespace = namespace.to_string();
        }
        Ok(config)
    }

    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        let config = self.config().await?;
        let own_server = Config::incluster().map(|own| own.cluster_url);
        Ok(Cluster {
            namespace: config.default_namespace.clone(),
            is_around_us: own_server.is_ok_and(|server| server == config.cluster_url),
            client: kubeconfig::log_in(config)?,
        })
    }
}

impl Cluster {
    pub async fn policy(&self, name: &Name) -> anyhow::Result<ResponseStorePolicy> {
        let namespace = &self.namespace;
        let policies = Api::<ResponseStorePolicy>::namespaced(self.client.clone(), namespace);
        let advice = match call(policies.get(name.as_str())).await {
            Ok(policy) => return Ok(policy),
            Err(error) if error.is_not_found() => {
                match call(policies.list_metadata(&ListParams::default())).await {
                    Ok(others) if !others.items.is_empty() => {
                        let names: Vec<_> = others.iter().map(ResourceExt::name_any).collect();
                        format!("it has {}", some_of(&names))
                    }
                    Err(error) if error.is_not_found() => {
                        "the operator is not installed in this cluster".into()
                    }
                    _ => "find it with `kubectl get rsp -A`, and pass -n".into(),
                }
            }
            Err(apiserver::Error::Undecodable(cause)) => {
                bail!(
                    "policy {name} cannot be read ({cause}): if the operator is newer than this program, upgrade it"
                )
            }
            Err(error) => bail!("cannot read policy {name}: {error}"),
        };
        bail!("there is no policy {name} in namespace {namespace}: {advice}")
    }
}
