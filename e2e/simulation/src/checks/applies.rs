//! P8 and P9 for a user who applies the application's manifests again. With the webhook, that moves no traffic and
//! stops no pod that has some, and in the end the autoscalers have the user's bounds.

use serde_json::Value;
use serin_api::{Kind, hold::Marks};
use serin_promises::{Side, TrafficAndPods};

use super::{CheckResult, require, stage_name};
use crate::{
    model::objects::{HTTP_ROUTE, PRIMARY, WEB, count},
    scenario::Version,
    world::World,
};

/// Judges the update of `web`'s object of `kind` from `old`, which has just been stored.
pub(crate) fn check(world: &World, kind: Kind, old: &Value, before: &TrafficAndPods<Version>) -> CheckResult {
    let Some(canary) = world.storage.canary() else {
        return Ok(());
    };
    if !world.app.has_webhook || world.storage.is_canary_deleted() {
        return Ok(());
    }
    let now = world.safety.last();
    let broken = |what: &'static str| move || format!("an apply of the {} {what} (P9)", kind.name);
    match kind {
        Kind::SERVICE => require(
            (now.service, now.pool) == (before.service, before.pool) || is_initializing(canary),
            broken("pointed it elsewhere"),
        ),
        HTTP_ROUTE => require(now.routed == before.routed, broken("undid its split")),
        Kind::DEPLOYMENT | Kind::DAEMON_SET => {
            let (had, has) = (before.candidate.wanted, now.candidate.wanted);
            let is_serving = stage_name(canary) == "Analysing" && before.has_traffic(Side::Candidate);
            require(has >= had || !is_serving, broken("stopped pods that had traffic"))?;
            // A suspended Canary does not mark a target that has been made again.
            let is_let_go = world.app.is_suspended && Marks::of(old).holder.is_none();
            let is_idle = stage_name(canary) == "Resting" && had == 0 && !is_let_go;
            require(has == 0 || !is_idle, broken("started pods between releases"))
        }
        Kind::HPA | Kind::SCALED_OBJECT => {
            let [min, _] = world.app.bound_fields();
            let stored = world.storage.get(kind, WEB).map_or(0, |it| count(&it["spec"][min]));
            require(
                stored >= count(&old["spec"][min]),
                broken("lowered the minimum that held the canary"),
            )
        }
        _ => Ok(()),
    }
}

/// After a release, or once the Canary has gone.
pub(super) fn autoscalers_have_users_bounds(world: &World) -> CheckResult {
    let (app, fields) = (&world.app, world.app.bound_fields());
    for name in [WEB, PRIMARY] {
        let Some(autoscaler) = world.storage.get(app.autoscaler_kind(), name) else {
            continue;
        };
        let bounds = fields.map(|field| count(&autoscaler["spec"][field]));
        require(bounds == [1, app.max_replicas], || {
            format!("autoscaler {name} is left with the bounds {bounds:?}, which are not its user's (P8)")
        })?;
    }
    Ok(())
}

/// An earlier Canary may have left the Service pointing at its primary, and its user may mend that.
fn is_initializing(canary: &Value) -> bool {
    canary["status"]["lastPromotedSpec"].is_null()
}
