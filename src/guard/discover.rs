//! Finds a guard's brokers and reads its Secrets. This goes on apart from the looks, so that a slow
//! API server or controller delays none.

use std::{sync::Arc, time::Duration};

use futures::{Stream, stream};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::{
    pinot::Network,
    source::{Broker, Context, Discover, FoundBrokers},
};

/// How long a new broker can go unnoticed.
const DISCOVER_EVERY: Duration = Duration::from_secs(5);
const READ_SECRETS_EVERY: Duration = Duration::from_secs(60);
/// The least time between two rounds while a failure or a refusal is new.
const RETRY: Duration = Duration::from_secs(1);

/// How a guard gets at its brokers.
pub trait Connect: Sync {
    type Clients: Discover + Send;

    /// Reads the Secrets anew. An error says why they cannot be used.
    fn connect(
        &self,
    ) -> impl Future<Output = Result<(Self::Clients, Arc<dyn Network>), String>> + Send;
}

pub struct Found {
    pub brokers: Arc<[Broker]>,
    /// `None` if a Secret has gone or lost its label, and so may not be used any longer.
    pub network: Option<Arc<dyn Network>>,
    pub problem: Option<String>,
    /// What keeps another broker from starting.
    pub held_back: Option<String>,
}

/// Clients that were made with the Secrets as they were at one time.
struct Connected<C> {
    at: Instant,
    discovery: C,
    network: Arc<dyn Network>,
}

struct Finder<'a, C: Connect> {
    connect: &'a C,
    context: Context<'a>,
    refused: &'a Notify,
    connected: Option<Connected<C::Clients>>,
    found: FoundBrokers,
    /// Rounds in a row that had a problem or followed a refusal. `None` before the first.
    troubled: Option<u32>,
}

/// The first item comes at once. `refused` says that a broker has refused the credentials.
pub fn discover<'a, C: Connect>(
    connect: &'a C,
    context: Context<'a>,
    refused: &'a Notify,
) -> impl Stream<Item = Found> + 'a {
    let finder = Finder {
        connect,
        context,
        refused,
        connected: None,
        found: FoundBrokers::none(),
        troubled: None,
    };
    stream::unfold(finder, |mut finder| async move {
        Some((finder.next().await, finder))
    })
}

impl<C: Connect> Finder<'_, C> {
    async fn next(&mut self) -> Found {
        let (least, most) = match self.troubled {
            None => (Duration::ZERO, Duration::ZERO),
            Some(0) => (Duration::ZERO, DISCOVER_EVERY),
            Some(1..=5) => (RETRY, Duration::ZERO),
            Some(_) => (DISCOVER_EVERY, Duration::ZERO),
        };
        sleep(least).await;
        let was_refused = timeout(most, self.refused.notified()).await.is_ok();
        self.connected
            .take_if(|it| was_refused || it.at.elapsed() >= READ_SECRETS_EVERY);
        let problem = self.find().await.err();
        self.troubled = Some(match was_refused || problem.is_some() {
            true => self.troubled.unwrap_or(0).saturating_add(1),
            false => 0,
        });
        Found {
            brokers: self.found.brokers.clone(),
            network: self.connected.as_ref().map(|it| it.network.clone()),
            problem,
            held_back: self.found.missing.clone(),
        }
    }

    async fn find(&mut self) -> Result<(), String> {
        let connected = match &mut self.connected {
            Some(connected) => connected,
            absent => {
                let clients = self.connect.connect().await;
                let (discovery, network) =
                    clients.inspect_err(|_| self.found = FoundBrokers::none())?;
                absent.insert(Connected {
                    at: Instant::now(),
                    discovery,
                    network,
                })
            }
        };
        let refreshed = self.found.refresh(&connected.discovery, self.context).await;
        refreshed.map_err(|failure| format!("the brokers cannot be found: {failure}"))?;
        match self.found.brokers.is_empty() {
            true => Err(self.found.missing.take().unwrap_or_default()),
            false => Ok(()),
        }
    }
}
