use serde_json::{Value, from_value, json};

use super::*;
use crate::api::Counters;

/// A policy whose runs the test ends as it likes. Times are `hh:mm:ss` after `day`.
struct Story {
    policy: ResponseStorePolicy,
    day: &'static str,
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
        }
    }

    fn outlook(&self, time: &str) -> Outlook<'_> {
        Outlook::new(
            &self.policy,
            self.policy.spec.timing(),
            format!("{}T{time}Z", self.day).parse().unwrap(),
        )
    }

    fn look(&mut self, time: &str) {
        self.policy.status = Some(self.outlook(time).status);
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
        let outlook = self.outlook(time);
        assert!(
            outlook.next_run().unwrap() <= outlook.now,
            "not due at {time}"
        );
        let owner = json!({"apiVersion": "", "kind": "ResponseStorePolicy", "name": "pinot", "uid": "1", "controller": true});
        let dry = outlook.is_trial();
        self.end(time, reason, json!({"metadata": {"ownerReferences": [owner]}, "spec": {"policy": "pinot", "dryRun": dry}}));
        dry
    }

    fn end(&mut self, time: &str, reason: Reason, run: Value) {
        let (outlook, run): (_, CleanupRun) = (self.outlook(time), from_value(run).unwrap());
        let mut result = RunStatus {
            policy_generation: self.policy.metadata.generation,
            start_time: Some(whole_second(outlook.now)),
            dry_run: run.spec.dry_run,
            counters: Counters {
                deleted: 1,
                ..Counters::default()
            },
            ..RunStatus::default()
        };
        result.finish(
            if reason == Reason::Succeeded {
                Phase::Succeeded
            } else {
                Phase::Failed
            },
            reason,
            "",
            outlook.now,
        );
        self.policy.status = Some(outlook.settle(&run, &result, &Calendar::default()));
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
        self.status()
            .condition(READY)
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
        json!({"suspend": true}),
        json!({"schedule": "never"}),
    ] {
        let mut story = Story::new(spec);
        story.look("12:00:00");
        assert_eq!(story.outlook("13:00:00").status, *story.status());
    }
}
