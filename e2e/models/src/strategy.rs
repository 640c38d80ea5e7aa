//! How far an update may take a workload below and above its size.

use serde_json::Value;

use crate::count;

/// An update strategy, in pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strategy {
    /// The pods that stay ready throughout an update.
    pub min_available: u32,
    /// The pods that may run beyond the size.
    pub max_surge: u32,
}

impl Strategy {
    /// Every old pod goes before a new one starts.
    pub const RECREATE: Self = Self {
        min_available: 0,
        max_surge: 0,
    };

    /// That of a Deployment with this `spec`, after the server's defaults.
    pub fn of_deployment(spec: &Value) -> Self {
        let Some(rolling) = spec["strategy"].get("rollingUpdate") else {
            return Self::RECREATE;
        };
        let size = count(&spec["replicas"]).unwrap_or(1);
        let max_unavailable = hundredths(&rolling["maxUnavailable"], size) / 100;
        Self::rolling(size, max_unavailable, &rolling["maxSurge"])
    }

    /// That of a DaemonSet with this `spec`, on so many `nodes`. Unlike a Deployment, it rounds both limits up.
    pub fn of_daemon_set(spec: &Value, nodes: u32) -> Self {
        let rolling = &spec["updateStrategy"]["rollingUpdate"];
        let max_unavailable = hundredths(&rolling["maxUnavailable"], nodes).div_ceil(100);
        Self::rolling(nodes, max_unavailable, &rolling["maxSurge"])
    }

    fn rolling(size: u32, mut max_unavailable: u32, max_surge: &Value) -> Self {
        let max_surge = hundredths(max_surge, size).div_ceil(100);
        // The update could otherwise never begin.
        if max_surge == 0 && max_unavailable == 0 {
            max_unavailable = 1;
        }
        Self {
            min_available: size.saturating_sub(max_unavailable),
            max_surge,
        }
    }
}

/// A number of pods or a percentage of `size`, in hundredths of a pod.
fn hundredths(amount: &Value, size: u32) -> u32 {
    match amount.as_str() {
        Some(percent) => percent.trim_end_matches('%').parse().unwrap_or(0) * size,
        None => count(amount).unwrap_or(0) * 100,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pods(strategy: Strategy) -> (u32, u32) {
        (strategy.min_available, strategy.max_surge)
    }

    fn deployment(replicas: u32, max_unavailable: Value, max_surge: Value) -> (u32, u32) {
        let rolling = json!({"maxUnavailable": max_unavailable, "maxSurge": max_surge});
        pods(Strategy::of_deployment(
            &json!({"replicas": replicas, "strategy": {"rollingUpdate": rolling}}),
        ))
    }

    #[test]
    fn a_deployment_rounds_the_unavailable_down_and_the_surge_up() {
        assert_eq!(deployment(3, json!("25%"), json!("25%")), (3, 1));
        assert_eq!(deployment(10, json!("25%"), json!("25%")), (8, 3));
        assert_eq!(deployment(4, json!(2), json!(0)), (2, 0));
    }

    #[test]
    fn a_daemon_set_rounds_the_unavailable_up() {
        let spec = json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": "25%", "maxSurge": 0}}});
        assert_eq!(pods(Strategy::of_daemon_set(&spec, 5)), (3, 0));
    }

    #[test]
    fn limits_that_both_come_to_zero_let_one_pod_go() {
        assert_eq!(deployment(3, json!("25%"), json!(0)), (2, 0));
    }

    #[test]
    fn recreate_keeps_no_pod() {
        let spec = json!({"replicas": 3, "strategy": {"type": "Recreate"}});
        assert_eq!(pods(Strategy::of_deployment(&spec)), (0, 0));
    }
}
