//! Metric checks.
