//! Brokers and leaders come and go.

use super::*;

fn four_brokers(seconds: u64) -> Story {
    let writers = (0..4).map(|broker| Writer::steady(broker, 2 * MI, 0..seconds));
    Story {
        writers: writers.collect(),
        ..Story::lasting(seconds).set_up(4)
    }
}

#[test]
fn a_rolling_restart_under_load_leaves_the_policy_guarded_and_names_the_pod_that_starts() {
    let played = play(&four_brokers(200).rolling_restart(20, 30));

    assert!(played.was_always_guarded(), "{:?}", played.conditions);
    assert!(played.has_said("Guarded", "b2 is starting"));
    assert!(played.world.lock().disks.iter().all(|it| it.peak < 90 * MI));
}

#[test]
fn a_broker_that_does_not_start_is_unseen_after_five_minutes() {
    let played = play(&four_brokers(400).with(1, Fault::Replaced, 20..999));
    assert_eq!(
        [315, 335].map(|second| played.reason_at(second)),
        ["Guarded", "BrokerUnseen"]
    );
}

#[test]
fn the_only_broker_is_not_excused_while_it_starts() {
    let played = play(
        &Story::lasting(60)
            .set_up(1)
            .with(0, Fault::Replaced, 20..50),
    );
    assert_eq!(
        [15, 40].map(|second| played.reason_at(second)),
        ["Guarded", "BrokerUnseen"]
    );
}

#[test]
fn a_pod_that_is_not_ready_but_answers_is_not_excused() {
    let story = four_brokers(60).with(1, Fault::Unready, ALWAYS);
    let played = play(&story.with(1, Fault::FailingDeletes, ALWAYS));
    assert!(played.has_said("CannotEvict", "b1"));
}

#[test]
fn a_broker_that_starts_while_secrets_cannot_be_read_is_guarded() {
    let story = four_brokers(150).with(0, Fault::SecretsHang, 30..999);

    let played = play(&story.with(1, Fault::Absent, 0..61));

    assert!(played.world.lock().disks[1].peak < 90 * MI);
    assert_eq!(played.reason_at(150), "Guarded");
}

#[test]
fn a_new_leader_starts_from_the_surge_that_the_last_one_saw() {
    let export = Writer {
        sizes: vec![30 * MI],
        ..Writer::steady(0, MI, 5..6)
    };
    let mut story = Story::lasting(120).set_up(1).written_by(export);
    story.new_leader_at = Some(90);

    let played = play(&story);

    assert_eq!(
        (played.reason_at(120), played.changes()),
        ("HeadroomTooSmall".into(), 1)
    );
}

#[test]
fn a_store_that_is_found_full_is_told_of_once_until_it_has_been_below_its_high_mark() {
    let story = Story::lasting(140)
        .written_by(Writer::steady(0, 4 * MI, 0..30))
        .written_by(Writer::steady(0, 4 * MI, 100..130))
        .with(0, Fault::FailingDeletes, 0..30);

    let played = play(&story.with(0, Fault::FailingDeletes, 100..130));

    assert_eq!(played.overruns.len(), 2, "{:?}", played.overruns);
    assert!(played.overruns[0].contains("b0"));
}
