//! Which fields of an object are `setup`'s own, by the API server's record of field managers.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

/// The field manager of all that `setup` writes.
pub const MANAGER: &str = "response-store";

/// The fields that `setup` has set in one object.
pub struct Owned(Value);

impl Owned {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let mut entries = metadata.managed_fields.iter().flatten();
        let own = entries.find(|entry| entry.manager.as_deref() == Some(MANAGER));
        let fields = own.and_then(|entry| entry.fields_v1.clone());
        Self(fields.map(|fields| fields.0).unwrap_or_default())
    }

    pub fn is_nothing(&self) -> bool {
        self.0.is_null()
    }

    pub fn has_in_spec(&self, field: &str) -> bool {
        !self.0["f:spec"][format!("f:{field}")].is_null()
    }

    /// Whether it added the item of this name to a list of a workload's pods, such as `volumes`.
    pub fn has_in_pod(&self, list: &str, name: &str) -> bool {
        let pod = &self.0["f:spec"]["f:template"]["f:spec"];
        !pod[format!("f:{list}")][format!("k:{}", json!({"name": name}))].is_null()
    }
}
