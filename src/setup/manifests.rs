//! `setup -f`: manifests in, the same manifests out, with the addition and a policy.

use anyhow::{Context, anyhow, ensure};
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    live::{Live, Route},
    patch::Printout,
    plan::{Addition, plan},
    wishes::Wishes,
    workload::{self, Workload},
    yaml,
};
use crate::api::ResponseStorePolicy;

pub struct Manifests<'a> {
    byte_order_mark: &'a str,
    documents: Vec<Document<'a>>,
}

struct Document<'a> {
    text: &'a str,
    /// As `text` has it.
    read: Value,
    value: Value,
}

impl<'a> Manifests<'a> {
    pub fn parse(whole: &'a str) -> anyhow::Result<Self> {
        let body = whole.trim_start_matches('\u{feff}');
        let (mut documents, mut line) = (Vec::new(), 1);
        for text in yaml::documents(body) {
            let place = || format!("the document that begins on line {line}");
            let value = yaml::read(text).with_context(|| format!("{} is not YAML", place()))?;
            ensure!(
                value.is_null() || value["kind"].is_string(),
                "{} has no `kind`, so it is no Kubernetes object",
                place()
            );
            documents.push(Document {
                text,
                read: value.clone(),
                value,
            });
            line += text.lines().count();
        }
        ensure!(
            documents.iter().any(|it| !it.value.is_null()),
            "it has no manifests: check the command that renders them"
        );
        let byte_order_mark = &whole[..whole.len() - body.len()];
        Ok(Self {
            byte_order_mark,
            documents,
        })
    }

    /// Only the documents that it changes are written anew. With a `namespace`, it passes over the
    /// objects that name another.
    pub fn protect(mut self, namespace: Option<&str>, wishes: &Wishes) -> anyhow::Result<Printout> {
        let live = self.survey(namespace, wishes)?;
        let plan = plan(&live, wishes)?;
        let (target, namespace) = (&live.workload.target, live.namespace().or(namespace));
        if let Some(addition) = plan.addition.as_ref().filter(|it| !it.is_in(&live)) {
            let workload = self.find(&target.kind.resource().kind, &target.name, namespace);
            add(
                addition,
                &live,
                &mut workload.expect("it was read from there")["spec"]["template"],
            );
        }
        let mut new_policy = None;
        if let Some(fields) = &plan.policy {
            match self.find(
                &ResponseStorePolicy::kind(&()),
                &plan.policy_name,
                namespace,
            ) {
                Some(policy) => yaml::overlay(&mut policy["spec"], &fields["spec"]),
                None => new_policy = Some(yaml::write(fields)?),
            }
        }

        let mut text = self.byte_order_mark.to_owned();
        for document in &self.documents {
            text += &match document.value == document.read {
                true => document.text.to_owned(),
                false => yaml::heading(document.text) + &yaml::write(&document.value)?,
            };
        }
        if let Some(policy) = new_policy {
            let line_end = if text.ends_with('\n') { "" } else { "\n" };
            text += &format!("{line_end}---\n{policy}");
        }
        Ok(Printout::new(text, plan, &live))
    }

    fn survey(&mut self, namespace: Option<&str>, wishes: &Wishes) -> anyhow::Result<Live> {
        let mut neighbours = Vec::new();
        neighbours.extend(
            self.all(namespace)?
                .into_iter()
                .map(Workload::of_stateful_set),
        );
        neighbours.extend(
            self.all(namespace)?
                .into_iter()
                .map(Workload::of_deployment),
        );
        let workload = workload::take(&mut neighbours, wishes.workload.as_ref(), "the manifests")?;
        let namespace = workload.metadata.namespace.as_deref().or(namespace);
        Ok(Live {
            route: Route::Manifests,
            pods: Vec::new(),
            config_maps: self.all(namespace)?,
            services: self.all(namespace)?,
            autoscalers: self.all(namespace)?,
            policies: self.all(namespace)?,
            written_policies: (self.objects(&ResponseStorePolicy::kind(&()), namespace))
                .map(|it| it.clone())
                .collect(),
            operators: Vec::new(),
            neighbours,
            workload,
        })
    }

    /// Those of one kind, also inside a `List`.
    fn objects(&mut self, kind: &str, namespace: Option<&str>) -> impl Iterator<Item = &mut Value> {
        let objects = self
            .documents
            .iter_mut()
            .flat_map(|Document { value, .. }| {
                match value["kind"] == "List" && value["items"].is_array() {
                    true => value["items"].as_array_mut().expect("it is a list"),
                    false => std::slice::from_mut(value),
                }
            });
        objects.filter(move |object| {
            let its = object["metadata"]["namespace"].as_str();
            object["kind"] == kind && its.zip(namespace).is_none_or(|(its, ours)| its == ours)
        })
    }

    fn find(&mut self, kind: &str, name: &str, namespace: Option<&str>) -> Option<&mut Value> {
        (self.objects(kind, namespace)).find(|object| object["metadata"]["name"] == name)
    }

    fn all<K>(&mut self, namespace: Option<&str>) -> anyhow::Result<Vec<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let kind = K::kind(&());
        let parse = |object: &mut Value| {
            serde_path_to_error::deserialize(yaml::without_nulls(object)).map_err(|error| {
                anyhow!(
                    "{kind} {} is not valid: {error}",
                    object["metadata"]["name"]
                )
            })
        };
        let objects = self.objects(&kind, namespace);
        (objects
            .filter(|object| object["apiVersion"] == *K::api_version(&()))
            .map(parse))
        .collect()
    }
}

/// Puts the addition in a pod's template, in the place of any earlier one.
fn add(addition: &Addition, live: &Live, template: &mut Value) {
    let fields = addition.template();
    if let Some(metadata) = fields.get("metadata") {
        yaml::overlay(&mut template["metadata"], metadata);
    }
    let (pod, added) = (&mut template["spec"], &fields["spec"]);
    for list in ["initContainers", "volumes"] {
        replace_own(&mut pod[list], &added[list], |name| live.owns(list, name));
    }
    let containers = pod["containers"].as_array_mut().into_iter().flatten();
    for broker in containers.filter(|it| it["name"] == addition.broker) {
        replace_own(
            &mut broker["volumeMounts"],
            &added["containers"][0]["volumeMounts"],
            |name| live.owns("volumes", name),
        );
    }
}

/// Either list may be null.
fn replace_own(list: &mut Value, own: &Value, owns: impl Fn(&str) -> bool) {
    let is_own = |item: &Value| item["name"].as_str().is_some_and(&owns);
    let mut items = list.as_array().cloned().unwrap_or_default();
    let place = items.iter().position(is_own).unwrap_or(items.len());
    items.retain(|item| !is_own(item));
    items.splice(place..place, own.as_array().cloned().unwrap_or_default());
    *list = items.into();
}

#[cfg(test)]
mod tests;
