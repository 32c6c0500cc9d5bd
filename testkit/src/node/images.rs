//! The node's two images. There is no registry, so they go to containerd as archives.

use std::fs;
use std::path::Path;

use super::{packages, run, settings};
use crate::cluster::{operator_binary, repository, scratch};

/// The tag of both.
pub(super) const TAG: &str = "local";

pub(super) async fn import() {
    let folder = scratch();
    let busybox = ["bin/busybox", "usr/bin/busybox"].map(|path| packages().join(path));
    let busybox = busybox.iter().find(|path| path.exists());
    let policy = r#"{"default": [{"type": "insecureAcceptAnything"}]}"#;
    fs::write(folder.join("policy.json"), policy).expect("a writable folder");
    let roots = "etc/ssl/certs/ca-certificates.crt";
    for (from, to) in [
        (busybox.expect("a busybox").clone(), "busybox/busybox"),
        (settings("Dockerfile"), "busybox/Dockerfile"),
        (
            repository().join("Dockerfile"),
            "response-store-operator/Dockerfile",
        ),
        // What the Dockerfile's first stage leaves. That stage needs a registry.
        (operator_binary(), "stage/response-store-operator"),
        (repository().join("LICENSE"), "stage/source/LICENSE"),
        (Path::new("/").join(roots), &format!("stage/{roots}")),
    ] {
        let to = folder.join(to);
        fs::create_dir_all(to.parent().expect("a folder")).expect("a writable folder");
        fs::copy(&from, to).unwrap_or_else(|error| panic!("{}: {error}", from.display()));
    }
    for image in ["busybox", "response-store-operator"] {
        let build = format!(
            "buildah --root=/tmp/buildah --runroot=/run/buildah --storage-driver=vfs build
             --signature-policy=policy.json --pull-never --isolation=chroot
             --build-context=build=stage
             --tag=docker-archive:{image}.tar:docker.io/library/{image}:{TAG} {image}"
        );
        run(&build, &folder).await;
        run(
            &format!("ctr --namespace=k8s.io images import {image}.tar"),
            &folder,
        )
        .await;
    }
}
