//! Whether a namespace's quotas have room for the change to every broker.
//!
//! A quota that ran out halfway through the rollout would leave a broker deleted and its successor
//! refused, and by then `setup` no longer takes its change back.

use std::collections::BTreeMap;

use anyhow::ensure;
use k8s_openapi::api::core::v1::{PodSpec, ResourceQuota};
use kube::ResourceExt;

use super::pod::thousandths;
use crate::api::show_bytes;

/// In thousandths, by the names that a quota has for them.
type Amounts = BTreeMap<String, i128>;

/// The change to each of so many pods.
pub struct Growth<'a> {
    pub before: &'a PodSpec,
    pub after: &'a PodSpec,
    pub replicas: i32,
    /// The class of a claim that names none.
    pub default_class: Option<&'a str>,
}

impl Growth<'_> {
    /// A quota with scopes may not apply to these pods, so it is left out.
    pub fn ensure_it_fits(&self, quotas: &[ResourceQuota]) -> anyhow::Result<()> {
        let (before, after) = (self.usage(self.before), self.usage(self.after));
        for quota in quotas.iter().filter(|quota| !has_scopes(quota)) {
            let status = quota.status.clone().unwrap_or_default();
            let used = status.used.unwrap_or_default();
            for (resource, hard) in status.hard.iter().flatten() {
                let of = |amounts: &Amounts| amounts.get(resource).copied().unwrap_or(0);
                let needed = (of(&after) - of(&before)) * i128::from(self.replicas);
                let left = (thousandths(hard) - used.get(resource).map_or(0, thousandths)).max(0);
                ensure!(
                    needed <= left,
                    "ResourceQuota {} has {} of {resource} left, and the brokers need {} more: raise the quota",
                    quota.name_any(),
                    show(resource, left),
                    show(resource, needed)
                );
            }
        }
        Ok(())
    }

    /// What a running pod and its ephemeral volumes count for.
    fn usage(&self, pod: &PodSpec) -> Amounts {
        let mut usage = Amounts::new();
        let mut add = |resource: String, amount| *usage.entry(resource).or_default() += amount;
        let sidecars =
            (pod.init_containers.iter().flatten()).filter(|it| it.restart_policy.is_some());
        for resources in sidecars.chain(&pod.containers).flat_map(|it| &it.resources) {
            for (name, quantity) in resources.requests.iter().flatten() {
                add(name.clone(), thousandths(quantity));
                add(format!("requests.{name}"), thousandths(quantity));
            }
            for (name, quantity) in resources.limits.iter().flatten() {
                add(format!("limits.{name}"), thousandths(quantity));
            }
        }
        let volumes = pod.volumes.iter().flatten();
        for claim in volumes.filter_map(|it| it.ephemeral.as_ref()?.volume_claim_template.as_ref())
        {
            let requests = claim.spec.resources.iter().flat_map(|it| &it.requests);
            let size: i128 = requests
                .filter_map(|it| it.get("storage"))
                .map(thousandths)
                .sum();
            let class = claim
                .spec
                .storage_class_name
                .as_deref()
                .or(self.default_class);
            let of_class = class.map(|class| format!("{class}.storageclass.storage.k8s.io/"));
            for prefix in of_class.into_iter().chain([String::new()]) {
                add(format!("{prefix}requests.storage"), size);
                add(format!("{prefix}persistentvolumeclaims"), 1000);
            }
            add("count/persistentvolumeclaims".into(), 1000);
        }
        usage
    }
}

fn has_scopes(quota: &ResourceQuota) -> bool {
    let mut specs = quota.spec.iter();
    specs.any(|spec| spec.scopes.is_some() || spec.scope_selector.is_some())
}

fn show(resource: &str, thousandths: i128) -> String {
    let whole = (thousandths / 1000) as u64;
    match resource {
        _ if resource.ends_with("cpu") => format!("{thousandths}m"),
        _ if resource.ends_with("claims") => whole.to_string(),
        _ => show_bytes(whole),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod_with(size: &str) -> Value {
        let resources = json!({"requests": {"cpu": "250m"}, "limits": {"memory": "192Mi"}});
        let claim = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        json!({
            "containers": [],
            "initContainers": [{"name": "s", "restartPolicy": "Always", "resources": resources}],
            "volumes": [{"name": "v", "ephemeral": {"volumeClaimTemplate": claim}}],
        })
    }

    /// Three brokers get a sidecar and a volume of 10Gi.
    fn check(before: Value, resource: &str, hard: &str, used: &str) -> Result<(), String> {
        let status = json!({"hard": {resource: hard}, "used": {resource: used}});
        let quota = from_value(json!({"metadata": {"name": "q"}, "status": status})).unwrap();
        let growth = Growth {
            before: &from_value(before).unwrap(),
            after: &from_value(pod_with("10Gi")).unwrap(),
            replicas: 3,
            default_class: Some("fast"),
        };
        (growth.ensure_it_fits(&[quota])).map_err(|error| error.to_string())
    }

    #[test]
    fn a_quota_must_have_room_for_every_broker() {
        let of_class = "fast.storageclass.storage.k8s.io/requests.storage";
        for (resource, used, enough, too_little, needed) in [
            ("cpu", "1250m", "2", "1999m", "750m"),
            ("limits.memory", "0", "576Mi", "575Mi", "576.0Mi"),
            ("persistentvolumeclaims", "4", "7", "6", "3"),
            (of_class, "1Gi", "31Gi", "30Gi", "30.0Gi"),
        ] {
            let bare = || json!({"containers": []});
            assert_eq!(check(bare(), resource, enough, used), Ok(()));
            let refusal = check(bare(), resource, too_little, used).unwrap_err();
            assert!(
                refusal.contains(&format!("need {needed} more")),
                "{refusal}"
            );
        }
    }

    #[test]
    fn what_the_brokers_have_already_is_not_counted_again() {
        assert_eq!(
            check(pod_with("8Gi"), "requests.storage", "30Gi", "24Gi"),
            Ok(())
        );
        assert_eq!(check(pod_with("8Gi"), "cpu", "1", "2"), Ok(()));
    }
}
