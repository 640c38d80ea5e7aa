//! The serin operator: everything that touches the outside world.
//!
//! ```text
//! watches ─► cache ─► work queue ─► reconcile: observe ─► decide ─► record ─► converge
//!              ▲          ▲                                          │          │
//!              │          └────────── tasks (checks, hooks) ◄────────┘          │
//!              └───────────────────── the reply to each write ◄─────────────────┘
//! ```
//!
//! The watches, the stores and the work queue are `serin_runtime`'s. Here, `cache` says what is kept of each object,
//! `reconcile` acts on one Canary or group, and `record` is what it stores. `report` turns decisions into status, Events
//! and metrics. `admission` is the webhook, `dry_run` is `--dry-run`, `removal` is `--uninstall`, and `process` is flags,
//! logs, HTTP and signals. [`in_process`] runs the operator inside another program. No two of these modules depend
//! on each other.

mod admission;
mod alert_providers;
mod backends;
mod cache;
mod context;
mod dry_run;
pub mod in_process;
mod metric_apis;
mod process;
mod queue_key;
mod reconcile;
mod record;
mod references;
mod removal;
mod report;
mod shard;
mod sources;
#[cfg(test)]
mod tests;

pub use process::main;
