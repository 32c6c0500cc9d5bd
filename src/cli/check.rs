//! `check`: whether an installed operator works. The chart's test runs it.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::{Error, preflight::Preflight, print};
use crate::{
    api::crds::OLD_CRDS,
    api::{ApiDuration, GUARDED, Name, READY, Reason, ResponseStorePolicy, Truth},
    apiserver::call,
    controller::installed_crds::are_old,
    kubeconfig,
    leader::LeaseRef,
};

const PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Policies that must be Ready, and Guarded if they have a guard; dry and suspended ones pass
    #[arg(value_name = "NAMESPACE/POLICY", value_parser = qualified)]
    policies: Vec<(Name, Name)>,
    /// The operator's Lease, in the current namespace
    #[arg(long, value_name = "NAME", default_value = "response-store-operator")]
    lease_name: Name,
    /// The namespaces that it watches [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    watch_namespaces: Vec<Name>,
    /// How long to wait for a leader, and for first runs to end
    #[arg(long, value_name = "DURATION", default_value = "4m")]
    timeout: ApiDuration,
}

fn qualified(text: &str) -> anyhow::Result<(Name, Name)> {
    let (namespace, name) = text.split_once('/').context("write NAMESPACE/POLICY")?;
    let parse = |part: &str| part.parse().map_err(anyhow::Error::msg);
    Ok((parse(namespace)?, parse(name)?))
}

pub async fn check(args: Args) -> Result<ExitCode, Error> {
    let deadline = Instant::now() + args.timeout.0;
    let config = kubeconfig::find(None, None).await?;
    let client = kubeconfig::client(config.clone())?;
    let lease = LeaseRef {
        namespace: config.default_namespace,
        name: args.lease_name.to_string(),
    };
    let namespaces: Vec<_> = args.watch_namespaces.iter().map(Name::to_string).collect();
    let preflight = Preflight {
        client: &client,
        server: &config.cluster_url,
        lease: &lease,
        namespaces: &namespaces,
    };
    preflight.run(false).await?;
    // The API server publishes a new schema a moment after it has taken it.
    let published = deadline.min(Instant::now() + 10 * PAUSE);
    while are_old(&client).await.unwrap_or(false) {
        if Instant::now() >= published {
            return Err(anyhow::anyhow!(OLD_CRDS).into());
        }
        sleep(PAUSE).await;
    }
    print("The CRDs are installed, and RBAC suffices.\n")?;
    print(format!(
        "{} leads.\n",
        leader(&client, &lease, deadline).await?
    ))?;
    for (namespace, name) in &args.policies {
        let policies = Api::namespaced(client.clone(), &namespace.to_string());
        let state = readiness(&policies, &name.to_string(), deadline).await;
        let state = state.with_context(|| format!("policy {namespace}/{name}"))?;
        print(format!("Policy {namespace}/{name} is {state}.\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Who is seen to renew the Lease. Its times are by another machine's clock, and prove nothing.
async fn leader(client: &Client, lease: &LeaseRef, deadline: Instant) -> anyhow::Result<String> {
    let leases = Api::<Lease>::namespaced(client.clone(), &lease.namespace);
    let read = async || {
        let found = call(leases.get_opt(&lease.name)).await;
        found.map(|found| found.and_then(|lease| lease.spec).unwrap_or_default())
    };
    let before = read().await?;
    while Instant::now() < deadline {
        sleep(PAUSE).await;
        let now = read().await?;
        let holder = now.holder_identity.unwrap_or_default();
        if now.renew_time != before.renew_time && !holder.is_empty() {
            return Ok(holder);
        }
    }
    bail!("no replica renews the Lease {lease}: see the operator's pods and their logs")
}

async fn readiness(
    policies: &Api<ResponseStorePolicy>,
    name: &str,
    deadline: Instant,
) -> anyhow::Result<&'static str> {
    loop {
        let policy = call(policies.get(name)).await?;
        let condition = |kind| {
            let found = policy.status.as_ref()?.condition(kind);
            found.filter(|it| {
                it.observed_generation == policy.metadata.generation && it.status != Truth::Unknown
            })
        };
        let is_guarding = policy.spec.guard.is_some() && !policy.spec.is_dry();
        match (condition(READY), condition(GUARDED).filter(|_| is_guarding)) {
            (Some(ready), _) if ready.reason == Reason::Suspended.to_string() => {
                return Ok("suspended");
            }
            (Some(failed), _) | (_, Some(failed)) if failed.status == Truth::False => {
                bail!("{}: {}", failed.reason, failed.message)
            }
            (Some(_), Some(_)) => return Ok("Ready and Guarded"),
            (Some(_), None) if !is_guarding => return Ok("Ready"),
            _ if Instant::now() < deadline => sleep(PAUSE).await,
            (Some(_), _) => {
                bail!("its guard has not listed every broker: see `kubectl describe rsp`")
            }
            (None, _) => bail!("its first run has not ended: see `kubectl get rsrun`"),
        }
    }
}
