//! The operator's real code against a model cluster, on a virtual clock, with every choice drawn from a seed.
//!
//! ```text
//! scenario (app, user) ─► model (API server, controllers) ◄─ faults (calls, watches, crashes) ─► the operator
//!                              │
//!                              └─► checks, at each change and at each rest
//! ```
//!
//! Everything runs on one thread, and only sleeps let time pass. To keep a replay exact, nothing here may iterate
//! over a `HashMap`, use an unbiased `select!` or read the system's clock.

#![cfg(test)]

mod checks;
mod coverage;
mod excuses;
mod faults;
mod model;
mod processes;
mod run;
mod scenario;
mod scripted;
mod search;
mod tests;
mod trace;
mod world;
mod write_log;
