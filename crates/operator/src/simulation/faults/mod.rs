//! What comes between the operator and the cluster.

mod calls;
mod fault_schedule;
mod watches;

pub(crate) use self::{
    calls::{Line, Link},
    fault_schedule::{Fault, FaultSchedule},
    watches::watch,
};
