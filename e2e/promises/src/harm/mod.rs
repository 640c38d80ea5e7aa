//! Promise P9: a Canary never leaves an application worse off.

mod objects;
mod ports;
mod protection;
mod selection;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt, time::Duration};

use serde_json::Value;

use self::objects::{Canary, Pod, Protection, Service, Workload};

/// How long serin may take to update a primary's protections after someone else changes a budget or a policy.
pub const MAX_PROTECTION_DELAY: Duration = Duration::from_secs(10);

/// One write to a namespace.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// Time since any fixed origin.
    pub at: Duration,
    /// Whether the operator under test made it.
    pub by_serin: bool,
    /// The plural of its kind, such as `services`.
    pub resource: &'a str,
    /// The object's name.
    pub name: &'a str,
    /// The object afterwards; `null` once it is deleted.
    pub object: &'a Value,
}

/// The kinds of protection that a pod can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProtectionKind {
    /// A PodDisruptionBudget.
    Budget,
    /// A NetworkPolicy for incoming traffic.
    Ingress,
    /// One for outgoing traffic.
    Egress,
}

/// A way in which an application was left worse off.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the names of objects")]
pub enum Harm {
    /// A selector that serin wrote picks the pods of a workload that is not the Service's.
    ForeignPods { service: String, workload: String },
    /// A Service of the user's had ready pods, and was left with none.
    NoPods { service: String },
    /// A port of the user's is gone, or has another `field`.
    PortChanged {
        service: String,
        port: u64,
        field: &'static str,
    },
    /// Serving pods of a primary lack what they would have as the target's.
    Unprotected { primary: String, lacks: ProtectionKind },
    /// They have a second budget, which stops every eviction.
    SecondBudget { primary: String },
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ForeignPods { service, workload } => write!(f, "Service {service} selects the pods of {workload}"),
            Self::NoPods { service } => write!(f, "Service {service} was left with no ready pod"),
            Self::PortChanged { service, port, field } => {
                write!(f, "port {port} of Service {service} lost its {field}")
            }
            Self::Unprotected { primary, lacks } => write!(f, "{primary} serves without the target's {lacks:?} rule"),
            Self::SecondBudget { primary } => write!(f, "pods of {primary} have more than one budget"),
        }?;
        f.write_str(" (P9)")
    }
}

/// Follows one namespace through its writes, and keeps of each object only what the rules read.
#[derive(Debug, Default)]
pub struct HarmMonitor {
    canaries: BTreeMap<String, Canary>,
    workloads: BTreeMap<String, Workload>,
    pods: BTreeMap<String, Pod>,
    services: BTreeMap<String, Service>,
    /// Budgets and NetworkPolicies, by resource and name.
    protections: BTreeMap<(String, String), Protection>,
    reported: Vec<Harm>,
}

impl HarmMonitor {
    /// Takes in the next write, and returns the harms that it shows for the first time.
    pub fn observe(&mut self, write: Write) -> Vec<Harm> {
        let mut harms = Vec::new();
        match write.resource {
            "canaries" => self.store_canary(write),
            "pods" => self.store_pod(write),
            "poddisruptionbudgets" | "networkpolicies" => self.store_protection(write),
            "deployments" | "daemonsets" | "statefulsets" => {
                let served = self.services_that_must_keep_pods(write);
                self.store_workload(write);
                harms.extend(self.left_without_pods(served));
                harms.extend(self.foreign_pods());
            }
            "services" => {
                let served = self.services_that_must_keep_pods(write);
                harms.extend(self.changed_ports(write));
                self.store_service(write);
                harms.extend(self.left_without_pods(served));
                harms.extend(self.foreign_pods());
            }
            // Any write shows that time has passed.
            _ => {}
        }
        harms.extend(self.unprotected_primaries(write.at));
        harms.retain(|harm| !self.reported.contains(harm));
        self.reported.extend(harms.clone());
        harms
    }
}
