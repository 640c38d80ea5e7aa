//! P9, as far as a model with no Deployment pods can show it: whose pods a Service selects, and its ports.

use std::time::Duration;

use serde_json::Value;
use serin_promises::{Namespace, Write};

use super::Checked;
use crate::simulation::{model::storage::Change, world::Actor};

pub(crate) fn check(monitor: &mut Namespace, by: Actor, change: &Change, at: Duration) -> Checked {
    let by_serin = matches!(by, Actor::Operator | Actor::Overtaken { .. });
    let object = if change.is_deletion {
        &Value::Null
    } else {
        &*change.object
    };
    let harms = monitor.observe(Write {
        at,
        by_serin,
        resource: change.kind.plural,
        name: &change.name,
        object,
    });
    harms.first().map_or(Ok(()), |harm| Err(harm.to_string()))
}
