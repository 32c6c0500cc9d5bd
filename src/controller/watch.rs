//! Watches policies and runs: fills the caches, wakes reconciles, and stops runs that are outdated.

use std::{fmt::Debug, sync::Arc};

use futures::{Stream, StreamExt, channel::mpsc, future::ready, stream::BoxStream};
use kube::{
    Api, Resource, ResourceExt,
    core::{DeserializeGuard, NamespaceResourceScope},
    runtime::{
        WatchStreamExt,
        reflector::{self, ObjectRef, Store},
        watcher::{self, Event, watcher},
    },
};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{
    Operator,
    registry::{Policy, PolicyRef, policy_of},
};
use crate::{api::CleanupRun, apiserver::WatchBackoff};

/// Small pages keep the first list from being the process's peak of memory.
const PAGE: u32 = 100;

pub struct Caches {
    pub policies: Store<Policy>,
    /// Without the lists and messages of their status.
    pub runs: Store<CleanupRun>,
}

pub struct Watches {
    pub caches: Caches,
    pub policies: BoxStream<'static, Result<Policy, watcher::Error>>,
    /// The policies whose runs change.
    pub runs: BoxStream<'static, PolicyRef>,
    /// A cache has been replaced by a new list.
    pub relisted: mpsc::UnboundedReceiver<()>,
}

pub fn start(operator: &Arc<Operator>, namespace: Option<&str>) -> Watches {
    let ((policy_cache, policy_writer), (run_cache, run_writer)) =
        (reflector::store(), reflector::store());
    let (on_relist, relisted) = mpsc::unbounded();

    let policies = events::<Policy>(operator, namespace)
        .map(Ok)
        .reflect(policy_writer)
        .inspect({
            let (operator, cache, on_relist) =
                (operator.clone(), policy_cache.clone(), on_relist.clone());
            let scope = namespace.map(str::to_owned);
            move |event| match event {
                Ok(Event::Apply(policy) | Event::InitApply(policy)) => {
                    on_policy(&operator, &ObjectRef::from_obj(policy), Some(policy))
                }
                Ok(Event::Delete(policy)) => {
                    on_policy(&operator, &ObjectRef::from_obj(policy), None)
                }
                Ok(Event::InitDone) => {
                    let elsewhere =
                        |namespace: &str| scope.as_ref().is_some_and(|scope| scope != namespace);
                    operator.metrics.retain(|(namespace, name)| {
                        elsewhere(namespace)
                            || cache.get(&ObjectRef::new(name).within(namespace)).is_some()
                    });
                    let _ = on_relist.unbounded_send(());
                }
                _ => {}
            }
        });

    let runs = events(operator, namespace)
        .filter_map(|event| ready(decoded(event)))
        .map(Ok)
        .reflect(run_writer)
        .filter_map({
            let operator = operator.clone();
            move |event| {
                ready(match event {
                    Ok(Event::Apply(run) | Event::InitApply(run)) => {
                        Some(on_run(&operator, &run, true))
                    }
                    Ok(Event::Delete(run)) => Some(on_run(&operator, &run, false)),
                    Ok(Event::InitDone) => on_relist.unbounded_send(()).ok().and(None),
                    _ => None,
                })
            }
        });

    Watches {
        caches: Caches {
            policies: policy_cache,
            runs: run_cache,
        },
        policies: policies.applied_objects().boxed(),
        runs: runs.boxed(),
        relisted,
    }
}

fn on_policy(operator: &Operator, reference: &PolicyRef, policy: Option<&Policy>) {
    operator
        .registry
        .get(reference)
        .inspect(|execution| execution.check_policy(policy));
    let key = (
        reference.namespace.clone().unwrap_or_default(),
        reference.name.clone(),
    );
    match policy {
        Some(policy) => operator
            .metrics
            .observe(key, policy.meta(), policy.0.as_ref().ok()),
        None => operator.metrics.retain(|other| *other != key),
    }
}

fn on_run(operator: &Operator, run: &CleanupRun, exists: bool) -> PolicyRef {
    let policy = policy_of(run);
    if let Some(execution) = operator
        .registry
        .get(&policy)
        .filter(|execution| execution.run_uid == run.uid())
    {
        execution.check_run(exists.then_some(run));
    }
    policy
}

/// A watch that never ends, and that logs a fault once for as long as it lasts.
fn events<K>(operator: &Operator, namespace: Option<&str>) -> impl Stream<Item = Event<K>> + use<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + 'static,
{
    let client = operator.client.clone();
    let api = namespace.map_or_else(
        || Api::<K>::all(client.clone()),
        |namespace| Api::namespaced(client.clone(), namespace),
    );
    let mut failing = false;
    watcher(api, watcher::Config::default().page_size(PAGE))
        .backoff(WatchBackoff)
        .modify(|object| {
            (
                object.meta_mut().managed_fields,
                object.meta_mut().annotations,
                object.meta_mut().labels,
            ) = (None, None, None)
        })
        .filter_map(move |event| {
            match &event {
                Err(error) if !std::mem::replace(&mut failing, true) => warn!(
                    "the watch on {} broke, and is being retried: {}",
                    K::plural(&()),
                    explain(error)
                ),
                Ok(Event::Apply(_) | Event::InitDone) => failing = false,
                _ => {}
            }
            ready(event.ok())
        })
}

fn explain(error: &watcher::Error) -> String {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    })
    .last()
    .map(ToString::to_string)
    .unwrap_or_default()
}

/// Leaves out a run that cannot be decoded, and the bulk of one that can.
fn decoded(event: Event<DeserializeGuard<CleanupRun>>) -> Option<Event<CleanupRun>> {
    let slim = |run: DeserializeGuard<CleanupRun>| {
        let mut run = run
            .0
            .inspect_err(|invalid| {
                warn!(
                    namespace = invalid.metadata.namespace,
                    run = invalid.metadata.name,
                    "ignoring a run that cannot be read: {invalid}"
                )
            })
            .ok()?;
        if let Some(status) = &mut run.status {
            (
                status.brokers,
                status.largest_tables,
                status.conditions,
                status.notes,
                status.message,
                status.budget,
            ) = Default::default();
        }
        Some(run)
    };
    Some(match event {
        Event::Apply(run) => Event::Apply(slim(run)?),
        Event::Delete(run) => Event::Delete(slim(run)?),
        Event::InitApply(run) => Event::InitApply(slim(run)?),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    })
}
