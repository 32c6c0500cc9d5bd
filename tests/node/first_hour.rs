//! The commands of `docs/first-hour.md`, taken from the page itself.

use std::fs;
use std::process::Command;

use testkit::cluster::{Kind, Output, operator_binary, repository, scratch, text, tool};
use testkit::node::{Burst, Site};

/// Stands in for what needs a registry, a network or a terminal. The node has the image and the CRDs
/// already, and it runs other tests' policies too.
const PRELUDE: &str = r#"
docker() { :; }
cargo() { mkdir -p ~/.cargo/bin && ln -s "$BINARY" ~/.cargo/bin/response-store-operator; }
helm() {
  command helm "$@" --set 'crds.enabled=false,watchNamespaces={pinot}' \
    --set image.repository=response-store-operator,image.tag=local,image.pullPolicy=Never
}
kubectl() {
  if [[ $2 == setup ]]; then set -- "$@" --yes --size=100Mi; fi
  command kubectl "$@"
}
"#;

#[tokio::test]
async fn the_first_hour_works_as_it_is_written() {
    let site = Site::new("pinot").await;
    tokio::join!(site.real_brokers(1), site.disks(2, 100));
    let is_default = "storageclass.kubernetes.io/is-default-class=true";
    site.kubectl(&["annotate", "storageclass/pinot", is_default])
        .await;
    let broker = site.running_broker("pinot-broker-0").await;
    broker.cursor("clicks", 1000).await.unwrap();
    let page = fs::read_to_string(repository().join("docs/first-hour.md")).unwrap();
    let blocks = page
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let [install, plugin, see, plan, protect, watch] = Vec::from_iter(blocks)[..] else {
        panic!("the page no longer has six blocks of commands");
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
    assert!(run(plan).await.contains("The only broker will restart"));
    assert!(run(protect).await.contains("100.0Mi"));
    let broker = site.running_broker("pinot-broker-0").await;
    broker.write(Burst::large(10, 12)).await.unwrap();
    let is_evicting =
        |policy: &serde_json::Value| text(&policy["status"]["message"]).contains("evicting");
    site.until_it(Kind::POLICY, "pinot", "the burst", is_evicting)
        .await;
    let watched = run(watch).await;
    println!("{watched}");
    assert!(watched.contains("most from table exports"));
    run("command helm uninstall -n response-store response-store-operator").await;
}
