//! The user's cluster, found as kubectl finds it.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use kube::{
    Api, Client, Config, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{
    api::{Name, ResponseStorePolicy},
    apiserver::{self, call},
};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The policy's namespace [default: kubectl's]
    #[arg(short, long)]
    pub namespace: Option<Name>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig to use [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// Whether this process runs in one of its pods, and so reaches the others.
    pub is_around_us: bool,
}

impl ClusterFlags {
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        let config = match (&self.kubeconfig, &self.context) {
            (None, None) => apiserver::config().await?,
            _ => apiserver::prepared(self.chosen_config().await?),
        };
        let own_server = Config::incluster().map(|own| own.cluster_url);
        Ok(Cluster {
            namespace: (self.namespace.as_ref())
                .map_or(config.default_namespace.clone(), Name::to_string),
            is_around_us: own_server.is_ok_and(|server| server == config.cluster_url),
            client: Client::try_from(config).context("cannot use the cluster's configuration")?,
        })
    }

    async fn chosen_config(&self) -> anyhow::Result<Config> {
        let file = (self.kubeconfig.as_ref())
            .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
            .map_err(|error| anyhow!(apiserver::without_excerpt(&error)))?;
        let known: Vec<_> = file.contexts.iter().map(|known| &*known.name).collect();
        if let Some(context) = self.context.as_deref().filter(|name| !known.contains(name)) {
            bail!(
                "the kubeconfig has no context {context:?}: it has {}",
                some_of(&known)
            );
        }
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let config = Config::from_custom_kubeconfig(file, &options).await;
        config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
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

fn some_of(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 10;
    let shown: Vec<_> = names.iter().take(MOST).map(AsRef::as_ref).collect();
    match names.len() {
        0 => "none".into(),
        1..=MOST => shown.join(", "),
        all => format!("{} and {} more", shown.join(", "), all - MOST),
    }
}
