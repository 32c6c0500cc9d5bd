//! Matching objects against the few fields that a test cares about.

use std::time::SystemTime;

use serde_json::Value;

/// Whether `value` has all that `pattern` has.
///
/// Each item of an array must match some item, in any order. `null` matches an absent field.
pub fn has(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, field)| has(&value[key], field)),
        (Value::Array(items), Value::Array(wanted)) => wanted
            .iter()
            .all(|pattern| items.iter().any(|item| has(item, pattern))),
        _ => value == pattern,
    }
}

/// Panics unless `value` [`has`] all that `pattern` has.
#[track_caller]
pub fn assert_has(value: &Value, pattern: Value) {
    assert!(has(value, &pattern), "wanted {pattern}\nin {value:#}");
}

/// A string field, or nothing if it is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A time field.
#[track_caller]
pub fn time(value: &Value) -> SystemTime {
    humantime::parse_rfc3339(text(value)).unwrap_or_else(|_| panic!("{value} is not a time"))
}

/// Lays `over` on `base`, as Helm does with values.
pub(super) fn merged(mut base: Value, over: Value) -> Value {
    match over {
        Value::Object(fields) if base.is_object() => {
            for (key, field) in fields {
                base[&key] = merged(base[&key].take(), field);
            }
            base
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::has;

    #[test]
    fn a_pattern_matches_only_what_is_there() {
        let value = json!({"a": 1, "list": [{"b": 2, "c": 3}, {"b": 4}]});
        assert!(has(&value, &json!({"list": [{"b": 4}], "absent": null})));
        assert!(!has(&value, &json!({"list": [{"b": 4, "c": 3}]})));
        assert!(!has(&value, &json!({"absent": {"a": 0}})));
        assert!(!has(&value, &json!({"a": null})));
    }
}
