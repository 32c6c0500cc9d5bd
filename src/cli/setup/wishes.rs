//! The flags that shape a plan. One that is left out keeps what an earlier `setup` chose.

use std::path::{Component, PathBuf};

use anyhow::ensure;

use crate::{
    api::{Name, Size},
    cli::cluster::policy_name,
};

#[derive(Default, clap::Args)]
pub struct Wishes {
    /// The size of each broker's store [default: 10Gi]
    #[arg(long, value_name = "SIZE", conflicts_with = "undo")]
    pub size: Option<Size>,
    /// The class of the store's volume [default: the cluster's]
    #[arg(long, value_name = "NAME", conflicts_with = "undo")]
    pub storage_class: Option<Name>,
    /// Use an emptyDir on the node's disk, for a cluster that has no storage class
    #[arg(long, conflicts_with_all = ["storage_class", "undo"])]
    pub empty_dir: bool,
    /// The sidecar's image [default: the running operator's]
    #[arg(long, value_parser = image, conflicts_with = "undo")]
    pub image: Option<String>,
    /// Where the broker keeps its responses [default: what its ConfigMap sets, or Pinot's default]
    #[arg(long, value_name = "PATH", value_parser = directory, conflicts_with = "undo")]
    pub data_dir: Option<PathBuf>,
    /// Where it writes them first [default: what its ConfigMap sets, or Pinot's default]
    #[arg(long, value_name = "PATH", value_parser = directory, conflicts_with = "undo")]
    pub temp_dir: Option<PathBuf>,
    /// The Secret with Pinot's login, for a policy that setup makes
    #[arg(long, value_name = "NAME", conflicts_with = "undo")]
    pub credentials_secret: Option<Name>,
    /// The policy to use or to make [default: the one that has these brokers]
    #[arg(long, value_name = "NAME", value_parser = policy_name, conflicts_with = "undo")]
    pub policy: Option<Name>,
}

impl Wishes {
    pub fn shape_the_volume(&self) -> bool {
        self.size.is_some() || self.storage_class.is_some() || self.empty_dir
    }
}

fn image(text: &str) -> anyhow::Result<String> {
    ensure!(
        !text.is_empty() && !text.contains(char::is_whitespace),
        "write an image, such as registry.example/response-store-operator:1.0.0"
    );
    Ok(text.into())
}

/// A directory of the broker's container, from a path or a `file:` URI.
pub fn directory(text: &str) -> anyhow::Result<PathBuf> {
    let path = text.strip_prefix("file://").or(text.strip_prefix("file:"));
    let path = PathBuf::from(path.unwrap_or(text));
    let is_plain = !text.contains('$') && path.components().all(|it| it != Component::ParentDir);
    ensure!(
        path.is_absolute() && path.parent().is_some() && is_plain,
        "write the absolute path of a directory in the broker's container, with no '..' and no variable"
    );
    Ok(path.components().collect())
}
