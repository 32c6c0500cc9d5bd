use serde_json::{Value, from_value, json};

use super::*;
use crate::{
    api::{POLICY_LABEL, STARTED_ANNOTATION, TRIGGER_LABEL, whole_second},
    run::Stop,
};

fn at(time: &str) -> Timestamp {
    format!("2026-06-01T{time}Z").parse().unwrap()
}

/// A policy in its second generation, whose next run is at 12:05.
struct World {
    policy: ResponseStorePolicy,
    runs: Vec<Arc<CleanupRun>>,
    executing: Vec<Execution>,
    wanted: Vec<String>,
    memory: Memory,
    runner: Runner,
    now: Timestamp,
}

impl World {
    fn new(mut spec: Value) -> Self {
        spec["brokers"] = json!({"urls": ["http://broker"]});
        let metadata = json!({"name": "pinot", "uid": "1", "generation": 2});
        let status = json!({"observedGeneration": 2, "nextRunTime": at("12:05:00")});
        Self {
            policy: from_value(json!({"metadata": metadata, "spec": spec, "status": status}))
                .unwrap(),
            runs: Vec::new(),
            executing: Vec::new(),
            wanted: Vec::new(),
            memory: Memory::default(),
            runner: from_value(json!({"identity": "me", "lease": "ours", "term": 7})).unwrap(),
            now: at("12:00:00"),
        }
    }

    fn plan(&self) -> Plan {
        let scheduler = Scheduler::new(&self.policy, self.policy.spec.timing(), self.now);
        let written = ResponseStorePolicy {
            status: Some(scheduler.status.clone()),
            ..self.policy.clone()
        };
        plan(&Observed {
            policy: &written,
            scheduler: &scheduler,
            runs: &self.runs,
            executing: &self.executing,
            wanted: &self.wanted,
            activity: None,
            memory: &self.memory,
            runner: &self.runner,
        })
    }

    #[track_caller]
    fn expect(&self, steps: &[&str]) {
        let planned: Vec<_> = self.plan().steps.iter().map(Step::to_string).collect();
        assert_eq!(planned, steps);
    }

    /// Adds or replaces a run, a second younger than the last. Its UID is its name.
    fn put(&mut self, name: &str, mut run: Value) {
        self.runs.retain(|run| run.name_any() != name);
        let created = at("11:00:00") + Duration::from_secs(self.runs.len() as u64);
        (run["metadata"]["name"], run["metadata"]["uid"]) = (name.into(), name.into());
        run["metadata"]["creationTimestamp"] = json!(created);
        run["spec"]["policy"] = "pinot".into();
        self.runs.push(Arc::new(from_value(run).unwrap()));
    }

    fn running(&self) -> Value {
        json!({"phase": "Running", "runner": self.runner, "startTime": self.now, "policyGeneration": 2})
    }

    fn hold(&mut self, lane: Lane, name: &str) {
        lane.set_active(self.policy.status.as_mut().unwrap(), Some(name.into()));
    }

    fn execute(&mut self, name: &str, mut run: Value) {
        run["status"] = self.running();
        self.put(name, run);
        let run = self.runs.last().unwrap();
        let execution = Execution::new(&self.policy, run, Stop::by_hand(), self.now);
        self.hold(execution.trigger.lane(), name);
        self.executing.push(execution);
    }

    /// The run that the plan creates.
    fn created(&self) -> Value {
        match self.plan().steps.remove(0) {
            Step::Create(run) => json!(run),
            other => panic!("{other}"),
        }
    }

    fn refusal(&self) -> Option<Reason> {
        self.plan().steps.iter().find_map(|step| match step {
            Step::Refuse(_, cause) => Some(cause.reason),
            _ => None,
        })
    }
}

fn owned(trigger: &str, status: Value) -> Value {
    let owner = json!({"apiVersion": "", "kind": "ResponseStorePolicy", "name": "pinot", "uid": "1", "controller": true});
    json!({"metadata": {"ownerReferences": [owner], "labels": {TRIGGER_LABEL: trigger}}, "status": status})
}

fn name_of(run: &Value) -> &str {
    run["metadata"]["name"].as_str().unwrap()
}

#[test]
fn a_run_is_created_when_it_is_due_and_started_only_as_it_was_created() {
    let mut world = World::new(json!({}));
    world.expect(&[]);
    assert_eq!(world.plan().wake, Some(at("12:05:00")));

    world.now = at("12:05:00");
    let mut run = world.created();
    let name = name_of(&run).to_owned();
    world.put(&name, run.clone());
    world.expect(&[&format!("start {name}")]);

    run["spec"]["retention"] = json!({"maxAge": "1s"});
    world.put(&name, run);
    world.expect(&[&format!("prune {name}"), "create a run"]);
}

