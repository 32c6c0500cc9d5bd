//! Times takeovers and stops, with two replicas at the chart's default Lease timings.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::cluster::{Journal, Kind, RELEASE, Signal, until};
use testkit::node::Site;
use testkit::pinot::{Broker, On, Request, Response};
use tokio::time::sleep;

#[derive(Clone, Copy, Debug)]
enum Ending {
    PodDeleted,
    ContainerKilled,
    /// To a standby it is a lost node, which a cluster of one cannot have.
    Frozen,
}

#[derive(Clone, Copy, Debug)]
enum Edit {
    SpecChange,
    Suspend,
    Deletion,
}

struct Bench {
    ns: Site,
    broker: Broker,
    /// What a policy calls it.
    brokers: Value,
    leases: Journal,
}

pub async fn measure(rounds: u16) {
    let ns = Site::new("takeover").await;
    ns.install_operator(json!({})).await;
    let broker = Broker::start();
    let (_proxy, brokers) = Site::expose(&broker);
    let bench = Bench {
        leases: ns.journal(Kind::LEASE).await,
        ns,
        broker,
        brokers,
    };
    bench.broker.set_workers(4, Duration::from_millis(10));
    println!("Seconds: median (least to most) of {rounds} rounds. The broker is simulated.\n");
    println!("{:18}{:28}to its first delete", "", "to the next term");
    for ending in [Ending::PodDeleted, Ending::ContainerKilled, Ending::Frozen] {
        let (mut terms, mut deletes) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            let (term, delete) = bench.take_over(ending).await;
            terms.push(term);
            deletes.push(delete);
        }
        let ending = format!("{ending:?}");
        println!("{ending:18}{:28}{}", spread(terms), spread(deletes));
    }
    println!("\n{:18}to the last delete", "");
    for edit in [Edit::SpecChange, Edit::Suspend, Edit::Deletion] {
        let mut times = Vec::new();
        for _ in 0..rounds {
            times.push(bench.stop(edit).await);
        }
        println!("{:18}{}", format!("{edit:?}"), spread(times));
    }
}

impl Bench {
    /// Returns in the middle of a new policy's first run.
    async fn start_run(&self) {
        self.broker.wipe();
        self.broker.add(2000, Response::expired());
        let before = self.broker.deletes().len();
        self.ns
            .policy("pinot", json!({"brokers": self.brokers}))
            .await;
        self.broker.until_asked(before + 20, On::Delete).await;
    }

    async fn clear(&self) {
        self.ns
            .kubectl(&["delete", "rsp,rsrun", "--all", "--ignore-not-found"])
            .await;
    }

    async fn take_over(&self, ending: Ending) -> (Duration, Duration) {
        let release = self.ns.release(RELEASE);
        self.ns.until_count(Kind::POD, 2).await;
        self.ns.until_rolled_out().await;
        release.until_renewed(1).await;
        let leader = self.ns.leader().await;
        let next = release.term().await + 1;
        self.start_run().await;
        // Any point between two renewals.
        sleep(Duration::from_millis(fastrand::u64(..2000))).await;

        let lost = Instant::now();
        match ending {
            Ending::PodDeleted => self.ns.delete(Kind::POD, &leader).await,
            Ending::ContainerKilled => self.ns.signal(&leader, Signal::KILL).await,
            Ending::Frozen => self.ns.signal(&leader, Signal::STOP).await,
        }
        let taken = json!({"spec": {"leaseTransitions": next}});
        let taken = self.leases.first(taken).await.at;
        let in_next_term =
            |request: &Request| request.is_delete() && request.sender().map(|s| s.1) == Some(next);
        let deletes = || self.broker.requests_that(in_next_term);
        until("the next term's first delete", || !deletes().is_empty()).await;

        self.clear().await;
        // A kubelet holds back a container that has ended before, so each round has new ones.
        let remove = [
            "delete",
            "pod",
            &leader,
            "--grace-period=1",
            "--ignore-not-found",
        ];
        self.ns.kubectl(&remove).await;
        (taken - lost, deletes()[0].at - lost)
    }

    async fn stop(&self, edit: Edit) -> Duration {
        self.start_run().await;
        let sent = Instant::now();
        match edit {
            Edit::SpecChange => drop(self.ns.edit_policy("pinot", json!({"dryRun": true})).await),
            Edit::Suspend => drop(self.ns.edit_policy("pinot", json!({"suspend": true})).await),
            Edit::Deletion => self.ns.delete(Kind::POLICY, "pinot").await,
        }
        // Less than the rest of the run would take, and more than is promised.
        sleep(Duration::from_secs(3)).await;
        let last = self.broker.deletes().pop().expect("a delete");
        self.clear().await;
        last.at.saturating_duration_since(sent)
    }
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let [least, median, most] =
        [0, times.len() / 2, times.len() - 1].map(|i| times[i].as_secs_f64());
    format!("{median:.3} ({least:.3} to {most:.3})")
}
