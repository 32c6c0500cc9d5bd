//! The node's two images. There is no registry, so they go to containerd as archives.

use std::fs;
use std::path::{Path, PathBuf};

use super::programs::{packages, run, settings};
use crate::cluster::{operator_binary, repository, scratch};

/// The tag of both.
pub(super) const TAG: &str = "local";

/// Busybox too, under a name by which `setup` knows a broker.
pub(super) const BROKER: &str = "pinot:local";

pub(super) async fn import_busybox() {
    let busybox = ["bin/busybox", "usr/bin/busybox"].map(|path| packages().join(path));
    let busybox = busybox.into_iter().find(|path| path.exists());
    let files = [
        (busybox.expect("a busybox"), "context/busybox"),
        (settings("Dockerfile"), "context/Dockerfile"),
    ];
    import("busybox", &files).await;
    let tag = format!("docker.io/library/busybox:{TAG} docker.io/library/{BROKER}");
    run(
        &format!("ctr --namespace=k8s.io images tag {tag}"),
        Path::new("/"),
    )
    .await;
}

pub(super) async fn import_operator() {
    let roots = "etc/ssl/certs/ca-certificates.crt";
    let files = [
        (repository().join("Dockerfile"), "context/Dockerfile"),
        // What the Dockerfile's first stage leaves. That stage needs a registry.
        (operator_binary(), "stage/response-store-operator"),
        (repository().join("LICENSE"), "stage/source/LICENSE"),
        (Path::new("/").join(roots), &format!("stage/{roots}")),
    ];
    import("response-store-operator", &files).await;
}

async fn import(image: &str, files: &[(PathBuf, &str)]) {
    let folder = scratch();
    let policy = r#"{"default": [{"type": "insecureAcceptAnything"}]}"#;
    fs::write(folder.join("policy.json"), policy).expect("a writable folder");
    fs::create_dir(folder.join("stage")).expect("a writable folder");
    for (from, to) in files {
        let to = folder.join(to);
        fs::create_dir_all(to.parent().expect("a folder")).expect("a writable folder");
        fs::copy(from, to).unwrap_or_else(|error| panic!("{}: {error}", from.display()));
    }
    let build = format!(
        "buildah --root=/tmp/buildah --runroot=/run/buildah --storage-driver=vfs build
         --signature-policy=policy.json --pull-never --isolation=chroot
         --cni-config-dir=/tmp/buildah-networks
         --build-context=build=stage
         --tag=docker-archive:image.tar:docker.io/library/{image}:{TAG} context"
    );
    run(&build, &folder).await;
    run("ctr --namespace=k8s.io images import image.tar", &folder).await;
}
