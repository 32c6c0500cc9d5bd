//! The promises, checked against the brokers' logs and the watches on the API.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::report::Report;
use super::scene::{CONCURRENCY, EXPORT, RENEW_DEADLINE};
use crate::cluster::{Change, is_final, text};
use crate::pinot::{Outcome, Request};

/// How long a request may take from the leader's check to a broker's log, on a loaded machine.
const TRANSIT: Duration = Duration::from_millis(250);

pub(super) struct Evidence {
    /// For each broker.
    pub deletes: Vec<Vec<Request>>,
    pub leases: Vec<Change>,
    pub runs: Vec<Change>,
    pub policies: Vec<Value>,
    pub resumes: Vec<(String, Instant)>,
}

impl Evidence {
    pub fn judge(&self) -> Report {
        let mut report = Report::default();
        self.only_selected_responses_went(&mut report);
        self.each_term_had_one_sender(&mut report);
        self.no_deposed_leader_deleted(&mut report);
        self.records_stayed_true(&mut report);
        report.guard_runs = self.guard_runs_beside_regular_ones();
        report
    }

    fn only_selected_responses_went(&self, report: &mut Report) {
        for delete in self.deletes.iter().flatten() {
            if let Outcome::Deleted { live, bytes } = delete.outcome {
                report.deleted += 1;
                if bytes == EXPORT {
                    report.evicted += 1;
                } else if live {
                    let violation = format!("a live response was deleted: {}", describe(delete));
                    report.violations.push(violation);
                }
            }
        }
    }

    fn each_term_had_one_sender(&self, report: &mut Report) {
        let senders = self.deletes.iter().flatten().filter_map(Request::sender);
        let mut terms = BTreeMap::new();
        for (identity, term) in senders.collect::<BTreeSet<_>>() {
            if let Some(other) = terms.insert(term, identity) {
                let violation = format!("{identity} and {other} both deleted in term {term}");
                report.violations.push(violation);
            }
        }
        report.terms = terms.len();
    }

    /// A time by which each term had surely ended: its deadline, or the sight of a later term.
    fn ends_of_terms(&self) -> BTreeMap<u64, Instant> {
        let term = |lease: &Change| lease.object["spec"]["leaseTransitions"].as_u64();
        let last_renewals = self.leases.iter().filter_map(|l| Some((term(l)?, l.at)));
        let mut ends: BTreeMap<_, _> = last_renewals.collect();
        for (&ended, end) in &mut ends {
            let successor = self.leases.iter().find(|lease| term(lease) > Some(ended));
            let deadline = *end + RENEW_DEADLINE;
            *end = successor.map_or(deadline, |lease| lease.at.min(deadline));
        }
        ends
    }

    fn no_deposed_leader_deleted(&self, report: &mut Report) {
        let ends = self.ends_of_terms();
        for deletes in &self.deletes {
            let mut excused = BTreeMap::<u64, usize>::new();
            for delete in deletes {
                let (identity, term) = delete.sender().unwrap_or_default();
                // A term that came and went while the watch was down ended before the next seen.
                let end = ends.range(term..).next().map(|(_, &end)| end);
                if end.is_some_and(|end| delete.at <= end + TRANSIT) {
                    continue;
                }
                let just_resumed = self.resumes.iter().any(|(pod, at)| {
                    identity.starts_with(pod.as_str()) && (*at..*at + TRANSIT).contains(&delete.at)
                });
                let excused = excused.entry(term).or_default();
                if just_resumed && *excused < CONCURRENCY {
                    *excused += 1;
                    report.caught_by_a_pause += 1;
                } else {
                    let violation = format!("a deposed leader deleted: {}", describe(delete));
                    report.violations.push(violation);
                }
            }
        }
    }

