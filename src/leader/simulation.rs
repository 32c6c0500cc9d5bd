//! The election under a hostile world, one seed at a time: drifting clocks, pauses, crashes, lost
//! and late requests and replies, and an administrator who edits and deletes the Lease.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::election::{Action, Candidate, Election, Outcome, Record, Seat, Stored, Timings};

const PODS: usize = 4;
/// In milliseconds of true time, as are all plain numbers here.
const STORM: u64 = 300_000;
const CALM: u64 = 120_000;
const TIMEOUT: u64 = 5_000;

enum Event {
    /// A request reaches the API server. `over` is the version that a write expects.
    Request {
        process: usize,
        write: Option<Record>,
        over: Option<String>,
        reply_at: Option<u64>,
    },
    /// A process takes its next step.
    Step {
        process: usize,
        outcome: Outcome,
    },
    Fault,
}

struct Process {
    pod: usize,
    election: Election,
    alive: bool,
    origin: Instant,
    /// Its seconds per true second. The default timings tolerate a ratio of 1.5.
    rate: f64,
    paused_until: u64,
    last_read: Option<String>,
    has_seen_holder: bool,
}

impl Process {
    fn clock(&self, now: u64) -> Instant {
        self.origin + Duration::from_secs_f64(now as f64 * self.rate / 1000.0)
    }

    fn term(&self, now: u64) -> Option<i32> {
        self.election
            .claim()
            .filter(|claim| self.alive && self.clock(now) < claim.deadline)
            .map(|claim| claim.term)
    }
}

struct World {
    rng: Rng,
    now: u64,
    serial: u64,
    events: BTreeMap<(u64, u64), Event>,
    lease: Option<Stored>,
    processes: Vec<Process>,
    /// Whether the Lease is edited and deleted. If so, no process is started, since one that has
    /// never seen a holder takes a missing Lease at once.
    meddling: bool,
}

impl World {
    fn after(&mut self, delay: u64, event: Event) {
        self.serial += 1;
        self.events.insert((self.now + delay, self.serial), event);
    }

    fn start(&mut self, pod: usize) {
        let process = self.processes.len();
        let seat = Seat {
            pod_uid: pod.to_string(),
            listen: "0.0.0.0:8080".into(),
        };
        let me = Candidate {
            identity: format!("process-{process}"),
            seat: Some(seat),
        };
        let [duration, deadline, retry] = [15, 10, 2].map(Duration::from_secs);
        self.processes.push(Process {
            pod,
            election: Election::new(me, Timings::new(duration, deadline, retry).unwrap()),
            alive: true,
            origin: Instant::now() + Duration::from_secs(3600 * self.rng.u64(..1000)),
            rate: 0.85 + 0.35 * self.rng.f64(),
            paused_until: 0,
            last_read: None,
            has_seen_holder: false,
        });
        self.after(
            0,
            Event::Step {
                process,
                outcome: Outcome::Woke,
            },
        );
    }

    fn delay(&mut self) -> u64 {
        match self.rng.u8(..12) {
            0 if self.now < STORM => self.rng.u64(..30_000),
            1 if self.now < STORM => self.rng.u64(..TIMEOUT),
            _ => self.rng.u64(1..50),
        }
    }

    fn step(&mut self, index: usize, outcome: Outcome) {
        let now = self.now;
        let process = &mut self.processes[index];
        if !process.alive {
            return;
        }
        if process.paused_until > now {
            let wait = process.paused_until - now;
            return self.after(
                wait,
                Event::Step {
                    process: index,
                    outcome,
                },
            );
        }
        if let Outcome::Read(stored) = &outcome {
            process.last_read = stored.as_ref().map(|stored| stored.version.clone());
            process.has_seen_holder |= stored
                .as_ref()
                .is_some_and(|stored| stored.record.holder.is_some());
        }
        let write = match process.election.step(process.clock(now), outcome) {
            Action::Read => None,
            Action::Write(record) => Some(record),
            Action::Sleep(until) => {
                let full = (until
                    .saturating_duration_since(process.clock(now))
                    .as_secs_f64()
                    * 1000.0
                    / process.rate) as u64
                    + 1;
                let wait = if self.rng.u8(..4) == 0 {
                    self.rng.u64(..=full)
                } else {
                    full
                };
                return self.after(
                    wait,
                    Event::Step {
                        process: index,
                        outcome: Outcome::Woke,
                    },
                );
            }
            Action::Stop => {
                process.alive = false;
                let pod = process.pod;
                return self.start(pod);
            }
        };
        let over = process.last_read.clone();
        let (there, back) = (self.delay(), self.delay());
        // A request that times out is applied all the same, however late, unless it was lost.
        let answered = there + back < TIMEOUT;
        if !answered {
            self.after(
                TIMEOUT,
                Event::Step {
                    process: index,
                    outcome: Outcome::Failed,
                },
            );
        }
        if answered || self.rng.bool() {
            self.after(
                there,
                Event::Request {
                    process: index,
                    write,
                    over,
                    reply_at: answered.then_some(back),
                },
            );
        }
    }

