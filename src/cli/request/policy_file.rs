//! Reads a policy from a file that `kubectl apply` would take.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use kube::Resource;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    api::{Name, PolicySpec, ResponseStorePolicy, printable},
    cli::input,
    pinot::clean,
};

const MAX_MIB: u64 = 1;
/// The bytes kept at each end of a long error. Its start names the field, and its end says what to write.
const ERROR_END: usize = 400;

/// Strict at the top too: a `dryRun` that is not indented must not be ignored.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Document {
    api_version: String,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(default)]
    pub metadata: Metadata,
    pub spec: PolicySpec,
    #[serde(rename = "status")]
    _status: Option<IgnoredAny>,
}

/// Strict for the same reason: a misspelt `namespace` would sweep another one's brokers.
#[derive(Default, Deserialize)]
#[serde(try_from = "serde_json::Map<String, Value>")]
pub struct Metadata {
    pub namespace: Option<Name>,
}

const METADATA: [&str; 15] = [
    "name",
    "generateName",
    "namespace",
    "labels",
    "annotations",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "finalizers",
    "managedFields",
    "ownerReferences",
    "selfLink",
];

impl TryFrom<serde_json::Map<String, Value>> for Metadata {
    type Error = String;

    fn try_from(fields: serde_json::Map<String, Value>) -> Result<Self, String> {
        if let Some(unknown) = fields.keys().find(|key| !METADATA.contains(&key.as_str())) {
            return Err(format!("unknown field `{unknown}`"));
        }
        let namespace = fields
            .get("namespace")
            .and_then(Value::as_str)
            .filter(|namespace| !namespace.is_empty());
        Ok(Self {
            namespace: namespace
                .map(str::parse)
                .transpose()
                .map_err(|error| format!("namespace: {error}"))?,
        })
    }
}

/// `-` is standard input. `name` and `namespace` choose among several policies.
pub fn read(path: &Path, name: Option<&str>, namespace: Option<&str>) -> anyhow::Result<Document> {
    let load = || {
        let text = input::read(path, MAX_MIB, "just the policy")?;
        parse(&text, name, namespace).map_err(|error| input::with_likely_cause(error, &text))
    };
    load()
        .map_err(|error| abridged(&error))
        .with_context(|| input::name(path))
}

/// Any error may quote the file, whose keys and values can hold anything and have any length.
fn abridged(error: &anyhow::Error) -> anyhow::Error {
    let mut text = printable(&format!("{error:#}"));
    if text.len() > 2 * ERROR_END {
        let start = text.floor_char_boundary(ERROR_END);
        let end = text.floor_char_boundary(text.len() - ERROR_END);
        text.replace_range(start..end, "...");
    }
    anyhow!(text)
}

fn parse(text: &str, name: Option<&str>, namespace: Option<&str>) -> anyhow::Result<Document> {
    // No snippet of the file in an error: another document in it may be a Secret.
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        // The parser words a breach of its limits for programmers.
        match error.to_string() {
            breach if breach.contains("budget breached") => anyhow!("its aliases expand to too much, or it is nested too deeply: pass a file with just the policy"),
            other => anyhow!("it cannot be read as YAML or JSON: {}", clean(&other)),
        }
    })?;
    let objects = documents.iter().flat_map(|document| {
        document["items"]
            .as_array()
            .map_or(std::slice::from_ref(document), Vec::as_slice)
    });
    let policies: Vec<_> = objects
        .filter(|object| object["kind"] == *ResponseStorePolicy::kind(&()))
        .collect();
    ensure!(
        !policies.is_empty(),
        "it has no document with `kind: ResponseStorePolicy`"
    );

    let field = |policy: &Value, key: &str| policy["metadata"][key].as_str().map(str::to_owned);
    let names = || {
        policies
            .iter()
            .map(|policy| {
                ["namespace", "name"]
                    .iter()
                    .filter_map(|key| field(policy, key))
                    .collect::<Vec<_>>()
                    .join("/")
            })
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut chosen = policies.iter().filter(|policy| {
        name.is_none_or(|name| field(policy, "name").as_deref() == Some(name))
            && namespace
                .zip(field(policy, "namespace"))
                .is_none_or(|(wanted, its)| wanted == its)
    });
    let policy = match (chosen.next(), chosen.next()) {
        (Some(policy), None) => policy,
        (None, _) => bail!(
            "no policy in it matches --name and --namespace: it has {}",
            clean(&names())
        ),
        (Some(_), Some(_)) => bail!(
            "it has several policies ({}): choose one with --name, and --namespace if need be",
            clean(&names())
        ),
    };

    let document: Document = serde_path_to_error::deserialize(*policy).map_err(|error| {
        let problem = error
            .inner()
            .to_string()
            .replace("expected u64", "expected a whole number, without quotes");
        anyhow!("{}: {problem}", error.path())
    })?;
    let version = ResponseStorePolicy::api_version(&());
    ensure!(
        document.api_version == version,
        "apiVersion: write {version}"
    );
    document.spec.check()?;
    Ok(document)
}
