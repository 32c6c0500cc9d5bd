use serde_json::{Value, from_value, json};

use super::*;
use crate::{api::Counters, controller::runs::findings::Store};

/// A policy whose runs the test ends as it likes. Times are `hh:mm:ss` after `day`.
struct Story {
    policy: ResponseStorePolicy,
    day: &'static str,
    /// Of the next run to end.
    findings: Findings,
    message: &'static str,
    took: Duration,
}

impl Story {
    fn new(mut spec: Value) -> Self {
        spec["brokers"] = json!({"urls": ["http://broker"]});
        let policy = from_value(
            json!({"metadata": {"name": "pinot", "uid": "1", "generation": 1}, "spec": spec}),
        )
        .unwrap();
        Self {
            policy,
            day: "2026-06-01",
            findings: Findings::default(),
            message: "",
            took: Duration::ZERO,
        }
    }

    fn scheduler(&self, time: &str) -> Scheduler<'_> {
        Scheduler::new(
            &self.policy,
            self.policy.spec.timing(),
            format!("{}T{time}Z", self.day).parse().unwrap(),
        )
    }

    fn look(&mut self, time: &str) {
        self.policy.status = Some(self.scheduler(time).status);
    }

    fn suspend(&mut self, time: &str, suspend: bool) {
        self.policy.spec.suspend = Some(suspend);
        self.policy.metadata.generation = self
            .policy
            .metadata
            .generation
            .map(|generation| generation + 1);
        self.look(time);
    }

    /// A scheduled run, which must be due. Returns whether it was dry.
    fn run(&mut self, time: &str, reason: Reason) -> bool {
        let run = self.scheduler(time).due_run().expect(time);
        self.end(time, reason, json!(run));
        run.spec.dry_run
    }

    fn due_brokers(&self, time: &str) -> Value {
        json!(self.scheduler(time).due_run().expect(time).spec.brokers)
    }

    fn guarded(&mut self, status: Truth, reason: Reason) {
        let mut scheduler = self.scheduler("12:00:00");
        scheduler.set_guarded(status, reason, "");
        self.policy.status = Some(scheduler.status);
    }

    /// What the last listings of the brokers `0`, `1` and so on left, in MiB.
    fn sees(&mut self, sizes: &[Option<u64>]) {
        let store = |size: u64| Store {
            held: crate::retention::Usage::of(size << 20),
            disk: (size + 1) << 20,
            capacity: None,
            high_mark: None,
        };
        let stores = sizes.iter().enumerate();
        self.findings.stores = stores
            .map(|(name, size)| (name.to_string(), size.map(store)))
            .collect();
    }

    fn end(&mut self, time: &str, reason: Reason, run: Value) {
        let (mut scheduler, mut run): (_, CleanupRun) =
            (self.scheduler(time), from_value(run).unwrap());
        let mut result = RunStatus {
            policy_generation: self.policy.metadata.generation,
            start_time: Some(whole_second(scheduler.now)),
            dry_run: run.spec.dry_run,
            counters: Counters {
                deleted: 1,
                ..Counters::default()
            },
            ..RunStatus::default()
        };
        scheduler.now += self.took;
        result.finish(
            if reason == Reason::Succeeded {
                Phase::Succeeded
            } else {
                Phase::Failed
            },
            reason,
            self.message,
            scheduler.now,
        );
        run.status = Some(result);
        let (lane, slots) = (Trigger::of(&run).lane(), StartSlots::default());
        self.policy.status = Some(scheduler.settle(lane, &run, &self.findings, &slots));
    }

    fn status(&self) -> &PolicyStatus {
        self.policy.status.as_ref().unwrap()
    }

    fn next(&self) -> String {
        self.status()
            .next_run_time
            .as_ref()
            .map(|time| time.0.strftime("%d %T").to_string())
            .unwrap_or_default()
    }

    fn ready(&self) -> (Truth, &str) {
        self.condition(READY)
    }

    fn condition(&self, kind: &str) -> (Truth, &str) {
        self.status()
            .condition(kind)
            .map(|ready| (ready.status, ready.reason.as_str()))
            .unwrap()
    }
}

