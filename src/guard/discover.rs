//! Finds a guard's brokers and reads its Secrets, and keeps one task going for each store.
//!
//! The two go on apart from the looks and from each other, so that a slow API server or controller
//! delays nothing else.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, timeout},
};
use tracing::Instrument;

use super::{shared::Shared, store::guard_store, view::View};
use crate::{
    engine::{Discover, Link, Roster},
    pinot::Network,
};

/// How long a new broker can go unnoticed.
const DISCOVER_EVERY: Duration = Duration::from_secs(5);
const READ_SECRETS_EVERY: Duration = Duration::from_secs(60);
/// The least time between two rounds. It doubles while they keep being called for.
const LEAST_GAP: Duration = Duration::from_millis(250);
/// Between the first looks at stores that are found together. Hundreds of listings would otherwise
/// be in memory at once, then and every minute after.
const STAGGER: Duration = Duration::from_millis(5);
const LONGEST_STAGGER: Duration = Duration::from_millis(2500);

/// How a guard gets at its brokers.
pub trait Connect: Sync {
    type Clients: Discover + Send;

    /// Reads the Secrets anew. An error says why they cannot be used.
    fn connect(
        &self,
    ) -> impl Future<Output = Result<(Self::Clients, Arc<dyn Network>), String>> + Send;
}

/// `None` until the Secrets have been read.
type Connected<C> = Option<Result<Arc<(C, Arc<dyn Network>)>, String>>;

/// The time between the rounds of one job.
struct Rounds<'a> {
    usual_gap: Duration,
    least_gap: Duration,
    /// Calls for a round now.
    alarm: &'a Notify,
}

impl<'a> Rounds<'a> {
    fn new(usual_gap: Duration, alarm: &'a Notify) -> Self {
        Self {
            usual_gap,
            least_gap: LEAST_GAP,
            alarm,
        }
    }

    async fn wait(&mut self, has_failed: bool) {
        sleep(self.least_gap).await;
        let left = self.usual_gap.saturating_sub(self.least_gap);
        let is_called_for = has_failed || timeout(left, self.alarm.notified()).await.is_ok();
        self.least_gap = match is_called_for {
            true => (2 * self.least_gap).min(DISCOVER_EVERY),
            false => LEAST_GAP,
        };
    }
}

/// The task that guards one store. It ends when this is dropped.
struct StoreTask {
    links: watch::Sender<Vec<Arc<Link>>>,
    view: Arc<Mutex<View>>,
    handle: AbortHandle,
}

impl Drop for StoreTask {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

pub async fn discover<C: Connect>(shared: &Arc<Shared>, connect: &C) -> ! {
    let connected = watch::Sender::new(None);
    tokio::select! {
        biased;
        never = read_secrets(shared, connect, &connected) => never,
        never = find_brokers(shared, connected.subscribe()) => never,
    }
}

async fn read_secrets<C: Connect>(
    shared: &Shared,
    connect: &C,
    connected: &watch::Sender<Connected<C::Clients>>,
) -> ! {
    let mut rounds = Rounds::new(READ_SECRETS_EVERY, &shared.context.credentials_refused);
    loop {
        let clients = connect.connect().await;
        let has_failed = clients.is_err();
        let is_same = match (&*connected.borrow(), &clients) {
            (Some(Ok(old)), Ok((_, network))) => old.1.credentials() == network.credentials(),
            _ => false,
        };
        if !is_same {
            connected.send_replace(Some(clients.map(Arc::new)));
        }
        rounds.wait(has_failed).await;
    }
}

async fn find_brokers<D: Discover>(
    shared: &Arc<Shared>,
    mut connected: watch::Receiver<Connected<D>>,
) -> ! {
    let mut rounds = Rounds::new(DISCOVER_EVERY, &shared.context.broker_failed);
    let mut roster = Roster::new(shared.context.clone());
    let (mut stores, mut tasks) = (BTreeMap::new(), JoinSet::new());
    loop {
        let clients = connected.borrow_and_update().clone();
        let problem = match clients {
            None => Some("its Secrets have not been read yet: check the API server".into()),
            // A Secret that has gone or lost its label may not be used any longer.
            Some(Err(why)) => {
                roster = Roster::new(shared.context.clone());
                Some(why)
            }
            Some(Ok(clients)) => match roster.refresh(&clients.0, &clients.1).await {
                Err(failure) => Some(format!("the brokers cannot be found: {failure}")),
                Ok(()) => roster
                    .links
                    .is_empty()
                    .then(|| roster.missing.clone().unwrap_or_default()),
            },
        };
        let has_failed = problem.is_some();
        shared
            .condition
            .lock()
            .discovered(Instant::now(), problem, &roster.waiting);
        follow(shared, &roster, &mut stores, &mut tasks);
        shared.news.notify_one();
        tokio::select! {
            biased;
            _ = connected.changed() => {}
            () = rounds.wait(has_failed) => {}
        }
    }
}

/// Starts and ends the stores' tasks, and tells each of its brokers as they are now.
fn follow(
    shared: &Arc<Shared>,
    roster: &Roster,
    stores: &mut BTreeMap<String, StoreTask>,
    tasks: &mut JoinSet<()>,
) {
    let is_shared = shared.context.settings.shared_store;
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (name, link) in &roster.links {
        let store = if is_shared { "" } else { name.as_str() };
        found.entry(store).or_default().push(link.clone());
    }
    while tasks.try_join_next().is_some() {}
    // A broker at a new address is a new pod, and its former store has nothing more to tell.
    stores.retain(|name, store| {
        let is_there = |links: &Vec<Arc<Link>>| {
            is_shared || Arc::ptr_eq(&links[0].broker, &store.links.borrow()[0].broker)
        };
        found.get(name.as_str()).is_some_and(is_there)
    });
    let mut delay = Duration::ZERO;
    for (name, links) in found {
        if let Some(store) = stores.get(name) {
            let is_same = |old: &Vec<_>| {
                old.len() == links.len() && old.iter().zip(&links).all(|(a, b)| Arc::ptr_eq(a, b))
            };
            if !is_same(&store.links.borrow()) {
                store.view.lock().set_brokers(&links);
                store.links.send_replace(links);
            }
            continue;
        }
        let view = Arc::<Mutex<View>>::default();
        view.lock().set_brokers(&links);
        let links = watch::Sender::new(links);
        let guarding = {
            let (shared, view, links) = (shared.clone(), view.clone(), links.subscribe());
            async move {
                sleep(delay).await;
                guard_store(&shared, &view, links).await
            }
        };
        delay = LONGEST_STAGGER.min(delay + STAGGER);
        let handle = tasks.spawn(guarding.in_current_span());
        stores.insert(
            name.into(),
            StoreTask {
                links,
                view,
                handle,
            },
        );
    }
    let mut views = shared.views.lock();
    let is_current = |(view, store): (&Arc<_>, &StoreTask)| Arc::ptr_eq(view, &store.view);
    if views.len() != stores.len() || !views.values().zip(stores.values()).all(is_current) {
        *views = stores
            .iter()
            .map(|(name, it)| (name.clone(), it.view.clone()))
            .collect();
    }
}
