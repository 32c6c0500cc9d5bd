//! `why`: what became of one response, from the brokers and from the records of a policy's runs.

mod advice;
mod answer;
mod brokers;
mod runs;
mod view;

use std::process::ExitCode;

use super::{
    Error, Output,
    cluster::{ClusterFlags, policy_name},
    print,
};
use crate::{api::Name, pinot::ResponseId};
use answer::{Answer, Outcome};

pub const EXAMPLES: &str = "\
Examples:
  Learn why the next page of a cursor was not found:
    response-store-operator why pinot 236490978000000006

It needs no logs and no running operator. The brokers are asked with the policy's Secrets, read
with your rights, or with PINOT_USERNAME and PINOT_PASSWORD, or PINOT_TOKEN. If you may only read
policies and runs, it answers from the runs alone.

Exit status: 0 it is still stored or a run's record has it, 1 neither or not known, 2 bad usage.";

/// Pinot's ids are Java's `long`.
const MAX_DIGITS: usize = 19;

#[derive(clap::Args)]
pub struct Args {
    /// The ResponseStorePolicy of the brokers that were queried
    #[arg(value_parser = policy_name)]
    policy: Name,
    /// The cursor's requestId, from Pinot's answer to the query
    #[arg(value_parser = response_id)]
    id: ResponseId,
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    /// Connect to pods at their own addresses, with no port-forward; only on the pods' network
    #[arg(long, help_heading = "Cluster")]
    direct: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

fn response_id(text: &str) -> Result<ResponseId, String> {
    let is_number = text.len() <= MAX_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit());
    ResponseId::parse(text).filter(|_| is_number).ok_or_else(|| {
        format!(
            "an id is a number of up to {MAX_DIGITS} digits: copy the requestId from Pinot's answer to the query"
        )
    })
}

pub async fn why(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.cluster.connect().await?;
    let policy = cluster.policy(&args.policy).await?;
    // The brokers come first, so that a response that is deleted meanwhile is not missed by both.
    let asked = brokers::ask(&cluster, args.cluster, args.direct, &policy.spec, &args.id).await;
    let outcome = match asked.stored() {
        Some(stored) => Outcome::Stored(stored),
        None => {
            let search = runs::search(&cluster, &policy, &args.id).await?;
            search.conclude(asked.starts())
        }
    };
    let is_explained = !matches!(outcome, Outcome::Unknown(_));
    let answer = Answer {
        id: args.id.to_string(),
        outcome,
        unasked: asked.unasked(),
    };
    print(match args.output {
        Output::Table => view::render(&answer),
        Output::Json => serde_json::to_string_pretty(&answer)? + "\n",
    })?;
    Ok(ExitCode::from(u8::from(!is_explained)))
}
