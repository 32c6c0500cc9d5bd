//! The guard: between runs it looks at each broker's store, and evicts before one fills.
//!
//! Each broker has a loop of its own (`lookout`), which waits for no other. When to look (`pace`)
//! and what to say (`condition`) are pure. A look writes nothing: deletes need a guard run, which
//! the controller starts when [`GuardState::wanted`] asks for one, and lends through `eviction`.

mod condition;
mod eviction;
mod lookout;
mod pace;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, interval, sleep},
};

use crate::{
    api::Connection,
    discovery::explain_empty,
    pinot::Access,
    run::{Cluster, Contact, Environment, ResolvedSpec, Secrets},
    sweep::{Broker, Discover, Settings, Stores, Subject},
};
use condition::Findings;
pub use condition::Guarded;
use eviction::Eviction;
use lookout::Lookout;

/// How long a new broker can go unnoticed.
const DISCOVER_EVERY: Duration = Duration::from_secs(5);
const READ_SECRETS_EVERY: Duration = Duration::from_secs(60);
/// For a broker that goes unseen, a fault that has stayed away, and discovery that failed.
const TICK: Duration = Duration::from_secs(1);

/// The guard of one generation of one policy.
pub struct Guard {
    /// With only the rules of a guard run.
    spec: ResolvedSpec,
    stores: Arc<Stores>,
    findings: Mutex<Findings>,
    /// The brokers that have responses to delete.
    needy: Mutex<BTreeSet<String>>,
    eviction: watch::Sender<Option<Arc<Eviction>>>,
    state: watch::Sender<GuardState>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct GuardState {
    /// `None` until the first looks have ended.
    pub condition: Option<Guarded>,
    /// The brokers that need deletes, while there is no guard run.
    pub wanted: Vec<String>,
}

pub struct Surroundings<'a> {
    pub environment: &'a Environment,
    pub cluster: Cluster<'a>,
    /// Who looks, as brokers' access logs will show.
    pub runner: &'a str,
    pub secrets: Secrets,
    pub connection: Connection,
}

/// The brokers as last found, and the way in.
#[derive(Clone)]
struct View {
    brokers: Arc<[Broker]>,
    access: Arc<Access>,
}

impl Guard {
    pub fn new(mut spec: ResolvedSpec, stores: Arc<Stores>) -> Self {
        spec.settings = Arc::new(Settings {
            rules: spec.settings.rules.for_guard(),
            ..(*spec.settings).clone()
        });
        stores.use_source(format!("{:?}", spec.source));
        let findings = Findings {
            dry_run: spec.settings.dry_run,
            ..Findings::default()
        };
        Self {
            spec,
            stores,
            findings: findings.into(),
            needy: Mutex::default(),
            eviction: watch::Sender::default(),
            state: watch::Sender::default(),
        }
    }

    pub fn state(&self) -> watch::Receiver<GuardState> {
        self.state.subscribe()
    }

    /// Why a guard run cannot start; `None` once one has.
    pub fn refused(&self, why: Option<String>) {
        self.findings.lock().refused = why;
        self.publish();
    }

    /// Finds the brokers and looks at them, until it is dropped.
    pub async fn keep(&self, surroundings: Surroundings<'_>) -> ! {
        let view = watch::Sender::new(None);
        tokio::join!(
            self.discover(&surroundings, &view),
            self.post_lookouts(&surroundings, &view)
        )
        .0
    }

