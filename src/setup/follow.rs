//! Follows what the operator reports of a policy.

use std::time::Duration;

use anyhow::{Context, bail};
use tokio::time::{Instant, sleep};

use super::{
    namespace::is_transient,
    session::{PAUSE, Session},
};
use crate::api::{ApiDuration, Condition, GUARDED, READY, Reason, ResponseStorePolicy, Truth};

/// The guard looks for new pods every five seconds, and may take four more to tell of a problem.
/// Until then, `Guarded` may still be about the old ones.
pub const SETTLING: Duration = Duration::from_secs(10);
const NO_OPERATOR: &str =
    "no operator has reported on it, so check that one runs and watches this namespace";

/// Reads a policy until the API server answers, or the deadline has passed.
async fn read(
    session: &Session<'_>,
    name: &str,
    deadline: Instant,
) -> anyhow::Result<ResponseStorePolicy> {
    loop {
        match session.namespace.get(name).await {
            Err(error) if is_transient(&error) && Instant::now() < deadline => sleep(PAUSE).await,
            policy => return policy?.with_context(|| format!("policy {name} was deleted")),
        }
    }
}

/// Waits until the operator has tried the policy's credentials, and fails if they do not work.
pub async fn credentials(session: &Session<'_>, name: &str) -> anyhow::Result<()> {
    let deadline = Instant::now() + session.timeout;
    loop {
        let policy = read(session, name, deadline).await?;
        let is_late = Instant::now() >= deadline;
        let is = |ready: &Condition, reason: Reason| ready.reason == reason.to_string();
        match ready_by_runs(&policy) {
            Some(it) if is(it, Reason::SecretUnusable) || is(it, Reason::Unauthorized) => bail!(
                "the operator could not log in to the brokers with policy {name} ({}): {}",
                it.reason,
                it.message
            ),
            // Bad credentials end a run at once, so a run that lasts has good ones.
            Some(it) if !is(it, Reason::Progressing) || is_late => return Ok(()),
            None if is_late => bail!("policy {name} has not been tried: {NO_OPERATOR}"),
            _ => (session.user).waiting(format!("waiting for the operator to try policy {name}")),
        }
        sleep(PAUSE).await;
    }
}

/// Waits until the policy has been `Guarded` for `steady`, and returns the condition's message.
/// A dry policy never is, and gives `None`.
pub async fn guard(
    session: &Session<'_>,
    name: &str,
    steady: Duration,
) -> anyhow::Result<Option<String>> {
    let deadline = Instant::now() + session.timeout;
    let mut guarded_since = None;
    loop {
        let policy = read(session, name, deadline).await?;
        match guarded(&policy) {
            _ if policy.spec.is_dry() => return Ok(None),
            Ok(message) => {
                if guarded_since.get_or_insert_with(Instant::now).elapsed() >= steady {
                    return Ok(Some(message));
                }
                (session.user).waiting("waiting for the guard to see every new broker".into());
            }
            Err(cause) if Instant::now() >= deadline => bail!(
                "policy {name} is not Guarded after {}: {cause}",
                ApiDuration(session.timeout)
            ),
            Err(cause) => {
                guarded_since = None;
                (session.user).waiting(format!("waiting for policy {name}: {cause}"));
            }
        }
        sleep(PAUSE).await;
    }
}

/// What the runs of the present spec say. Until the brokers have their volume, the capacity may be
/// unknown, and `Ready` then says only that.
fn ready_by_runs(policy: &ResponseStorePolicy) -> Option<&Condition> {
    let status = policy.status.as_ref()?;
    let ready = (status.scheduling.ready_by_runs.as_ref()).or(status.condition(READY));
    ready.filter(|it| it.observed_generation == policy.metadata.generation)
}

/// The message of `Guarded`, as an error unless it is True for the policy's present spec.
fn guarded(policy: &ResponseStorePolicy) -> Result<String, String> {
    let guarded = policy.status.as_ref().and_then(|it| it.condition(GUARDED));
    match guarded.filter(|it| it.observed_generation == policy.metadata.generation) {
        Some(condition) if condition.status == Truth::True => Ok(condition.message.clone()),
        Some(condition) => Err(format!("{}: {}", condition.reason, condition.message)),
        None => Err(NO_OPERATOR.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn guarded_counts_only_for_the_policys_present_spec() {
        let policy = |observed: i64, status: &str| {
            let condition = json!({
                "type": "Guarded",
                "status": status,
                "reason": "Why",
                "observedGeneration": observed,
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            });
            let (spec, status) = (json!({"brokers": {}}), json!({"conditions": [condition]}));
            from_value(json!({"metadata": {"generation": 2}, "spec": spec, "status": status}))
                .unwrap()
        };
        assert!(guarded(&policy(2, "True")).is_ok());
        assert!(guarded(&policy(1, "True")).is_err());
        assert!(guarded(&policy(2, "False")).unwrap_err().contains("Why"));
    }
}
