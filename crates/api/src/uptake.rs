//! Whether a router has applied a route: by its own report, or by the time that it usually needs.

use std::{fmt, time::Duration};

/// Why a router does not follow a route, as the end of a sentence about the route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Objection {
    /// It has not applied the route yet.
    Pending(String),
    /// It has rejected this version of the route, and may be failing its requests.
    Refused(String),
}

impl Objection {
    /// The same objection with its message changed.
    pub fn map_message(self, reword: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Pending(why) => Self::Pending(reword(why)),
            Self::Refused(why) => Self::Refused(reword(why)),
        }
    }

    /// The most serious of several: the first refusal, or else the first of all.
    pub fn most_serious(objections: impl IntoIterator<Item = Self>) -> Option<Self> {
        objections
            .into_iter()
            .min_by_key(|objection| matches!(objection, Self::Pending(_)))
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Pending(why) | Self::Refused(why)) = self;
        f.write_str(why)
    }
}

/// How long a router may take to follow a change, for routers that do not report it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    /// From the write of a route until requests follow it.
    pub route: Duration,
    /// From a pod's readiness until it gets requests.
    pub endpoints: Duration,
    /// From the write of a route until the last request that followed the one before has ended.
    pub drain: Duration,
    /// The label with which a namespace has its pods wait for this router before they are ready. Without it, a
    /// rolling update stops old pods before new ones get requests.
    pub gate_label: Option<&'static str>,
}

impl Lag {
    /// The lag of a router that watches the cluster. Its watch may be slower than ours, and it may fail requests to a
    /// Service whose endpoints it has not seen yet.
    pub const WATCHING: Self = Self {
        route: Duration::ZERO,
        endpoints: Duration::from_secs(2),
        drain: Duration::from_secs(10),
        gate_label: None,
    };

    /// The lag of a cloud load balancer, going by AWS's defaults. A rule is given 15 seconds. A pod is then checked
    /// twice, 15 seconds apart, and a request may be idle for 60.
    pub const LOAD_BALANCER: Self = Self {
        route: Duration::from_secs(15),
        endpoints: Duration::from_secs(45),
        drain: Duration::from_secs(75),
        gate_label: None,
    };

    /// The same, with AWS's readiness gate.
    pub const AWS: Self = Self {
        gate_label: Some("elbv2.k8s.aws/pod-readiness-gate-inject"),
        ..Self::LOAD_BALANCER
    };

    /// With the user's own `drain`. One below the default means that the router is quick, so it caps the other waits
    /// too.
    pub fn with_drain(self, drain: Duration) -> Self {
        if drain >= Self::WATCHING.drain {
            return Self { drain, ..self };
        }
        Self {
            route: self.route.min(drain),
            endpoints: self.endpoints.min(drain),
            drain,
            ..self
        }
    }

    /// The lag of two routers that are moved together.
    pub fn slowest(self, other: Self) -> Self {
        Self {
            route: self.route.max(other.route),
            endpoints: self.endpoints.max(other.endpoints),
            drain: self.drain.max(other.drain),
            gate_label: self.gate_label.or(other.gate_label),
        }
    }
}
