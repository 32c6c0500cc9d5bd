//! Plays one policy on paused time: the real guard, regular runs and `freeTo`, beside clients.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::world::{CAPACITY, Fault, MAX_AGE_MS, MI, Role, Script, State, World};
use crate::{
    api::{Reason, RunStatus, Size, Truth},
    guard::{Guard, Guarded},
    run::{Environment, Overrides, ResolvedSpec, Run, Stop},
    source::Stores,
    sweep::Progress,
};

const MAX_WRITE_RATE: u64 = 10 * MI;
const TICK: Duration = Duration::from_millis(250);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub struct Play {
    pub seed: u64,
    pub scripts: Vec<Script>,
    pub shared: bool,
    pub sidecar: bool,
    pub seconds: u64,
    /// What each store holds at the start, in MiB: too old, and live.
    pub holding: (u64, u64),
    pub deletes_per_second: Option<u64>,
    pub clients_delete: bool,
    /// Seconds between regular runs.
    pub interval: Option<u64>,
    /// When a run frees the stores to 20Mi.
    pub free_at: Option<u64>,
}

pub struct Played {
    pub state: State,
    pub runs: Vec<(Role, RunStatus)>,
    /// Each that was published.
    pub conditions: Vec<Guarded>,
}

struct Stage {
    play: Play,
    world: World,
    environment: Environment,
    stores: Stores,
    guard: Guard,
    runs: Mutex<Vec<(Role, RunStatus)>>,
    conditions: Mutex<Vec<Guarded>>,
    end: Instant,
}

impl Play {
    pub fn run(&self) -> Played {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build();
        fastrand::seed(self.seed);
        runtime.unwrap().block_on(self.perform())
    }

    async fn perform(&self) -> Played {
        let mut state = State::new(self.shared, self.scripts.clone());
        for node in 0..if self.shared { 1 } else { self.scripts.len() } {
            (0..self.holding.0 / 2)
                .for_each(|_| state.write(node, MAX_AGE_MS + 9000, 2 * MI, "old"));
            (0..self.holding.1 / 4).for_each(|_| state.write(node, 120_000, 4 * MI, "clicks"));
        }
        let (guard, task) = Guard::new();
        let stage = Stage {
            play: self.clone(),
            world: World(Mutex::new(state).into()),
            environment: Environment::default(),
            stores: Stores::default(),
            guard,
            runs: Mutex::default(),
            conditions: Mutex::default(),
            end: Instant::now() + SECOND * self.seconds as u32,
        };
        let spec = stage.spec(Role::Guard);
        let context = stage
            .environment
            .resources
            .context(&spec.settings, &stage.stores);
        let playing = async {
            tokio::join!(biased; stage.clients(), stage.guard_runs(), stage.regular_runs())
        };
        tokio::select! {
            biased;
            never = task.run(context, MAX_WRITE_RATE, &stage.world) => never,
            _ = playing => {}
            () = sleep(600 * SECOND) => panic!("a run never ended"),
        }
        let state = std::mem::replace(&mut *stage.world.0.lock(), State::new(false, Vec::new()));
        Played {
            state,
            runs: stage.runs.into_inner(),
            conditions: stage.conditions.into_inner(),
        }
    }
}

impl Stage {
    fn spec(&self, role: Role) -> ResolvedSpec {
        let spec = json!({
            "brokers": {"urls": ["http://b0"]},
            "guard": {"capacity": CAPACITY},
            "retention": {"maxAge": "10m", "minAge": "5s"},
            "sharedStore": self.play.shared,
            "sidecar": self.play.sidecar.then(|| json!({})),
            "limits": {"deletesPerSecond": self.play.deletes_per_second, "retryFor": "4s", "listTimeout": "12s"},
        });
        let overrides = Overrides {
            guarded: true,
            free_to: (role == Role::Free).then_some(Size(20 * MI)),
            ..Overrides::default()
        };
        ResolvedSpec::new(
            &serde_json::from_value(spec).unwrap(),
            overrides,
            &self.environment,
        )
        .unwrap()
    }

