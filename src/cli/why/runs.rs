//! Looks for a response in the records of a policy's runs, and works out how complete they are.

use anyhow::anyhow;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, ResourceExt, api::ListParams, core::DeserializeGuard};

use super::{
    advice::what_would_have_kept,
    answer::{BrokerStart, Deleted, Outcome, Recorded, Unknown},
};
use crate::{
    api::{CleanupRun, Phase, Reason, ResponseStorePolicy, RuleName, RunStatus},
    apiserver::call,
    cli::cluster::Cluster,
    pinot::ResponseId,
};

/// A run with a full record takes about 140 KiB.
const PAGE: u32 = 25;

pub async fn search<'a>(
    cluster: &Cluster,
    policy: &'a ResponseStorePolicy,
    id: &ResponseId,
) -> anyhow::Result<Search<'a>> {
    let namespace = &cluster.namespace;
    let api = Api::<DeserializeGuard<CleanupRun>>::namespaced(cluster.client.clone(), namespace);
    let mut search = Search::new(policy, id.to_string());
    let mut params = ListParams::default().limit(PAGE);
    loop {
        let page = call(api.list(&params)).await;
        let page = page.map_err(|error| anyhow!("cannot list the runs in {namespace}: {error}"))?;
        for run in page.items.iter().flat_map(|run| &run.0) {
            search.read(run);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(search);
        }
    }
}

pub struct Search<'a> {
    policy: &'a ResponseStorePolicy,
    id: String,
    found: Option<Deleted>,
    /// When each run ended that `history.evicting` counts.
    evicting_ends: Vec<Time>,
    left_out: u64,
    running: Vec<String>,
    interrupted: Vec<String>,
}

/// A run that was cut short, or is of an earlier release, has counted more than its record says.
fn left_out(status: &RunStatus) -> u64 {
    let evicted = status.evictions().map(|(_, amount)| amount.responses);
    let evicted = evicted.fold(0, u64::saturating_add);
    let Some(record) = &status.deletions else {
        return evicted;
    };
    let detailed = record.responses.iter().map(|it| (it.rule, 1));
    let compact = record.compact.iter().map(|it| (it.rule, it.ids().count()));
    let unexpired = detailed
        .chain(compact)
        .filter(|(rule, _)| *rule != RuleName::Expired);
    let named: usize = unexpired.map(|(_, count)| count).sum();
    record.omitted.max(evicted.saturating_sub(named as u64))
}

impl<'a> Search<'a> {
    fn new(policy: &'a ResponseStorePolicy, id: String) -> Self {
        Self {
            policy,
            id,
            found: None,
            evicting_ends: Vec::new(),
            left_out: 0,
            running: Vec::new(),
            interrupted: Vec::new(),
        }
    }

    fn read(&mut self, run: &CleanupRun) {
        let is_ours = run.spec.policy.as_str() == self.policy.name_any();
        let Some(status) = run.status.as_ref().filter(|it| is_ours && !it.dry_run) else {
            return;
        };
        let record = status.deletions.as_ref();
        if let Some(response) = record.and_then(|it| Recorded::find(it, &self.id))
            && (self.found.as_ref()).is_none_or(|found| found.response.time() < response.time())
        {
            self.found = Some(Deleted {
                run: run.name_any(),
                would_have_kept_it: what_would_have_kept(&response, run, &self.policy.spec),
                response,
            });
        }
        self.left_out = self.left_out.saturating_add(left_out(status));
        if status.phase == Phase::Running {
            self.running.push(run.name_any());
        } else if status.ended_as(Reason::Interrupted) {
            self.interrupted.push(run.name_any());
        }
        if run.scheduled_by().is_some() && status.evictions().next().is_some() {
            self.evicting_ends.extend(status.completion_time.clone());
        }
    }

    /// The operator prunes runs in the order of their ends, and only once it has too many.
    fn complete_since(&self) -> Option<Time> {
        let kept = self.policy.spec.history.clone().unwrap_or_default();
        match (self.evicting_ends.len() as u64) < kept.evicting() {
            true => self.policy.creation_timestamp(),
            false => self.evicting_ends.iter().min().cloned(),
        }
    }

