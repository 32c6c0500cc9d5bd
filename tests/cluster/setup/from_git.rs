//! What `setup` prints, in the hands of kubectl, Kustomize and Helm.

use std::process::Command;
use std::{env, fs, os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, Output, operator_binary, repository, scratch, tool};
use testkit::node::{STATEFUL_SET, brokers_chart};

use super::{brokers, on_https};

fn names(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item["name"].as_str().unwrap()).collect()
}

/// Runs a script in `folder`, with kubectl, the plugin, and one version of Helm as `helm`.
async fn shell(ns: &Namespace, folder: &Path, helm: &str, script: &str) -> String {
    let programs = scratch();
    for (name, program) in [
        ("helm", tool(helm)),
        ("kubectl", tool("kubectl")),
        ("kubectl-response_store", operator_binary()),
    ] {
        symlink(program, programs.join(name)).unwrap();
    }
    let mut shell = Command::new("sh");
    shell
        .env_clear()
        .env("KUBECONFIG", ns.kubeconfig())
        .env("HOME", folder);
    shell.env(
        "PATH",
        format!("{}:{}", programs.display(), env::var("PATH").unwrap()),
    );
    shell.current_dir(folder).args(["-ec", script]);
    Output::of(shell).await.succeeded()
}

/// The block of the manual that has these words, for the test's chart and namespace.
fn recipe(ns: &Namespace, words: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/protect.md")).unwrap();
    let mut blocks = page.split("```").skip(1).step_by(2);
    let (_, block) = blocks
        .find(|it| it.contains(words))
        .unwrap()
        .split_once('\n')
        .unwrap();
    let block = block.replace("pinot/pinot ", &format!("{} ", brokers_chart()));
    block
        .replace("-n pinot", &format!("-n {}", ns.name()))
        .replace("IMAGE", "sidecar:1")
}

#[tokio::test]
async fn the_manuals_post_renderer_works_in_both_helms_and_an_upgrade_restarts_nothing() {
    for helm in ["helm3", "helm"] {
        let (ns, folder) = (Namespace::new().await, scratch());
        fs::write(folder.join("values.yaml"), "{}").unwrap();
        if helm == "helm" {
            shell(&ns, &folder, helm, &recipe(&ns, "postrenderer/v1")).await;
        }

        for _ in 0..2 {
            shell(&ns, &folder, helm, &recipe(&ns, "--post-renderer-args")).await;
        }

        let pod = ns.broker_template().await;
        assert_eq!(
            names(&pod["initContainers"]),
            ["make-keystore", "response-store"]
        );
        assert_eq!(
            ns.get(STATEFUL_SET, "pinot-broker").await["metadata"]["generation"],
            1
        );
        assert!(ns.get(Kind::POLICY, "pinot").await["spec"]["guard"].is_object());
    }
}

#[tokio::test]
async fn the_manuals_kustomization_has_the_protected_brokers() {
    let (ns, folder) = (Namespace::new().await, scratch());
    fs::write(folder.join("values.yaml"), "{}").unwrap();

    shell(&ns, &folder, "helm", &recipe(&ns, "kustomization.yaml")).await;
    shell(&ns, &folder, "helm", "kubectl apply --kustomize pinot").await;

    assert_eq!(
        ns.broker_template().await["initContainers"][1]["image"],
        "sidecar:1"
    );
    ns.get(Kind::POLICY, "pinot").await;
}

