//! The two kinds, their values and their validation.
//!
//! Whatever the API server refuses by schema or CEL is refused here too, when a value is decoded
//! or by `check`, because `sweep` reads the same files with no API server in between.

mod brokers;
mod conditions;
mod counters;
pub mod crds;
mod cron;
mod deletions;
mod guard;
mod invalid;
mod policy;
mod policy_status;
mod quantity;
mod run;
mod run_status;
mod sidecar;
mod table;
mod text;
mod timing;
mod values;

pub use brokers::*;
pub use conditions::*;
pub use counters::*;
pub use deletions::*;
pub use guard::*;
pub use invalid::*;
pub use policy::*;
pub use policy_status::*;
pub use quantity::*;
pub use run::*;
pub use run_status::*;
pub use sidecar::*;
pub use table::*;
pub use text::*;
pub use timing::*;
pub use values::*;

/// The API group, which also prefixes labels and annotations.
pub const GROUP: &str = "responsestore.dev";
/// Names the policy of a scheduled run.
pub const POLICY_LABEL: &str = "responsestore.dev/policy";
/// Says why the operator created a run.
pub const TRIGGER_LABEL: &str = "responsestore.dev/trigger";
/// Holds the UID of a user's run from just before it starts, so that a copy of it never runs.
pub const STARTED_ANNOTATION: &str = "responsestore.dev/started";
/// Names the user who asked for a `free` run.
pub const REQUESTED_BY_ANNOTATION: &str = "responsestore.dev/requested-by";
/// A Secret is used only if this label is `"true"`.
pub const CREDENTIALS_LABEL: &str = "responsestore.dev/credentials";

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn what_an_earlier_release_stored_opens_whole() {
        let stored: Vec<Value> =
            serde_saphyr::from_str_multiple(include_str!("stored.yaml")).unwrap();
        for object in stored {
            // A spec refuses unknown fields, so only a status could lose one unnoticed.
            let status = match object["kind"].as_str().unwrap() {
                "CleanupRun" => json!(from_value::<CleanupRun>(object.clone()).unwrap().status),
                _ => json!(
                    from_value::<ResponseStorePolicy>(object.clone())
                        .unwrap()
                        .status
                ),
            };
            assert!(keeps(&status, &object["status"]), "{object}\n{status}");
        }
    }

    /// A later release may add fields.
    fn keeps(opened: &Value, stored: &Value) -> bool {
        match (opened, stored) {
            (_, Value::Object(fields)) => fields.iter().all(|(key, old)| keeps(&opened[key], old)),
            (Value::Array(new), Value::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
            }
            _ => opened == stored,
        }
    }
}