    fn store(&mut self, record: Record, renewal: Option<i128>) -> Stored {
        self.serial += 1;
        self.lease
            .insert(Stored {
                record,
                version: self.serial.to_string(),
                renewal,
            })
            .clone()
    }

    fn serve(&mut self, write: Option<Record>, over: Option<String>) -> Outcome {
        match write {
            None => Outcome::Read(self.lease.clone()),
            Some(_) if over.as_ref() != self.lease.as_ref().map(|lease| &lease.version) => {
                Outcome::Conflict
            }
            Some(record) => Outcome::Written(self.store(record, Some(self.serial.into()))),
        }
    }

    fn fault(&mut self) {
        let alive: Vec<_> = (0..self.processes.len())
            .filter(|&index| self.processes[index].alive)
            .collect();
        let leader = alive
            .iter()
            .copied()
            .find(|&index| self.processes[index].term(self.now).is_some());
        let victim = leader
            .filter(|_| self.rng.bool())
            .unwrap_or(alive[self.rng.usize(..alive.len())]);
        let pod = self.processes[victim].pod;
        match self.rng.u8(..4) {
            0 => self.processes[victim].paused_until = self.now + self.rng.u64(..40_000),
            _ if self.meddling => self.meddle(victim),
            1 => self.processes[victim].election.resign(),
            restart => {
                self.processes[victim].alive = false;
                self.start(if restart == 2 {
                    pod
                } else {
                    PODS + self.processes.len()
                });
            }
        }
    }

    fn meddle(&mut self, victim: usize) {
        let all_know = self.processes.iter().all(|process| process.has_seen_holder);
        let Some(Stored {
            record, renewal, ..
        }) = self.lease.clone().filter(|_| all_know)
        else {
            return;
        };
        let edited = match self.rng.u8(..6) {
            0 => Record {
                holder: None,
                seat: None,
                ..record
            },
            1 => Record {
                duration: Duration::from_secs(1),
                ..record
            },
            2 => Record {
                holder: Some(format!("process-{victim}")),
                seat: None,
                ..record
            },
            3 => Record::default(),
            _ => return self.lease = None,
        };
        let renewal = renewal.filter(|_| self.rng.bool());
        self.store(edited, renewal);
    }

    fn leaders(&self) -> Vec<(usize, i32)> {
        self.processes
            .iter()
            .enumerate()
            .filter_map(|(index, process)| Some((index, process.term(self.now)?)))
            .collect()
    }
}

/// Returns how many times leadership changed hands.
fn simulate(seed: u64) -> usize {
    let mut world = World {
        rng: Rng::with_seed(seed),
        now: 0,
        serial: 0,
        events: BTreeMap::new(),
        lease: None,
        processes: Vec::new(),
        meddling: seed.is_multiple_of(2),
    };
    (0..PODS).for_each(|pod| world.start(pod));
    world.after(0, Event::Fault);
    let mut history: Vec<(usize, i32)> = Vec::new();

    while let Some(((now, _), event)) = world
        .events
        .pop_first()
        .filter(|((now, _), _)| *now < STORM + CALM)
    {
        world.now = now;
        match event {
            Event::Step { process, outcome } => world.step(process, outcome),
            Event::Request {
                process,
                write,
                over,
                reply_at,
            } => {
                let outcome = world.serve(write, over);
                if let Some(delay) = reply_at {
                    world.after(delay, Event::Step { process, outcome });
                }
            }
            Event::Fault if now < STORM => {
                world.fault();
                let scale = if world.rng.bool() { 500 } else { 30_000 };
                let gap = world.rng.u64(..scale);
                world.after(gap, Event::Fault);
            }
            Event::Fault => {}
        }
        // A claim begins only at an event, so checking after each one covers every instant.
        let leaders = world.leaders();
        assert!(
            leaders.len() <= 1,
            "seed {seed}: {leaders:?} all lead at {now} ms"
        );
        if let Some(&leader) = leaders
            .first()
            .filter(|&leader| history.last() != Some(leader))
        {
            let raised = history.last().is_none_or(|last| last.1 < leader.1);
            assert!(
                raised || world.meddling,
                "seed {seed}: {leader:?} follows {history:?}"
            );
            history.push(leader);
        }
    }
    assert_eq!(
        world.leaders().len(),
        1,
        "seed {seed}: nobody leads after the calm"
    );
    history.len()
}

#[test]
fn at_no_instant_do_two_candidates_lead() {
    let seeds = 2000;
    let takeovers: usize = (0..seeds).map(simulate).sum();
    assert!(
        takeovers > 3 * seeds as usize,
        "only {takeovers} takeovers: the storm is too mild to prove anything"
    );
}
