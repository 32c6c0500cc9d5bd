//! `setup -o yaml`: the change as a patch and a policy, for somebody who applies it through Git.

use k8s_openapi::api::core::v1::Container;
use serde_json::{Value, json};

use super::{
    live::Live,
    plan::{Plan, bare_policy, plan},
    secret,
    wishes::Wishes,
    yaml,
};

/// Manifests, and what their reader should know.
pub struct Printout {
    pub yaml: String,
    pub notes: Vec<String>,
}

impl Printout {
    pub(super) fn new(yaml: String, plan: Plan, live: &Live) -> Self {
        let mut notes = plan.notes;
        notes.extend(plan.effects);
        let (flag, has_certificate) = (live.namespace_flag(), plan.needs_certificate);
        notes.extend(
            (plan.token_secret).map(|it| secret::instructions(&it, &flag, has_certificate)),
        );
        Self { yaml, notes }
    }
}

/// It always has both documents, so that a job which writes them to files never empties one.
pub fn patch(live: &Live, wishes: &Wishes) -> anyhow::Result<Printout> {
    let plan = plan(live, wishes)?;
    let mut workload = live.workload.bare();
    if let Some(addition) = &plan.addition {
        let (mut template, pod) = (addition.template(), &live.workload.pod);
        let init_containers = pod.init_containers.as_deref().unwrap_or_default();
        keep_order(&mut template["spec"], "initContainers", init_containers);
        keep_order(&mut template["spec"], "containers", &pod.containers);
        workload["spec"] = json!({"template": template});
    }

    // The file may have to create the policy, so it has what others have set too, such as `dryRun`.
    let mut policy = bare_policy(live, &plan.policy_name);
    policy["spec"] = live.written_spec(&plan.policy_name).clone();
    if let Some(fields) = &plan.policy {
        yaml::overlay(&mut policy, fields);
    }
    let text = format!(
        "---\n{}---\n{}",
        yaml::write(&workload)?,
        yaml::write(&policy)?
    );
    Ok(Printout::new(text, plan, live))
}

/// Kustomize puts the containers that a patch names first, so the patch names those before its own too.
fn keep_order(patch: &mut Value, list: &str, present: &[Container]) {
    let Some(items) = patch.get_mut(list).and_then(Value::as_array_mut) else {
        return;
    };
    let own = items[0]["name"].clone();
    let before = present.iter().take_while(|it| own != it.name);
    items.splice(..0, before.map(|it| json!({"name": it.name})));
}
