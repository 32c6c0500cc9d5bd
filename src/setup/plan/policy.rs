//! Finds the policy that has a workload's brokers, and says what `setup` writes to it.

use std::{collections::BTreeMap, path::Path};

use anyhow::{bail, ensure};
use k8s_openapi::{
    api::core::v1::{Container, Service},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    Resource, ResourceExt,
    core::{Selector, SelectorExt},
};
use serde_json::{Value, from_value, json};

use super::{addition::quantity, config::Config};
use crate::{
    api::{Capacity, Name, ResponseStorePolicy, Scheme},
    kubeconfig::some_of,
    setup::{
        live::{Live, Route},
        owner::Owned,
        wishes::{Wishes, directory},
        workload::Workload,
        yaml::without_nulls,
    },
};

/// The default of `guard.path`.
const DEFAULT_PATH: &str = "/tmp/broker/responseStore/data";

/// The policy that is to guard the brokers.
pub struct Chosen<'a> {
    pub name: String,
    /// `None` if `setup` is to make it.
    pub existing: Option<&'a ResponseStorePolicy>,
    /// Whether `setup` decides more of it than the sidecar.
    pub is_own: bool,
}

/// Where the store is going to be.
pub struct Place<'a> {
    pub data_dir: &'a Path,
    /// The size of the volume that `setup` adds there, if it adds one.
    pub new_size: Option<u64>,
    /// Whether the broker mounts a claim elsewhere, which the guard could take for the store's.
    pub has_other_claim: bool,
    /// Whether several brokers have this one directory.
    pub is_shared: bool,
}

impl Place<'_> {
    /// Whether a guard with this `path` finds the store's volume.
    fn is_found_by(&self, path: Option<&str>) -> bool {
        match path {
            None => self.data_dir == Path::new(DEFAULT_PATH) && !self.has_other_claim,
            Some(_) if self.new_size.is_none() => true,
            Some(path) => directory(path).is_ok_and(|path| path == self.data_dir),
        }
    }
}

/// Whether a policy has a workload's brokers. `None` if it finds its brokers by their addresses.
pub fn has_brokers(
    policy: &ResponseStorePolicy,
    workload: &Workload,
    services: &[Service],
) -> Option<bool> {
    let brokers = &policy.spec.brokers;
    let labels = workload.pod_labels();
    if let Some(source) = &brokers.service {
        let mut named = (services.iter()).filter(|it| it.name_any() == source.name.as_str());
        return Some(named.any(|service| selects(service, &labels)));
    }
    let selector: LabelSelector = from_value(json!(brokers.pods.as_ref()?.selector)).ok()?;
    Some(Selector::try_from(selector).ok()?.matches(&labels))
}

fn selects(service: &Service, labels: &BTreeMap<String, String>) -> bool {
    let selector = service.spec.as_ref().and_then(|it| it.selector.as_ref());
    let is_met = |(key, value)| labels.get(key) == Some(value);
    selector.is_some_and(|selector| !selector.is_empty() && selector.iter().all(is_met))
}

/// Whether `setup` made the whole policy, and did not only add the sidecar to it.
pub fn is_own(policy: &ResponseStorePolicy) -> bool {
    let owned = Owned::of(&policy.metadata);
    owned.has_in_spec("brokers") || owned.has_in_spec("guard")
}

