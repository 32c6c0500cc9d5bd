use std::sync::Arc;

use super::*;
use crate::{
    api::{Counters, Truth},
    engine::{Ending, OverBudgetCause},
    pinot::{Class, Failure},
};

const MI: u64 = 1 << 20;

/// A broker that was swept, and keeps one response of this size.
fn swept(bytes: u64) -> BrokerReport {
    BrokerReport {
        remaining: Some(Usage::of(bytes)),
        disk_left: Usage::of(bytes).disk,
        ending: Some(Ending::Swept),
        ..BrokerReport::default()
    }
}

fn failed(class: Class) -> BrokerReport {
    BrokerReport {
        ending: Some(Ending::Failed(Failure::new(class, "its words"))),
        ..BrokerReport::default()
    }
}

fn left(broker: BrokerReport) -> BrokerReport {
    BrokerReport {
        ending: Some(Ending::Left),
        ..broker
    }
}

fn status<const N: usize>(brokers: [BrokerReport; N], settings: &Settings) -> RunStatus {
    let report = Report {
        found: Some(N),
        brokers: (0..)
            .map(|number| format!("b{number}"))
            .zip(brokers)
            .collect(),
        ..Report::default()
    };
    let mut status = RunStatus::default();
    conclude(&mut status, &report, settings, None, Timestamp::UNIX_EPOCH);
    status
}

#[test]
fn success_needs_one_broker_swept_to_the_end_and_no_failure() {
    let plain = &Settings::default();
    let undeletable = BrokerReport {
        counters: Counters {
            failed: 2,
            ..Counters::default()
        },
        ..swept(1)
    };
    for (status, phase, reason) in [
        (
            status([swept(1), left(swept(1))], plain),
            Phase::Succeeded,
            Reason::Succeeded,
        ),
        (
            status([left(swept(1))], plain),
            Phase::PartiallyFailed,
            Reason::BrokersFailed,
        ),
        (
            status([left(BrokerReport::default())], plain),
            Phase::Failed,
            Reason::NoBrokers,
        ),
        (
            status([swept(1), undeletable], plain),
            Phase::PartiallyFailed,
            Reason::DeletesFailed,
        ),
        (
            status([swept(1), failed(Class::Unauthorized)], plain),
            Phase::PartiallyFailed,
            Reason::Unauthorized,
        ),
        (
            status([failed(Class::Unauthorized), failed(Class::Busy)], plain),
            Phase::Failed,
            Reason::BrokersFailed,
        ),
    ] {
        assert_eq!(
            (status.phase, status.reason),
            (phase, reason.to_string()),
            "{}",
            status.message
        );
    }
}

#[test]
fn the_message_says_when_a_broker_left_with_responses_selected() {
    let leaver = left(BrokerReport {
        unfinished: 476,
        ..swept(1)
    });

    let message = status([swept(1), leaver], &Settings::default()).message;

    assert!(
        message.ends_with(
            "b1 left during the run and did not come back, with 476 responses still selected"
        ),
        "{message}"
    );
}

#[test]
fn a_success_says_when_a_broker_stays_over_budget_and_why() {
    let mut settings = Settings::default();
    let rules = Arc::make_mut(&mut settings.rules);
    (rules.max_bytes, rules.min_age) = (Some(50 * MI), Duration::from_secs(60));
    for (cause, reason, words) in [
        (
            OverBudgetCause::MinAge,
            Reason::MinAge,
            "younger than minAge (1m)",
        ),
        (
            OverBudgetCause::Unreadable,
            Reason::TablesUnreadable,
            "tablesQueried",
        ),
    ] {
        let status = status(
            [BrokerReport {
                over_budget: Some(cause),
                ..swept(1536 * MI)
            }],
            &settings,
        );

        let (budget, message) = (status.budget.unwrap(), status.message);
        assert_eq!(
            (status.phase, budget.within, budget.reason),
            (Phase::Succeeded, Truth::False, reason.to_string())
        );
        assert!(
            message.contains("b0 is over budget with 1.5Gi") && message.contains(words),
            "{message}"
        );
        assert!(!message.contains("pod"), "{message}");
    }
}

#[test]
fn a_budget_is_unknown_while_a_broker_is_unlisted() {
    let mut settings = Settings::default();
    Arc::make_mut(&mut settings.rules).max_bytes = Some(MI);

    let status = status([swept(1), failed(Class::Unreachable)], &settings);

    assert_eq!(status.budget.unwrap().within, Truth::Unknown);
}

#[test]
fn failed_deletes_miss_the_target_only_if_they_leave_the_broker_above_it() {
    let mut settings = Settings::default();
    Arc::make_mut(&mut settings.rules).free_to = Some(2 * MI);
    let reasons = [MI, 2 * MI].map(|bytes| {
        let mut broker = swept(bytes);
        broker.counters.failed = 1;
        let status = status([broker], &settings);
        assert!(status.message.contains("1 response could not be deleted"));
        status.reason
    });
    assert_eq!(reasons, ["DeletesFailed", "TargetMissed"]);
}

#[test]
fn free_to_succeeds_only_if_every_broker_is_within_the_size() {
    let mut settings = Settings::default();
    Arc::make_mut(&mut settings.rules).free_to = Some(2 * MI);
    let protected = BrokerReport {
        protected: Usage::of(2 * MI),
        ..swept(2 * MI)
    };

    let missed = status([swept(MI), protected], &settings);

    assert_eq!(
        status([swept(MI), swept(MI)], &settings).phase,
        Phase::Succeeded
    );
    assert_eq!(
        (missed.phase, missed.reason.as_str()),
        (Phase::PartiallyFailed, "TargetMissed")
    );
    assert!(
        missed
            .message
            .starts_with("b1 keeps 2.0Mi, above 2.0Mi: responses that"),
        "{}",
        missed.message
    );
}
