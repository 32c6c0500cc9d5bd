//! What Pinot's own configuration says about the store.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Container, PodSpec};
use url::Url;

use super::settings::Settings;
use crate::setup::{
    pod,
    wishes::{Wishes, directory},
};

const DATA_DIR: &str = "pinot.broker.cursor.response.store.file.data.dir";
const TEMP_DIR: &str = "pinot.broker.cursor.response.store.file.temp.dir";
const TYPE: &str = "pinot.broker.cursor.response.store.type";
const LISTENERS: &str = "pinot.broker.client.access.protocols";

/// Where the broker keeps its responses, and where it writes them first.
#[derive(Debug, Clone, PartialEq)]
pub struct Directories {
    pub data: PathBuf,
    pub temp: PathBuf,
}

pub struct Config {
    settings: Settings,
    /// What the command and each variable give. Which of them counts is up to the image's scripts.
    java_tmpdirs: BTreeSet<PathBuf>,
}

impl Config {
    pub fn of(spec: &PodSpec, broker: &Container, config_maps: &[ConfigMap]) -> Self {
        let command = Vec::from_iter(pod::words(broker)).join(" ");
        let variables = pod::variables(broker, config_maps).into_values().flatten();
        let tmpdirs = variables.chain([command.as_str()]).filter_map(|text| {
            let mut words = text.split_whitespace().rev();
            words.find_map(|word| word.strip_prefix("-Djava.io.tmpdir="))
        });
        Self {
            settings: Settings::of(spec, broker, config_maps),
            java_tmpdirs: tmpdirs.map(Into::into).collect(),
        }
    }

    /// Why the store may be elsewhere than the files that were read say.
    pub fn doubt(&self) -> Option<String> {
        let mut keys = [DATA_DIR, TEMP_DIR, TYPE].into_iter();
        let overridden = keys.find(|key| self.settings.is_overridden(key));
        let unread = self.settings.unread.as_ref().map(|path| {
            format!("the broker reads its settings from {}, which is in no ConfigMap that setup can read", path.display())
        });
        let ambiguous = (self.java_tmpdirs.len() > 1)
            .then(|| "the broker is given several values of java.io.tmpdir".into());
        (overridden.map(|key| format!("the broker's command overrides {key}")))
            .or(unread)
            .or(ambiguous)
    }

    /// A flag decides, then the configuration, then an earlier `setup`, then Pinot's default.
    pub fn directories(
        &self,
        wishes: &Wishes,
        earlier: Option<Directories>,
    ) -> anyhow::Result<Directories> {
        self.ensure_local()?;
        let doubt = self.doubt();
        if let Some(doubt) = doubt
            .as_ref()
            .filter(|_| earlier.is_none() && wishes.data_dir.is_none())
        {
            bail!(
                "cannot tell where the store is, because {doubt}: pass --data-dir, and --temp-dir if that is not Pinot's default either"
            );
        }
        // What the user said last time counts for more than a file that may be overridden.
        let is_settled = doubt.is_some() && earlier.is_some();
        let tmpdir = self
            .java_tmpdirs
            .first()
            .map_or(Path::new("/tmp"), PathBuf::as_path);
        let root = tmpdir.join("broker/responseStore");
        let otherwise = earlier.unwrap_or(Directories {
            data: root.join("data"),
            temp: root.join("temp"),
        });
        let choose = |key, flag: &str, wish: &Option<PathBuf>, otherwise: PathBuf| match wish {
            Some(path) => Ok(path.clone()),
            None if is_settled => Ok(otherwise),
            None => self.directory(key, &otherwise).with_context(|| {
                format!(
                    "the broker's configuration does not give {key} as one plain path: pass {flag}"
                )
            }),
        };
        let data = choose(DATA_DIR, "--data-dir", &wishes.data_dir, otherwise.data)?;
        let temp = choose(TEMP_DIR, "--temp-dir", &wishes.temp_dir, otherwise.temp)?;
        ensure!(
            !data.starts_with(&temp) && !temp.starts_with(&data),
            "the store's data directory is {} and its temporary one is {}, but neither may be inside the other: change {TEMP_DIR} in Pinot's configuration",
            data.display(),
            temp.display()
        );
        Ok(Directories { data, temp })
    }

    /// Pinot takes the data directory as a URI, with its escapes, and the temporary one as a path.
    fn directory(&self, key: &str, otherwise: &Path) -> Option<PathBuf> {
        match Vec::from_iter(self.settings.values(key))[..] {
            [] => directory(otherwise.to_str()?).ok(),
            [uri] if key == DATA_DIR => {
                let escaped = format!("file://{}", directory(uri).ok()?.display());
                Url::parse(&escaped).ok()?.to_file_path().ok()
            }
            [path] if path.starts_with('/') => directory(path).ok(),
            _ => None,
        }
    }

    fn ensure_local(&self) -> anyhow::Result<()> {
        let uris = self.settings.values(DATA_DIR);
        let schemes = uris.iter().filter_map(|uri| Some(uri.split_once("://")?.0));
        let mut kinds = schemes.chain(self.settings.values(TYPE));
        match kinds.find(|kind| *kind != "file") {
            None => Ok(()),
            Some(kind) => bail!(
                "the brokers keep their responses in {kind}, not on a disk, so a volume and the sidecar cannot help: write a policy with a guard.capacity instead"
            ),
        }
    }

    /// The data directory that the configuration gives, if `used` is another.
    pub fn other_data_dir(&self, used: &Path) -> Option<PathBuf> {
        self.directory(DATA_DIR, used)
            .filter(|written| written != used)
    }

    pub fn asks_for_credentials(&self) -> bool {
        let classes = self.settings.values("pinot.broker.access.control.class");
        classes.iter().any(|class| !class.contains("AllowAll"))
    }

    /// `queryPort` gives a plain listener beside all others.
    pub fn speaks_only_tls(&self) -> bool {
        let is_tls = |name: &str| {
            let protocols = self
                .settings
                .values(&format!("{LISTENERS}.{name}.protocol"));
            protocols.first().unwrap_or(&name) == &"https"
        };
        let listeners = self.settings.values(LISTENERS);
        let mut names = listeners.iter().flat_map(|list| list.split(','));
        self.settings
            .values("pinot.broker.client.queryPort")
            .is_empty()
            && !listeners.is_empty()
            && names.all(|name| is_tls(name.trim()))
    }
}