#[test]
fn in_each_lane_an_orphan_is_reaped_and_counted_before_anything_starts() {
    for (lane, trigger, create, clear) in [
        (Lane::Regular, "schedule", "create a run", "clear activeRun"),
        (
            Lane::Guard,
            "guard",
            "create a guard run",
            "clear activeGuardRun",
        ),
    ] {
        let mut world = World::new(json!({"history": {"failed": 0}}));
        match lane {
            Lane::Regular => world.now = at("12:05:00"),
            Lane::Guard => world.wanted = vec!["b".into()],
        }
        world.expect(&[create]);
        world.hold(lane, "old");
        world.expect(&[clear]);
        world.put("old", owned(trigger, world.running()));
        world.expect(&["reap old"]);
        world.put("old", owned(trigger, json!({"phase": "Failed"})));
        world.expect(&["count old"]);
        lane.set_active(world.policy.status.as_mut().unwrap(), None);
        world.expect(&[create, "prune old"]);
    }
}

#[test]
fn a_run_under_another_lease_is_warned_of_once_and_left_until_its_timeout() {
    let mut world = World::new(json!({"limits": {"runTimeout": "10m"}}));
    let mut status = world.running();
    status["runner"]["lease"] = "theirs".into();
    world.put("foreign", json!({"status": status}));
    world.expect(&["warn of foreign"]);

    (world.memory.warned_of, world.now) = (Some("foreign".into()), at("12:09:59"));
    world.expect(&[]);
    assert_eq!(world.plan().wake, Some(at("12:10:00")));
    world.now = at("12:10:00");
    world.expect(&["reap foreign"]);
}

#[test]
fn a_start_whose_reply_was_lost_is_taken_up_again_unless_another_made_it() {
    let mut world = World::new(json!({}));
    world.hold(Lane::Regular, "mine");
    world.memory.unexecuted.insert("mine".into());
    world.put("mine", json!({"status": world.running()}));
    world.expect(&["start mine"]);

    world.runner.term += 1;
    world.expect(&["reap mine"]);
}

#[test]
fn users_runs_go_oldest_first_and_each_says_what_it_waits_for() {
    let mut world = World::new(json!({}));
    world.execute("busy", owned("schedule", Value::Null));
    assert!(!world.plan().make_way);
    world.put("z-older", json!({}));
    world.expect(&["queue z-older"]);
    let waits_for =
        |run| json!({"status": {"message": format!("waiting for the run {run} to end")}});
    world.put("z-older", waits_for("busy"));
    world.put("a-newer", waits_for("z-older"));
    world.expect(&[]);
    assert!(world.plan().make_way);

    world.executing.clear();
    world.runs.remove(0);
    world.policy.status.as_mut().unwrap().active_run = None;
    world.now = at("12:05:00");
    world.expect(&["start z-older"]);
}

#[test]
fn a_run_makes_way_when_the_next_is_due() {
    for (spec, due) in [
        (json!({"interval": "1s"}), "12:00:01"),
        (json!({"schedule": "*/2 * * * *"}), "12:02:00"),
    ] {
        let mut world = World::new(spec);
        world.policy.status.as_mut().unwrap().next_run_time = Some(whole_second(world.now));
        world.execute("busy", owned("schedule", Value::Null));
        assert_eq!(
            (world.plan().make_way, world.plan().wake),
            (false, Some(at(due)))
        );
        world.now = at(due);
        assert_eq!((world.plan().make_way, world.plan().wake), (true, None));
    }
}

#[test]
fn a_run_that_frees_a_broker_goes_first_and_stops_any_run_but_its_like() {
    let free = json!({"spec": {"freeTo": "5Gi"}});
    let mut world = World::new(json!({}));
    world.put("older", json!({}));
    world.put("free", free.clone());
    world.expect(&["start free", "queue older"]);

    world.execute("busy", owned("schedule", Value::Null));
    world.expect(&["make room for free", "queue free"]);

    world.executing.clear();
    world.execute("busy", free);
    world.expect(&["queue free"]);
}

#[test]
fn a_guard_run_and_a_regular_one_never_wait_for_each_other() {
    let mut world = World::new(json!({}));
    (world.wanted, world.now) = (vec!["b".into()], at("12:05:00"));
    world.expect(&["create a guard run", "create a run"]);
    let run = world.created();
    assert_eq!(run["spec"]["brokers"], json!(["b"]));

    world.execute("regular", owned("schedule", Value::Null));
    world.expect(&["create a guard run"]);
    world.execute("guard", run);
    world.expect(&[]);
    assert!(!world.plan().make_way);
}

