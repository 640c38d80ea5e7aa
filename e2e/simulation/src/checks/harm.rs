//! P9 (a Canary never leaves an application worse off), as far as a model with no Deployment pods can show it: whose
//! pods a Service selects, and its ports.

use std::time::Duration;

use serde_json::Value;
use serin_promises::{HarmMonitor, Write};

use super::CheckResult;
use crate::{model::storage::Change, world::Writer};

pub(crate) fn check(monitor: &mut HarmMonitor, by: Writer, change: &Change, at: Duration) -> CheckResult {
    let by_serin = by.is_operator();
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
