//! The serin operator: everything that touches the outside world.
//!
//! ```text
//! watches ─► cache ─► dispatch ─► pass: observe ─► decide ─► record ─► converge
//!              ▲         ▲                                     │          │
//!              │         └──── errands (checks, diagnoses) ◄───┘          │
//!              └───────────────────── the reply to each write ◄───────────┘
//! ```
//!
//! `cluster` is the one door to the API server, `cache` holds what came through it, and `reconciler` acts on one
//! Canary or Rollout. `report` turns decisions into status, Events and metrics. `admission` is the webhook,
//! `dry_run` is `--dry-run`, `removal` is `--uninstall`, and `process` is flags, logs, HTTP and signals.

mod admission;
mod api_client;
mod backends;
mod backoff;
mod cache;
mod clock;
mod cluster;
mod context;
mod dry_run;
mod process;
mod reconcile;
mod references;
mod removal;
mod report;
#[cfg(test)]
mod simulation;
mod sources;
mod work_queue;

pub use process::main;
