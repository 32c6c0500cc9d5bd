//! What the user asks of a plan. What is left out keeps what an earlier `setup` chose.

use std::path::{Component, PathBuf};

use anyhow::ensure;

use super::workload::Target;
use crate::api::{Name, Size};

#[derive(Default)]
pub struct Wishes {
    pub workload: Option<Target>,
    pub size: Option<Size>,
    pub storage_class: Option<Name>,
    pub empty_dir: bool,
    pub image: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub temp_dir: Option<PathBuf>,
    pub credentials_secret: Option<Name>,
    pub policy: Option<Name>,
}

impl Wishes {
    pub fn shape_the_volume(&self) -> bool {
        self.size.is_some() || self.storage_class.is_some() || self.empty_dir
    }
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
