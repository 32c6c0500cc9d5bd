//! The live objects of the tests: Pinot's chart and a running operator, with verbs to vary them.

use serde_json::{Value, from_value, json};

use super::protect::{Plan, plan};
use crate::setup::{
    live::{Live, Route},
    wishes::Wishes,
    workload::{Kind, Workload},
};

pub const DATA: &str = "/tmp/broker/responseStore/data";
pub const DATA_DIR: &str = "pinot.broker.cursor.response.store.file.data.dir";
pub const TEMP: &str = "/tmp/broker/responseStore/temp";

pub struct Cluster {
    pub route: Route,
    pub set: Value,
    pub config: String,
    pub pods: Vec<Value>,
    pub neighbours: Vec<Value>,
    pub services: Vec<Value>,
    pub autoscalers: Vec<Value>,
    pub policies: Vec<Value>,
    pub operator: Value,
}

/// Those that these flags stand for.
pub fn wishes(flags: &str) -> Wishes {
    let value = |flag| flags.split(' ').skip_while(|word| *word != flag).nth(1);
    let name = |flag| value(flag).map(|name| name.parse().unwrap());
    Wishes {
        workload: flags.split(' ').next().and_then(|it| it.parse().ok()),
        size: value("--size").map(|size| size.parse().unwrap()),
        storage_class: name("--storage-class"),
        empty_dir: flags.contains("--empty-dir"),
        image: value("--image").map(Into::into),
        data_dir: value("--data-dir").map(Into::into),
        temp_dir: value("--temp-dir").map(Into::into),
        credentials_secret: name("--credentials-secret"),
        policy: name("--policy"),
    }
}

/// Appends to a list, or starts one.
pub fn push(list: &mut Value, item: Value) {
    let mut items = list.as_array().cloned().unwrap_or_default();
    items.push(item);
    *list = items.into();
}

fn managed(fields: Value) -> Value {
    json!([{"manager": "response-store", "operation": "Apply", "fieldsV1": {"f:spec": fields}}])
}

impl Cluster {
    pub fn new() -> Self {
        let args = ["run", "--lease-name=operator"];
        let pod =
            json!({"containers": [{"name": "operator", "image": "operator:1", "args": args}]});
        let service = json!({"selector": {"component": "broker"}, "ports": [{"port": 8099}]});
        Self {
            route: Route::Apply,
            set: serde_saphyr::from_str(include_str!("chart.yaml")).unwrap(),
            config: "pinot.broker.client.queryPort=8099\n".into(),
            pods: Vec::new(),
            neighbours: Vec::new(),
            services: vec![json!({"metadata": {"name": "pinot-broker"}, "spec": service})],
            autoscalers: Vec::new(),
            policies: Vec::new(),
            operator: json!({
                "spec": {"selector": {}, "template": {"spec": pod}},
                "status": {"readyReplicas": 1},
            }),
        }
    }

    pub fn pod(&mut self) -> &mut Value {
        &mut self.set["spec"]["template"]["spec"]
    }

    pub fn broker(&mut self) -> &mut Value {
        &mut self.pod()["containers"][0]
    }

    /// Mounts a volume named `own` in the broker.
    pub fn mounting(mut self, path: &str, mut volume: Value) -> Self {
        volume["name"] = "own".into();
        push(&mut self.pod()["volumes"], volume);
        let mount = json!({"name": "own", "mountPath": path});
        push(&mut self.broker()["volumeMounts"], mount);
        self
    }

    pub fn configured(mut self, line: &str) -> Self {
        self.config += &format!("{line}\n");
        self
    }

    /// Unless `spec` names others, its brokers are those behind `pinot-broker`.
    pub fn with_policy(mut self, name: &str, mut spec: Value) -> Self {
        if spec["brokers"].is_null() {
            spec["brokers"] = json!({"service": {"name": "pinot-broker"}});
        }
        let metadata = json!({"name": name, "namespace": "pinot"});
        self.policies
            .push(json!({"metadata": metadata, "spec": spec}));
        self
    }

    /// Carries out a first plan, and records its fields' owner as the API server would.
    pub fn set_up(mut self, flags: &str) -> Self {
        let plan = self.plan(flags);
        let template = plan.addition.unwrap().template();
        self.set["spec"]["template"]["metadata"]["annotations"] =
            template["metadata"]["annotations"].clone();
        let added = &template["spec"];
        let mut owned = json!({});
        for list in ["volumes", "initContainers"] {
            for item in added[list].as_array().unwrap() {
                push(&mut self.pod()[list], item.clone());
                let key = format!("k:{}", json!({"name": item["name"]}));
                owned[format!("f:{list}")][key] = json!({});
            }
        }
        for mount in added["containers"][0]["volumeMounts"].as_array().unwrap() {
            push(&mut self.broker()["volumeMounts"], mount.clone());
        }
        self.set["metadata"]["managedFields"] = managed(json!({"f:template": {"f:spec": owned}}));

        let mut policy = plan.policy.unwrap();
        let mut owned = json!({"f:sidecar": {}, "f:brokers": {}});
        if let Some(mut existing) = self.policies.pop() {
            existing["spec"]["sidecar"] = policy["spec"]["sidecar"].take();
            (policy, owned) = (existing, json!({"f:sidecar": {}}));
        }
        policy["metadata"]["managedFields"] = managed(owned);
        self.policies.push(policy);
        self
    }

    pub fn live(&self) -> Live {
        let set =
            |set: &Value| Workload::parse(Kind::StatefulSet, from_value(set.clone()).unwrap());
        let files =
            json!({"pinot-broker.conf": self.config, "more.conf": format!("{DATA_DIR}=/more")});
        let config_map = json!({"metadata": {"name": "pinot-broker-config"}, "data": files});
        Live {
            route: self.route,
            autoscalers: from_value(json!(self.autoscalers)).unwrap(),
            workload: set(&self.set).unwrap(),
            pods: from_value(json!(self.pods)).unwrap(),
            config_maps: vec![from_value(config_map).unwrap()],
            neighbours: self.neighbours.iter().map(|it| set(it).unwrap()).collect(),
            services: from_value(json!(self.services)).unwrap(),
            policies: from_value(json!(self.policies)).unwrap(),
            written_policies: self.policies.clone(),
            operators: vec![Workload::of_deployment(
                from_value(self.operator.clone()).unwrap(),
            )],
        }
    }

    fn try_plan(&self, flags: &str) -> anyhow::Result<Plan> {
        plan(&self.live(), &wishes(flags))
    }

    #[track_caller]
    pub fn plan(&self, flags: &str) -> Plan {
        self.try_plan(flags).unwrap()
    }

    /// The fields that the plan applies to the pod.
    #[track_caller]
    pub fn added(&self, flags: &str) -> Value {
        self.plan(flags).addition.unwrap().template()["spec"].take()
    }

    /// All that the plan says besides its changes.
    #[track_caller]
    pub fn notes(&self, flags: &str) -> String {
        let plan = self.plan(flags);
        [plan.notes, plan.effects].concat().join("\n")
    }

    /// Those that it applies to the policy.
    #[track_caller]
    pub fn policy_spec(&self, flags: &str) -> Value {
        self.plan(flags).policy.unwrap()["spec"].take()
    }

    #[track_caller]
    pub fn assert_refused(&self, flags: &str, words: &str) {
        let refusal = format!("{:#}", self.try_plan(flags).unwrap_err());
        assert!(refusal.contains(words), "{refusal}");
    }
}
