//! Several Canaries on one clock, and the group over them.

use std::time::Duration;

use serin_api::{GroupPlan, Rules};
use serin_release::{
    GroupEvent, GroupObservation, GroupStage, GroupState, Limits, Member, Membership, State, decide_group,
};

use crate::{
    deployment::{Time, timestamp},
    sim::{ROLLING, Sim, weighted},
};

pub const SETTLE: Time = 10;
pub const NAMES: [&str; 3] = ["api", "web", "docs"];
const GROUP: &str = "shop";

pub struct GroupFixture {
    pub sims: Vec<Sim>,
    pub waves: [Option<u32>; 3],
    pub group_state: GroupState,
    pub plan: Option<GroupPlan>,
    pub limits: Limits,
    pub deleting: bool,
    /// While it is down, its members see what it last stored.
    pub is_down: bool,
    /// The member whose stored state cannot be read. No operator acts on it meanwhile.
    pub unreadable: Option<&'static str>,
    pub events: Vec<GroupEvent>,
}

impl GroupFixture {
    /// Each member is initialized, in a wave of its own.
    pub fn new() -> Self {
        Self::with(weighted(&[20, 50]))
    }

    pub fn with(rules: Rules) -> Self {
        Self {
            sims: NAMES.map(|_| Sim::initialized(rules.clone(), ROLLING)).into(),
            waves: [1, 2, 3].map(Some),
            group_state: GroupState::default(),
            plan: Some(GroupPlan {
                settle: Duration::from_secs(SETTLE),
                ..GroupPlan::default()
            }),
            limits: Limits::default(),
            deleting: false,
            is_down: false,
            unreadable: None,
            events: Vec::new(),
        }
    }

    pub fn tick(&mut self) {
        if !self.is_down {
            let observation = self.observe();
            let decision = decide_group(&self.group_state, &observation);
            assert_eq!(
                decide_group(&decision.group_state, &observation).group_state,
                decision.group_state,
                "deciding again is not stable"
            );
            assert!(
                decision.group_state.wait.is_some() || matches!(decision.group_state.stage, GroupStage::Resting { .. }),
                "P4"
            );
            self.group_state = serde_json::from_value(serde_json::to_value(&decision.group_state).unwrap()).unwrap();
            self.events.extend(decision.events);
        }
        for ((sim, name), wave) in self.sims.iter_mut().zip(NAMES).zip(self.waves) {
            let assignment = self.group_state.assignment(GROUP, name);
            let is_member = assignment.is_some() || (wave.is_some() && !self.deleting);
            sim.membership = is_member.then(|| Membership {
                group: GROUP.into(),
                assignment,
            });
            sim.limits = self.limits.clone();
            if self.unreadable == Some(name) {
                sim.restart(1);
            }
            sim.tick();
        }
    }

    fn observe(&self) -> GroupObservation {
        let members = self
            .sims
            .iter()
            .zip(NAMES)
            .zip(self.waves)
            .map(|((sim, name), wave)| Member {
                name: name.into(),
                uid: name.into(),
                wave,
                run_summary: if self.unreadable == Some(name) {
                    State::default().run_summary()
                } else {
                    sim.state.run_summary()
                },
                is_unreadable: self.unreadable == Some(name),
                is_suspended: sim.suspended,
                is_blocked: sim.invalid,
                has_stale_status: false,
                deleting: sim.deleting,
            });
        GroupObservation {
            now: timestamp(self.sims[0].cluster.now),
            name: GROUP.into(),
            plan: self.plan.clone(),
            deleting: self.deleting,
            members: members.collect(),
            limits: self.limits.clone(),
        }
    }

    pub fn run_for(&mut self, seconds: Time) {
        (0..seconds).for_each(|_| self.tick());
    }

    #[track_caller]
    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        for _ in 0..2000 {
            if done(self) {
                return;
            }
            self.tick();
        }
        panic!("hangs in {:?}", self.group_state);
    }

    /// Runs for longer than any release, and returns the version that each member has promoted.
    pub fn finish(&mut self) -> Vec<String> {
        self.run_for(900);
        assert!(
            matches!(self.group_state.stage, GroupStage::Resting { .. }),
            "{:?}",
            self.group_state
        );
        self.sims
            .iter()
            .map(|sim| sim.state.promoted.as_ref().unwrap().to_string())
            .collect()
    }
}
