//! The operator beside Pinot 1.5.1's own cleaner, on the same three real brokers, in turns.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use testkit::http::Client;
use testkit::pinot::Response;
use testkit::real::{Pinot, RealBroker, Tuning};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::command::Sweep;
use crate::process::Process;
use crate::report::{Report, quantile};

const EXPIRED: usize = 5000;
/// A JVM needs about a minute of work before its speed settles.
const WARM_UP_ROUNDS: usize = 3;
const ROUNDS: usize = 5;
/// Longer than the minute that Pinot's cleaner waits for a list.
const STILL: Duration = Duration::from_secs(65);
const BETWEEN_QUERIES: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum Cleaner {
    Pinots,
    Operator,
}

/// What it took to empty the brokers once.
struct Round {
    seconds: f64,
    own_cpu: f64,
    own_peak_rss: f64,
    brokers_cpu: f64,
    /// The milliseconds of each query meanwhile.
    queries: Vec<f64>,
}

pub async fn beside_pinots_own(report: &mut Report) -> Result<()> {
    let pinot = Pinot::tuned(Tuning::Chart).await;
    let brokers = pinot.brokers(3).await;
    let at_rest = Process(pinot.controller().pid()).rss()?;
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    for number in 0..WARM_UP_ROUNDS + ROUNDS {
        let mut turns = [
            (Cleaner::Pinots, &mut theirs),
            (Cleaner::Operator, &mut ours),
        ];
        // Whoever goes second finds the brokers a little warmer.
        turns.rotate_left(number % 2);
        for (cleaner, rounds) in turns {
            rounds.push(round(cleaner, &pinot, &brokers).await?);
        }
    }
    let (theirs, ours) = (&theirs[WARM_UP_ROUNDS..], &ours[WARM_UP_ROUNDS..]);

    let compare = |what: &str, unit: &str, figure: fn(&Round) -> f64| {
        let sides = [("Pinot's cleaner", theirs), ("the operator", ours)];
        let [theirs, ours] = sides.map(|(who, rounds)| {
            let [least, median, most] =
                [0.0, 0.5, 1.0].map(|share| quantile(rounds.iter().map(figure), share));
            report.note(
                &format!("{what}, {who} ({least:.1} to {most:.1})"),
                median,
                unit,
            );
            median
        });
        ours / theirs
    };
    let time = compare("time", "s", |round| round.seconds);
    let cpu = compare("own CPU", "s", |round| round.own_cpu);
    compare("brokers' CPU", "s", |round| round.brokers_cpu);
    compare("median query", "ms", |round| {
        quantile(round.queries.clone(), 0.5)
    });
    let p99 = compare("p99 of a query", "ms", |round| {
        quantile(round.queries.clone(), 0.99)
    });

    let peak = |rounds: &[Round]| quantile(rounds.iter().map(|round| round.own_peak_rss), 1.0);
    report.note(
        "RSS of the controller, before its first round",
        at_rest,
        "MiB",
    );
    report.note("peak RSS, the controller", peak(theirs), "MiB");
    report.note("peak RSS, the operator", peak(ours), "MiB");
    report.at_most("time, against Pinot's cleaner", time, "x", 0.8);
    report.at_most("own CPU, against Pinot's cleaner", cpu, "x", 0.2);
    report.at_most("p99 of a query, against Pinot's cleaner", p99, "x", 1.0);
    Ok(())
}

async fn round(cleaner: Cleaner, pinot: &Pinot, brokers: &[RealBroker]) -> Result<Round> {
    for broker in brokers {
        broker.add(EXPIRED, Response::expired());
    }
    let brokers_cpu = || {
        let each = brokers.iter().map(|b| Process(b.process().pid()).cpu());
        each.sum::<Result<Duration>>()
    };
    let before = brokers_cpu()?;

    let mut cleaning = std::pin::pin!(clean(cleaner, pinot, brokers));
    let (mut ticks, mut queries) = (interval(BETWEEN_QUERIES), JoinSet::new());
    // Each is sent on time, whether or not the last was answered.
    let (time, own_cpu, own_peak_rss) = loop {
        tokio::select! {
            cost = &mut cleaning => break cost?,
            _ = ticks.tick() => {
                queries.spawn(query(brokers[queries.len() % brokers.len()].address()));
            }
        }
    };
    ensure!(brokers.iter().all(|b| b.is_empty()), "responses are left");
    Ok(Round {
        seconds: time.as_secs_f64(),
        own_cpu: own_cpu.as_secs_f64(),
        own_peak_rss,
        brokers_cpu: (brokers_cpu()? - before).as_secs_f64(),
        queries: queries.join_all().await,
    })
}

/// Returns the time, and the cleaner's own CPU and peak RSS.
async fn clean(
    cleaner: Cleaner,
    pinot: &Pinot,
    brokers: &[RealBroker],
) -> Result<(Duration, Duration, f64)> {
    if let Cleaner::Operator = cleaner {
        let sweep = Sweep::start(&[], &["--controller", &pinot.url()])?;
        let cost = sweep.finish().await?;
        return Ok((cost.time, cost.cpu, cost.peak_rss));
    }
    let controller = Process(pinot.controller().pid());
    let (cpu, mut time) = (controller.cpu()?, Duration::ZERO);
    // It gives up on deletes that have waited ten seconds, and leaves them for its next round.
    for _ in 0..5 {
        let started = Instant::now();
        pinot.run_cleaner().await;
        time += last_delete(brokers).await? - started;
        match brokers.iter().map(|broker| broker.count()).sum() {
            0usize => return Ok((time, controller.cpu()? - cpu, controller.peak_rss()?)),
            left => println!("  Pinot's cleaner left {left}: its next round is added to this one"),
        }
    }
    bail!("Pinot's cleaner is stuck:\n{}", pinot.controller().logs())
}

/// When the brokers' directories last changed, once they are empty or have long been still.
async fn last_delete(brokers: &[RealBroker]) -> Result<Instant> {
    let changes = || -> std::io::Result<Vec<_>> {
        brokers
            .iter()
            .map(|b| b.path().metadata()?.modified())
            .collect()
    };
    let (mut seen, mut changed) = (changes()?, Instant::now());
    while changed.elapsed() < STILL {
        sleep(Duration::from_millis(50)).await;
        if brokers.iter().all(|broker| broker.is_empty()) {
            return Ok(Instant::now());
        }
        if seen != changes()? {
            (seen, changed) = (changes()?, Instant::now());
        }
    }
    Ok(changed)
}

async fn query(broker: SocketAddr) -> f64 {
    let (sent, sql) = (Instant::now(), r#"{"sql": "select count(*) from clicks"}"#);
    Client::of(broker)
        .ask("POST", "/query/sql", sql)
        .await
        .json();
    sent.elapsed().as_secs_f64() * 1000.0
}
