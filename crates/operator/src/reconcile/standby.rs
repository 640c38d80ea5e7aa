//! What a standby does in place of a reconciliation.

use std::sync::Arc;

use serin_api::crd;
use serin_runtime::{Permit, work_queue::Retention};

use super::{Reconciler, canary::Canary, local::LocalState, observe};
use crate::{
    cache::{StaleStatus, View},
    context::Context,
    queue_key::QueueKey,
};

/// Reads what a reconciliation would, and decides nothing. That starts the watches which a leader needs, so an
/// election is followed by no list.
pub(super) fn read(context: &Arc<Context>, key: &QueueKey, local: &mut LocalState, permit: &Permit) -> Retention {
    let name = key.name();
    if let QueueKey::Group(_) = key {
        let is_gone = context.cache.is_absent(&name.at(crd::ROLLOUT));
        return if is_gone { Retention::Drop } else { Retention::Postpone };
    }

    let mut reader = context.cache.reader(name, &mut local.dependencies);
    match reader.get(&name.at(crd::CANARY)) {
        Ok(Some(cached)) if !matches!(*cached.view, View::OtherShardsCanary(_)) => {
            let reconciler = Reconciler {
                context,
                api: context.handle.api(permit),
                name,
                now: context.clock.now(),
            };
            drop(observe::snapshot(reconciler, &Canary::new(name, cached), &mut reader));
        }
        // If it has left objects held, the election wakes it again.
        Ok(_) if context.is_standby() => {
            context.cache.reader(name, &mut local.dependencies);
            context.cache.set_stale_status(name, None);
            return Retention::Drop;
        }
        Ok(_) | Err(_) => {}
    }
    context.cache.set_stale_status(name, Some(StaleStatus::NotReconciled));
    Retention::Postpone
}
