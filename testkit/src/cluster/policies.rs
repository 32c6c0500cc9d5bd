//! The verbs for policies and runs.

use serde_json::{Value, json};

use super::api::Kind;
use super::namespace::Namespace;
use super::pattern::{merged, text};
use crate::pinot::Broker;

/// The condition of this type, or `null`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    let found = conditions.find(|condition| condition["type"] == kind);
    found.unwrap_or(&Value::Null)
}

/// Whether a run has ended.
pub fn is_final(run: &Value) -> bool {
    ["Succeeded", "PartiallyFailed", "Failed"].contains(&text(&run["status"]["phase"]))
}

impl Namespace {
    /// Makes the Secret `response-store-sidecar`, with the token that test sidecars have.
    pub async fn sidecar_token(&self) {
        let metadata = json!({"labels": {"responsestore.dev/credentials": "true"}});
        let secret = json!({"metadata": metadata, "stringData": {"token": crate::sidecar::TOKEN}});
        self.apply(Kind::SECRET, "response-store-sidecar", secret)
            .await;
    }

    /// Applies a policy. Unless `spec` names others, its brokers are those behind `pinot-broker`.
    pub async fn policy(&self, name: &str, mut spec: Value) -> Value {
        if spec["brokers"].is_null() {
            spec["brokers"] = json!({"service": {"name": "pinot-broker"}});
        }
        self.apply(Kind::POLICY, name, json!({"spec": spec})).await
    }

    /// Applies the policy `pinot` and stalls its run: ten deletes are done, and the broker holds
    /// the next four, which is all that a run sends at once. Returns the run's name.
    pub async fn stalled_run(&self, broker: &Broker, spec: Value) -> String {
        broker.hold_deletes_after(10);
        let patient = json!({"limits": {"requestTimeout": "5m"}});
        self.policy("pinot", merged(patient, spec)).await;
        broker.until_held(4).await;
        self.until_running().await
    }

    /// Changes some fields of a policy's spec.
    pub async fn edit_policy(&self, name: &str, spec: Value) -> Value {
        self.patch(Kind::POLICY, name, json!({"spec": spec})).await
    }

    /// Waits until a policy's present generation has a condition in this state.
    pub async fn until_condition(&self, name: &str, kind: &str, status: &str) -> Value {
        self.until_it(Kind::POLICY, name, &format!("{kind}={status}"), |policy| {
            let condition = condition(policy, kind);
            condition["status"] == status
                && condition["observedGeneration"] == policy["metadata"]["generation"]
        })
        .await
    }

    /// Waits until a policy is `Ready`, and returns it.
    pub async fn until_ready(&self, name: &str) -> Value {
        self.until_condition(name, "Ready", "True").await
    }

    /// Waits until a policy is `Ready=False`, and returns that condition's reason and message.
    pub async fn until_failing(&self, name: &str) -> (String, String) {
        let policy = self.until_condition(name, "Ready", "False").await;
        let ready = condition(&policy, "Ready");
        (
            text(&ready["reason"]).into(),
            text(&ready["message"]).into(),
        )
    }

    /// Waits until a policy's status has all that `pattern` has, and returns the status.
    pub async fn until_status(&self, name: &str, pattern: Value) -> Value {
        let pattern = json!({"status": pattern});
        self.until(Kind::POLICY, name, pattern).await["status"].take()
    }

    /// The status of a policy's last run.
    pub async fn last_run(&self, policy: &str) -> Value {
        let policy = self.get(Kind::POLICY, policy).await;
        let name = policy["status"]["lastRun"]["name"].as_str();
        self.get(Kind::RUN, name.expect("a last run")).await["status"].take()
    }

    /// Creates a run, as a user does.
    pub async fn create_run(&self, name: &str, spec: Value) -> Value {
        self.apply(Kind::RUN, name, json!({"spec": spec})).await
    }

    /// Creates a run, waits until it has ended, and returns its status.
    pub async fn run(&self, name: &str, spec: Value) -> Value {
        self.create_run(name, spec).await;
        self.until_final(name).await
    }

    /// Waits until some run is `Running`, and returns its name.
    pub async fn until_running(&self) -> String {
        let running = json!({"status": {"phase": "Running"}});
        text(&self.until_any(Kind::RUN, running).await["metadata"]["name"]).into()
    }

    /// Waits until a run has ended, and returns its status.
    pub async fn until_final(&self, name: &str) -> Value {
        self.until_it(Kind::RUN, name, "its end", is_final).await["status"].take()
    }
}