#[test]
fn failures_back_off_but_never_past_the_next_regular_run() {
    let mut story = Story::new(json!({"interval": "30s"}));
    for (time, next) in [
        ("12:00:00", "01 12:00:10"),
        ("12:00:10", "01 12:00:30"),
        ("12:00:30", "01 12:01:00"),
    ] {
        story.run(time, Reason::BrokersFailed);
        assert_eq!(story.next(), next);
    }
    assert_eq!(
        (story.ready(), story.status().consecutive_failures),
        ((Truth::False, "BrokersFailed"), 3)
    );
}

#[test]
fn an_interrupted_policy_runs_again_at_once_then_with_backoff() {
    let mut story = Story::new(json!({}));
    story.run("12:00:00", Reason::Succeeded);
    story.run("12:05:00", Reason::Interrupted);
    assert_eq!(
        (story.next().as_str(), story.ready()),
        ("01 12:05:00", (Truth::True, "Succeeded"))
    );
    story.run("12:05:00", Reason::Interrupted);
    assert_eq!(
        (story.next().as_str(), story.ready()),
        ("01 12:05:10", (Truth::False, "Interrupted"))
    );
}

#[test]
fn under_a_schedule_runs_are_dry_until_its_time_comes() {
    let mut story = Story::new(json!({"schedule": "0 3 * * *"}));
    assert!(story.run("02:59:35", Reason::BrokersFailed));
    assert!(story.run("02:59:45", Reason::BrokersFailed));
    assert_eq!(story.next(), "01 03:00:00");
    assert!(!story.run("03:00:00", Reason::BrokersFailed));
    assert!(!story.run("03:00:40", Reason::Succeeded));
    assert_eq!(story.next(), "02 03:00:00");
}

#[test]
fn a_dry_run_proves_the_policy_and_is_no_success_on_record() {
    let mut story = Story::new(json!({"schedule": "@daily"}));
    story.run("12:00:00", Reason::Succeeded);
    assert_eq!(
        (story.ready().0, &story.status().last_success_time),
        (Truth::True, &None)
    );
}

#[test]
fn long_downtime_is_made_up_for_by_one_run() {
    for (spec, next) in [
        (json!({"schedule": "*/5 * * * *"}), "30 12:05:00"),
        (json!({"interval": "1m"}), "30 12:02:00"),
    ] {
        let mut story = Story::new(spec);
        story.run("12:00:00", Reason::Succeeded);
        story.day = "2027-06-30";
        assert!(!story.run("12:01:00", Reason::Succeeded));
        assert_eq!(story.next(), next);
    }
}

#[test]
fn a_schedule_resumes_after_a_long_suspend() {
    let mut story = Story::new(json!({"schedule": "* * * * *"}));
    story.run("12:00:00", Reason::Succeeded);
    story.suspend("12:00:30", true);
    assert_eq!(
        (story.next().as_str(), story.ready()),
        ("", (Truth::True, "Suspended"))
    );

    story.day = "2027-06-30";
    story.suspend("08:00:30", false);
    assert_eq!(story.ready().0, Truth::Unknown);
    story.run("08:00:30", Reason::Succeeded);
    assert_eq!(story.next(), "30 08:01:00");
}

#[test]
fn a_users_dry_or_overriding_run_changes_only_the_totals() {
    for spec in [
        json!({"policy": "pinot", "dryRun": true}),
        json!({"policy": "pinot", "brokers": ["b"]}),
    ] {
        let mut story = Story::new(json!({}));
        story.run("12:00:00", Reason::Succeeded);
        story.end(
            "12:01:00",
            Reason::BrokersFailed,
            json!({"metadata": {}, "spec": spec}),
        );
        assert_eq!(
            (
                story.next().as_str(),
                story.ready().0,
                story.status().totals.deleted
            ),
            ("01 12:05:00", Truth::True, 2)
        );
    }
}

