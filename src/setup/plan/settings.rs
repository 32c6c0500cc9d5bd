//! Reads Pinot's settings from where a broker's command says that they are.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use java_properties::PropertiesIter;
use k8s_openapi::api::core::v1::{ConfigMap, Container, PodSpec};
use kube::ResourceExt;

use crate::setup::pod;

/// The spellings of the flag that names the broker's file.
const FILE_FLAGS: [&str; 5] = [
    "-configFileName",
    "-config",
    "-configFile",
    "-brokerConfig",
    "-brokerConf",
];

/// They may hold passwords, so they are never printed.
#[derive(Default)]
pub struct Settings {
    from_files: Vec<(String, String)>,
    /// The keys that the command sets, whatever the files say.
    overridden: Vec<String>,
    /// A file that the broker reads, and `setup` cannot.
    pub unread: Option<PathBuf>,
}

impl Settings {
    pub fn of(spec: &PodSpec, broker: &Container, config_maps: &[ConfigMap]) -> Self {
        let files = mounted_files(spec, broker, config_maps);
        // The command may be a shell's script.
        let words = pod::words(broker).flat_map(|text| text.split([' ', '\t', '\n', '=', ',']));
        let words = words.map(|word| word.trim_matches(['"', '\'', ';', '\\']));
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let mut settings = Self {
            overridden: words.iter().map(|word| relaxed(word)).collect(),
            ..Self::default()
        };

        let named = words
            .windows(2)
            .filter(|pair| FILE_FLAGS.contains(&pair[0]));
        let mut wanted = Vec::from_iter(named.map(|pair| PathBuf::from(pair[1])));
        if wanted.is_empty() && !pod::starts_broker(broker) {
            // An image's own entry point may read any of them, and some may be of another format.
            let readable = files.iter().filter(|(_, text)| parse(text).is_some());
            wanted.extend(readable.map(|(path, _)| path.clone()));
        }
        let variables = pod::variables(broker, config_maps).into_iter();
        let more = variables.filter(|(name, _)| name.eq_ignore_ascii_case("CONFIG_PATHS"));
        wanted.extend(more.flat_map(|(_, list)| paths(list.unwrap_or("$CONFIG_PATHS"))));

        let mut seen = BTreeSet::new();
        while let Some(path) = wanted.pop() {
            if !seen.insert(path.clone()) {
                continue;
            }
            let text = files.iter().find(|(mounted, _)| *mounted == path);
            match text.and_then(|(_, text)| parse(text)) {
                Some(lines) => {
                    wanted.extend(
                        lines
                            .iter()
                            .flat_map(|(key, value)| included(&path, key, value)),
                    );
                    settings.from_files.extend(lines);
                }
                None => settings.unread = Some(path),
            }
        }
        settings
    }

    /// What the files give for a key.
    pub fn values(&self, key: &str) -> BTreeSet<&str> {
        let key = relaxed(key);
        let matching = self.from_files.iter().filter(|(name, _)| *name == key);
        matching.map(|(_, value)| value.as_str()).collect()
    }

    pub fn is_overridden(&self, key: &str) -> bool {
        self.overridden.contains(&relaxed(key))
    }
}

/// Pinot matches a key in any letter case, and without its `-` and `_`.
fn relaxed(key: &str) -> String {
    key.replace(['-', '_'], "").to_lowercase()
}

fn parse(text: &str) -> Option<Vec<(String, String)>> {
    let mut lines = Vec::new();
    let keep = |key: String, value: String| lines.push((relaxed(&key), value.trim().into()));
    PropertiesIter::new(text.as_bytes()).read_into(keep).ok()?;
    Some(lines)
}

fn paths(list: &str) -> Vec<PathBuf> {
    list.split(',').map(|path| path.trim().into()).collect()
}

/// The files that one line of `file` has Pinot read too.
fn included(file: &Path, key: &str, value: &str) -> Vec<PathBuf> {
    match key {
        "include" | "includeoptional" => Vec::from_iter(
            paths(value)
                .iter()
                .map(|it| file.with_file_name("").join(it)),
        ),
        "config.paths" => paths(value),
        _ => Vec::new(),
    }
}

/// The path and the text of each file that a ConfigMap gives the broker.
fn mounted_files<'a>(
    spec: &PodSpec,
    broker: &Container,
    config_maps: &'a [ConfigMap],
) -> Vec<(PathBuf, &'a str)> {
    let mut files = Vec::new();
    for mount in pod::mounts(broker) {
        for (name, items) in pod::volume(spec, &mount.name).map_or(Vec::new(), pod::config_maps) {
            let config_map = config_maps.iter().filter(|it| it.name_any() == name);
            for (key, text) in config_map.flat_map(|it| &it.data).flatten() {
                let chosen = items.iter().filter(|it| it.key == *key).map(|it| &it.path);
                let names = chosen.chain(items.is_empty().then_some(key));
                let sub_path = mount.sub_path.as_deref().unwrap_or_default();
                let inside = names.filter_map(|name| Path::new(name).strip_prefix(sub_path).ok());
                let paths = inside.map(|name| Path::new(&mount.mount_path).join(name));
                // Another mount may cover it.
                let is_seen = |path: &PathBuf| pod::mount_over(broker, path) == Some(mount);
                files.extend(paths.filter(is_seen).map(|path| (path, text.as_str())));
            }
        }
    }
    files
}
