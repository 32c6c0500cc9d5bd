//! The JVMs that tests share, since each takes seconds of CPU to start.

use std::sync::{Arc, LazyLock};

use testkit::pinot::Authority;
use testkit::real::{Options, Pinot, RealBroker};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, OnceCell};

pub const USERNAME: &str = "operator";
pub const PASSWORD: &str = "s3cret";
pub static AUTHORITY: LazyLock<Authority> = LazyLock::new(Authority::generate);

/// Something that one test has to itself, until it drops it.
pub type Turn<T> = MappedMutexGuard<'static, T>;

async fn take_turn<T>(
    shared: &'static Mutex<Option<T>>,
    start: impl AsyncFnOnce() -> T,
) -> Turn<T> {
    let mut turn = shared.lock().await;
    if turn.is_none() {
        *turn = Some(start().await);
    }
    MutexGuard::map(turn, |started| started.as_mut().expect("it has started"))
}

pub struct Cluster {
    pub pinot: Arc<Pinot>,
    pub brokers: Vec<RealBroker>,
}

/// A cluster of three empty brokers and no others. Leave them running.
pub async fn cluster() -> Turn<Cluster> {
    static CLUSTER: Mutex<Option<Cluster>> = Mutex::const_new(None);
    let start = async || {
        let pinot = Pinot::start().await;
        let brokers = pinot.brokers(3).await;
        Cluster { pinot, brokers }
    };
    let cluster = take_turn(&CLUSTER, start).await;
    cluster.brokers.iter().for_each(|broker| broker.wipe());
    cluster
}

/// An empty broker that asks for a password, and has ports for TLS and mutual TLS.
pub async fn secured() -> Turn<RealBroker> {
    static BROKER: Mutex<Option<RealBroker>> = Mutex::const_new(None);
    let options = || Options::default().basic_auth(USERNAME, PASSWORD);
    let start = async || own_broker(options().tls(&AUTHORITY)).await;
    let broker = take_turn(&BROKER, start).await;
    broker.wipe();
    broker
}

/// Three brokers on one empty directory. A test may kill them.
pub async fn sharing_a_directory() -> Turn<[RealBroker; 3]> {
    static BROKERS: Mutex<Option<[RealBroker; 3]>> = Mutex::const_new(None);
    let start = async || {
        let first = own_broker(Options::default()).await;
        let another = || own_broker(Options::default().sharing_with(&first));
        let (second, third) = tokio::join!(another(), another());
        [first, second, third]
    };
    let brokers = take_turn(&BROKERS, start).await;
    brokers[0].wipe();
    for broker in brokers.iter() {
        if broker.process().exit_status().is_some() {
            broker.restart().await;
        }
    }
    brokers
}

/// A new broker, in a cluster that is there for all such.
pub async fn own_broker(options: Options) -> RealBroker {
    static PINOT: OnceCell<Arc<Pinot>> = OnceCell::const_new();
    let pinot = PINOT.get_or_init(Pinot::start).await;
    pinot.broker_with(options).await
}
