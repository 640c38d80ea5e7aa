//! The cluster, around the controllers of `serin_models`. A new kind of workload needs a controller here,
//! and its pods in `checks::safety`.

pub(super) mod admission;
mod autoscalers;
pub(super) mod backends;
mod garbage;
pub(super) mod jobs;
mod keda;
pub(super) mod objects;
pub(super) mod policies;
pub(super) mod stateful_sets;
pub(super) mod storage;
pub(super) mod workloads;

use super::world::SharedWorld;

/// Starts the cluster's own controllers, which injected faults do not affect.
pub(super) fn start(world: &SharedWorld) {
    tokio::spawn(workloads::control(world.clone()));
    tokio::spawn(stateful_sets::control(world.clone()));
    tokio::spawn(autoscalers::control(world.clone()));
    tokio::spawn(jobs::control(world.clone()));
    tokio::spawn(garbage::collect(world.clone()));
    if world.lock().app.uses_keda {
        tokio::spawn(keda::control(world.clone()));
    }
}