#[test]
fn a_users_failed_run_is_not_retried_outside_a_schedules_hours() {
    let mut story = Story::new(json!({"schedule": "0 3 * * *"}));
    story.run("02:00:00", Reason::Succeeded);
    story.run("03:00:00", Reason::Succeeded);
    story.end(
        "12:00:00",
        Reason::BrokersFailed,
        json!({"metadata": {}, "spec": {"policy": "pinot"}}),
    );
    assert_eq!(
        (story.next().as_str(), story.ready().0),
        ("02 03:00:00", Truth::False)
    );
}

#[test]
fn looking_again_changes_nothing() {
    for spec in [
        json!({}),
        json!({"suspend": true, "guard": {"capacity": "1Gi"}}),
        json!({"schedule": "never"}),
    ] {
        let mut story = Story::new(spec);
        story.look("12:00:00");
        assert_eq!(story.scheduler("13:00:00").status, *story.status());
    }
}

#[test]
fn graceful_stops_cause_no_backoff() {
    let mut story = Story::new(json!({}));
    story.run("12:00:00", Reason::Succeeded);
    story.message = SHUT_DOWN;
    for _ in 0..3 {
        story.run("12:05:00", Reason::Interrupted);
        assert_eq!(story.next(), "01 12:05:00");
    }
    assert_eq!(
        (story.ready().0, story.status().consecutive_failures),
        (Truth::True, 0)
    );
}

#[test]
fn a_time_that_passes_during_a_run_is_made_up_for_only_if_a_sick_broker_took_it() {
    for (spec, otherwise) in [
        (json!({"interval": "1m"}), "01 12:02:30"),
        (json!({"schedule": "* * * * *"}), "01 12:02:00"),
    ] {
        for (was_held_up, next) in [(true, "01 12:01:30"), (false, otherwise)] {
            let mut story = Story::new(spec.clone());
            story.run("11:00:00", Reason::Succeeded);
            (story.took, story.findings.was_held_up) = (Duration::from_secs(90), was_held_up);
            story.run("12:00:00", Reason::Succeeded);
            assert_eq!(story.next(), next);
        }
    }
}

#[test]
fn under_a_schedule_a_retry_takes_only_the_brokers_that_failed() {
    let mut story = Story::new(json!({"schedule": "0 3 * * *"}));
    story.run("02:00:00", Reason::Succeeded);
    let sixty: Vec<_> = (0..60).map(|broker| broker.to_string()).collect();
    story.findings.failed = sixty.clone();
    story.run("03:00:00", Reason::BrokersFailed);
    assert_eq!(story.due_brokers("03:00:10"), json!(sixty));

    story.findings.failed = vec!["7".into()];
    story.run("03:00:10", Reason::BrokersFailed);
    story.findings.failed.clear();
    story.run("03:00:30", Reason::DiscoveryFailed);
    assert_eq!(story.due_brokers("12:00:00"), json!(["7"]));

    story.day = "2026-06-02";
    assert_eq!(story.due_brokers("03:00:00"), Value::Null);
    story.run("02:00:00", Reason::Succeeded);
    assert_eq!(
        (story.next().as_str(), story.ready().0),
        ("02 03:00:00", Truth::True)
    );
}

#[test]
fn under_an_interval_a_retry_takes_every_broker() {
    let mut story = Story::new(json!({}));
    story.findings.failed = vec!["7".into()];
    story.run("12:00:00", Reason::BrokersFailed);
    assert_eq!(story.due_brokers("12:00:10"), Value::Null);
}

#[test]
fn a_status_names_the_failed_brokers_only_if_it_lists_them_all() {
    let failed = |errors: usize, count: u64| {
        let broker = |index| json!({"name": "b", "error": (index < errors).then_some("down")});
        let status =
            json!({"brokerCount": count, "brokers": (0..50).map(broker).collect::<Vec<_>>()});
        Findings::of_status(&from_value(status).unwrap())
            .failed
            .len()
    };
    assert_eq!(
        [failed(49, 80), failed(50, 50), failed(50, 80)],
        [49, 50, 0]
    );
}