    /// Apart from the looks, so that a slow API server or controller delays none.
    async fn discover(
        &self,
        surroundings: &Surroundings<'_>,
        view: &watch::Sender<Option<View>>,
    ) -> ! {
        let Surroundings {
            environment,
            cluster,
            runner,
            secrets,
            connection,
        } = surroundings;
        let mut contact: Option<(Instant, Contact)> = None;
        loop {
            let mut problem = None;
            if contact
                .as_ref()
                .is_none_or(|(read, _)| read.elapsed() >= READ_SECRETS_EVERY)
            {
                match secrets.credentials(connection).await {
                    Ok(credentials) => {
                        contact = Some((
                            Instant::now(),
                            Contact::new(&self.spec, environment, runner, credentials),
                        ));
                    }
                    // A Secret that has gone, or lost its label, may not be used any longer.
                    Err(cause) => (contact, problem) = (None, Some(cause.message)),
                }
            }
            let mut found = None;
            if let Some((_, contact)) = &contact {
                let brokers = match contact.discovery(*cluster).brokers().await {
                    Ok(brokers) => {
                        self.stores.discovered(&brokers, &self.spec.settings);
                        problem = brokers.is_empty().then(|| explain_empty(&self.spec.source));
                        brokers.into()
                    }
                    Err(failure) => {
                        problem = Some(format!("the brokers cannot be found: {failure}"));
                        view.borrow()
                            .iter()
                            .flat_map(|view| view.brokers.iter().map(Broker::unconfirmed))
                            .collect()
                    }
                };
                found = Some(View {
                    brokers,
                    access: contact.brokers.clone(),
                });
            }
            let pause = self.note_discovery(found.as_ref(), problem);
            view.send_replace(found);
            sleep(pause).await;
        }
    }

    /// Returns how long to wait for the next.
    fn note_discovery(&self, view: Option<&View>, problem: Option<String>) -> Duration {
        let (mut findings, now) = (self.findings.lock(), Instant::now());
        let mut before = std::mem::take(&mut findings.brokers);
        for broker in view.iter().flat_map(|view| view.brokers.iter()) {
            let mut health = before
                .remove(&broker.name)
                .unwrap_or_else(|| condition::Health::new(now));
            health.no_capacity = broker.capacity.clone().and_then(Result::err);
            findings.brokers.insert(broker.name.clone(), health);
        }
        let since = findings
            .undiscovered
            .as_ref()
            .map_or(now, |(since, _)| *since);
        findings.undiscovered = problem.map(|problem| (since, problem));
        match findings.undiscovered {
            Some(_) if now - since < DISCOVER_EVERY => TICK,
            _ => DISCOVER_EVERY,
        }
    }

    async fn post_lookouts(
        &self,
        surroundings: &Surroundings<'_>,
        view: &watch::Sender<Option<View>>,
    ) -> ! {
        let (mut changes, mut ticks) = (view.subscribe(), interval(TICK));
        let (mut lookouts, mut posted) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            tokio::select! {
                Some(subject) = lookouts.next() => drop(posted.remove(&subject)),
                _ = ticks.tick() => self.publish(),
                Ok(()) = changes.changed() => {
                    let subjects = view.borrow().as_ref().map(|view| self.subjects(view));
                    for subject in subjects.into_iter().flatten().filter(|subject| posted.insert(subject.clone())) {
                        let resources = &surroundings.environment.resources;
                        lookouts.push(Lookout::new(self, subject, resources).watch(view.subscribe()));
                    }
                }
            }
        }
    }

    fn subjects(&self, view: &View) -> Vec<Subject> {
        let departed = self.stores.departed(&self.spec.settings).into_iter();
        (view
            .brokers
            .iter()
            .map(|broker| Subject::Broker(broker.name.clone())))
        .chain(departed.map(Subject::Departed))
        .collect()
    }

    fn publish(&self) {
        let wanted = match self.eviction.borrow().is_some() {
            true => Vec::new(),
            false => self.needy.lock().iter().cloned().collect(),
        };
        let mut findings = self.findings.lock();
        findings.refused.take_if(|_| wanted.is_empty());
        let condition = findings.condition(Instant::now());
        self.state.send_if_modified(|state| {
            let is_news = |new: &Guarded| {
                !state
                    .condition
                    .as_ref()
                    .is_some_and(|old| old.says_the_same(new))
            };
            let condition = condition.filter(is_news).or(state.condition.clone());
            let new = GuardState { condition, wanted };
            std::mem::replace(state, new) != *state
        });
    }
}
