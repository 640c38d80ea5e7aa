//! What a seed stands for: an application, what its user does and when, and the faults that are injected.

mod app;
mod group_fixture;
pub(super) mod reviewer;
mod user;
mod version;

use std::time::Duration;

use fastrand::Rng;
use serin_api::{Action, Kind};
use serin_promises::Side;

pub(crate) use self::{
    app::{App, DEADLINE, DRAIN, Operators, ROUNDS, Routing, WINDOW},
    group_fixture::GroupFixture,
    user::Act,
    version::{Defect, Version},
};
use super::{
    faults::FaultSchedule,
    model::{
        objects::{CANARY_SERVICE, HTTP_ROUTE, PRIMARY, ROUTE, WEB},
        policies::Refusal,
    },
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
        let app = App { has_webhook, ..app };
        let app = if in_group {
            app.in_group(GroupFixture::any(&mut rng))
        } else {
            app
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
        // In a stall, a capped canary keeps the share and the reserve that follow from whichever pods it was seen with.
        let resizes_canary = self.script.iter().any(|(_, act)| match act {
            Act::Evict(side, _) => *side == Side::Candidate,
            Act::ApplyOthers(_) => self.app.has_autoscaler,
            _ => false,
        });
        let stalls = self.script.iter().any(|(_, act)| match act {
            Act::SetImage(name) | Act::Apply(name) | Act::Configure(name) => {
                name.ends_with(&Defect::NeverReadyAsPrimary.append_to(""))
            }
            _ => false,
        });
        let races_a_resize = resizes_canary && stalls && self.app.ceiling.is_some();
        // How far the other members of a group get before one fails varies too.
        !races_its_autoscaler
            && !races_a_resize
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
            // Only then are a route and an autoscaler held.
            let has_more_to_hold = self.app.has_autoscaler || self.app.routing == Routing::UsersRoute;
            if has_more_to_hold && self.rng.u8(..3) > 0 {
                let late = Trigger::Stage("Promoting", Duration::from_secs(1));
                let trigger = if self.rng.bool() { late } else { self.in_analysis() };
                script.push((trigger, Act::ApplyOthers(self.rng.u32(7..=8))));
            }
        }
        for _ in 0..self.rng.u8(1..=5) {
            let act = self.any_act();
            let undo = self.undo(&act);
            let trigger = match act {
                Act::Request(Action::Abort | Action::Promote) | Act::ApplyOthers(_) if self.rng.bool() => {
                    self.in_analysis()
                }
                _ => self.any_trigger(),
            };
            script.push((trigger, act));
            if let Some(undo) = undo
                && self.rng.u8(..4) > 0
            {
                let trigger = match undo {
                    Act::Request(Action::Retry) if self.rng.bool() => Trigger::Stage("Resting", Duration::ZERO),
                    _ => self.any_trigger(),
                };
                script.push((trigger, undo));
            }
        }
        // Whatever has happened, a sound version must still be promoted.
        if self.rng.u8(..3) == 0 {
            script.push((Trigger::Rest, Act::Apply("last".into())));
        }
        script
    }

    /// What undoes `act`, or follows from it.
    fn undo(&mut self, act: &Act) -> Option<Act> {
        match act {
            Act::Request(Action::Abort) => Some(Act::Request(Action::Retry)),
            Act::MoveShard => Some(Act::MoveShard),
            // Something must meet the webhook while it is down.
            Act::CutOffWebhook(_) if self.rng.bool() => Some(Act::Apply(self.image())),
            Act::CutOffWebhook(_) => Some(Act::ApplyOthers(self.app.max_replicas)),
            Act::Suspend => Some(Act::Resume),
            Act::BreakSpec => Some(Act::MendSpec),
            Act::DeleteTarget => Some(Act::Apply(self.image())),
            Act::DeleteCanary | Act::DeleteCanaryInForeground => Some(Act::CreateCanary),
            _ => None,
        }
    }

    fn in_analysis(&mut self) -> Trigger {
        Trigger::Stage("Analysing", Duration::from_millis(self.rng.u64(..25_000)))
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
        let is_alone = self.app.group_fixture.is_none();
        if self.app.operators == Operators::Shards && self.rng.u8(..3) == 0 {
            return Act::MoveShard;
        }
        match self.rng.u8(..37) {
            27..29 => Act::Request(Action::Abort),
            29 => Act::Request([Action::Retry, Action::Approve][self.rng.usize(..2)]),
            30 | 35 if is_alone => Act::Request(Action::Promote),
            31 if is_alone => self.any_policy(Refusal::Denied),
            32 => self.any_policy(Refusal::Forbidden),
            33 | 34 if self.app.holds_edits() => Act::CutOffWebhook(Duration::from_secs(self.rng.u64(10..=90))),
            30..37 => Act::ApplyOthers(self.rng.u32(6..=8)),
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

    /// It is about a kind that this application uses, and may outlast the progress deadline.
    fn any_policy(&mut self, refusal: Refusal) -> Act {
        let app = self.app;
        let kinds = [
            Some(app.kind()),
            Some(app.kind()),
            Some(Kind::CONTROLLER_REVISION),
            app.routing.has_services().then_some(Kind::SERVICE),
            app.routing.has_route().then_some(ROUTE),
            (app.routing == Routing::UsersRoute).then_some(HTTP_ROUTE),
            app.has_config.then(|| app.config_kind()),
            app.has_autoscaler.then(|| app.autoscaler_kind()),
            app.has_jobs.then_some(Kind::JOB),
        ];
        let kinds = Vec::from_iter(kinds.into_iter().flatten());
        let span = Duration::from_secs(self.rng.u64(10..=240));
        Act::SetPolicy(refusal, kinds[self.rng.usize(..kinds.len())], span)
    }

    fn release(&mut self) -> Act {
        if self.app.has_config && self.rng.u8(..3) == 0 {
            Act::Configure(any_name(&mut self.rng, &mut self.configs, 'c', &Defect::GENERAL))
        } else {
            Act::SetImage(self.image())
        }
    }

    fn image(&mut self) -> String {
        let mut defects = Defect::GENERAL.to_vec();
        // Only some applications have the hook or the Job that finds these.
        if self.app.has_hooks {
            defects.extend([Defect::Vetoed; 2]);
        }
        if self.app.has_jobs {
            defects.extend([Defect::FailsJob; 3]);
        }
        // A group cannot keep its promise if a member's promotion is denied after the commit.
        if self.app.routing != Routing::InPlace && self.app.group_fixture.is_none() {
            defects.push(Defect::Denied);
        }
        any_name(&mut self.rng, &mut self.images, 'v', &defects)
    }
}

/// A new name, perhaps with one of `defects`, or else one that has been `used`.
fn any_name(rng: &mut Rng, used: &mut Vec<String>, prefix: char, defects: &[Defect]) -> String {
    if used.len() > 1 && rng.u8(..3) == 0 {
        return used[rng.usize(..used.len() - 1)].clone();
    }
    let name = format!("{prefix}{}", used.len() + 1);
    let name = defects
        .get(rng.usize(..defects.len() * 2 + 1))
        .map_or(name.clone(), |defect| defect.append_to(&name));
    used.push(name.clone());
    name
}
