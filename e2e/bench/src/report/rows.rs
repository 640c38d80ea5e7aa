//! The label and the unit for each measure.

use crate::figures::{Figure, Measure};

/// A factor from the measure's own unit, and the name of the result.
#[derive(Clone, Copy)]
pub struct Unit(f64, &'static str);

const BYTES: Unit = Unit(1.0, " B");
const COUNT: Unit = Unit(1.0, "");
const MEGABYTES: Unit = Unit(1e-6, " MB");
const MILLICORES: Unit = Unit(1e3, " millicores");
const MILLISECONDS: Unit = Unit(1e3, " ms");
const PERCENT: Unit = Unit(100.0, "%");
const RATE: Unit = Unit(1.0, "/s");
const SECONDS: Unit = Unit(1.0, " s");

impl Unit {
    pub fn show(self, figure: Figure) -> String {
        format!(
            "{}{}{}",
            if figure.is_lower_bound { "≥ " } else { "" },
            number(figure.value * self.0),
            self.1
        )
    }
}

/// Three significant digits, and every digit before the point.
pub fn number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 {
        0.0
    } else {
        2.0 - value.abs().log10().floor()
    };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}

pub fn describe(measure: Measure) -> (String, Unit) {
    use Measure::*;
    let (label, unit): (&str, _) = match measure {
        RestMemory => ("Resident memory at rest", MEGABYTES),
        RestAnonymousMemory => ("of which anonymous", MEGABYTES),
        RestCpu => ("CPU at rest", MILLICORES),
        RestCalls => ("API calls at rest", RATE),
        RestUpkeep => ("Watch renewals and Lease calls at rest", RATE),
        StartPeak => ("Peak memory in a restart", MEGABYTES),
        Ready => ("Ready after a restart", SECONDS),
        StartCpu => ("CPU until then: the subject's", SECONDS),
        StartServerCpu => ("CPU until then: the API server's", SECONDS),
        StartEtcdCpu => ("CPU until then: etcd's", SECONDS),
        RestartWrites => ("Writes made by a restart", COUNT),
        RelistPeak => ("Peak memory in a relist", MEGABYTES),
        RelistTime => ("From the API server's end to the last watch", SECONDS),
        RelistPages => ("Pages listed in a relist", COUNT),
        RelistWrites => ("Writes made by a relist", COUNT),
        Released => ("Releases started over one interval", COUNT),
        Succeeded => ("of which succeeded in time", COUNT),
        ReleaseTime => ("Length of a release, p50", SECONDS),
        ReleasePeak => ("Peak memory while releasing", MEGABYTES),
        ReleaseCpu => ("CPU while releasing", MILLICORES),
        ReleaseCalls => ("API calls per release", COUNT),
        ReleaseCallsNet => ("API calls per release, net of the rate at rest", COUNT),
        Reaction(at) => (&format!("Image change to first write, p{at}"), MILLISECONDS),
        BareReaction(at) => (&format!("Bare watch-then-write, p{at}"), MILLISECONDS),
        Steps => ("Gaps between steps measured", COUNT),
        Lateness(at) => (&format!("Step lateness, p{at}"), MILLISECONDS),
        BurstSucceeded => ("Burst: releases that succeeded in time", COUNT),
        BurstReaction(at) => (&format!("Burst: image change to first write, p{at}"), MILLISECONDS),
        BurstBareReaction(at) => (&format!("Burst: bare watch-then-write, p{at}"), MILLISECONDS),
        BurstLateness(at) => (&format!("Burst: step lateness, p{at}"), MILLISECONDS),
        Rollbacks => ("Rollbacks of each kind, among as many other releases", COUNT),
        Rollback(at) => (&format!("Failed check to the route's write, p{at}"), SECONDS),
        RestartRollback(at) => (
            &format!("Start with an abort waiting, to the route's write, p{at}"),
            SECONDS,
        ),

        WebhookRollback(at) => (
            &format!("Failed check to the route's write beside a hanging webhook, p{at}"),
            SECONDS,
        ),
        StandbyMemory => ("Resident memory of a standby", MEGABYTES),
        Handover => (
            "From the leader's SIGTERM until the standby has acted on new images",
            SECONDS,
        ),
        Failover => (
            "From the leader's SIGKILL until the standby has rolled failing releases back",
            SECONDS,
        ),
        ChurnMemory(releases) => (&format!("Resident memory after {releases} releases"), MEGABYTES),
        ChurnGrowth => (
            "Growth of memory, from the second quarter of the releases to the last",
            PERCENT,
        ),
        Bystanders => ("Deployments that no Canary names", COUNT),
        MemoryWithoutBystanders => ("Resident memory with no unrelated object", MEGABYTES),
        UnrelatedSecrets => ("Secrets that no workload uses", COUNT),
        UnrelatedSecretWatched => ("Memory per unused Secret, added while running", BYTES),
        UnrelatedSecretListed => ("Memory per unused Secret, after a restart", BYTES),
        BystanderWatched => ("Memory per unnamed Deployment, added while running", BYTES),
        BystanderListed => ("Memory per unnamed Deployment, after a restart", BYTES),
    };
    (label.into(), unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_number_is_not_rounded_to_nothing() {
        assert_eq!(
            [0.0, 0.003456, -1.234, 12.0, 12345.6].map(number),
            ["0", "0.00346", "-1.23", "12", "12346"]
        );
    }
}
