//! `scripts/release`, with stand-ins for cargo, the image builders and `helm push`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use testkit::cluster::{Output, repository, scratch, tool};

const NAME: &str = env!("CARGO_PKG_NAME");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const REGISTRY: &str = "registry.invalid/team";

/// A copy of the checkout, on an x86-64 Linux machine unless `HOST` says otherwise.
struct Checkout {
    folder: PathBuf,
    calls: PathBuf,
}

impl Checkout {
    async fn new() -> Self {
        let folder = scratch();
        let mut copy = Command::new("cp");
        copy.args("-R scripts charts crds Cargo.toml Dockerfile LICENSE".split(' '));
        copy.arg(&folder).current_dir(repository());
        Output::of(copy).await.succeeded();
        fs::create_dir(folder.join("bin")).unwrap();
        for name in ["cargo", "rustc", "helm", "docker", "podman", "buildah"] {
            let stand_in = repository().join("testkit/release/stand-in");
            symlink(stand_in, folder.join("bin").join(name)).unwrap();
        }
        let calls = folder.join("calls");
        Self { folder, calls }
    }

    async fn release(&self, registry: &str, variables: &[(&str, &str)]) -> Output {
        fs::write(&self.calls, "").unwrap();
        let mut script = Command::new(self.folder.join("scripts/release"));
        script.arg(registry).env_clear().env("HOME", &self.folder);
        let path = format!("{}/bin:/usr/bin:/bin", self.folder.display());
        script.env("PATH", path).env("CALLS", &self.calls);
        script.env("KUBECONFIG", self.folder.join("no-cluster"));
        script.env("HELM", tool("helm"));
        script.envs(variables.iter().copied());
        Output::of(script).await
    }

    /// How many commands of the last release had all these words.
    fn ran(&self, words: &[&str]) -> usize {
        let calls = fs::read_to_string(&self.calls).unwrap();
        let has_all = |call: &&str| words.iter().all(|word| call.contains(word));
        calls.lines().filter(has_all).count()
    }

    async fn packaged_values(&self) -> String {
        let mut tar = Command::new("tar");
        tar.args(["-xzOf", &package(), &format!("{NAME}/values.yaml")]);
        tar.current_dir(&self.folder);
        Output::of(tar).await.succeeded()
    }
}

fn package() -> String {
    format!("dist/{NAME}-{VERSION}.tgz")
}

/// The name of a registry on loopback that answers plain HTTP with this status.
fn local_registry(status: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let registry = format!("{}/team", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let mut request = BufReader::new(&stream).lines().map(Result::unwrap);
            request.find(String::is_empty);
            let _ = write!(stream, "HTTP/1.0 {status} Status\r\n\r\n");
        }
    });
    registry
}

#[tokio::test]
async fn it_publishes_the_image_and_a_chart_that_uses_it_and_says_for_which_nodes() {
    let checkout = Checkout::new().await;

    let said = checkout.release(REGISTRY, &[]).await.succeeded();

    assert!(said.contains("built for linux/amd64 nodes"), "{said}");
    let image = format!("{REGISTRY}/{NAME}");
    let push = format!("docker push {image}:{VERSION}");
    assert_eq!(checkout.ran(&[&push]), 1);
    let push = format!("helm push {} oci://{REGISTRY}/charts", package());
    assert_eq!(checkout.ran(&[&push]), 1);
    assert!(checkout.packaged_values().await.contains(&image));
    let sums = fs::read_to_string(checkout.folder.join("dist/SHA256SUMS")).unwrap();
    assert!(sums.contains("linux-amd64.tar.gz") && sums.contains(".tgz"));
}

#[tokio::test]
async fn where_a_registry_has_no_place_for_the_chart_it_is_installed_from_dist() {
    for (registry, charts) in [("docker.io/team", ""), (REGISTRY, "none")] {
        let checkout = Checkout::new().await;
        let variables = [("CHART_REGISTRY", charts)];

        let said = checkout.release(registry, &variables).await.succeeded();

        assert!(said.contains(&format!("from {}", package())), "{said}");
        assert!(checkout.packaged_values().await.contains(registry));
        assert_eq!(checkout.ran(&["helm push"]), 0);
    }
}

