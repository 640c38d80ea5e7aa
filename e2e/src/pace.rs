//! Whether the steps of a promotion came on time, by the API server's clock.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use crate::timeline::{Moment, Timeline};

/// The operator gives routers this long to learn of new pods, or the drain if that is shorter.
const ENDPOINT_LAG: Duration = Duration::from_secs(2);

/// The waits that a release is meant to have.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Between steps.
    pub interval: Duration,
    /// Between the candidate's last traffic and its end.
    pub drain: Duration,
}

/// How long after it was due a step came.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lateness {
    /// How long.
    pub by: SignedDuration,
    /// Which step.
    pub step: String,
}

impl Pace {
    /// Each step of the promotion through `weights` that followed a change to the target just after `changed`.
    ///
    /// Each is due a fixed time after the write that allows it, so the time that pods take to start is left out.
    pub fn lateness(self, timeline: &Timeline, changed: Timestamp, weights: &[u8]) -> Result<Vec<Lateness>> {
        let mut moments = timeline.moments.iter().filter(|it| it.write.at > changed);
        let mut next = |what: &str, is: &dyn Fn(&Moment) -> bool| {
            moments
                .find(|it| is(it))
                .map(|it| it.write.at)
                .with_context(|| format!("{what} never came"))
        };
        let is_to_target = |it: &Moment| it.write.is("deployments", &timeline.target);
        let mut steps = Vec::new();
        let mut add_step = |step: &str, at: Timestamp, due: Timestamp| {
            steps.push(Lateness {
                by: at.duration_since(due),
                step: format!("{}: {step}", timeline.target),
            });
        };

        let edited = next("the edit", &is_to_target)?;
        add_step("start", next("the start", &|it| it.state.candidate.wanted > 0)?, edited);
        let has_its_pods = |it: &Moment| it.write.object["status"]["availableReplicas"] == it.state.candidate.wanted;
        let ready = next("the candidate's readiness", &|it| is_to_target(it) && has_its_pods(it))?;
        let mut due = ready + self.drain.min(ENDPOINT_LAG);
        for weight in weights {
            let step = format!("{weight}%");
            let at = next(&step, &|it| it.state.routed == Some(*weight))?;
            add_step(&step, at, due);
            due = at + self.interval;
        }
        let is_promoted = |it: &Moment| it.state.stable.version == it.state.candidate.version;
        add_step("promotion", next("the promotion", &is_promoted)?, due);
        let returned = next("the traffic's return", &|it| it.state.routed == Some(0))?;
        add_step(
            "scale-down",
            next("the scale-down", &|it| it.state.candidate.wanted == 0)?,
            returned + self.drain,
        );
        Ok(steps)
    }
}
