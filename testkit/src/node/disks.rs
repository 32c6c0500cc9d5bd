//! Small file systems that stand in for a cloud's disks.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::Site;
use super::programs::run;

impl Site {
    /// Makes a storage class that has the site's name, with so many empty volumes of so many MiB.
    /// As on a new disk, only root can write to one. Each serves one claim.
    pub async fn disks(&self, count: u32, mebibytes: u64) {
        let class = self.name();
        let storage_class = json!({
            "metadata": {"name": class},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        });
        let classes = "/apis/storage.k8s.io/v1/storageclasses";
        let created = self.api().post(classes, &storage_class).await;
        created.expect("a new storage class");

        let on_the_node = json!({"key": "kubernetes.io/hostname", "operator": "Exists"});
        for index in 0..count {
            let name = format!("{class}-{index}");
            let path = format!("/var/lib/disks/{name}");
            fs::create_dir_all(&path).expect("a writable folder");
            let mount = format!("mount -t tmpfs -o size={mebibytes}m,mode=755 disk {path}");
            run(&mount, Path::new("/")).await;
            let spec = json!({
                "storageClassName": class,
                "capacity": {"storage": format!("{mebibytes}Mi")},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": path},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_the_node]}]}},
            });
            let volume = json!({"metadata": {"name": name}, "spec": spec});
            let created = self.api().post("/api/v1/persistentvolumes", &volume).await;
            created.expect("a new volume");
        }
    }

    /// Makes the site's storage class the cluster's default.
    pub async fn use_disks_by_default(&self) {
        let class = format!("storageclass/{}", self.name());
        let is_default = "storageclass.kubernetes.io/is-default-class=true";
        self.kubectl(&["annotate", &class, is_default]).await;
    }
}
