//! The files that `scripts/generate` writes.

use std::fs;
use std::process::Command;

use testkit::cluster::{Output, operator_binary, repository};

#[tokio::test]
async fn the_committed_crds_are_those_of_the_binary() {
    for (kind, file) in [
        ("policy", "responsestorepolicies.yaml"),
        ("run", "cleanupruns.yaml"),
    ] {
        let mut command = Command::new(operator_binary());
        command.args(["crds", "--kind", kind]);
        let printed = Output::of(command).await.succeeded();

        for folder in ["crds", "charts/response-store-operator/files/crds"] {
            let committed = fs::read_to_string(repository().join(folder).join(file)).expect(file);
            assert!(
                committed.trim_end() == printed.trim_end(),
                "{folder}/{file} is out of date: run scripts/generate"
            );
        }
    }
}
