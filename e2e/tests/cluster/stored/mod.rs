//! An upgrade of serin: today's operator starts on what an earlier release stored.
//!
//! With `SERIN_RECORD_AS=<release>`, these tests are replaced by ones that record the operator in `SERIN_BIN`.

mod live;
mod record;
mod upgrade;

use std::env;

use anyhow::Result;
use serde_json::json;
use serin_e2e::{
    Site,
    fixtures::{App, PRIMARY},
    node::{ActiveFault, PodFault},
    receiver::{Receiver, Reply},
    recording::stored,
};

use crate::runner::Test;

const API: &str = "api";
const CHECK: &str = "rollout";
const STEP_GATE: &str = "confirm-traffic-increase";
const LAST_GATE: &str = "confirm-promotion";

/// Where the earlier release was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StopPoint {
    /// After a promotion of v2, with an autoscaler, a budget and a NetworkPolicy.
    AtRest,
    /// With v2 and its config rolled back, and still on the target.
    Failed,
    /// At the first of three steps, with an autoscaler.
    MidRelease,
    /// With some pods of the primary on v2, and not yet ready.
    MidPromotion,
    /// With one member of a group passed, and the other at its last gate.
    InAGroup,
    /// With one pod of four on v2.
    StatefulSet,
}

pub fn table() -> Result<Vec<Test>> {
    use StopPoint::*;
    let stop_points = [AtRest, Failed, MidRelease, MidPromotion, InAGroup, StatefulSet];
    if let Ok(release) = env::var("SERIN_RECORD_AS") {
        let release = &*release.leak();
        let recorder = |stop_point: StopPoint| {
            let name = format!("stored::record::{}", stop_point.name());
            Test::new(&name, move |site| Box::pin(record::record(site, release, stop_point))).low_cost()
        };
        return Ok(stop_points.map(recorder).into());
    }
    let mut tests = live::table();
    for release in stored::releases()? {
        let release = &*release.leak();
        for stop_point in stop_points {
            let name = format!("stored::{release}::{}_opens_whole_and_goes_on", stop_point.name());
            let test = Test::new(&name, move |site| {
                Box::pin(upgrade::opens_whole_and_goes_on(site, release, stop_point))
            });
            tests.push(if stop_point.has_traffic() {
                test
            } else {
                test.low_cost()
            });
        }
    }
    Ok(tests)
}

fn app(version: &str) -> App {
    App::version(version).config_map("settings").secret("token", "TOKEN")
}

async fn start_operator(site: &mut Site) -> Result<()> {
    site.operator.set(json!({"webhook": {"enabled": true}}));
    site.operator.start().await
}

impl StopPoint {
    fn name(self) -> &'static str {
        match self {
            Self::AtRest => "at_rest",
            Self::Failed => "failed",
            Self::MidRelease => "mid_release",
            Self::MidPromotion => "mid_promotion",
            Self::InAGroup => "in_a_group",
            Self::StatefulSet => "stateful_set",
        }
    }

    fn has_traffic(self) -> bool {
        !matches!(self, Self::InAGroup | Self::StatefulSet)
    }

    /// Keeps a release from getting past this point: by a gate, or by a fault that lasts until it is dropped.
    fn keep_waiting(self, site: &Site, hooks: &Receiver) -> Option<ActiveFault> {
        match self {
            Self::AtRest | Self::Failed => {}
            Self::MidRelease | Self::StatefulSet => hooks.set(STEP_GATE, Reply::No),
            Self::InAGroup => hooks.set(LAST_GATE, Reply::No),
            Self::MidPromotion => return Some(site.inject_fault(PRIMARY, "v2", PodFault::Unready)),
        }
        None
    }
}
