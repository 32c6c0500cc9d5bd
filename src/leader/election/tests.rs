use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// A candidate named `me` with the default timings, on a clock that the test moves.
struct Story {
    election: Election,
    start: Instant,
}

fn seat(pod_uid: &str) -> Option<Seat> {
    Some(Seat {
        pod_uid: pod_uid.into(),
        listen: "0.0.0.0:8080".into(),
    })
}

fn held_by(holder: &str, term: i32) -> Record {
    Record {
        holder: Some(holder.into()),
        term,
        duration: 15 * SECOND,
        seat: seat(holder),
        released_by: None,
    }
}

fn stored(version: u32, record: Record) -> Stored {
    Stored {
        record,
        version: version.to_string(),
        renewal: Some(version.into()),
    }
}

impl Story {
    fn new() -> Self {
        let me = Candidate {
            identity: "me".into(),
            seat: seat("me"),
        };
        let timings = Timings::new(15 * SECOND, 10 * SECOND, 2 * SECOND).unwrap();
        Self {
            election: Election::new(me, timings),
            start: Instant::now(),
        }
    }

    fn leading() -> Self {
        let mut story = Self::new();
        story.step(0, Outcome::Read(None));
        story.step(0, Outcome::Written(stored(1, held_by("me", 1))));
        story
    }

    fn step(&mut self, second: u32, outcome: Outcome) -> Action {
        self.election.step(self.start + second * SECOND, outcome)
    }

    /// The term that the candidate asks for on reading this, if it asks.
    fn bids(&mut self, second: u32, version: u32, record: Record) -> Option<i32> {
        match self.step(second, Outcome::Read(Some(stored(version, record)))) {
            Action::Write(record) if record.holder.is_some() => Some(record.term),
            _ => None,
        }
    }
}

#[test]
fn timings_that_cannot_be_safe_are_refused() {
    for (duration, deadline, retry) in [(10, 10, 2), (15, 2, 2), (15, 10, 0)] {
        assert!(Timings::new(duration * SECOND, deadline * SECOND, retry * SECOND).is_err());
    }
}

#[test]
fn a_standby_waits_a_whole_duration_from_the_last_change_it_saw() {
    let mut story = Story::new();
    assert_eq!(story.bids(0, 1, held_by("other", 4)), None);
    assert_eq!(story.bids(10, 2, held_by("other", 4)), None);
    assert_eq!(story.bids(24, 2, held_by("other", 4)), None);
    assert_eq!(story.bids(25, 2, held_by("other", 4)), Some(5));
}

#[test]
fn the_deadline_runs_from_when_the_renewal_was_sent() {
    let mut story = Story::leading();
    assert_eq!(story.bids(2, 1, held_by("me", 1)), Some(1));
    story.step(9, Outcome::Written(stored(2, held_by("me", 1))));
    assert_eq!(
        story.election.claim(),
        Some(Claim {
            term: 1,
            deadline: story.start + 12 * SECOND
        })
    );
}

#[test]
fn a_reply_after_the_deadline_does_not_bring_the_term_back() {
    let mut story = Story::leading();
    story.bids(8, 1, held_by("me", 1));
    story.step(11, Outcome::Written(stored(2, held_by("me", 1))));
    assert_eq!(story.election.claim(), None);
}

#[test]
fn a_leader_that_lapsed_takes_its_untouched_lease_again_with_a_new_term() {
    assert_eq!(Story::leading().bids(11, 1, held_by("me", 1)), Some(2));
}

#[test]
fn an_edit_does_not_cut_the_wait_short() {
    let long = Record {
        duration: 60 * SECOND,
        ..held_by("other", 4)
    };
    let blanked = Record {
        holder: None,
        seat: None,
        ..long.clone()
    };
    let shortened = Record {
        duration: SECOND,
        ..long.clone()
    };
    let given_to_me = Record {
        holder: Some("me".into()),
        ..long.clone()
    };
    let released_by_a_stranger = Record {
        released_by: Some("stranger".into()),
        ..blanked.clone()
    };
    for edited in [blanked, shortened, given_to_me, released_by_a_stranger] {
        let mut story = Story::new();
        story.bids(0, 1, long.clone());
        assert_eq!(story.bids(1, 2, edited.clone()), None, "{edited:?}");
        assert_eq!(story.bids(60, 2, edited.clone()), None, "{edited:?}");
        assert_eq!(story.bids(61, 2, edited), Some(5));
    }
}

#[test]
fn a_standby_puts_a_deleted_lease_back_without_taking_it() {
    let mut story = Story::new();
    story.bids(0, 1, held_by("other", 4));
    let vacant = Record {
        holder: None,
        seat: None,
        ..held_by("other", 4)
    };
    assert_eq!(
        story.step(99, Outcome::Read(None)),
        Action::Write(vacant.clone())
    );
    story.step(99, Outcome::Written(stored(2, vacant.clone())));
    assert_eq!(story.bids(113, 2, vacant.clone()), None);
    assert_eq!(story.bids(114, 2, vacant), Some(5));
}

#[test]
fn a_released_lease_and_a_predecessors_are_taken_at_once() {
    let released = Record {
        holder: None,
        seat: None,
        released_by: Some("other".into()),
        ..held_by("other", 4)
    };
    let predecessors = Record {
        seat: seat("me"),
        ..held_by("other", 4)
    };
    for record in [released, predecessors] {
        assert_eq!(Story::new().bids(0, 1, record.clone()), Some(5));

        let mut later = Story::new();
        later.bids(0, 2, held_by("third", 5));
        assert_eq!(later.bids(1, 3, record), None, "an old copy was believed");
    }
}

#[test]
fn only_the_holder_releases() {
    let mut leader = Story::leading();
    leader.election.resign();
    assert_eq!(leader.election.claim(), None);
    let action = leader.step(1, Outcome::Read(Some(stored(1, held_by("me", 1)))));
    assert!(matches!(
        action,
        Action::Write(Record {
            holder: None,
            released_by: Some(_),
            term: 1,
            ..
        })
    ));

    let mut deposed = Story::leading();
    deposed.election.resign();
    assert_eq!(
        deposed.step(20, Outcome::Read(Some(stored(2, held_by("other", 2))))),
        Action::Stop
    );
}
