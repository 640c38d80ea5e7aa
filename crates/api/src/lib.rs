//! Resource types, their validation, and the vocabulary that serin's crates share.
//!
//! [`resources`] is what users write, and may be wrong in any way that the schema admits. A [`Plan`] is
//! what the rest of serin reads: it can only be made by validating a spec. The remaining types are how the
//! state machine sees workloads, routers and checks, without depending on their crates.

mod check;
mod comparison;
pub mod crd;
pub mod duration;
mod evidence;
mod failure_codes;
mod findings;
pub mod hold;
mod labels;
mod metadata;
mod owner;
mod per_side;
mod plan;
mod request;
pub mod resources;
mod revision;
mod selector;
mod side;
mod split;
mod summary;
mod suspension;
mod traffic_mode;
mod uptake;
mod workload_kind;

pub use check::{
    Bound, Bounds, Builtin, BuiltinMeasure, Check, CheckFailure, Criterion, CustomMeasure, Measure, MetricName,
    OnNoData, Query, Verdict,
};
pub use comparison::{BadComparison, Comparison};
pub use evidence::{Evidence, Tally};
pub use failure_codes::{FailureCodes, NotAStatus, StatusCode};
pub use findings::{Finding, Findings, RequestTotals, RunningTotals, Suspicion};
pub use labels::{Expression, KubeSelector, LabelMap, Labels, SelectorExt, expressions, label_map, label_selector};
pub use metadata::{Metadata, copyable, copyable_object_labels, shortened};
pub use owner::{CHECKPOINT, Claim, FINALIZER, OPT_IN, Owner, canaries_of, opts_in};
pub use per_side::PerSide;
pub use plan::{
    Affinity, Binding, Capabilities, Clause, Defaults, Exposure, Field, GroupPlan, Hook, HookKind, Hooks, Job, JobId,
    JobState, Match, Part, Pause, Plan, PlannedStep, Port, Position, Recipient, Recipients, RouterChoice, Routing,
    Rules, RulesInput, ServicePlan, ServiceSource, SpecError, Steps, Style, Test, UsersRoute, Warning, Waves, Windows,
    decode, escape_regex, is_label_name, non_empty, optional_duration, primary_of, validate_access, validate_checks,
    validate_jobs,
};
pub use request::{Action, NotARequest, PING, PROBE, REQUEST, Request, truncated_for_status};
pub use revision::{PRIMARY_REVISION, Revision, short_hash};
pub use selector::{POOL_LABEL, Selector, has_labels};
pub use serin_object::{Kind, apply_patch, go_json, items, items_mut, merge_patch, without_nulls};
pub use side::{Candidate, Capacity, ContainerPort, Dip, Hold, PodNames, Readiness, Side, Sizing, Stable, Template};
pub use split::{Percent, Split};
pub use summary::{Activity, Awaits, PublicRelease, ReleaseSummary, RunResult, SeenTarget};
pub use suspension::{TAKEOVER, is_suspended, suspension};
pub use traffic_mode::TrafficMode;
pub use uptake::{Lag, Objection};
pub use workload_kind::WorkloadKind;
