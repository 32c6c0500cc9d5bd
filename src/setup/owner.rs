//! Which fields of an object are `setup`'s own, by the API server's record of field managers.

use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};

/// The field manager of all that `setup` writes.
pub const MANAGER: &str = "response-store";

/// The fields that `setup` has applied to one object.
pub struct Owned(Value);

fn fields(metadata: &ObjectMeta, manager: &str, operation: &str) -> Option<Value> {
    let mut entries = metadata.managed_fields.iter().flatten();
    let own = entries.find(|entry| {
        entry.manager.as_deref() == Some(manager) && entry.operation.as_deref() == Some(operation)
    });
    Some(own?.fields_v1.clone()?.0)
}

/// Whether `setup` has created the object whole, and not by applying fields.
pub fn has_created(metadata: &ObjectMeta) -> bool {
    fields(metadata, MANAGER, "Update").is_some()
}

/// Helm 4 applies on the server's side, and Helm 3 does not.
pub fn is_from_helm_3(metadata: &ObjectMeta) -> bool {
    fields(metadata, "helm", "Update").is_some()
}

impl Owned {
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self(fields(metadata, MANAGER, "Apply").unwrap_or_default())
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

    /// What `setup` last applied: `bare`, with its own part of the object's `spec`.
    pub fn last_applied(&self, mut bare: Value, spec: &Value) -> Value {
        if let Some(owned) = self.0.get("f:spec") {
            bare["spec"] = extract(owned, spec);
        }
        bare
    }
}

/// In the record, `f:NAME` is a field, `k:{KEYS}` is an item of a list, and `{}` is a whole value.
fn extract(owned: &Value, value: &Value) -> Value {
    let parts = |prefix: &'static str| {
        let parts = owned.as_object().into_iter().flatten();
        parts.filter_map(move |(key, part)| Some((key.strip_prefix(prefix)?, part)))
    };
    let has_keys = |item: &Value, keys: &str| {
        let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
        keys.iter().all(|(key, value)| item[key] == *value)
    };
    match value {
        Value::Array(items) if parts("k:").next().is_some() => (items.iter())
            .filter_map(|item| {
                let (_, part) = parts("k:").find(|(keys, _)| has_keys(item, keys))?;
                Some(extract(part, item))
            })
            .collect(),
        Value::Object(fields) if parts("f:").next().is_some() => parts("f:")
            .filter_map(|(name, part)| Some((name, extract(part, fields.get(name)?))))
            .collect(),
        whole => whole.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_last_applied_has_only_the_fields_and_items_that_are_owned() {
        let sidecar = json!({".": {}, "f:name": {}, "f:args": {}});
        let owned = Owned(json!({"f:spec": {"f:list": {r#"k:{"name":"ours"}"#: sidecar}}}));
        let ours = json!({"name": "ours", "args": ["a"], "defaulted": true});
        let spec = json!({"list": [{"name": "theirs"}, ours], "replicas": 1});

        assert_eq!(
            owned.last_applied(json!({"kind": "K"}), &spec),
            json!({"kind": "K", "spec": {"list": [{"name": "ours", "args": ["a"]}]}})
        );
        let nothing = Owned(Value::Null);
        assert_eq!(nothing.last_applied(json!({}), &spec), json!({}));
    }
}
