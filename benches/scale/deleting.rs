//! Ten brokers with 2,000 expired responses each: how fast they are cleaned, and at what cost to
//! queries.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use crate::baseline::{Connection, bare_client, model_of_pinots_cleaner};
use crate::command::Sweep;
use crate::fleet::{Account, Fleet, Plan};
use crate::plot::{self, Curve};
use crate::report::{Report, quantile};

const WORKERS: usize = 4;
const BROKER: Plan = Plan {
    expired: 2000,
    live: 0,
    workers: Some((WORKERS, Duration::from_millis(10))),
    fills_every: None,
    hung: false,
};

#[derive(Clone, Copy)]
enum Cleaner {
    Limit,
    Operator,
    Model,
}

impl Cleaner {
    async fn clean(self, urls: &[String]) -> Result<()> {
        match self {
            Self::Limit => bare_client(urls, WORKERS).await,
            Self::Operator => Sweep::start(urls, &[])?.finish().await.map(drop),
            Self::Model => model_of_pinots_cleaner(urls).await,
        }
    }

    /// Cleans ten new brokers. Returns when it started, how many seconds it took, and the accounts.
    async fn time(self) -> Result<(SystemTime, f64, Vec<Account>)> {
        let mut fleet = Fleet::start(&[BROKER; 10])?;
        let start = SystemTime::now();
        self.clean(&fleet.urls).await?;
        let seconds = start.elapsed()?.as_secs_f64();
        let accounts = fleet.accounts()?;
        ensure!(all_clean(&accounts), "expired responses are left");
        Ok((start, seconds, accounts))
    }
}

fn all_clean(accounts: &[Account]) -> bool {
    accounts.iter().all(|account| account.expired == 0)
}

/// The seconds from `start` to each delete, in order.
fn progress(start: SystemTime, accounts: &[Account]) -> Vec<f64> {
    let deletes = accounts.iter().flat_map(|account| &account.deletes);
    let since = |time: &SystemTime| time.duration_since(start).unwrap_or_default();
    let mut seconds: Vec<f64> = deletes.map(|time| since(time).as_secs_f64()).collect();
    seconds.sort_by(f64::total_cmp);
    seconds
}

pub async fn against_the_baselines(report: &mut Report) -> Result<()> {
    let mut curves = Vec::new();
    let mut measure = async |name, cleaner: Cleaner| {
        let (start, seconds, accounts) = cleaner.time().await?;
        report.note(name, seconds, "s");
        curves.push(Curve {
            name,
            deletes: progress(start, &accounts),
        });
        anyhow::Ok(seconds)
    };
    let limit = measure("the limit (a bare client)", Cleaner::Limit).await?;
    let operator = measure("the operator", Cleaner::Operator).await?;
    let model = measure("a model of Pinot's cleaner", Cleaner::Model).await?;
    report.at_most("time against the limit", operator / limit, "x", 1.15);
    report.at_least("speed against the model", model / operator, "x", 7.0);

    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/sweep.svg");
    std::fs::write(path, plot::draw(&curves))?;
    println!("  plot: {path}");
    Ok(())
}

pub async fn beside_a_hung_broker(report: &mut Report) -> Result<()> {
    let (start, _, accounts) = Cleaner::Operator.time().await?;
    let without = quantile(progress(start, &accounts[1..]), 1.0);

    let mut plans = [BROKER; 10];
    plans[0].hung = true;
    let mut fleet = Fleet::start(&plans)?;
    let start = SystemTime::now();
    let _sweep = Sweep::start(&fleet.urls, &[])?;
    // Asking for the accounts costs the simulator time, so that waits until they should be done.
    let accounts = loop {
        tokio::time::sleep(Duration::from_secs_f64(without * 1.2)).await;
        let accounts = fleet.accounts()?;
        if all_clean(&accounts[1..]) {
            break accounts;
        }
        ensure!(start.elapsed()?.as_secs() < 120, "the nine never finished");
    };
    let with = quantile(progress(start, &accounts[1..]), 1.0);

    report.note("nine brokers, beside a healthy one", without, "s");
    report.note("nine brokers, beside a hung one", with, "s");
    report.at_most("their ratio", with / without, "x", 1.1);
    Ok(())
}

pub async fn while_queries_arrive(report: &mut Report) -> Result<()> {
    let operator = query_p99(Cleaner::Operator).await?;
    let model = query_p99(Cleaner::Model).await?;
    report.note("p99 of a query, under the operator", operator, "ms");
    report.note("p99 of a query, under the model", model, "ms");
    report.at_most("their ratio", operator / model * 100.0, "%", 10.0);
    Ok(())
}

/// Sends a broker 40 queries a second, whether or not it answers, for as long as `cleaner` works.
async fn query_p99(cleaner: Cleaner) -> Result<f64> {
    let fleet = Fleet::start(&[BROKER; 10])?;
    let mut cleaning = std::pin::pin!(cleaner.clean(&fleet.urls));
    let mut ticks = tokio::time::interval(Duration::from_millis(25));
    let mut queries = JoinSet::new();
    loop {
        tokio::select! {
            cleaned = &mut cleaning => break cleaned?,
            _ = ticks.tick() => drop(queries.spawn(query(fleet.urls[0].clone()))),
        }
    }
    let waits: Result<Vec<f64>> = queries.join_all().await.into_iter().collect();
    Ok(quantile(waits?, 0.99))
}

async fn query(url: String) -> Result<f64> {
    let sent = Instant::now();
    Connection::open(&url)
        .await?
        .send("POST", "/query/sql")
        .await?;
    Ok(sent.elapsed().as_secs_f64() * 1000.0)
}