/// A second policy would delete whatever a dry one says, so none is made while another may have the brokers.
pub fn choose<'a>(live: &'a Live, wishes: &Wishes) -> anyhow::Result<Chosen<'a>> {
    let target = &live.workload.target;
    let verdict = |policy| has_brokers(policy, &live.workload, &live.services);
    let names_where = |wanted| {
        let matching = live.policies.iter().filter(|it| verdict(it) == wanted);
        Vec::from_iter(matching.map(ResourceExt::name_any))
    };
    let (certain, possible) = (names_where(Some(true)), names_where(None));
    let name = match (&wishes.policy, &certain[..]) {
        (Some(name), _) => name.to_string(),
        (None, [only]) => only.clone(),
        (None, []) if possible.is_empty() => {
            let stem = target.name.strip_suffix("-broker");
            stem.unwrap_or(&target.name).to_owned()
        }
        (None, []) => bail!(
            "cannot tell whether a policy has these brokers already, because {} finds its brokers by their addresses: pass --policy with that name, or with the name of a policy to make",
            some_of(&possible)
        ),
        (None, _) => bail!(
            "several policies have these brokers: pass --policy with one of {}",
            some_of(&certain)
        ),
    };
    let existing = live.policy(&name);
    match existing {
        Some(policy) => ensure!(
            verdict(policy) != Some(false),
            "policy {name} does not have the brokers of {target}: correct its spec.brokers, or pass --policy with another name"
        ),
        None => ensure!(
            certain.is_empty(),
            "policy {} has these brokers already: leave out --policy",
            some_of(&certain)
        ),
    }
    let is_own = existing.is_none_or(|policy| match live.route {
        Route::Apply => is_own(policy),
        // Others apply what `setup` prints, so it knows its policy only by the shape.
        Route::Patch | Route::Manifests => {
            let spec = &policy.spec;
            verdict(policy).is_some() && spec.guard.is_some() && spec.sidecar.is_some()
        }
    });
    Ok(Chosen {
        name,
        existing,
        is_own,
    })
}

impl Chosen<'_> {
    /// Whether the policy speaks HTTPS to the brokers, or to their sidecars.
    pub fn has_tls(&self) -> bool {
        let Some(spec) = self.existing.map(|policy| &policy.spec) else {
            return false;
        };
        let brokers = &spec.brokers;
        let schemes = [
            brokers.service.as_ref().and_then(|it| it.scheme),
            brokers.pods.as_ref().and_then(|it| it.scheme),
            brokers.controllers.as_ref().and_then(|it| it.broker_scheme),
            spec.sidecar.as_ref().and_then(|it| it.scheme),
        ];
        let mut urls = brokers.urls.iter().flatten();
        schemes.contains(&Some(Scheme::Https))
            || urls.any(|url| url.to_string().to_lowercase().starts_with("https:"))
    }

    /// Refuses a policy that would not become `Guarded`, so that no broker restarts in vain.
    pub fn ensure_it_would_guard(&self, live: &Live, place: &Place) -> anyhow::Result<()> {
        let Some(policy) = self.existing else {
            return Ok(());
        };
        let (name, spec) = (&self.name, &policy.spec);
        let fix = |spec: Value| {
            let patch = json!({"spec": spec});
            match live.route {
                Route::Manifests => format!("set {patch} in its manifest"),
                _ => format!(
                    "kubectl patch rsp {name}{} --type merge -p '{patch}'",
                    live.namespace_flag()
                ),
            }
        };
        ensure!(
            !spec.is_suspended(),
            "policy {name} has these brokers, and is suspended. Resume it first: {}",
            fix(json!({"suspend": false}))
        );
        let Some(guard) = &spec.guard else {
            ensure!(
                spec.is_dry(),
                "policy {name} has these brokers but no guard, and setup adds only the sidecar to it. Add a guard first: {}",
                fix(json!({"guard": {}}))
            );
            return Ok(());
        };
        let reads_pods = spec.brokers.service.is_some() || spec.brokers.pods.is_some();
        ensure!(
            self.is_own || !reads_pods || place.is_found_by(guard.path.as_deref()),
            "the guard.path of policy {name} must say that the store is at {}. Pass --data-dir if it is not there, or else correct the policy: {}",
            place.data_dir.display(),
            fix(json!({"guard": {"path": place.data_dir}}))
        );
        ensure!(
            self.is_own || !place.is_shared || spec.shares_store(),
            "the brokers keep their store on one PVC, and policy {name} must say so: {}",
            fix(json!({"sharedStore": true}))
        );
        let Some(size) = place.new_size else {
            return Ok(());
        };
        ensure!(
            !spec.shares_store(),
            "policy {name} has sharedStore, but setup would give each broker a volume of its own: put the shared store on a PVC, or remove sharedStore"
        );
        if let Some(Capacity::Fixed(capacity)) = guard.capacity {
            ensure!(
                capacity.0 <= size,
                "policy {name} has a guard.capacity of {}, which a volume of {} cannot hold. Pass a larger --size, or let the volume decide: {}",
                quantity(capacity.0),
                quantity(size),
                fix(json!({"guard": {"capacity": "auto"}}))
            );
        }
        Ok(())
    }

    /// Pinot's credentials, for a policy that is `setup`'s own.
    pub fn credentials<'a>(&'a self, wishes: &'a Wishes) -> Option<&'a Name> {
        let connection = self.existing.and_then(|it| it.spec.connection.as_ref());
        let earlier = connection.and_then(|it| it.credentials_secret.as_ref());
        let secret = wishes.credentials_secret.as_ref().or(earlier);
        secret.filter(|_| self.is_own)
    }

    /// Refuses to make a policy that Pinot would turn away.
    pub fn ensure_it_could_connect(&self, config: &Config, wishes: &Wishes) -> anyhow::Result<()> {
        if self.existing.is_some() {
            return Ok(());
        }
        ensure!(
            !config.speaks_only_tls(),
            "the brokers speak only TLS: first write a policy that has a guard and says how to trust them, as examples/tls-and-login.yaml does, and setup will add the sidecar to it"
        );
        ensure!(
            !config.asks_for_credentials() || wishes.credentials_secret.is_some(),
            "the brokers ask for credentials: put them in a Secret such as pinot-login, with the keys username and password or the key token, and pass --credentials-secret"
        );
        Ok(())
    }

    /// The spec of a policy that is `setup`'s own, but for its sidecar.
    pub fn own_spec(
        &self,
        live: &Live,
        broker: &Container,
        place: &Place,
        wishes: &Wishes,
    ) -> Value {
        let brokers = match self.existing {
            Some(_) => live.written_spec(&self.name)["brokers"].clone(),
            None => source(live, broker),
        };
        let mut spec = json!({"brokers": brokers, "guard": {}});
        let earlier = self.existing.map(|policy| &policy.spec);
        let earlier_path = earlier.and_then(|it| it.guard.as_ref()?.path.as_deref());
        if !place.is_found_by(None) || !place.is_found_by(earlier_path) {
            spec["guard"]["path"] = json!(place.data_dir);
        }
        // A store stays shared when its brokers are scaled down to one.
        if place.is_shared || earlier.is_some_and(|it| it.shares_store()) {
            spec["sharedStore"] = true.into();
        }
        if let Some(secret) = self.credentials(wishes) {
            spec["connection"] = json!({"credentialsSecret": secret});
        }
        spec
    }
}

