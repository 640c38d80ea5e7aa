//! What a seed stands for: an application, what its user does and when, and the faults that are injected.

mod app;
mod group_fixture;
mod user;
mod version;

use std::time::Duration;

use fastrand::Rng;
use serin_promises::Side;

pub(crate) use self::{
    app::{App, DEADLINE, DRAIN, ROUNDS, Routing},
    group_fixture::GroupFixture,
    user::Act,
    version::{Defect, Version},
};
use super::{
    faults::FaultSchedule,
    model::objects::{CANARY_SERVICE, PRIMARY, WEB},
    world::any_duration,
};

const FIRST_IMAGE: &str = "v1";
const FIRST_CONFIG: &str = "c1";

#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    /// Seeds the random choices that are made while it runs.
    pub seed: u64,
    pub app: App,
    pub script: Vec<(Trigger, Act)>,
    pub fault_schedule: FaultSchedule,
}

/// What an act waits for. If the cluster comes to rest first, the act happens then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    Rest,
    /// This long after the last act.
    After(Duration),
    /// This long after so many more writes of the Canary's status.
    Progress(u32, Duration),
    /// This long after the stored stage is found to have this name.
    Stage(&'static str, Duration),
    /// This long after the Canary is found to have voted in its group.
    Passed(Duration),
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let app = App {
            config_is_secret: seed.is_multiple_of(3),
            ..App::any(&mut rng)
        };
        // Three seeds in ten split by pods. One in ten is in a group, and three in ten of those split by pods too.
        let in_group = seed % 10 == 9;
        let digit = if in_group { seed / 10 % 10 } else { seed % 10 };
        let by_pods = Routing::BY_PODS.get(digit as usize);
        let app = by_pods.map_or(app.clone(), |routing| app.by_pods(*routing));
        // Alternates every ten seeds, so that each way of splitting runs both with the webhook and without.
        let has_webhook = seed / 10 % 2 == 1;
        let app = App {
            group_fixture: in_group.then(|| GroupFixture::any(&mut rng)),
            has_webhook,
            ..app
        };
        let is_patient = rng.u8(..4) == 0;
        let mut builder = ScriptBuilder {
            rng,
            app: &app,
            images: vec![FIRST_IMAGE.into()],
            configs: vec![FIRST_CONFIG.into()],
        };
        let script = match is_patient {
            _ if in_group => builder.group_script(is_patient),
            true => builder.patient_script(),
            false => builder.racing_script(),
        };
        let mut rng = builder.rng;
        Self {
            fault_schedule: FaultSchedule::any(&mut rng),
            seed: rng.u64(..),
            app,
            script,
        }
    }

    /// Whether the user acts only at rest and nothing else races the operator, so faults cannot change the outcome.
    pub fn is_patient(&self) -> bool {
        // In a split by pods, how far an autoscaler has shrunk the primary is a matter of timing too.
        let races_its_autoscaler = self.app.has_autoscaler && self.app.routing.shares_replicas();
        // So is how far the other members of a group get before one fails.
        !races_its_autoscaler
            && self.app.group_fixture.is_none()
            && self.script.iter().all(|(trigger, _)| *trigger == Trigger::Rest)
    }
}

/// Draws the user's acts at random.
struct ScriptBuilder<'a> {
    rng: Rng,
    app: &'a App,
    images: Vec<String>,
    configs: Vec<String>,
}

impl ScriptBuilder<'_> {
    fn patient_script(&mut self) -> Vec<(Trigger, Act)> {
        let acts = [self.release(), self.any_act(), self.any_act()];
        let without_race = |act| match act {
            // How long the user's replicas last would be a matter of the autoscaler's timing.
            Act::Apply(image) if self.app.has_autoscaler => Act::SetImage(image),
            act => act,
        };
        acts.into_iter()
            .take(self.rng.usize(1..=3))
            .map(|act| (Trigger::Rest, without_race(act)))
            .collect()
    }

    fn racing_script(&mut self) -> Vec<(Trigger, Act)> {
        let mut script = Vec::new();
        if self.rng.u8(..6) > 0 {
            script.push((Trigger::Rest, self.release()));
        }
        for _ in 0..self.rng.u8(1..=5) {
            let act = self.any_act();
            let undo = self.undo(&act);
            script.push((self.any_trigger(), act));
            if let Some(undo) = undo
                && self.rng.u8(..4) > 0
            {
                script.push((self.any_trigger(), undo));
            }
        }
        // Whatever has happened, a sound version must still be promoted.
        if self.rng.u8(..3) == 0 {
            script.push((Trigger::Rest, Act::Apply("last".into())));
        }
        script
    }

    /// What undoes `act`.
    fn undo(&mut self, act: &Act) -> Option<Act> {
        match act {
            Act::Suspend => Some(Act::Resume),
            Act::BreakSpec => Some(Act::MendSpec),
            Act::DeleteTarget => Some(Act::Apply(self.image())),
            Act::DeleteCanary | Act::DeleteCanaryInForeground => Some(Act::CreateCanary),
            _ => None,
        }
    }

    fn any_trigger(&mut self) -> Trigger {
        let delay = any_duration(&mut self.rng, Duration::from_secs(16));
        match self.rng.u8(..10) {
            0..3 => Trigger::After(delay),
            3..5 => Trigger::Stage(["Promoting", "Withdrawing"][self.rng.usize(..2)], delay),
            _ => Trigger::Progress(self.rng.u32(1..=8), delay),
        }
    }

    fn any_act(&mut self) -> Act {
        let in_place = self.app.routing == Routing::InPlace;
        match self.rng.u8(..27) {
            0..7 => self.release(),
            7 => Act::Apply(self.image()),
            8 => Act::ChangeInterval,
            9 => Act::ToggleRevert,
            10 => Act::BreakSpec,
            11..13 => Act::Suspend,
            13..15 | 16..18 if in_place => Act::Scale(self.rng.u32(0..=6)),
            18 | 22 | 23 if in_place => Act::Evict(Side::Stable, self.rng.usize(..5)),
            13..15 => Act::DeletePrimary,
            15 => Act::DeleteTarget,
            16..18 => Act::DeleteService([WEB, PRIMARY, CANARY_SERVICE][self.rng.usize(..3)]),
            18 => Act::DeleteRoute,
            19..21 => Act::DeleteCanary,
            21 => Act::DeleteCanaryInForeground,
            22 => Act::EditRoute([0, 70][self.rng.usize(..2)]),
            23 => Act::ResetSelector,
            24 => Act::DeleteHistory,
            _ => Act::Evict(
                [Side::Stable, Side::Candidate][self.rng.usize(..2)],
                self.rng.usize(1..=4),
            ),
        }
    }

    fn release(&mut self) -> Act {
        if self.app.has_config && self.rng.u8(..3) == 0 {
            Act::Configure(any_name(&mut self.rng, &mut self.configs, 'c'))
        } else {
            Act::SetImage(self.image())
        }
    }

    fn image(&mut self) -> String {
        any_name(&mut self.rng, &mut self.images, 'v')
    }
}

/// A new name, perhaps with a defect, or else one that has been `used`.
fn any_name(rng: &mut Rng, used: &mut Vec<String>, prefix: char) -> String {
    if used.len() > 1 && rng.u8(..3) == 0 {
        return used[rng.usize(..used.len() - 1)].clone();
    }
    let name = format!("{prefix}{}", used.len() + 1);
    let name = Defect::ALL
        .get(rng.usize(..9))
        .map_or(name.clone(), |defect| defect.append_to(&name));
    used.push(name.clone());
    name
}
