//! A plan's effects, in sentences.

use super::{
    plan::{Addition, Store, quantity},
    workload::{Strategy, Workload},
};

/// What each pod of `workload` is going to have.
pub fn describe(addition: &Addition, workload: &Workload) -> Vec<String> {
    let target = &workload.target;
    let data = addition.directories.data.display();
    let volume = match &addition.store {
        Store::Claim { size, class } => {
            let class = class.as_ref().map(|class| format!("storage class {class}"));
            let class = class.unwrap_or("the default storage class".into());
            format!(
                "Give each broker a volume of {}, of {class}, at {data}.",
                quantity(*size)
            )
        }
        Store::EmptyDir { size } => {
            format!(
                "Give each broker an emptyDir of {} at {data}.",
                quantity(*size)
            )
        }
        Store::Kept(mount) => format!("Keep the volume {}, which holds {data}.", mount.name),
    };
    let temp = addition.directories.temp.display();
    let temp = match &addition.kept_temp {
        Some(mount) => format!("Keep the volume {} at {temp}.", mount.name),
        None => format!("Give each broker an emptyDir for temporary files at {temp}."),
    };
    let sidecar = format!(
        "Run the sidecar in the pods of {target}, from {}.",
        addition.image
    );
    vec![sidecar, volume, temp]
}

/// What a change of its template does to a workload's brokers.
pub fn restart_warning(workload: &Workload) -> String {
    const LOSS: &str = "Cursors that are stored in a pod are lost with it.";
    match (workload.strategy, workload.replicas) {
        (Strategy::Held(why), _) => {
            format!("The brokers must restart, but the workload waits: {why}. {LOSS}")
        }
        (_, 1) => {
            format!("The only broker will restart, and queries may fail until it is back. {LOSS}")
        }
        (Strategy::AllAtOnce, count) => format!(
            "All {count} brokers will restart at once, and queries will fail until they are back. {LOSS}"
        ),
        (Strategy::Rolling, count) if workload.could_lose_another() => format!(
            "Only {} of the {count} brokers are ready, and those may restart first, so that queries fail. {LOSS}",
            workload.rollout.ready
        ),
        (Strategy::Rolling, count) => format!("The {count} brokers will restart in turn. {LOSS}"),
    }
}
