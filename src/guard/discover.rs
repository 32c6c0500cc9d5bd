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
    source::{Broker, Discover},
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

    /// What to check when there is no broker.
    fn explain_empty(&self) -> String;
}

pub struct Found {
    pub brokers: Vec<Broker>,
    /// `None` if a Secret has gone or lost its label, and so may not be used any longer.
    pub network: Option<Arc<dyn Network>>,
    pub problem: Option<String>,
}

struct Finder<'a, C: Connect> {
    connect: &'a C,
    refused: &'a Notify,
    clients: Option<(Instant, C::Clients, Arc<dyn Network>)>,
    brokers: Vec<Broker>,
    /// Rounds in a row that had a problem or followed a refusal.
    troubled: Option<u32>,
}

/// The first item comes at once. `refused` says that a broker has refused the credentials.
pub fn discover<'a, C: Connect>(
    connect: &'a C,
    refused: &'a Notify,
) -> impl Stream<Item = Found> + 'a {
    let finder = Finder {
        connect,
        refused,
        clients: None,
        brokers: Vec::new(),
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
        (self.clients).take_if(|(read, ..)| was_refused || read.elapsed() >= READ_SECRETS_EVERY);
        let problem = self.find().await.err();
        self.troubled = Some(match was_refused || problem.is_some() {
            true => self.troubled.unwrap_or(0).saturating_add(1),
            false => 0,
        });
        Found {
            brokers: self.brokers.clone(),
            network: self.clients.as_ref().map(|(.., network)| network.clone()),
            problem,
        }
    }

    async fn find(&mut self) -> Result<(), String> {
        let (_, clients, _) = match &mut self.clients {
            Some(clients) => clients,
            absent => {
                let connected = self.connect.connect().await;
                let (clients, network) = connected.inspect_err(|_| self.brokers.clear())?;
                absent.insert((Instant::now(), clients, network))
            }
        };
        self.brokers = clients.brokers().await.map_err(|failure| {
            self.brokers = self.brokers.iter().map(Broker::unconfirmed).collect();
            format!("the brokers cannot be found: {failure}")
        })?;
        match self.brokers.is_empty() {
            true => Err(self.connect.explain_empty()),
            false => Ok(()),
        }
    }
}
