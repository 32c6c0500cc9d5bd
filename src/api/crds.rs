//! The CustomResourceDefinitions, as they are installed.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{CleanupRun, Phase, ResponseStorePolicy};

pub const OLD_CRDS: &str = "the CRDs are older than the operator, so the API server drops newer fields of a policy, such as guard and sidecar: run `response-store-operator crds | kubectl apply --server-side --force-conflicts -f -`, then apply the policies again";

pub fn policy() -> Value {
    // With no status at all, Helm's `--wait` would take a policy that nobody serves for healthy.
    let unseen = json!({"observedGeneration": -1});
    with_status(json!(ResponseStorePolicy::crd()), unseen)
}

pub fn run() -> Value {
    // A run reads as Pending from its creation, which so costs no write.
    with_status(json!(CleanupRun::crd()), json!({"phase": Phase::Pending}))
}

fn with_status(crd: Value, default: Value) -> Value {
    let mut crd = tidy(crd);
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    root["properties"]["status"]["default"] = default;
    crd
}

/// Drops what is Rust's and not Kubernetes's (nulls, `uint64`), and the empty lists that the API
/// server would drop, which GitOps tools report as drift.
fn tidy(value: Value) -> Value {
    let is_noise = |key: &str, value: &Value| {
        key == "nullable" || value == "uint64" || value.as_array().is_some_and(Vec::is_empty)
    };
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(key, value)| !is_noise(key, value))
            .map(|(key, value)| (key, tidy(value)))
            .collect(),
        Value::Array(items) => items
            .into_iter()
            .filter(|item| !item.is_null())
            .map(tidy)
            .collect(),
        Value::Number(number) => number
            .as_f64()
            .filter(|bound| bound.fract() == 0.0)
            .map_or(number.into(), |bound| json!(bound as i64)),
        other => other,
    }
}
