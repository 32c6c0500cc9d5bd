//! Manifests as charts and people write them.

use serde_json::{Value, json};

use super::*;
use crate::setup::pod;

const SET: &str = include_str!("../plan/chart.yaml");
/// Nothing here would come out of a YAML library as it went in.
const OTHERS: &str = "---
# Source: empty.yaml
---   # a remark
kind:   Secret\r
stringData: {on: 'yes', n: \"010\", n: again}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: pinot-broker-config}
data:
  pinot-broker.conf: |
    ---
    a=b
...
";

fn try_render(text: &str, change: impl Fn(&mut Wishes)) -> anyhow::Result<Printout> {
    let mut wishes = Wishes {
        image: Some("sidecar:1".into()),
        ..Wishes::default()
    };
    change(&mut wishes);
    Manifests::parse(text)?.protect(None, &wishes)
}

fn render(text: &str) -> String {
    try_render(text, |_| {}).unwrap().yaml
}

fn object(text: &str, kind: &str) -> Value {
    let mut manifests = Manifests::parse(text).unwrap();
    let mut objects = Vec::from_iter(manifests.objects(kind, None));
    assert_eq!(objects.len(), 1, "{text}");
    objects[0].take()
}

fn chart() -> String {
    format!("{OTHERS}---\n{SET}")
}

#[test]
fn other_documents_pass_byte_for_byte_and_no_secret_is_added() {
    let printed = try_render(&format!("\u{feff}---\n{SET}{OTHERS}# The end"), |_| {}).unwrap();

    assert!(
        printed
            .yaml
            .starts_with("\u{feff}---\n# A StatefulSet of the shape")
    );
    assert!(
        printed
            .yaml
            .contains(&format!("\n{OTHERS}# The end\n---\n"))
    );
    assert_eq!(printed.yaml.matches("kind: Secret").count(), 0);
    assert!(
        printed
            .notes
            .concat()
            .contains("kubectl create secret generic response-store-sidecar -n pinot")
    );
    let policy = object(&printed.yaml, "ResponseStorePolicy");
    assert_eq!(
        policy["metadata"],
        json!({"name": "pinot", "namespace": "pinot"})
    );
}

#[test]
fn the_workload_only_gains_items_at_the_end_of_its_lists() {
    let mut set = object(&render(&chart()), "StatefulSet");

    let template = &mut set["spec"]["template"];
    template["metadata"]
        .as_object_mut()
        .unwrap()
        .remove("annotations")
        .unwrap();
    for (list, own) in [
        ("/initContainers", 1),
        ("/volumes", 2),
        ("/containers/0/volumeMounts", 2),
    ] {
        let items = template["spec"]
            .pointer_mut(list)
            .unwrap()
            .as_array_mut()
            .unwrap();
        let mut added = items.drain(own..).peekable();
        assert!(added.peek().is_some());
        assert!(added.all(|it| pod::is_addition_name(it["name"].as_str().unwrap())));
    }
    assert_eq!(set, yaml::read(SET).unwrap());
}

#[test]
fn its_own_output_changes_only_as_a_flag_asks() {
    let first = render(&chart());
    assert_eq!(
        try_render(&first, |it| it.image = None).unwrap().yaml,
        first
    );

    let changes: [fn(&mut Wishes); 4] = [
        |it| it.size = "20Gi".parse().ok(),
        |it| it.empty_dir = true,
        |it| it.data_dir = Some("/data".into()),
        |it| it.credentials_secret = "pinot-login".parse().ok(),
    ];
    for change in changes {
        let second = try_render(&first, change).unwrap().yaml;
        assert_ne!(second, first);
        assert_eq!(second, try_render(&chart(), change).unwrap().yaml);
        assert_eq!(render(&second), second);
    }
}

#[test]
fn null_lists_a_list_of_objects_and_no_namespace_are_taken() {
    let pod = json!({
        "initContainers": null,
        "containers": [{"name": "broker", "image": "pinot:1", "volumeMounts": null}],
    });
    let labels = json!({"component": "broker"});
    let template = json!({"metadata": {"labels": labels, "annotations": null}, "spec": pod});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    let set = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "b"}, "spec": spec});

    let printed = render(&json!({"kind": "List", "items": [set]}).to_string());

    let pod = &object(&printed, "Deployment")["spec"]["template"]["spec"];
    assert_eq!(pod["initContainers"][0]["name"], "response-store");
    assert_eq!(
        object(&printed, "ResponseStorePolicy")["metadata"],
        json!({"name": "b"})
    );
    assert!(!printed.contains("namespace"));
}

