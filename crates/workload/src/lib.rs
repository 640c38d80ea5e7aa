//! What serin reads from workloads and renders for them.
