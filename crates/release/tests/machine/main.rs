//! The state machine, driven by a model of the operator and the cluster on a virtual clock.
//!
//! Every test that uses the model checks, at each step, the reserve, the ceiling and the promises P1 to P4 of
//! `docs/architecture.md`. The random tests are seeded: set `PROPTEST_CASES` and `PROPTEST_RNG_SEED` for a longer or a
//! different search.

#![cfg(test)]

mod adoption;
mod autoscaler;
mod by_pods;
mod capacity;
mod cluster;
mod config;
mod deletion;
mod deployment;
mod edits;
mod failures;
mod format;
mod gates;
mod group;
mod hooks;
mod jobs;
mod kinds;
mod migration;
mod partition;
mod primary_writes;
mod properties;
mod random;
mod readiness;
mod recovery;
mod requests;
mod routing;
mod schedule;
mod secrets;
mod sim;
mod steps;
mod stops;
mod suspension;
mod takeover;
mod vault;
mod writes;