    pub fn conclude(self, broker_starts: Vec<BrokerStart>) -> Outcome {
        match self.found {
            Some(deleted) => Outcome::Deleted(deleted),
            None => Outcome::Unknown(Unknown {
                complete_since: self.complete_since(),
                left_out: self.left_out,
                running: self.running,
                interrupted: self.interrupted,
                broker_starts,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn at(hour: u8) -> String {
        format!("2026-06-01T{hour:02}:00:00Z")
    }

    /// A scheduled run that ended at this hour, has evicted three responses, and names one of them.
    fn run(hour: u8, id: &str) -> Value {
        let owner = json!({"apiVersion": "v", "kind": "ResponseStorePolicy", "name": "pinot", "uid": "u", "controller": true});
        let response = json!({"id": id, "broker": "b", "rule": "pressure", "time": at(hour), "tables": [], "bytes": 1, "age": "1s"});
        json!({
            "metadata": {"name": format!("run-{hour}"), "ownerReferences": [owner]},
            "spec": {"policy": "pinot"},
            "status": {
                "phase": "Succeeded", "completionTime": at(hour), "rules": {"pressure": {"responses": 3}},
                "deletions": {"responses": [response], "omitted": 2},
            },
        })
    }

    /// What is said of the id 7.
    fn outcome(kept: u64, runs: &[Value]) -> Value {
        let policy = from_value(json!({
            "metadata": {"name": "pinot", "creationTimestamp": at(0)},
            "spec": {"brokers": {}, "history": {"evicting": kept}},
        }));
        let policy = policy.unwrap();
        let mut search = Search::new(&policy, "7".into());
        for run in runs {
            search.read(&from_value(run.clone()).unwrap());
        }
        json!(search.conclude(Vec::new()))
    }

    #[test]
    fn the_latest_run_of_this_policy_that_names_the_id_is_the_answer() {
        let mut anothers = run(9, "7");
        anothers["spec"]["policy"] = "other".into();
        let runs = [run(1, "7"), run(3, "7"), run(2, "7"), run(4, "8"), anothers];
        assert_eq!(outcome(10, &runs)["deleted"]["run"], "run-3");
    }

    #[test]
    fn an_id_without_detail_has_null_for_what_was_not_kept_and_is_not_left_out() {
        let compact = |first_id| {
            let group = json!({"broker": "c", "rule": "pressure", "minute": at(1), "firstId": first_id, "gaps": "2"});
            let mut run = run(1, "1");
            run["status"]["deletions"]["compact"] = json!([group]);
            run["status"]["deletions"]["omitted"] = 0.into();
            [run]
        };
        let expected = json!({
            "run": "run-1", "id": "7", "broker": "c", "rule": "pressure", "time": at(1), "tables": null,
            "bytes": null, "age": null, "lastReadTime": null, "watched": null,
        });

        let mut deleted = outcome(10, &compact("5"))["deleted"].take();

        deleted.as_object_mut().unwrap().remove("wouldHaveKeptIt");
        assert_eq!(deleted, expected);
        assert_eq!(outcome(10, &compact("6"))["unknown"]["leftOut"], 0);
    }

    #[test]
    fn the_record_is_complete_as_far_back_as_no_run_can_have_been_pruned() {
        let runs = [run(2, "1"), run(1, "2")];
        let since = |kept, runs| outcome(kept, runs)["unknown"]["completeSince"].take();
        assert_eq!(since(3, &runs), at(0));
        assert_eq!(since(2, &runs), at(1));
        assert_eq!(since(0, &[]), Value::Null);
    }

    #[test]
    fn deletes_that_were_counted_and_never_recorded_are_left_out_too() {
        let mut crashed = run(2, "2");
        crashed["status"]["reason"] = "Interrupted".into();
        crashed["status"]["deletions"].take();

        let unknown = outcome(10, &[run(1, "1"), crashed])["unknown"].take();

        assert_eq!(unknown["leftOut"], 2 + 3);
        assert_eq!(unknown["interrupted"], json!(["run-2"]));
    }
}
