//! What operators have written, according to the API server's audit log.

use serde_json::Value;

use super::namespace::Namespace;
use super::pattern::text;
use super::process::read_log;
use super::wait::until;

/// One attempt of an operator to change an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// As RBAC names it, such as `leases` or `cleanupruns/status`.
    pub resource: String,
    /// The object's name.
    pub name: String,
    /// The status of the answer.
    pub code: u64,
}

impl Namespace {
    /// Waits until a write to `resource` has been forbidden.
    pub async fn until_forbidden(&self, resource: &str) {
        let forbidden = |write: &Write| write.resource == resource && write.code == 403;
        until("a forbidden write", || self.writes().iter().any(forbidden)).await;
    }

    /// Every write so far to this namespace by an operator that the chart installed.
    pub fn writes(&self) -> Vec<Write> {
        let log = read_log(&self.control_plane().audit_log());
        let here = format!(r#""namespace":"{}""#, self.name());
        let lines = log.lines().filter(|line| line.contains(&here));
        // The last line may be half written.
        let events = lines.filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let write = |event: Value| {
            let object = &event["objectRef"];
            let resource = text(&object["resource"]);
            Write {
                verb: text(&event["verb"]).into(),
                resource: match object["subresource"].as_str() {
                    Some(part) => format!("{resource}/{part}"),
                    None => resource.into(),
                },
                name: text(&object["name"]).into(),
                code: event["responseStatus"]["code"].as_u64().unwrap_or(0),
            }
        };
        events.map(write).collect()
    }
}
