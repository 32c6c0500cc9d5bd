//! The README's commands, taken from the page itself, with nothing but a release's artifacts.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use testkit::cluster::{Kind, Output, Process, condition, repository, scratch, tool};
use testkit::node::{Burst, KIB, MIB, Site};
use tokio::time::timeout;

use crate::report::Report;

const STORE_MIB: u64 = 10 * 1024;

/// `published` is the folder in which `scripts/try-release` keeps the registry.
pub async fn follow(report: &mut Report, published: &Path, registry: &str) {
    let _registry = serve(published, registry).await;
    let site = Site::bare("pinot").await;
    // The trial pod takes one disk, and the broker another.
    tokio::join!(site.real_brokers(1), site.disks(2, STORE_MIB));
    site.use_disks_by_default().await;

    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let blocks = readme.split("```sh\n").skip(1);
    let blocks = Vec::from_iter(blocks.map(|rest| rest.split("```").next().unwrap()));
    let [_demo, _inspect, publish, install, protect, ..] = blocks[..] else {
        panic!("the README no longer begins with five blocks of commands");
    };
    assert!(publish.contains(r#"scripts/release "$registry""#));
    let (home, started) = (scratch(), Instant::now());
    type_in(&site, &home, registry, install).await;
    report.note("installing", started.elapsed().as_secs_f64(), "s");
    type_in(&site, &home, registry, protect).await;
    report.note("until Guarded", started.elapsed().as_secs_f64(), "s");

    play_a_burst(report, &site).await;
    type_in(
        &site,
        &home,
        registry,
        "kubectl response-store inspect -n pinot pinot",
    )
    .await;
}

/// Serves the registry, and has every program of the node trust its certificate.
async fn serve(published: &Path, registry: &str) -> Process {
    assert!(
        std::env::var_os("CONTAINED").is_some(),
        "use scripts/try-release"
    );
    // To a loopback address, containerd would speak plain HTTP. Its settings name this folder.
    let host = registry.split('/').next().unwrap();
    let settings = Path::new("/run/registries").join(host);
    fs::create_dir_all(&settings).unwrap();
    let server = format!("server = \"https://{host}\"\n[host.\"https://{host}\"]\n");
    fs::write(settings.join("hosts.toml"), server).unwrap();
    let mut trust = Command::new("mount");
    trust.arg("--bind").arg(published.join("roots.pem"));
    trust.arg("/etc/ssl/certs/ca-certificates.crt");
    Output::of(trust).await.succeeded();
    let mut registry = Command::new(repository().join(".tools/registry/usr/bin/docker-registry"));
    registry.arg("serve").arg(published.join("registry.yaml"));
    Process::start(&mut registry, &scratch().join("log"))
}

/// Runs commands on a terminal, where a question is answered with yes.
async fn type_in(site: &Site, home: &Path, registry: &str, commands: &str) {
    let (typed, kubectl) = (home.join("typed"), tool("kubectl"));
    fs::write(&typed, commands).unwrap();
    let (tools, typed) = (kubectl.parent().unwrap().display(), typed.display());
    let mut terminal = Command::new("sh");
    terminal.arg("-c").arg(format!(
        "echo y | script -qec 'bash -eux {typed}' /dev/null"
    ));
    terminal.current_dir(repository()).env_clear();
    terminal.env(
        "PATH",
        format!("{tools}:{}/.local/bin:/usr/bin:/bin", home.display()),
    );
    terminal.env("KUBECONFIG", site.kubeconfig());
    terminal.env("HOME", home).env("registry", registry);
    let Ok(output) = timeout(Duration::from_secs(120), Output::of(terminal)).await else {
        let events = site.kubectl(&["get", "events", "--all-namespaces"]).await;
        panic!("these commands hang:\n{commands}\n{events}");
    };
    print!("{}", output.succeeded());
}

async fn play_a_burst(report: &mut Report, site: &Site) {
    let broker = site.running_broker("pinot-broker-0").await;
    let lives = site.broker_lives().await;
    let dashboard = broker.cursor("clicks", KIB).await.unwrap();
    let policies = site.journal(Kind::POLICY).await;

    let (written, samples) = broker
        .sampling(broker.withstand(Burst::large(100, 123)))
        .await;

    let written = written.expect("a burst in which no query failed");
    report.note("the rate of the burst", written.rate, "MiB/s");
    let peak = samples.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0);
    report.at_most("most on disk", (peak / MIB) as f64, "MiB", STORE_MIB as f64);
    let changes = policies.changes().into_iter();
    let lapses = changes.filter(|it| condition(&it.object, "Guarded")["status"] != "True");
    report.at_most(
        "status writes with Guarded not True",
        lapses.count() as f64,
        "",
        0.0,
    );
    broker
        .page(&dashboard)
        .await
        .expect("the other table's cursor");
    assert_eq!(site.broker_lives().await, lives, "the broker restarted");
}