    async fn run(&self, role: Role) {
        let (spec, stop, status) = (
            self.spec(role),
            Arc::new(Stop::by_hand()),
            RunStatus::default(),
        );
        let run = Run {
            spec: &spec,
            environment: &self.environment,
            cluster: None,
            runner: "",
            stop: &stop,
            progress: &Progress::default(),
            stores: &self.stores,
            observer: None,
        };
        let status = match role {
            Role::Guard => {
                let ending = async {
                    sleep_until(self.end + 2 * SECOND).await;
                    stop.stop(Reason::Cancelled, "the play is over");
                };
                // A play that goes on for long enough lets the run end by itself.
                let mut evicting = std::pin::pin!(self.guard.evict(&run, status));
                tokio::select! {
                    biased;
                    status = &mut evicting => status,
                    () = ending => evicting.await,
                }
            }
            _ => {
                run.run_with(async { Ok(self.world.clients(role)) }, status)
                    .await
            }
        };
        self.runs.lock().push((role, status));
    }

    /// As the controller does, which takes a moment to write each run's record.
    async fn guard_runs(&self) {
        let mut state = self.guard.state();
        while Instant::now() < self.end {
            let wanted = state.wait_for(|state| !state.wanted.is_empty());
            if tokio::time::timeout_at(self.end, wanted).await.is_ok() {
                sleep(TICK / 5).await;
                self.run(Role::Guard).await;
            }
        }
    }

    async fn regular_runs(&self) {
        let (start, mut free_at) = (Instant::now(), self.play.free_at);
        let mut next = self.play.interval.map(|_| 1);
        while let Some(due) = next
            .into_iter()
            .chain(free_at)
            .min()
            .filter(|&due| due < self.play.seconds)
        {
            sleep_until(start + SECOND * due as u32).await;
            match free_at.take_if(|at| *at == due) {
                Some(_) => self.run(Role::Free).await,
                None => {
                    self.run(Role::Run).await;
                    next = self
                        .play
                        .interval
                        .map(|interval| start.elapsed().as_secs() + interval);
                }
            }
        }
    }

    async fn clients(&self) {
        let rng = &mut Rng::with_seed(self.play.seed);
        let mut credits = vec![(0, 0); self.play.scripts.len()];
        while Instant::now() < self.end {
            sleep(TICK).await;
            let state = &mut *self.world.0.lock();
            for (node, (credit, next)) in credits.iter_mut().enumerate() {
                if matches!(state.fault(node), Some(Fault::Absent | Fault::Restart)) {
                    continue;
                }
                *credit += state.nodes[node].script.rate * MI / 4;
                while *credit >= *next && *credit > 0 {
                    if *next > 0 {
                        state.write(
                            node,
                            0,
                            *next,
                            ["exports", "exports", "clicks"][rng.usize(..3)],
                        );
                    }
                    *credit -= *next;
                    *next = [64 << 10, MI, 2 * MI, 3 * MI][rng.usize(..4)];
                }
            }
            let closed = rng.choice(state.responses.keys().copied());
            if let Some(id) = closed.filter(|_| self.play.clients_delete && rng.u8(..4) == 0) {
                state.remove(id, None);
            }
            self.check_condition(state);
        }
    }

    /// `Guarded` is not True for over 5 s once the room at a broker's last look could have been written.
    fn check_condition(&self, state: &State) {
        let Some(condition) = self.guard.state().borrow().condition.clone() else {
            return;
        };
        for node in (0..state.nodes.len()).filter(|&node| state.fault(node) != Some(Fault::Absent))
        {
            let has_been_away = matches!(state.nodes[node].script.fault, Some((Fault::Absent, _)));
            if let Some((at, size)) = state.nodes[node].looked.filter(|_| !has_been_away) {
                let room =
                    SECOND.mul_f64(CAPACITY.saturating_sub(size) as f64 / MAX_WRITE_RATE as f64);
                assert!(
                    condition.status != Truth::True || at.elapsed() <= room + 5 * SECOND,
                    "b{node} is unseen"
                );
            }
        }
        let mut conditions = self.conditions.lock();
        if conditions.last() != Some(&condition) {
            conditions.push(condition);
        }
    }
}
