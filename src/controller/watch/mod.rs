//! Watches policies and runs: fills the caches, wakes reconciles, and stops runs that are outdated.

pub mod cache;

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::{
    Stream, StreamExt,
    channel::mpsc,
    future::ready,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource, ResourceExt,
    core::{DeserializeGuard, NamespaceResourceScope},
    runtime::{
        WatchStreamExt, reflector,
        watcher::{self, Event, watcher},
    },
};
use serde::de::DeserializeOwned;
use tracing::{info, warn};

use super::{operator::Operator, scope::Scope};
use crate::{
    api::CleanupRun,
    apiserver::{WatchBackoff, watch_config},
    leader::Term,
};
use cache::{Policy, PolicyRef, policy_of};

/// Small pages keep the first list from being the process's peak of memory. A run with a full
/// record of deletions takes about 140 KiB.
const PAGE: u32 = 10;
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(2);

pub struct Watches {
    pub scope: Arc<Scope>,
    pub policies: BoxStream<'static, Result<Policy, watcher::Error>>,
    /// The policies whose runs change, or whose guards have news.
    pub woken: BoxStream<'static, PolicyRef>,
    /// A cache has been replaced by a new list.
    pub relisted: mpsc::UnboundedReceiver<()>,
}

pub fn start(operator: &Arc<Operator>, namespace: Option<&str>, term: Term) -> Watches {
    let (cache, writer) = reflector::store();
    let (wake, guards) = mpsc::unbounded();
    let scope = Scope::new(operator.clone(), term, cache, wake);
    let (on_relist, relisted) = mpsc::unbounded();

    let policies = events::<Policy>(operator, namespace)
        .map(Ok)
        .modify(|policy| {
            let metadata = policy.meta_mut();
            (
                metadata.managed_fields,
                metadata.annotations,
                metadata.labels,
            ) = (None, None, None);
        })
        .reflect(writer)
        .inspect({
            let (scope, on_relist) = (scope.clone(), on_relist.clone());
            let namespace = namespace.map(str::to_owned);
            move |event| match event {
                Ok(Event::Apply(policy) | Event::InitApply(policy)) => on_policy(&scope, policy),
                Ok(Event::Delete(policy)) => on_deleted_policy(&scope, policy),
                Ok(Event::InitDone) => {
                    on_policies_listed(&scope, namespace.as_deref());
                    let _ = on_relist.unbounded_send(());
                }
                _ => {}
            }
        });

    let runs = events(operator, namespace).filter_map({
        let scope = scope.clone();
        move |event: Event<DeserializeGuard<CleanupRun>>| {
            let policy = match &event {
                Event::Apply(run) | Event::InitApply(run) => on_run(&scope, run, true),
                Event::Delete(run) => on_run(&scope, run, false),
                Event::InitDone => on_relist.unbounded_send(()).ok().and(None),
                Event::Init => None,
            };
            scope.runs.apply(event);
            ready(policy)
        }
    });

    Watches {
        scope,
        policies: policies.applied_objects().boxed(),
        woken: stream::select(runs, guards).boxed(),
        relisted,
    }
}

fn on_policy(scope: &Scope, policy: &Policy) {
    let operator = &scope.operator;
    for execution in operator.active_runs.of(&PolicyRef::from_obj(policy)) {
        execution.check_policy(Some(policy));
    }
    let state = scope.observe(policy);
    let key = (policy.namespace().unwrap_or_default(), policy.name_any());
    (operator.metrics).observe(key, policy.meta(), policy.0.as_ref().ok(), &state.fleet);
}

fn on_deleted_policy(scope: &Scope, policy: &Policy) {
    let (operator, reference) = (&scope.operator, PolicyRef::from_obj(policy));
    for execution in operator.active_runs.of(&reference) {
        execution.check_policy(None);
    }
    scope.forget(&reference);
    let key = (policy.namespace().unwrap_or_default(), policy.name_any());
    operator.metrics.retain(|other| *other != key);
}

fn on_policies_listed(scope: &Scope, watched: Option<&str>) {
    scope.forget_unlisted();
    scope.operator.metrics.retain(|(namespace, name)| {
        let policy = PolicyRef::new(name).within(namespace);
        watched.is_some_and(|watched| watched != namespace) || scope.policies.get(&policy).is_some()
    });
}

fn on_run(scope: &Scope, run: &DeserializeGuard<CleanupRun>, exists: bool) -> Option<PolicyRef> {
    let run = run.0.as_ref().ok()?;
    let policy = policy_of(run);
    for execution in scope.operator.active_runs.of(&policy) {
        if execution.run_uid == run.metadata.uid {
            execution.check_run(exists.then_some(run));
        }
    }
    Some(policy)
}

/// A watch that never ends, and that logs a fault once for as long as it lasts.
fn events<K>(
    operator: &Arc<Operator>,
    namespace: Option<&str>,
) -> impl Stream<Item = Event<K>> + use<K>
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
    let watch = move || {
        watcher(api.clone(), watch_config().page_size(PAGE))
            .backoff(WatchBackoff)
            .boxed()
    };
    // A watch that resumes says nothing. After a refusal it starts over, so its return is seen.
    let events = stream::unfold(watch(), move |mut events| {
        let watch = watch.clone();
        async move {
            let event = events.next().await?;
            if event.as_ref().is_err_and(is_forbidden) {
                tokio::time::sleep(FORBIDDEN_PAUSE).await;
                events = watch();
            }
            Some((event, events))
        }
    });

    let (operator, namespace) = (operator.clone(), namespace.map(str::to_owned));
    let (kind, mut failing, mut lost) = (K::plural(&()), false, false);
    events.filter_map(move |event| {
        match (&event, &namespace) {
            (Err(error), Some(namespace)) if is_forbidden(error) => {
                operator.metrics.observe_namespace(namespace, &kind, false);
                if !std::mem::replace(&mut lost, true) {
                    warn!("namespace {namespace} is not served, since RBAC does not let the operator watch its {kind}: if it was deleted, create it and upgrade the release, or take it out of watchNamespaces");
                }
            }
            (Err(error), _) if !std::mem::replace(&mut failing, true) => warn!(
                "the watch on {kind} broke, and is being retried: {}",
                explain(error)
            ),
            (Ok(Event::InitDone), Some(namespace)) => {
                operator.metrics.observe_namespace(namespace, &kind, true);
                failing = false;
                if std::mem::take(&mut lost) {
                    info!("the {kind} of namespace {namespace} are watched again");
                }
            }
            (Ok(Event::Apply(_) | Event::InitDone), _) => failing = false,
            _ => {}
        }
        ready(event.ok())
    })
}

fn is_forbidden(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => status.code == 403,
        _ => false,
    }
}

fn explain(error: &watcher::Error) -> String {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    })
    .last()
    .map(ToString::to_string)
    .unwrap_or_default()
}