#[tokio::test]
async fn plain_http_is_detected_on_this_machine_and_must_be_asked_for_elsewhere() {
    let checkout = Checkout::new().await;
    for (registry, asked, is_plain) in [
        (local_registry(200), "", true),
        (local_registry(401), "", true),
        (local_registry(400), "", false),
        (REGISTRY.into(), "", false),
        (REGISTRY.into(), "yes", true),
    ] {
        let variables = [("BUILDER", "podman"), ("PLAIN_HTTP", asked)];

        checkout.release(&registry, &variables).await.succeeded();

        let pushes = ["--plain-http", "--tls-verify=false"].map(|flag| checkout.ran(&[flag]));
        assert_eq!(pushes, [if is_plain { 2 } else { 0 }; 2], "{registry}");
    }
}

#[tokio::test]
async fn a_machine_that_cannot_do_the_dockerfiles_first_stage_leaves_it_to_the_builder() {
    let checkout = Checkout::new().await;
    for machine in [
        ("FAILS", "crt-static"),
        ("FAILS", "--build-context"),
        ("HOST", "aarch64-apple-darwin"),
    ] {
        checkout.release(REGISTRY, &[machine]).await.succeeded();

        assert_eq!(checkout.ran(&["--release", "crt-static"]), 0, "{machine:?}");
        assert_eq!(checkout.ran(&["--label"]), 1);
        assert_eq!(checkout.ran(&["--label", "--build-context"]), 0);
    }
}

#[tokio::test]
async fn images_for_several_platforms_are_joined_under_one_tag() {
    let checkout = Checkout::new().await;
    let tag = format!("{REGISTRY}/{NAME}:{VERSION}");
    for (builder, adding, joining) in [
        ("docker", "imagetools create", "imagetools create"),
        ("buildah", "manifest add", "manifest push"),
    ] {
        let platforms = ("PLATFORM", "linux/arm64,linux/amd64");
        let variables = [("BUILDER", builder), platforms];

        let said = checkout.release(REGISTRY, &variables).await.succeeded();

        for processor in ["amd64", "arm64"] {
            let (platform, part) = (format!("linux/{processor}"), format!("{tag}-{processor}"));
            assert!(said.contains(&format!("built for {platform} nodes")));
            assert_eq!(checkout.ran(&["--platform", &platform, &part]), 1);
            assert_eq!(checkout.ran(&[adding, &part]), 1);
        }
        assert_eq!(checkout.ran(&["linux/arm64", "--build-context"]), 0);
        assert_eq!(checkout.ran(&[joining, &format!("{tag} ")]), 1);
    }
}

#[tokio::test]
async fn a_builder_that_does_not_work_gives_way_to_one_that_does() {
    let checkout = Checkout::new().await;

    let no_buildx = [("FAILS", "buildx")];
    checkout.release(REGISTRY, &no_buildx).await.succeeded();

    assert_eq!(checkout.ran(&["podman push", VERSION]), 1);
}

#[tokio::test]
async fn what_would_fail_is_refused_with_its_remedy_before_the_long_build() {
    let checkout = Checkout::new().await;
    for (registry, fails, platform, remedy) in [
        (REGISTRY, "buildx", "", "buildx plugin"),
        (REGISTRY, "docker info", "", "start it"),
        (REGISTRY, "docker push", "", "docker login registry.invalid"),
        (REGISTRY, "helm push", "", "helm registry login"),
        (REGISTRY, "cargo rustc", "", "a C compiler"),
        (REGISTRY, "linux/arm64", "linux/amd64,linux/arm64", "QEMU"),
        (REGISTRY, "", "amd64", "write linux/amd64"),
        ("team", "", "", "write docker.io/team"),
        ("docker.io/team/tools", "", "", "only OWNER/NAME"),
        ("https://registry.invalid", "", "", "no scheme"),
    ] {
        let variables = [
            ("BUILDER", "docker"),
            ("FAILS", fails),
            ("PLATFORM", platform),
        ];

        let error = checkout.release(registry, &variables).await.failed();

        assert!(error.contains(remedy), "{remedy}: {error}");
        assert_eq!(checkout.ran(&["--release"]) + checkout.ran(&["--label"]), 0);
    }
}
