//! The real binary's `sweep` command against simulated brokers. It needs no cluster, and its engine
//! is the operator's, so everything that lies between the operator and Pinot is tested here.

mod command_line;
mod controllers;
mod credentials;
mod defaults;
mod deleting;
mod files;
mod inspecting;
mod misbehaving;
mod pressure;
mod recording;
mod retention;
mod retrying;
mod sickness;
mod sidecar;
mod sidecar_callers;
mod tls;

use serde_json::{Value, json};
use testkit::pinot::Broker;
use testkit::sweep::{Sweep, policy};

const BINARY: &str = env!("CARGO_BIN_EXE_response-store-operator");

/// `sweep`, with no arguments yet.
fn bare_sweep() -> Sweep {
    Sweep::new(BINARY)
}

/// `sweep -o json` of a policy with this spec.
fn sweep(spec: Value) -> Sweep {
    let file = policy(spec).to_string();
    bare_sweep().args(["-o", "json"]).file("-f", file)
}

/// The same, for these brokers by URL and the rest of a spec.
fn sweep_of<const N: usize>(brokers: [&Broker; N], mut spec: Value) -> Sweep {
    spec["brokers"] = json!({"urls": brokers.map(|broker| broker.url()).as_slice()});
    sweep(spec)
}

/// The same, for the brokers that these controllers name.
fn sweep_through<const N: usize>(controllers: [String; N], mut spec: Value) -> Sweep {
    spec["brokers"]["controllers"]["urls"] = json!(controllers.as_slice());
    sweep(spec)
}

/// The rest of a spec that soon gives up on what does not come back.
fn impatient() -> Value {
    json!({"limits": {"retryFor": "2s", "requestTimeout": "2s", "listTimeout": "3s"}})
}

/// A URL whose name cannot be resolved. Its label is too long for DNS, so no query is sent.
fn unresolvable() -> String {
    format!("http://{}.invalid:8099", "x".repeat(64))
}
