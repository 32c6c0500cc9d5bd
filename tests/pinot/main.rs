//! The real binary against a real Apache Pinot, and the simulator beside that Pinot.

mod access;
mod alerting;
mod cleaning;
mod conformance;
mod containment;
mod inspecting;
mod listing;
mod shared;
mod sharing;
mod sidecar;
mod sources;
mod surge;
mod why;

use serde_json::{Value, json};
use testkit::sweep::{Sweep, policy};

/// `sweep -o json` of the brokers at these URLs, with the rest of a policy's spec.
fn sweep_of(urls: impl IntoIterator<Item = String>, mut spec: Value) -> Sweep {
    spec["brokers"] = json!({"urls": Vec::from_iter(urls)});
    sweep(spec)
}

/// `sweep -o json` of a policy with this spec.
fn sweep(spec: Value) -> Sweep {
    let sweep = Sweep::new(env!("CARGO_BIN_EXE_response-store-operator"));
    let file = policy(spec).to_string();
    sweep.args(["-o", "json"]).file("-f", file)
}
