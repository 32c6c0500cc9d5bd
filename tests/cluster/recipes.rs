//! The manual's commands and the examples, taken from their pages and run as they stand.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use testkit::cluster::{
    ControlPlane, Kind, Namespace, Output, RELEASE, chart, eventually, operator_binary, repository,
    scratch, tool,
};
use testkit::pinot::Response;
use testkit::sweep::Sweep;

/// The manual's one block of shell commands that has these words.
fn recipe(words: &str) -> String {
    let pages = fs::read_dir(repository().join("docs")).unwrap();
    let pages = pages.map(|entry| entry.unwrap().path());
    let manual = String::from_iter(pages.filter_map(|page| fs::read_to_string(page).ok()));
    let blocks = manual.split("```sh\n").skip(1);
    let blocks = blocks.filter_map(|rest| rest.split("```").next());
    match Vec::from_iter(blocks.filter(|block| block.contains(words)))[..] {
        [block] => block.into(),
        ref blocks => panic!("{} blocks of the manual have {words:?}", blocks.len()),
    }
}

fn example(name: &str) -> String {
    format!("--filename={}/examples/{name}.yaml", repository().display())
}

/// Runs the recipe for leftover files so that it deletes, from `folder`, with the store at `store`.
async fn remove_leftovers(folder: &Path, store: &Path) -> Output {
    let recipe = recipe("-mmin +10");
    let (_, in_the_pod) = recipe.split_once(" -- ").unwrap();
    let commands = in_the_pod
        .replace("/tmp/broker/responseStore", store.to_str().unwrap())
        .replace("-print", "-exec rm -r {} +");
    let mut shell = Command::new("sh");
    shell.args(["-c", &commands]).current_dir(folder);
    Output::of(shell).await
}

/// Writes a file, and dates it and its directory so many minutes back.
fn write_aged(path: &Path, content: &str, minutes: u64) {
    let folder = path.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    fs::write(path, content).unwrap();
    let then = SystemTime::now() - Duration::from_secs(60 * minutes);
    for path in [path, folder] {
        File::open(path).unwrap().set_modified(then).unwrap();
    }
}

#[tokio::test]
async fn the_recipe_for_leftover_files_spares_responses_with_any_extension() {
    let store = scratch();
    let files = [
        ("data/1/response.json", "{}", 60, true),
        ("data/2/response.bin", "{}", 60, true),
        ("data/3/resultTable.json", "being written", 1, true),
        ("data/4/resultTable.json", "with no metadata", 60, false),
        ("data/5/response.json", "", 60, false),
        ("data/lost+found/file", "not Pinot's", 60, true),
        ("temp/resultTable_6_1", "being written", 1, true),
        ("temp/resultTable_7_1", "left", 60, false),
        ("temp/response_7_1", "left", 60, false),
    ];
    for (path, content, minutes, _) in files {
        write_aged(&store.join(path), content, minutes);
    }

    remove_leftovers(&scratch(), &store).await.succeeded();

    for (path, _, _, stays) in files {
        assert_eq!(store.join(path).exists(), stays, "{path}");
    }
}

#[tokio::test]
async fn the_recipe_for_leftover_files_stops_if_the_store_is_elsewhere() {
    let folder = scratch();
    let bystander = folder.join("data/2026/segment");
    write_aged(&bystander, "rows", 60);

    let ended = remove_leftovers(&folder, &folder.join("absent")).await;

    assert!(!ended.success && bystander.exists(), "{ended:?}");
}

#[tokio::test]
async fn each_example_of_a_run_can_be_created_twice() {
    let ns = Namespace::new().await;

    for name in ["emergency-run", "run-now"].repeat(2) {
        ns.kubectl(&["create", &example(name)]).await;
    }

    assert_eq!(ns.list(Kind::RUN).await.len(), 4);
}

/// Port-forwards need a kubelet, so `tests/node` tries that right.
#[tokio::test]
async fn the_on_call_role_can_run_inspect_and_why() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let ids = broker.add(1, Response::live().bytes(2 << 20));
    ns.operator(&[]);
    ns.sidecar_token().await;
    let sidecar = json!({"tokenSecret": "response-store-sidecar"});
    let spec = json!({"suspend": true, "sidecar": sidecar, "guard": {"capacity": "1Gi"}});
    ns.policy("pinot", spec).await;
    ns.kubectl(&["apply", &example("free-role")]).await;
    ns.bind_role("response-store-free", "on-call").await;
    let on_call = |command| {
        Sweep::command(operator_binary(), command)
            .env("KUBECONFIG", ns.kubeconfig().to_str().unwrap())
            .args(["pinot", "--as=on-call", "--direct"])
    };

    let inspected = on_call("inspect").run().await;
    let stored = on_call("why").args([&ids[0]]).run().await;
    let free = json!({"policy": "pinot", "freeTo": "1Mi"});
    ns.run("emergency", free).await;
    let deleted = on_call("why").args([&ids[0]]).run().await;

    inspected.exited(0).says("of 1.0Gi");
    stored.exited(0).says("pinot-broker-0");
    deleted.exited(0).says("emergency");
    for said in [inspected, stored, deleted].map(|it| it.to_string().to_lowercase()) {
        assert!(!said.contains("forbidden"), "{said}");
    }
}

#[tokio::test]
async fn the_steps_for_removal_leave_nothing_even_after_helm_test() {
    let ns = Namespace::on(&ControlPlane::start().await, "response-store").await;
    let chart = chart();
    let install = ["install", RELEASE, &chart, "--wait", "--timeout=2m"];
    ns.tool("helm", &install).await.succeeded();
    ns.release(RELEASE).leader().await;
    // No kubelet runs the test's pod.
    ns.tool("helm", &["test", RELEASE, "--timeout=5s"]).await;
    ns.get(Kind::POD, &format!("{RELEASE}-test")).await;

    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", &recipe("--replicas 0")]).env_clear();
    shell.env("PATH", tool("kubectl").parent().unwrap());
    shell.env("KUBECONFIG", ns.kubeconfig());
    shell.env("HOME", scratch()).current_dir(repository());
    Output::of(shell).await.succeeded();

    let kinds = "all,crd,lease,pdb,serviceaccount,role,rolebinding,clusterrole,clusterrolebinding";
    eventually("all to be removed", || async {
        let names = ns.kubectl(&["get", kinds, "--output=name"]).await;
        let left = Vec::from_iter(names.lines().filter(|name| name.contains("response")));
        left.is_empty().then_some(()).ok_or(left.join(", "))
    })
    .await;
}

#[test]
fn the_charts_readme_gives_the_defaults_of_its_values() {
    let read = |name: &str| fs::read_to_string(format!("{}/{name}", chart())).unwrap();
    let values: Value = serde_yaml::from_str(&read("values.yaml")).unwrap();
    let readme = read("README.md");
    let rows = Vec::from_iter(readme.lines().filter(|line| line.starts_with("| `")));

    assert!(!rows.is_empty());
    for row in rows {
        let cells = Vec::from_iter(row.split('`'));
        let default: Value = serde_yaml::from_str(cells[3]).unwrap();
        let pointer = format!("/{}", cells[1].replace('.', "/"));
        assert_eq!(values.pointer(&pointer), Some(&default), "{row}");
    }
}
