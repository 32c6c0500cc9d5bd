//! What Pinot's own configuration says about the store.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Container, PodSpec};
use kube::ResourceExt;

use crate::setup::{
    pod,
    wishes::{Wishes, directory},
};

const STORE: &str = "pinot.broker.cursor.response.store";
const LISTENERS: &str = "pinot.broker.client.access.protocols";

/// Where the broker keeps its responses, and where it writes them first.
#[derive(Debug, Clone, PartialEq)]
pub struct Directories {
    pub data: PathBuf,
    pub temp: PathBuf,
}

/// It may hold passwords, so it is never printed.
pub struct Config {
    settings: Vec<(String, String)>,
    java_tmpdir: PathBuf,
}

impl Config {
    /// Reads the files of the ConfigMaps that `broker` mounts. If its command names one, only that counts.
    pub fn of(spec: &PodSpec, broker: &Container, config_maps: &[ConfigMap]) -> Self {
        let volumes = pod::mounts(broker).filter_map(|mount| pod::volume(spec, &mount.name));
        let names: Vec<_> = volumes.flat_map(pod::config_map_names).collect();
        let mounted = (config_maps.iter()).filter(|it| names.contains(&it.name_any().as_str()));
        let mut files: Vec<_> = mounted.flat_map(|it| &it.data).flatten().collect();

        let variables = broker.env.iter().flatten();
        let texts = pod::words(broker).chain(variables.filter_map(|it| it.value.as_deref()));
        let words: Vec<_> = texts.flat_map(str::split_whitespace).collect();
        let mut named = words.iter().skip_while(|word| !word.starts_with("-config"));
        if let Some(path) = named.nth(1).map(Path::new)
            && files.iter().any(|(name, _)| path.ends_with(name))
        {
            files.retain(|(name, _)| path.ends_with(name));
        }

        let lines = files.into_iter().flat_map(|(_, text)| whole_lines(text));
        let tmpdir = (words.iter().rev()).find_map(|word| word.strip_prefix("-Djava.io.tmpdir="));
        Self {
            settings: lines.filter_map(|line| setting(&line)).collect(),
            java_tmpdir: tmpdir.unwrap_or("/tmp").into(),
        }
    }

    fn values(&self, key: &str) -> BTreeSet<&str> {
        let matching = self.settings.iter().filter(|(name, _)| name == key);
        matching.map(|(_, value)| value.as_str()).collect()
    }

    /// A flag decides, then the configuration, then an earlier `setup`, then Pinot's default.
    pub fn directories(
        &self,
        wishes: &Wishes,
        earlier: Option<Directories>,
    ) -> anyhow::Result<Directories> {
        self.ensure_local()?;
        let root = self.java_tmpdir.join("broker/responseStore");
        let is_settled = earlier.is_some()
            || wishes.data_dir.is_some()
            || !self.values(&format!("{STORE}.file.data.dir")).is_empty();
        ensure!(
            is_settled
                || ["include", "includeoptional"]
                    .iter()
                    .all(|key| self.values(key).is_empty()),
            "the broker's configuration includes another file, which may say where the store is: pass --data-dir, and --temp-dir if it moves that too"
        );
        let otherwise = earlier.unwrap_or(Directories {
            data: root.join("data"),
            temp: root.join("temp"),
        });
        let data = self.directory("data", wishes.data_dir.as_ref(), &otherwise.data)?;
        let temp = self.directory("temp", wishes.temp_dir.as_ref(), &otherwise.temp)?;
        ensure!(
            !data.starts_with(&temp) && !temp.starts_with(&data),
            "the store's data directory is {} and its temporary one is {}, but neither may be inside the other: change {STORE}.file.temp.dir in Pinot's configuration",
            data.display(),
            temp.display()
        );
        Ok(Directories { data, temp })
    }

    fn directory(
        &self,
        which: &str,
        flag: Option<&PathBuf>,
        otherwise: &Path,
    ) -> anyhow::Result<PathBuf> {
        if let Some(path) = flag {
            return Ok(path.clone());
        }
        let key = format!("{STORE}.file.{which}.dir");
        let found = match Vec::from_iter(self.values(&key))[..] {
            [] => directory(&otherwise.to_string_lossy()).ok(),
            [value] => directory(value).ok(),
            _ => None,
        };
        found.with_context(|| {
            format!("the broker's configuration does not give {key} as one plain path: pass --{which}-dir")
        })
    }

    fn ensure_local(&self) -> anyhow::Result<()> {
        let uris = self.values(&format!("{STORE}.file.data.dir"));
        let schemes = uris.iter().filter_map(|uri| Some(uri.split_once("://")?.0));
        let mut kinds = schemes.chain(self.values(&format!("{STORE}.type")));
        match kinds.find(|kind| *kind != "file") {
            None => Ok(()),
            Some(kind) => bail!(
                "the brokers keep their responses in {kind}, not on a disk, so a volume and the sidecar cannot help: write a policy with a guard.capacity instead"
            ),
        }
    }

    /// The data directory that the configuration gives, if `used` is another.
    pub fn other_data_dir(&self, used: &Path) -> Option<PathBuf> {
        let written = self.directory("data", None, used).ok();
        written.filter(|written| written != used)
    }

    pub fn asks_for_login(&self) -> bool {
        let classes = self.values("pinot.broker.access.control.class");
        classes.iter().any(|class| !class.contains("AllowAll"))
    }

    pub fn speaks_only_tls(&self) -> bool {
        let is_tls = |name: &str| {
            let protocols = self.values(&format!("{LISTENERS}.{}.protocol", name.to_lowercase()));
            protocols.first().unwrap_or(&name) == &"https"
        };
        let listeners = self.values(LISTENERS);
        let mut names = listeners.iter().flat_map(|list| list.split(','));
        !listeners.is_empty() && names.all(|name| is_tls(name.trim()))
    }
}

/// The lines of a Java properties file but its comments, with those joined that end in a backslash.
fn whole_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for line in text.lines().map(str::trim_start) {
        match lines.last_mut().filter(|last| last.ends_with('\\')) {
            Some(last) => last.replace_range(last.len() - 1.., line),
            None if line.starts_with(['#', '!']) => {}
            None => lines.push(line.into()),
        }
    }
    lines
}

/// One such line. Pinot ignores the letter case of a key.
fn setting(line: &str) -> Option<(String, String)> {
    let (key, value) = line.split_once(['=', ':', ' ', '\t'])?;
    let value = value.trim().trim_start_matches(['=', ':']).trim_start();
    Some((key.to_lowercase(), value.replace("\\:", ":")))
}
