//! The commands of `docs/first-hour.md`, taken from the page itself.

use std::fs;
use std::process::Command;

use serde_json::json;
use testkit::cluster::{Kind, Output, operator_binary, repository, scratch, text, tool};
use testkit::node::{Burst, Site};

/// Stands in for what needs a registry or a network. The node has the image, the CRDs and a broker
/// in the shape of the example already, and it runs other tests' policies too.
const PRELUDE: &str = r#"
capacity=100Mi
docker() { :; }
cargo() { mkdir -p ~/.cargo/bin && ln -s "$BINARY" ~/.cargo/bin/response-store-operator; }
helm() {
  [[ $2 == pinot ]] || command helm "$@" --set 'crds.enabled=false,watchNamespaces={pinot}' \
    --set image.repository=response-store-operator,image.tag=local,image.pullPolicy=Never
}
"#;

#[tokio::test]
async fn the_first_hour_works_as_it_is_written() {
    let site = Site::new("pinot").await;
    let broker = site
        .real_broker_beside_sidecar("pinot-broker-0", json!({"sizeLimit": "300Mi"}))
        .await;
    broker.cursor("clicks", 1000).await.unwrap();
    let page = fs::read_to_string(repository().join("docs/first-hour.md")).unwrap();
    let blocks = page
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let [install, plugin, see, dry, turn_on, watch, sidecar] = Vec::from_iter(blocks)[..] else {
        panic!("the page no longer has seven steps");
    };
    let (home, kubectl) = (scratch(), tool("kubectl"));
    let tools = kubectl.parent().unwrap().display();
    let run = async |block: &str| {
        let mut bash = Command::new("bash");
        bash.args(["-euc", &format!("{PRELUDE}{block}")])
            .current_dir(repository());
        bash.env_clear()
            .env("HOME", &home)
            .env("KUBECONFIG", site.kubeconfig());
        bash.env(
            "PATH",
            format!("{tools}:{}/.cargo/bin:/usr/bin:/bin", home.display()),
        );
        bash.env("BINARY", operator_binary());
        Output::of(bash).await.succeeded()
    };

    run(install).await;
    run(plugin).await;
    assert!(run(see).await.contains("clicks"));
    assert!(run(dry).await.contains("of 100.0Mi"));
    run(turn_on).await;
    broker.write(Burst::large(10, 12)).await.unwrap();
    let is_evicting =
        |policy: &serde_json::Value| text(&policy["status"]["message"]).contains("evicting");
    site.until_it(Kind::POLICY, "pinot", "the burst", is_evicting)
        .await;
    let watched = run(watch).await;
    println!("{watched}");
    assert!(watched.contains("most from table exports"));
    run(sidecar).await;

    site.until_status("pinot", json!({"fullest": {"limit": "300.0Mi"}}))
        .await;
    run("command helm uninstall -n response-store response-store-operator").await;
}
