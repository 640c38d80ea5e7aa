//! The person who approves releases. Checks go on during a wait for approval, so the cluster would never come to rest.

use std::time::Duration;

use serin_api::{Action, crd};
use serin_release::WaitReason;
use tokio::time::sleep;

use super::Act;
use crate::{
    checks::{requests, rest, stored_state},
    world::{SharedWorld, World},
};

pub(crate) async fn approve_when_asked(world: SharedWorld) {
    let mut changes = world.lock().subscribe(&[crd::CANARY]);
    while changes.recv().await.is_some() {
        if !is_asked(&world.lock()) {
            continue;
        }
        let delay = world.lock().any_duration(Duration::from_secs(40));
        sleep(delay).await;
        while changes.try_recv().is_ok() {}
        let mut world = world.lock();
        if is_asked(&world) {
            world.act(&Act::Request(Action::Approve));
        }
    }
}

fn is_asked(world: &World) -> bool {
    let Some(canary) = world.storage.canary() else {
        return false;
    };
    let waits = matches!(stored_state(canary).wait, Some(wait) if matches!(wait.on, WaitReason::Approval(_)));
    let can_go_on = !world.app.is_suspended && rest::blocked_by(canary).is_none();
    waits && can_go_on && requests::unanswered(canary).is_none()
}
