//! Plays one story: the real guard, regular runs and `freeTo`, beside the clients.

use std::{ops::Range, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{
    checks, clients,
    network::Client,
    story::{CAPACITY, FREE_TO, MAX_AGE_MS, Story},
    world::{Role, World},
};
use crate::{
    api::{Reason, RunStatus, Size},
    engine::Fleet,
    guard::{Guard, Guarded, Surge},
    run::{Environment, Overrides, ResolvedSpec, Run, Stop},
    sweep::Progress,
};

const SECOND: Duration = Duration::from_secs(1);
/// Between the checks that hold at any time.
const MOMENT: Duration = Duration::from_secs(5);

pub struct Played {
    pub world: Arc<Mutex<World>>,
    pub runs: Vec<(Role, RunStatus)>,
    /// Each that was published, and when.
    pub conditions: Vec<(Duration, Guarded)>,
    /// What the guard said of each store that it found full.
    pub overruns: Vec<String>,
    /// How often the condition had to be True.
    pub calm_moments: u64,
    /// When the last run ended.
    pub took: Duration,
}

/// One leader's part of a story.
struct Term<'a> {
    story: &'a Story,
    world: Arc<Mutex<World>>,
    environment: Environment,
    fleet: Arc<Fleet>,
    played: &'a Mutex<Played>,
    /// In seconds of the story.
    time: Range<u64>,
}

/// Panics if any check fails.
pub fn play(story: &Story) -> Played {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    fastrand::seed(story.seed);
    let played = runtime.unwrap().block_on(perform(story));
    let world = played.world.lock();
    assert!(world.wrongs.is_empty(), "{}", world.wrongs[0]);
    checks::calm(&world);
    checks::counted(&world, &played.runs);
    drop(world);
    played
}

async fn perform(story: &Story) -> Played {
    let mut world = World::new(story.clone());
    let paged = clients::fill(&mut world);
    let world = Arc::new(Mutex::new(world));
    let played = Mutex::new(Played {
        world: world.clone(),
        runs: Vec::new(),
        conditions: Vec::new(),
        overruns: Vec::new(),
        calm_moments: 0,
        took: Duration::ZERO,
    });
    let leading = async {
        let (mut start, mut surge) = (0, None);
        for end in story.new_leader_at.into_iter().chain([story.seconds]) {
            let term = Term {
                story,
                world: world.clone(),
                environment: Environment::default(),
                fleet: Arc::default(),
                played: &played,
                time: std::mem::replace(&mut start, end)..end,
            };
            surge = term.lead(surge).await;
        }
    };
    // Each has a task of its own in the operator too. Here that saves polling all the rest.
    let parts = [
        leading.boxed_local(),
        clients::act(&world, story, &paged).boxed_local(),
    ];
    let playing = FuturesUnordered::from_iter(parts).count();
    let limit = SECOND * (story.seconds as u32 + 600);
    timeout(limit, playing).await.expect("a run never ended");
    played.into_inner()
}

