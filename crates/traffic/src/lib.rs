//! The Services and routes for a given split of traffic.