#[test]
fn a_superseded_run_is_still_due() {
    let mut story = Story::new(json!({"schedule": "0 3 * * *"}));
    story.run("02:00:00", Reason::Succeeded);
    story.run("03:00:00", Reason::Superseded);
    assert!(!story.run("03:00:05", Reason::Succeeded));
}

#[test]
fn a_guard_run_is_counted_and_changes_neither_ready_nor_the_schedule() {
    let mut story = Story::new(json!({"guard": {"capacity": "1Gi"}}));
    story.run("12:00:00", Reason::Succeeded);
    let before = story.status().clone();
    let run = crate::controller::runs::naming::guard_run(&story.policy, 0, &[]);
    story.end("12:01:00", Reason::BrokersFailed, json!(run));

    let (last_run, totals) = (before.last_run.clone(), before.totals.clone());
    assert_eq!(story.status().totals.deleted, 2);
    assert_eq!(
        PolicyStatus {
            last_run,
            totals,
            ..story.status().clone()
        },
        before
    );
}

#[test]
fn any_runs_listings_refresh_the_budget_and_the_fullest_broker() {
    let mut story = Story::new(json!({"retention": {"maxSizePerBroker": "10Mi"}}));
    let custom = json!({"metadata": {}, "spec": {"policy": "pinot", "dryRun": true}});
    for (sizes, within, used) in [
        ([Some(1), Some(150)], Truth::False, "150.0Mi"),
        ([Some(1), None], Truth::False, "1.0Mi"),
        ([Some(9), Some(2)], Truth::True, "9.0Mi"),
    ] {
        story.sees(&sizes);
        story.end("12:00:00", Reason::Succeeded, custom.clone());
        assert_eq!(story.condition(WITHIN_BUDGET).0, within, "{sizes:?}");
        let fullest = story.status().fullest.as_ref().unwrap();
        assert_eq!(
            (fullest.used.as_str(), fullest.limit.as_str()),
            (used, "10.0Mi")
        );
    }
}

#[test]
fn the_fullest_broker_is_the_one_nearest_its_own_capacity() {
    let mut story = Story::new(json!({}));
    story.sees(&[Some(50), Some(8), Some(900)]);
    for (store, capacity) in story.findings.stores.values_mut().flatten().zip([100, 10]) {
        store.capacity = Some(capacity << 20);
    }
    let fullest = json!({"broker": "1", "used": "9.0Mi", "limit": "10.0Mi"});
    assert_eq!(json!(story.findings.fullest(None)), fullest);
}

#[test]
fn an_unknown_capacity_makes_ready_false_for_just_as_long() {
    let mut story = Story::new(json!({"guard": {"capacity": "1Gi"}}));
    story.guarded(Truth::False, Reason::CapacityUnknown);
    story.run("12:00:00", Reason::Succeeded);
    assert_eq!(story.ready(), (Truth::False, "CapacityUnknown"));
    let before = story.status().clone();
    story.guarded(Truth::False, Reason::CapacityUnknown);
    assert_eq!(*story.status(), before);

    story.guarded(Truth::False, Reason::BrokerUnseen);
    assert_eq!(story.ready(), (Truth::True, "Succeeded"));
}

#[test]
fn guarded_never_speaks_for_another_spec() {
    let mut story = Story::new(json!({"guard": {"capacity": "1Gi"}}));
    story.guarded(Truth::True, Reason::Guarded);
    story.suspend("12:00:00", false);
    assert_eq!(story.condition(GUARDED), (Truth::Unknown, "Progressing"));
    story.suspend("12:00:00", true);
    assert_eq!(story.condition(GUARDED), (Truth::False, "Suspended"));
    story.policy.spec.guard = None;
    story.suspend("12:00:00", false);
    assert_eq!(story.status().condition(GUARDED), None);
}