#[test]
fn a_policy_among_the_manifests_gets_the_sidecar_and_may_ask_for_https() {
    let brokers =
        json!({"pods": {"selector": {"matchLabels": {"app": "pinot"}}, "scheme": "https"}});
    let mut policy = json!({
        "apiVersion": "responsestore.dev/v1alpha1",
        "kind": "ResponseStorePolicy",
        "metadata": {"name": "mine"},
        "spec": {"brokers": brokers, "guard": {"highPercent": 70}},
    });

    let printed = try_render(&format!("{}---\n{policy}", chart()), |_| {}).unwrap();

    policy["spec"]["sidecar"] = json!({"scheme": "https", "tokenSecret": "response-store-sidecar"});
    assert_eq!(object(&printed.yaml, "ResponseStorePolicy"), policy);
    assert!(printed.notes.concat().contains("openssl req -x509"));
}

/// The chart, after a change to its StatefulSet.
fn chart_with(change: impl Fn(&mut Value)) -> String {
    let mut set = yaml::read(SET).unwrap();
    change(&mut set["spec"]);
    format!("{OTHERS}---\n{set}\n")
}

#[test]
fn a_volume_of_the_users_is_not_replaced_for_having_a_name_that_setup_uses() {
    for name in pod::VOLUMES {
        let text = chart_with(|spec| {
            spec["template"]["spec"]["volumes"][1] =
                json!({"name": name, "persistentVolumeClaim": {"claimName": "mine"}});
        });

        let error = try_render(&text, |_| {}).err().unwrap().to_string();

        assert!(
            error.contains(&format!("{name} that setup did not add")),
            "{error}"
        );
    }
}

#[test]
fn the_store_stays_on_a_volume_claim_template_that_has_a_name_that_setup_uses() {
    let mount = json!({"name": pod::DATA_VOLUME, "mountPath": "/tmp/broker/responseStore/data"});
    let first = render(&chart_with(|spec| {
        spec["volumeClaimTemplates"] = json!([{"metadata": {"name": pod::DATA_VOLUME}}]);
        spec["template"]["spec"]["containers"][0]["volumeMounts"][1] = mount.clone();
    }));

    let pod = &object(&first, "StatefulSet")["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["volumeMounts"][1], mount);
    assert_eq!(render(&first), first);
}

#[test]
fn javas_temporary_directory_is_found_in_a_config_map_and_never_guessed() {
    let data = json!({"OPTS": "-Djava.io.tmpdir=/a -Djava.io.tmpdir=/scratch"});
    let options = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "java"}, "data": data});
    let with = |broker: Value| {
        let chart = chart_with(|spec| {
            yaml::overlay(&mut spec["template"]["spec"]["containers"][0], &broker);
        });
        try_render(&format!("{chart}---\n{options}"), |_| {})
    };
    let whole = json!([{"prefix": "JAVA_", "configMapRef": {"name": "java"}}]);
    let key = json!({"configMapKeyRef": {"name": "java", "key": "OPTS"}});
    for (broker, tmpdir) in [
        (json!({"envFrom": whole, "env": []}), "/scratch"),
        (
            json!({"env": [{"name": "JAVA_OPTS", "valueFrom": key}]}),
            "/scratch",
        ),
        // The chart's own JAVA_OPTS hides that of the ConfigMap.
        (json!({"envFrom": whole}), "/tmp"),
    ] {
        let printed = with(broker).unwrap().yaml;
        assert!(
            printed.contains(&format!("--data-dir={tmpdir}/broker/")),
            "{printed}"
        );
    }

    let other = json!([{"name": "JAVA_TOOL_OPTIONS", "value": "-Djava.io.tmpdir=/b"}]);
    let error = with(json!({"envFrom": whole, "env": other})).err().unwrap();
    assert!(
        error
            .to_string()
            .contains("several values of java.io.tmpdir")
    );
}

#[test]
fn bad_input_is_named_and_never_quoted() {
    for (text, words) in [
        (String::new(), "it has no manifests"),
        ("Error: chart not found\n".into(), "has no `kind`"),
        (
            "kind: A\n---\nkind: Secret\ndata: {hunter2: [}".into(),
            "begins on line 2 is not YAML",
        ),
        (OTHERS.into(), "no workload in the manifests"),
        (SET.into(), "pinot-broker.conf, which is in no ConfigMap"),
        (
            chart().replace("replicas: 3", "replicas: many"),
            "spec.replicas",
        ),
    ] {
        let error = format!("{:#}", try_render(&text, |_| {}).err().unwrap());
        assert!(
            error.contains(words) && !error.contains("hunter2"),
            "{error}"
        );
    }
    let no_image = try_render(&chart(), |it| it.image = None).err().unwrap();
    assert!(no_image.to_string().contains("pass --image"));
}
