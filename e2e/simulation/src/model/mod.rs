//! The cluster. A new kind of workload needs a controller here, and its pods in `checks::safety`.

pub(super) mod admission;
mod autoscalers;
pub(super) mod backends;
pub(super) mod deployments;
mod garbage;
pub(super) mod objects;
pub(super) mod stateful_sets;
pub(super) mod storage;

use super::world::SharedWorld;

/// Starts the cluster's own controllers, which injected faults do not affect.
pub(super) fn start(world: &SharedWorld) {
    tokio::spawn(deployments::control(world.clone()));
    tokio::spawn(stateful_sets::control(world.clone()));
    tokio::spawn(autoscalers::control(world.clone()));
    tokio::spawn(garbage::collect(world.clone()));
}
