//! The HorizontalPodAutoscaler controller, with no stabilization window.

use serde_json::Value;

use crate::count;

/// The size that an autoscaler with this `spec` gives a workload that has `replicas`.
///
/// `load` is the pods that its metric calls for, if it has a value.
pub fn replicas(spec: &Value, replicas: u32, load: Option<u32>) -> u32 {
    // A workload at zero has its autoscaling turned off.
    if replicas == 0 {
        return 0;
    }
    let min = count(&spec["minReplicas"]).unwrap_or(1);
    let max = count(&spec["maxReplicas"]).unwrap_or(min);
    load.unwrap_or(replicas).min(max).max(min)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn between_2_and_4(current: u32, load: Option<u32>) -> u32 {
        replicas(&json!({"minReplicas": 2, "maxReplicas": 4}), current, load)
    }

    #[test]
    fn the_size_follows_the_load_within_the_bounds() {
        assert_eq!([0, 3, 9].map(|load| between_2_and_4(2, Some(load))), [2, 3, 4]);
    }

    #[test]
    fn the_bounds_hold_without_a_metric() {
        assert_eq!([1, 3, 9].map(|current| between_2_and_4(current, None)), [2, 3, 4]);
    }

    #[test]
    fn a_workload_at_zero_is_left_alone() {
        assert_eq!(between_2_and_4(0, Some(3)), 0);
    }
}
