//! Monitors for the promises that every test of serin is held to. They are numbered as in `docs/architecture.md`.
//!
//! Feed a [`Monitor`] one [`TrafficAndPods`] per change, in order. It judges what was *asked for* between
//! two snapshots: traffic moved, pods stopped, pods replaced. Pods that crash break no promise.
//!
//! | Promise | Rule |
//! |---|---|
//! | P1 | A side's share rises only if it has ready pods for that share of its size, or of the [full size](Monitor::set_full_size). Traffic taken back from a candidate needs just one ready stable pod. |
//! | P1 | Moving traffic off a failing side needs less: any traffic may leave a side with no ready pod, and all of it may go to a side with as many as the other. |
//! | P1 | Pods are stopped or replaced only after a drain without traffic. The stable side may also be updated under traffic, if its strategy keeps enough pods for its share. |
//! | P1 | In a [pool](Pool) a side's share is its pods. Some may go at any time, if enough keep serving for the full size. |
//! | P2 | Once it has had traffic, the stable side changes only to a version that passed analysis or that it ran before. |
//! | P3 | The only side with ready pods is never stopped. |
//!
//! A StatefulSet has one workload and no route, and is shown to an [`InPlaceMonitor`] monitor.
//!
//! For P9, feed a [`HarmMonitor`] each [`Write`].
//!
//! | Promise | Rule |
//! |---|---|
//! | P9 | A selector that serin wrote on a Service picks no other workload's pods. |
//! | P9 | A user's Service that has ready pods is not left with none by serin, or by a Canary's deletion unless `revertOnDeletion` is false or the target goes too. |
//! | P9 | serin takes no port from a user's Service, and changes none in a way that the Canary does not ask for. |
//! | P9 | A primary's serving pods have a budget and NetworkPolicies if they would as the target's, and no second budget. A change of those may take up to [`MAX_PROTECTION_DELAY`] to reach them. A primary that an earlier version made may lack them. |
//!
//! For P10, give [`missing_evidence`] a Canary's statuses.
//!
//! | Promise | Rule |
//! |---|---|
//! | P10 | Unless its analysis is skipped, a release passes only with a good last round, in which every check has passed. |
//! | P10 | With a built-in metric, the canary's pods really answered requests during its last step. |
//! | P10 | A promotion with no metric, hook or Job that can fail it says that it is unchecked. |

mod evidence;
mod harm;
mod in_place;
mod monitor;
mod snapshot;
#[cfg(test)]
mod tests;

pub use evidence::{MissingEvidence, StatusWrite, missing_evidence};
pub use harm::{Harm, HarmMonitor, MAX_PROTECTION_DELAY, ProtectionKind, Write};
pub use in_place::{InPlaceMonitor, PodState, StatefulSetState};
pub use monitor::{Breach, Monitor, Violation};
pub use snapshot::{Pods, Pool, Side, TrafficAndPods};
