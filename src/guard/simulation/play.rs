//! Plays one story: the real guard, regular runs and `freeTo`, beside the clients.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    checks, clients,
    network::Client,
    story::{CAPACITY, MAX_AGE_MS, Story},
    world::{Role, World},
};
use crate::{
    api::{Reason, RunStatus, Size},
    guard::{Guard, state::Guarded},
    retention::model::MI,
    run::{Environment, Overrides, ResolvedSpec, Run, Stop},
    source::Stores,
    sweep::Progress,
};

const SECOND: Duration = Duration::from_secs(1);

pub struct Played {
    pub world: Arc<Mutex<World>>,
    pub runs: Vec<(Role, RunStatus)>,
    /// Each that was published, and when.
    pub conditions: Vec<(Duration, Guarded)>,
    /// How often the condition had to be True.
    pub calm_moments: u64,
}

struct Stage<'a> {
    story: &'a Story,
    world: Arc<Mutex<World>>,
    environment: Environment,
    stores: Arc<Stores>,
    guard: Guard,
    runs: Mutex<Vec<(Role, RunStatus)>>,
    start: Instant,
    end: Instant,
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
    let (guard, task) = Guard::new();
    let stores = Arc::<Stores>::default();
    let mut world = World::new(story.clone(), guard.state(), stores.clone());
    let paged = clients::fill(&mut world);
    let stage = Stage {
        story,
        world: Mutex::new(world).into(),
        environment: Environment::default(),
        stores,
        guard,
        runs: Mutex::default(),
        start: Instant::now(),
        end: Instant::now() + SECOND * story.seconds as u32,
    };
    let spec = stage.spec(Role::Guard);
    let context = stage
        .environment
        .resources
        .context(&spec.settings, &stage.stores);
    let connect = Client::new(&stage.world, Role::Guard);
    let playing = async {
        tokio::join!(
            biased;
            stage.conditions(),
            stage.calm_moments(),
            clients::act(&stage.world, story, &paged),
            stage.guard_runs(),
            stage.regular_runs()
        )
    };
    // The guard has a task of its own in the operator too. Here that saves polling all the rest.
    let mut parts = FuturesUnordered::new();
    parts.push(playing.boxed_local());
    parts.push(
        async {
            task.run(context, Some(story.max_write_rate), &connect)
                .await
        }
        .boxed_local(),
    );
    let ended = timeout_at(stage.end + 600 * SECOND, parts.next()).await;
    let (conditions, calm_moments, ..) = ended.expect("a run never ended").unwrap();
    Played {
        world: stage.world.clone(),
        runs: std::mem::take(&mut stage.runs.lock()),
        conditions,
        calm_moments,
    }
}

impl Stage<'_> {
    fn spec(&self, role: Role) -> ResolvedSpec {
        let story = self.story;
        let spec = json!({
            "brokers": {"urls": ["http://b0"]},
            "guard": {"capacity": CAPACITY, "highPercent": story.fixed_marks.then_some(80)},
            "retention": {"maxAge": format!("{}s", MAX_AGE_MS / 1000)},
            "sharedStore": story.shared,
            "sidecar": story.sidecar.then(|| json!({})),
            "limits": {"deletesPerSecond": story.deletes_per_second, "retryFor": "4s"},
        });
        let overrides = Overrides {
            guarded: true,
            free_to: (role == Role::Free).then_some(Size(20 * MI)),
            ..Overrides::default()
        };
        let spec = serde_json::from_value(spec).unwrap();
        ResolvedSpec::new(&spec, overrides, &self.environment).unwrap()
    }

    async fn run(&self, role: Role) {
        let (spec, stop) = (self.spec(role), Arc::new(Stop::by_hand()));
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
        let running = async {
            let clients = async { Ok(Client::new(&self.world, role).clients()) };
            match role {
                Role::Guard => self.guard.evict(&run, RunStatus::default()).await,
                _ => run.run_with(clients, RunStatus::default()).await,
            }
        };
        let ending = async {
            sleep_until(self.end + 2 * SECOND).await;
            stop.stop(Reason::Cancelled, "the story is over");
            std::future::pending().await
        };
        let status = tokio::select! {
            biased;
            status = running => status,
            never = ending => never,
        };
        self.runs.lock().push((role, status));
    }

    /// As the controller does, which takes a moment to write each run's record.
    async fn guard_runs(&self) {
        let mut state = self.guard.state();
        while Instant::now() < self.end {
            let wanted = state.wait_for(|state| !state.wanted.is_empty());
            if timeout_at(self.end, wanted).await.is_ok() {
                sleep(SECOND / 20).await;
                self.run(Role::Guard).await;
            }
        }
    }

    async fn regular_runs(&self) {
        let story = self.story;
        let regular = story
            .interval
            .into_iter()
            .flat_map(|it| (1..story.seconds).step_by(it as usize));
        let mut due = Vec::from_iter(regular.map(|second| (second, Role::Run)));
        due.extend(story.free_at.map(|second| (second, Role::Free)));
        due.sort_unstable();
        for (second, role) in due {
            sleep_until(self.start + SECOND * second as u32).await;
            if Instant::now() < self.end {
                self.run(role).await;
            }
        }
    }

    async fn conditions(&self) -> Vec<(Duration, Guarded)> {
        let (mut state, mut all) = (self.guard.state(), Vec::<(Duration, Guarded)>::new());
        while timeout_at(self.end, state.changed()).await.is_ok() {
            let is_news = |new: &Guarded| all.last().is_none_or(|(_, old)| old != new);
            let news = state.borrow().condition.clone().filter(is_news);
            all.extend(news.map(|condition| (self.start.elapsed(), condition)));
        }
        all
    }

    async fn calm_moments(&self) -> u64 {
        let mut moments = 0;
        while Instant::now() < self.end {
            moments += u64::from(checks::recovered(&self.world.lock()));
            sleep(5 * SECOND).await;
        }
        moments
    }
}
