//! Simulated brokers in a process of their own, so that they are no part of what is measured.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use testkit::pinot::{Broker, Fault, On, Outcome, Response};

/// The variable that makes this program the simulator, and holds its plans.
pub const PLANS: &str = "BENCH_BROKERS";

/// What one broker holds, and how it answers.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Plan {
    pub expired: usize,
    pub live: usize,
    /// Among how many sets of tables the live ones are divided, if more than one.
    pub table_sets: usize,
    /// How many workers it has, and the time for each request. Without them it answers at once.
    pub workers: Option<(usize, Duration)>,
    /// One more expired response arrives this often.
    pub fills_every: Option<Duration>,
    pub hung: bool,
}

/// What became of one broker.
#[derive(Serialize, Deserialize)]
pub struct Account {
    pub expired: usize,
    pub live: usize,
    /// When each successful delete was answered.
    pub deletes: Vec<SystemTime>,
}

pub struct Fleet {
    pub urls: Vec<String>,
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Fleet {
    pub fn start(plans: &[Plan]) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .env(PLANS, serde_json::to_string(plans)?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut answers = BufReader::new(process.stdout.take().context("no pipe")?);
        Ok(Self {
            urls: read(&mut answers)?,
            process,
            answers,
        })
    }

    pub fn accounts(&mut self) -> Result<Vec<Account>> {
        writeln!(self.process.stdin.as_ref().context("no pipe")?)?;
        read(&mut self.answers)
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn read<T: DeserializeOwned>(answers: &mut impl BufRead) -> Result<T> {
    let mut line = String::new();
    answers.read_line(&mut line)?;
    serde_json::from_str(&line).context("the simulator did not answer")
}

/// The simulator's side: prints the URLs, then the accounts for each line of input, until it ends.
pub fn simulate(plans: &str) -> Result<()> {
    let plans: Vec<Plan> = serde_json::from_str(plans)?;
    let brokers: Vec<Broker> = plans.iter().map(start).collect();
    let urls: Vec<String> = brokers.iter().map(|broker| broker.url()).collect();
    println!("{}", serde_json::to_string(&urls)?);
    for _ in std::io::stdin().lines() {
        let accounts: Vec<Account> = brokers.iter().map(account).collect();
        println!("{}", serde_json::to_string(&accounts)?);
    }
    Ok(())
}

fn start(plan: &Plan) -> Broker {
    let broker = Broker::start();
    broker.add(plan.expired, Response::expired().bytes(50_000));
    let sets = plan.table_sets.max(1);
    for set in 0..sets {
        let tables = [
            format!("fact{}", set / 64),
            format!("dimension{}", set % 64),
        ];
        let response = Response::live()
            .bytes(50_000)
            .tables(&[&tables[0], &tables[1]]);
        broker.add((plan.live + set) / sets, response);
    }
    if let Some((workers, time)) = plan.workers {
        broker.set_workers(workers, time);
    }
    if let Some(every) = plan.fills_every {
        broker.keep_filling(every, Response::expired(), usize::MAX);
    }
    if plan.hung {
        broker.fail(On::Any, Fault::Hang);
    }
    broker
}

fn account(broker: &Broker) -> Account {
    let deletes = broker.requests_that(|r| matches!(r.outcome, Outcome::Deleted { .. }));
    Account {
        expired: broker.expired(),
        live: broker.live(),
        deletes: deletes.iter().map(|r| r.time + r.took).collect(),
    }
}
