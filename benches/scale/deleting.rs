//! Ten simulated brokers with 2,000 expired responses each. They wait and do not work, so unlike
//! real brokers on two cores they show whether the operator keeps ten machines busy.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

use crate::baseline::bare_client;
use crate::command::Sweep;
use crate::fleet::{Account, Fleet, Plan};
use crate::report::{Report, quantile};

const WORKERS: usize = 4;
const BROKER: Plan = Plan {
    expired: 2000,
    live: 0,
    workers: Some((WORKERS, Duration::from_millis(10))),
    fills_every: None,
    hung: false,
    table_sets: 0,
};

#[derive(Clone, Copy)]
enum Cleaner {
    Limit,
    Operator,
}

impl Cleaner {
    async fn clean(self, urls: &[String]) -> Result<()> {
        match self {
            Self::Limit => bare_client(urls, WORKERS).await,
            Self::Operator => Sweep::start(urls, &[])?.finish().await.map(drop),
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

/// The seconds from `start` to each delete.
fn progress(start: SystemTime, accounts: &[Account]) -> Vec<f64> {
    let deletes = accounts.iter().flat_map(|account| &account.deletes);
    let since = |time: &SystemTime| time.duration_since(start).unwrap_or_default();
    deletes.map(|time| since(time).as_secs_f64()).collect()
}

pub async fn against_the_limit(report: &mut Report) -> Result<()> {
    let (_, limit, _) = Cleaner::Limit.time().await?;
    let (_, operator, _) = Cleaner::Operator.time().await?;
    report.note("the limit (a bare client)", limit, "s");
    report.note("the operator", operator, "s");
    report.at_most("their ratio", operator / limit, "x", 1.15);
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
