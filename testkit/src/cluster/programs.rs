//! Where the tools, the chart and the operator are.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let testkit = Path::new(env!("CARGO_MANIFEST_DIR"));
    testkit.parent().expect("the testkit is in the workspace")
}

/// The chart's folder.
pub fn chart() -> String {
    format!("{}/charts/response-store-operator", repository().display())
}

/// One of the programs of `scripts/install-tools`, which runs on first use.
pub fn tool(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| install_tools(&[]));
    FOLDER.join(name)
}

/// Runs `scripts/install-tools`, and returns the folder that it prints.
pub(crate) fn install_tools(args: &[&str]) -> PathBuf {
    let mut install = Command::new(repository().join("scripts/install-tools"));
    let output = install.args(args).stderr(Stdio::inherit()).output();
    let output = output.expect("scripts/install-tools starts");
    assert!(output.status.success(), "scripts/install-tools failed");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// `OPERATOR_BINARY`, or else the operator that cargo built along with this program.
pub fn operator_binary() -> PathBuf {
    if let Some(path) = std::env::var_os("OPERATOR_BINARY") {
        return path.into();
    }
    let this = std::env::current_exe().expect("the path of this program");
    let folders = this.ancestors().skip(1).take(2);
    folders
        .map(|folder| folder.join("response-store-operator"))
        .find(|path| path.is_file())
        .expect("no operator beside this program: run `cargo build --workspace`")
}

/// A folder for `PATH`, in which kubectl finds the operator as its plugin `response-store`.
pub fn plugin_folder() -> PathBuf {
    let folder = super::scratch();
    let plugin = folder.join("kubectl-response_store");
    std::os::unix::fs::symlink(operator_binary(), plugin).expect("a writable folder");
    folder
}