/// The Service of the workload's own name, if it selects just these brokers, or else the pods.
fn source(live: &Live, broker: &Container) -> Value {
    let workload = &live.workload;
    let is_theirs = |service: &Service| {
        let ports = service.spec.iter().flat_map(|spec| &spec.ports).flatten();
        let ports: Vec<_> = ports.map(|port| port.name.as_deref()).collect();
        service.name_any() == workload.target.name
            && (ports.len() == 1 || ports.contains(&Some("broker")))
            && selects(service, &workload.pod_labels())
            && !(live.neighbours.iter()).any(|other| selects(service, &other.pod_labels()))
    };
    if live.services.iter().any(is_theirs) {
        return json!({"service": {"name": workload.target.name}});
    }
    let ports = broker.ports.as_deref().unwrap_or_default();
    let named = ports.iter().find(|it| it.name.as_deref() == Some("broker"));
    let mut pods = json!({"selector": workload.selector});
    if let Some(port) = named.or(ports.first().filter(|_| ports.len() == 1)) {
        pods["port"] = port.container_port.into();
    }
    json!({"pods": pods})
}

/// The object with no fields. Applying it removes all that was applied before.
pub fn bare(live: &Live, name: &str) -> Value {
    without_nulls(&json!({
        "apiVersion": ResponseStorePolicy::api_version(&()),
        "kind": ResponseStorePolicy::kind(&()),
        "metadata": {"name": name, "namespace": live.namespace()},
    }))
}
