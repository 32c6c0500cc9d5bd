//! The demo's three brokers, real or simulated.

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use testkit::pinot::{self, Response};
use testkit::real::{Options, Pinot, RealBroker};
use testkit::sidecar::Sidecar;

/// The first keeps its responses for Pinot's usual hour. On the others they soon expire.
const EXPIRIES: [Duration; 3] = [Duration::from_secs(3600), BRIEF, BRIEF];
const BRIEF: Duration = Duration::from_secs(2);

pub enum Broker {
    Real(Box<RealBroker>),
    Simulated(pinot::Broker, Duration),
}

/// Calls a verb that both kinds have.
macro_rules! either {
    ($broker:expr, $($call:tt)*) => {
        match $broker {
            Broker::Real(broker) => broker.$($call)*,
            Broker::Simulated(broker, _) => broker.$($call)*,
        }
    };
}

pub async fn start(simulated: bool) -> Vec<Broker> {
    if simulated {
        let start = |expiry| Broker::Simulated(pinot::Broker::start(), expiry);
        return EXPIRIES.map(start).into();
    }
    let pinot = Pinot::start().await;
    let start = async |expiry| {
        let broker = pinot.broker_with(Options::default().expiry(expiry)).await;
        Broker::Real(broker.into())
    };
    join_all(EXPIRIES.map(start)).await
}

impl Broker {
    pub fn address(&self) -> SocketAddr {
        either!(self, address())
    }

    /// Runs a cursor query on a table, whose result is of about this size. Returns its id.
    pub async fn query(&self, table: &str, bytes: usize) -> String {
        match self {
            Self::Real(broker) => broker.cursor(Some(table), bytes).await,
            Self::Simulated(broker, expiry) => {
                let new = Response::live().age(Duration::ZERO).expires_in(*expiry);
                broker
                    .add(1, new.tables(&[table]).bytes(bytes as u64))
                    .remove(0)
            }
        }
    }

    pub async fn sidecar(&self) -> Sidecar {
        match self {
            Self::Real(broker) => broker.sidecar().await,
            Self::Simulated(broker, _) => Sidecar::beside(broker).await,
        }
    }

    /// Fetches a page of a cursor, and returns whether it is still there.
    pub async fn page(&self, id: &str) -> bool {
        match self {
            Self::Real(broker) => broker.page(id, 0).await.status == 200,
            // A sidecar sees a page as the opening of this file.
            Self::Simulated(broker, _) => {
                let result = broker.on_disk().join(format!("data/{id}/resultTable.json"));
                drop(std::fs::File::open(result));
                self.has(id)
            }
        }
    }

    pub fn has(&self, id: &str) -> bool {
        either!(self, ids()).iter().any(|stored| stored == id)
    }

    pub fn add(&self, count: usize, response: Response) -> Vec<String> {
        either!(self, add(count, response))
    }

    pub fn count(&self) -> usize {
        either!(self, ids()).len()
    }

    pub fn expired(&self) -> usize {
        either!(self, expired())
    }

    pub fn disk_mib(&self) -> u64 {
        either!(self, disk_bytes()) >> 20
    }
}