#[test]
fn a_guard_run_starts_only_for_the_leader_that_created_it_and_while_it_is_wanted() {
    let mut world = World::new(json!({}));
    world.wanted = vec!["b".into()];
    world.put("guard", world.created());
    world.expect(&["create a guard run", "prune guard"]);

    world.memory.unexecuted.insert("guard".into());
    world.expect(&["start guard"]);

    world.wanted.clear();
    world.expect(&["prune guard"]);
}

#[test]
fn guard_runs_that_fail_at_once_are_two_seconds_apart() {
    let mut world = World::new(json!({}));
    (world.wanted, world.memory.last_guard_start) = (vec!["b".into()], Some(world.now));
    world.expect(&[]);
    assert_eq!(world.plan().wake, Some(at("12:00:02")));

    // The second is a wall clock that has been set back.
    for now in ["12:00:02", "09:00:00"] {
        world.now = at(now);
        world.expect(&["create a guard run"]);
    }
}

#[test]
fn a_copy_of_a_run_never_starts() {
    let policy = json!({"labels": {POLICY_LABEL: "pinot"}});
    let marked = json!({"annotations": {STARTED_ANNOTATION: "original"}});
    let trigger = |trigger| json!({"labels": {TRIGGER_LABEL: trigger}});
    for (name, metadata, refusal) in [
        ("copy", marked.clone(), Some(Reason::AlreadyStarted)),
        ("original", marked, None),
        ("any", trigger("guard"), Some(Reason::OwnerLost)),
        ("any", trigger("schedule"), Some(Reason::OwnerLost)),
        ("pinot-7-1a2b3", policy.clone(), Some(Reason::OwnerLost)),
        ("pinot-7-today", policy, None),
        ("pinot-7-1a2b3", json!({}), None),
    ] {
        let mut world = World::new(json!({}));
        world.put(name, json!({"metadata": metadata}));
        assert_eq!(world.refusal(), refusal, "{name}");
        let verb = if refusal.is_some() { "refuse" } else { "start" };
        world.expect(&[&format!("{verb} {name}")]);
    }
}

#[test]
fn only_a_finished_run_whose_copy_would_pass_for_new_is_marked() {
    let (mut world, done) = (World::new(json!({})), json!({"phase": "Succeeded"}));
    world.put("scheduled", owned("schedule", done.clone()));
    let marked = json!({"annotations": {STARTED_ANNOTATION: "marked"}});
    world.put("marked", json!({"metadata": marked, "status": done}));
    world.put("earlier", json!({"status": done}));
    world.expect(&["mark earlier"]);
}

#[test]
fn suspending_cancels_the_runs_that_were_waiting_and_no_later_one() {
    for (queued_under, suspended_at, refusal) in [
        (Some(1), "10:00:00", Some(Reason::Cancelled)),
        (Some(2), "11:30:00", None),
        (None, "11:00:01", Some(Reason::Cancelled)),
        (None, "11:00:00", None),
    ] {
        let mut world = World::new(json!({"suspend": true}));
        let managers = json!([
            {"time": at(suspended_at), "fieldsV1": {"f:spec": {"f:suspend": {}}}},
            {"time": at("09:00:00"), "fieldsV1": {"f:spec": {"f:brokers": {}}}},
        ]);
        world.policy.metadata.managed_fields = from_value(managers).unwrap();
        world.put(
            "mine",
            json!({"status": {"policyGeneration": queued_under}}),
        );
        assert_eq!(world.refusal(), refusal, "{queued_under:?} {suspended_at}");
    }
}

#[test]
fn runs_that_evicted_are_kept_apart_and_go_last_for_a_quota() {
    let mut world = World::new(json!({"history": {"succeeded": 1, "evicting": 2}}));
    let took = |rule: &str, dry| json!({"phase": "Succeeded", "dryRun": dry, "rules": {rule: {"responses": 1}}});
    world.put("guard", owned("guard", took("pressure", false)));
    world.put("budget", owned("schedule", took("overBudget", false)));
    world.put("failed", owned("schedule", json!({"phase": "Failed"})));
    world.put("idle", owned("schedule", took("expired", false)));
    world.expect(&[]);
    let order = history::expendable(&world.policy, &world.runs);
    let order: Vec<_> = order.iter().map(|run| run.name_any()).collect();
    assert_eq!(order, ["idle", "failed", "guard", "budget"]);

    world.put("next", owned("trial", took("tooOld", true)));
    world.expect(&["prune idle"]);
    world.put("next", owned("schedule", took("tooOld", false)));
    world.expect(&["prune guard"]);
}
