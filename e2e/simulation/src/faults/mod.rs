//! The faults that are injected into the operator's calls and watches.

mod calls;
mod fault_schedule;
mod watches;

pub(crate) use self::{
    calls::{Connection, Network, ScriptedFault, SimulatedClient},
    fault_schedule::{Fault, FaultSchedule},
    watches::watch,
};