#[tokio::test]
async fn the_patch_keeps_the_order_of_containers_and_is_printed_again_once_git_has_applied_it() {
    let (ns, folder) = (Namespace::new().await, scratch());
    let proxy = "      containers:\n        - {name: proxy, image: proxy}\n";
    let manifests = ns
        .rendered_brokers(json!({}))
        .await
        .replace("      containers:\n", proxy);
    ns.kubectl_apply(&manifests).await.succeeded();
    let kustomization = json!({
        "resources": ["pinot.yaml", "policy.yaml"],
        "patches": [{"path": "patch.yaml", "target": {"kind": "StatefulSet", "name": "pinot-broker"}}],
    });
    fs::write(folder.join("pinot.yaml"), manifests).unwrap();
    fs::write(folder.join("kustomization.yaml"), kustomization.to_string()).unwrap();
    let commit = async |flags: &str| {
        let printed = ns.setup(&format!("-o yaml {flags}")).await.succeeded();
        let ["", patch, policy] = Vec::from_iter(printed.split("---\n"))[..] else {
            panic!("{printed}");
        };
        fs::write(folder.join("patch.yaml"), patch).unwrap();
        fs::write(folder.join("policy.yaml"), policy).unwrap();
        ns.kubectl(&["apply", "--kustomize", folder.to_str().unwrap()])
            .await;
        printed
    };

    let first = commit("--image=sidecar:1").await;

    let pod = ns.broker_template().await;
    assert_eq!(names(&pod["containers"]), ["proxy", "broker"]);
    assert_eq!(
        names(&pod["initContainers"]),
        ["make-keystore", "response-store"]
    );
    assert_eq!(commit("").await, first);
    assert_eq!(commit("--size=20Gi").await, first.replace("10Gi", "20Gi"));
}

#[tokio::test]
async fn kubernetes_reads_the_rewritten_workload_as_it_read_the_original() {
    let ns = Namespace::new().await;
    let texts = [
        "yes",
        "On",
        "n",
        "010",
        "0o7",
        "0x1F",
        "1_000",
        "1e3",
        ".5",
        "12:30",
        "~",
        "null",
        "",
        " a",
        "a: b",
        "a #b",
        "2026-01-01",
        "=",
        "<<",
        "a\n  b\n\n",
        "\ttab",
        "é\u{a0}\u{85}\u{2028}",
        "*a",
        "- a",
    ];
    let long = "a  long line ".repeat(20);
    let env = texts.iter().copied().chain([&*long]).enumerate();
    let env = Vec::from_iter(
        env.map(|(index, text)| json!({"name": format!("V{index}"), "value": text})),
    );
    let broker = json!({"name": "broker", "image": "pinot"});
    let manifests = ns.rendered_brokers(json!({"broker": broker})).await;
    let env = json!(env)
        .to_string()
        .replace('\u{85}', "\\u0085")
        .replace('\u{2028}', "\\u2028");
    let manifests = manifests
        .replace(
            "name: broker\n",
            &format!("name: broker\n          env: {env}\n          tty: yes\n"),
        )
        .replace(
            "{name: pinot-broker-config}}",
            "{name: pinot-broker-config, defaultMode: 0440}}",
        );
    ns.kubectl_apply(&manifests).await.succeeded();
    let original = ns.broker_template().await;
    assert_eq!(original["volumes"][0]["configMap"]["defaultMode"], 0o440);

    let flags = format!("-f {} --image=sidecar:1", Namespace::file(&manifests));
    ns.kubectl_apply(&ns.setup(&flags).await.succeeded())
        .await
        .succeeded();

    let rewritten = ns.broker_template().await;
    assert_eq!(rewritten["containers"][0]["env"][0]["value"], "yes");
    for field in ["/containers/0/env", "/containers/0/tty", "/volumes/0"] {
        assert_eq!(
            rewritten.pointer(field).unwrap(),
            original.pointer(field).unwrap()
        );
    }
}

#[tokio::test]
async fn the_printed_commands_make_a_secret_that_setup_would_leave_as_it_is() {
    let ns = brokers(json!({})).await;
    let mut spec = on_https();
    spec["guard"] = json!({});
    ns.policy("pinot", spec).await;
    let flags = "--image=sidecar:1 --empty-dir";
    let said = ns.setup(&format!("-o yaml {flags}")).await.stderr;
    let commands = Vec::from_iter(said.lines().filter(|line| line.starts_with("  ")));

    shell(&ns, &scratch(), "helm", &commands.join("\n")).await;

    let plan = ns.setup(&format!("--dry-run {flags}")).await.succeeded();
    assert!(
        plan.contains("on HTTPS") && !plan.contains("Secret"),
        "{plan}"
    );
}