impl Term<'_> {
    fn at(&self, second: u64) -> Instant {
        self.world.lock().start + SECOND * second as u32
    }

    fn end(&self) -> Instant {
        self.at(self.time.end)
    }

    /// `surge` is what the last leader has left in the status. Returns what this one leaves.
    async fn lead(&self, surge: Option<Surge>) -> Option<Surge> {
        self.world.lock().reported = self.fleet.clone();
        if !self.story.guard {
            self.regular_runs().await;
            return None;
        }
        let (fleet, resources) = (self.fleet.clone(), self.environment.resources.clone());
        let (settings, rate) = (
            self.spec(Role::Guard).settings,
            Some(self.story.max_write_rate),
        );
        let (guard, mut overruns) = Guard::new(&settings, fleet, resources, rate, surge);
        self.world.lock().guard = guard.state();
        let connect = Client::new(&self.world, Role::Guard);
        let hosting = async {
            tokio::join!(biased; self.conditions(&guard), self.moments(), self.guard_runs(&guard), self.regular_runs());
        };
        let parts = [
            hosting.boxed_local(),
            async { guard.run(&connect).await }.boxed_local(),
        ];
        FuturesUnordered::from_iter(parts).next().await;
        let notes = std::iter::from_fn(|| overruns.try_recv().ok());
        self.played.lock().overruns.extend(notes);
        guard.state().borrow().lasting_surge
    }

    fn spec(&self, role: Role) -> ResolvedSpec {
        let story = self.story;
        let spec = json!({
            "brokers": {"urls": ["http://b0"]},
            "guard": story.guard.then(|| json!({"capacity": CAPACITY, "highPercent": story.fixed_marks.then_some(80)})),
            "retention": {"maxAge": format!("{}s", MAX_AGE_MS / 1000), "maxResponsesPerBroker": story.max_responses},
            "sharedStore": story.shared,
            "sidecar": story.sidecar.then(|| json!({})),
            "limits": {"deletesPerSecond": story.deletes_per_second, "retryFor": format!("{}s", story.retry_for)},
        });
        let overrides = Overrides {
            guarded: true,
            free_to: (role == Role::Free).then_some(Size(FREE_TO)),
            by_user: role == Role::Free,
            ..Overrides::default()
        };
        let spec = serde_json::from_value(spec).unwrap();
        ResolvedSpec::new(&spec, overrides, &self.environment).unwrap()
    }

    /// With a guard, it is that guard's run.
    async fn run(&self, role: Role, guard: Option<&Guard>) {
        let (spec, stop) = (self.spec(role), Arc::new(Stop::by_hand()));
        let run = Run {
            spec: &spec,
            environment: &self.environment,
            cluster: None,
            runner: "",
            stop: &stop,
            progress: &Progress::default(),
            fleet: &self.fleet,
            observer: None,
        };
        let running = async {
            let clients = async { Ok(Client::new(&self.world, role).clients()) };
            match guard {
                Some(guard) => run.evict(guard, RunStatus::default()).await,
                None => run.run_with(clients, RunStatus::default()).await,
            }
        };
        let ending = async {
            let is_last = self.time.end == self.story.seconds;
            sleep_until(self.end() + 2 * SECOND * u32::from(is_last)).await;
            stop.stop(Reason::Cancelled, "the story is over");
            std::future::pending().await
        };
        let status = tokio::select! {
            biased;
            status = running => status,
            never = ending => never,
        };
        checks::published(&self.world.lock(), &status);
        let mut played = self.played.lock();
        played.took = self.world.lock().time();
        played.runs.push((role, status));
    }

    /// As the controller does, which takes a moment to write each run's record.
    async fn guard_runs(&self, guard: &Guard) {
        let mut state = guard.state();
        while Instant::now() < self.end() {
            let wanted = state.wait_for(|state| !state.wanted.is_empty());
            if timeout_at(self.end(), wanted).await.is_ok() {
                sleep(SECOND / 20).await;
                self.run(Role::Guard, Some(guard)).await;
            }
        }
    }

    async fn regular_runs(&self) {
        let story = self.story;
        let regular = story.interval.into_iter();
        let regular = regular.flat_map(|it| (1..story.seconds).step_by(it as usize));
        let mut due = Vec::from_iter(regular.map(|second| (second, Role::Run)));
        due.extend(story.free_at.map(|second| (second, Role::Free)));
        due.sort_unstable();
        for (second, role) in due.into_iter().filter(|it| self.time.contains(&it.0)) {
            sleep_until(self.at(second)).await;
            if Instant::now() < self.end() {
                self.run(role, None).await;
            }
        }
    }

    async fn conditions(&self, guard: &Guard) {
        let mut state = guard.state();
        while timeout_at(self.end(), state.changed()).await.is_ok() {
            let all = &mut self.played.lock().conditions;
            let is_news = |new: &Guarded| all.last().is_none_or(|(_, old)| old != new);
            let news = state.borrow().condition.clone().filter(is_news);
            if let Some(condition) = news {
                let world = self.world.lock();
                checks::has_cause(&world, &condition);
                all.push((world.time(), condition));
            }
        }
    }

    async fn moments(&self) {
        while Instant::now() + MOMENT < self.end() {
            sleep(MOMENT).await;
            let world = &mut *self.world.lock();
            checks::evicted_from(world);
            self.played.lock().calm_moments += u64::from(checks::recovered(world));
        }
    }
}
