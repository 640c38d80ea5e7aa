//! Checks a namespace's writes against promise P9 of docs/architecture.md: a Canary never leaves an application worse
//! off.

use std::sync::Arc;

use serin_promises::{HarmMonitor, Write};

use crate::audit::Call;

/// Each way in which `writes` left an application worse off, with the write that showed it.
pub fn harms(writes: &[Arc<Call>]) -> Vec<String> {
    let (mut monitor, mut harms) = (HarmMonitor::default(), Vec::new());
    let origin = writes.first().map(|write| write.at).unwrap_or_default();
    // Knative's Services have the same plural as the core's.
    for call in writes.iter().filter(|call| !call.is_to_route()) {
        let Call {
            user,
            verb,
            resource,
            name,
            object,
            ..
        } = &**call;
        let at = call.at.duration_since(origin).try_into().unwrap_or_default();
        let by_serin = call.by_operator() && !call.by_flagger();
        for harm in monitor.observe(Write {
            at,
            by_serin,
            resource,
            name,
            object,
        }) {
            harms.push(format!(
                "{harm} at {}, after {user}'s {verb} of {resource}/{name}",
                call.at.strftime("%T%.3f")
            ));
        }
    }
    harms
}
