//! Tells the sidecar from a pod's other containers.

use k8s_openapi::api::core::v1::Container;

/// The name of the sidecar's container, and of its port.
pub const SIDECAR: &str = "response-store";

pub fn is_sidecar(container: &Container) -> bool {
    let has_our_image = container.image.iter().any(|it| it.contains(SIDECAR));
    container.name == SIDECAR || has_our_image && words(container).any(|word| word == "sidecar")
}

/// A container's command and arguments.
pub fn words(container: &Container) -> impl Iterator<Item = &str> {
    let command = container.command.iter().flatten();
    (command.chain(container.args.iter().flatten())).map(String::as_str)
}
