//! YAML as Kubernetes reads it, which is version 1.1: `0644` is octal, and `yes` is no string.

use anyhow::anyhow;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::pinot::clean;

/// Cuts a stream before each `---`. Together the pieces are the whole text.
pub fn documents(text: &str) -> Vec<&str> {
    let (mut pieces, mut start, mut end) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        if is_separator(line) && end > start {
            pieces.push(&text[start..end]);
            start = end;
        }
        end += line.len();
    }
    pieces.push(&text[start..]);
    pieces
}

fn is_separator(line: &str) -> bool {
    let rest = line.strip_prefix("---");
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n']))
}

/// The separator and the comments with which a document begins, such as Helm's `# Source`.
pub fn heading(document: &str) -> String {
    let mut heading = String::new();
    for line in document.split_inclusive('\n') {
        match line.trim_start().chars().next() {
            _ if is_separator(line) => heading += "---\n",
            None | Some('#') => heading += line,
            Some(_) => break,
        }
    }
    heading
}

/// Reads one document. An error never quotes it, because it may be a Secret.
pub fn read(document: &str) -> anyhow::Result<Value> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        legacy_octal_numbers: true,
        // Charts often repeat a label, and Helm takes the last.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
    };
    serde_saphyr::from_str_with_options(document, options).map_err(|error| {
        match error.to_string() {
            breach if breach.contains("budget breached") => {
                anyhow!("it is too large, or its aliases expand to too much")
            }
            other => anyhow!(clean(&other)),
        }
    })
}

pub fn write(object: &Value) -> anyhow::Result<String> {
    // A long line that is folded is harder to compare in a review.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(object, options)?)
}

/// Kubernetes takes a field that is null as absent.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => (fields.iter().filter(|(_, field)| !field.is_null()))
            .map(|(key, field)| (key, without_nulls(field)))
            .collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

/// Sets the fields that `over` has, at any depth, and keeps all others.
pub fn overlay(under: &mut Value, over: &Value) {
    match over.as_object().filter(|_| under.is_object()) {
        Some(fields) => (fields.iter()).for_each(|(key, it)| overlay(&mut under[key], it)),
        None => *under = over.clone(),
    }
}