    fn guard_runs_beside_regular_ones(&self) -> usize {
        let (mut running, mut beside) = (BTreeMap::new(), BTreeSet::new());
        for Change { object: run, .. } in &self.runs {
            let is_guards = run["metadata"]["labels"]["responsestore.dev/trigger"] == "guard";
            let (policy, name) = (text(&run["spec"]["policy"]), text(&run["metadata"]["name"]));
            if run["status"]["phase"] == "Running" {
                running.insert((policy, is_guards), name);
            } else {
                running.retain(|_, other| *other != name);
            }
            if running.contains_key(&(policy, false)) {
                beside.extend(running.get(&(policy, true)).copied());
            }
        }
        beside.len()
    }

    fn records_stayed_true(&self, report: &mut Report) {
        let mut ended = BTreeMap::new();
        for Change { object: run, .. } in &self.runs {
            let name = text(&run["metadata"]["name"]);
            match ended.get(name).map(|first: &&Value| &first["status"]) {
                Some(first) if *first != run["status"] => {
                    let violation = format!("{name} ended as {first}, then was {}", run["status"]);
                    report.violations.push(violation);
                }
                None if is_final(run) => drop(ended.insert(name, run)),
                _ => {}
            }
        }
        report.runs = ended.len();
        let interrupted = |run: &&&Value| run["status"]["reason"] == "Interrupted";
        report.interrupted = ended.values().filter(interrupted).count();

        let count = |value: &Value| value.as_u64().unwrap_or(0);
        let mut claimed = 0;
        for policy in &self.policies {
            let name = &policy["metadata"]["name"];
            let runs = ended.values().filter(|run| run["spec"]["policy"] == *name);
            let sum: u64 = runs.map(|run| count(&run["status"]["deleted"])).sum();
            let total = count(&policy["status"]["totals"]["deleted"]);
            claimed += total;
            if total != sum {
                let violation = format!("{name} has a total of {total}, but its runs add to {sum}");
                report.violations.push(violation);
            }
        }
        if claimed > report.deleted as u64 {
            let violation = format!("the totals claim {claimed} of {} deletes", report.deleted);
            report.violations.push(violation);
        }
    }
}

fn describe(delete: &Request) -> String {
    let time = humantime::format_rfc3339_millis(delete.time);
    format!(
        "{time} {}{} by {}",
        delete.host, delete.path, delete.user_agent
    )
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use serde_json::json;

    use super::*;

    fn delete(at: Instant, sender: &str, live: bool) -> Request {
        Request {
            at,
            time: SystemTime::now(),
            method: http::Method::DELETE,
            path: "/responseStore/1".into(),
            user_agent: format!("operator/1 ({sender})"),
            host: String::new(),
            authorization: None,
            connection: 1,
            took: Duration::ZERO,
            status: Some(200),
            outcome: Outcome::Deleted { live, bytes: 1 },
        }
    }

    #[test]
    fn each_broken_promise_is_noticed() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let change = |at, object| Change {
            at,
            revision: 0,
            object,
        };
        let lease = |at, term| change(at, json!({"spec": {"leaseTransitions": term}}));
        let run = |phase| change(start, json!({"status": {"phase": phase}}));
        let evidence = Evidence {
            deletes: vec![vec![
                delete(start, "a_1; term 1", true),
                delete(start, "c_1; term 1", false),
                delete(after(2), "a_1; term 1", false),
                delete(after(3), "a_1; term 1", false),
                delete(after(9), "b_1; term 2", false),
            ]],
            leases: vec![lease(start, 1), lease(after(1), 2)],
            runs: vec![run("Failed"), run("Succeeded")],
            policies: vec![
                json!({"metadata": {"name": "p"}, "status": {"totals": {"deleted": 9}}}),
            ],
            resumes: vec![("a".into(), after(3))],
        };

        let report = evidence.judge();

        let wanted = [
            "live", "both", "deposed", "deposed", "then was", "add to", "claim",
        ];
        assert_eq!(report.violations.len(), wanted.len(), "{report}");
        for (violation, words) in report.violations.iter().zip(wanted) {
            assert!(violation.contains(words), "{report}");
        }
        assert_eq!(report.caught_by_a_pause, 1);
    }
}
