//! Work that a decision asks for and does not wait for, and what comes of it.

use serin_api::{Findings, Side, Verdict};

use crate::{Gate, PendingReport};

/// Names a task. It is cancelled once a decision leaves it out. A decision has at most one of each kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskId {
    /// Run a round of checks.
    Check(CheckId),
    /// Poll a gate's hooks until they open it.
    Gate(GateId),
    /// Inspect pods, to find out why they are not ready.
    Diagnose(DiagnosisId),
    /// Poll the rollback hooks of the run with this number.
    Abort(u32),
    /// Tell the hooks how a run ended.
    Report(PendingReport),
}

/// The latest answer of a task. It repeats the task's id, so that a late one is never taken for a later task's.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskResult {
    /// The round's verdict, and what its checks found.
    Check(CheckId, Verdict, Findings),
    /// What the gate's hooks said.
    Gate(GateId, GateState),
    /// The reason in the pods' status, if any.
    Diagnose(DiagnosisId, Option<String>),
    /// The named hook has asked for a rollback.
    Abort(u32, String),
    /// The outcome has been delivered.
    Report(PendingReport),
}

/// A gate's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateState {
    /// Go on.
    Open,
    /// The named hook does not allow it yet.
    Closed(String),
}

/// Names one round of checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckId {
    /// The run.
    pub run: u32,
    /// The round within it.
    pub round: u32,
}

/// Names one gate at one step, so that a yes for one step opens no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateId {
    /// The run.
    pub run: u32,
    /// The step within it.
    pub step: u32,
    /// The gate.
    pub gate: Gate,
}

/// Names one diagnosis of pods that missed their deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiagnosisId {
    /// The run.
    pub run: u32,
    /// Whose pods.
    pub side: Side,
}
