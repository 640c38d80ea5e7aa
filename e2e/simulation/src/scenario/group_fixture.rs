//! Two more applications beside `web`, a group of some of them, and a user who changes several at once.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use serin_api::{Kind, crd};

use super::{Act, App, FIRST_IMAGE, Operators, ScriptBuilder, Trigger};
use crate::{
    model::objects::{NEIGHBOURS, ROLLOUT, WEB},
    world::{World, any_duration},
};

/// The other applications use no optional feature, since `web` has every variation.
const NEIGHBOUR: App = App {
    replicas: 1,
    ..App::PLAIN
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupFixture {
    /// The waves of `web` and its neighbours. The last may be outside the group.
    pub waves: [Option<u32>; 3],
    /// `--max-concurrent-releases`, or 0 for no limit.
    pub cap: usize,
}

impl GroupFixture {
    pub fn any(rng: &mut Rng) -> Self {
        let (web, api, last) = (rng.u32(1..=2), rng.u32(1..=2), rng.u32(0..=3));
        Self {
            waves: [Some(web), Some(api), Some(last).filter(|wave| *wave > 0)],
            cap: rng.usize(..4),
        }
    }

    pub fn all_apps() -> [&'static str; 3] {
        [WEB, NEIGHBOURS[0], NEIGHBOURS[1]]
    }

    pub fn members(self) -> impl Iterator<Item = (&'static str, u32)> {
        Self::all_apps()
            .into_iter()
            .zip(self.waves)
            .filter_map(|(name, wave)| Some((name, wave?)))
    }

    fn group(self) -> Value {
        let wave = |number| Vec::from_iter(self.members().filter(|(_, wave)| *wave == number).map(|(name, _)| name));
        let waves = (1..=3)
            .map(wave)
            .filter(|names| !names.is_empty())
            .map(|names| json!({"canaries": names}));
        json!({"spec": {"waves": Vec::from_iter(waves)}})
    }
}

impl App {
    /// The same, beside its neighbours, and without what would hold `web` alone.
    pub(super) fn in_group(self, mut fixture: GroupFixture) -> Self {
        // Each shard has a cap of its own, and the check knows of one.
        if self.operators == Operators::Shards {
            fixture.cap = 0;
        }
        Self {
            group_fixture: Some(fixture),
            has_approvals: false,
            has_window: false,
            ..self
        }
    }
}

impl World {
    pub(super) fn install_neighbours(&mut self) {
        for name in NEIGHBOURS {
            self.create(Kind::DEPLOYMENT, name, renamed(NEIGHBOUR.workload(FIRST_IMAGE), name));
            self.create(
                crd::CANARY,
                name,
                renamed(json!({"spec": NEIGHBOUR.canary_spec()}), name),
            );
        }
        self.create_rollout();
    }

    pub(super) fn create_rollout(&mut self) {
        if let Some(group_fixture) = self.app.group_fixture {
            self.create(crd::ROLLOUT, ROLLOUT, group_fixture.group());
        }
    }

    pub(super) fn sync(&mut self, images: &[(&'static str, String)]) {
        for (name, image) in images {
            match *name {
                WEB => self.act(&Act::SetImage(image.clone())),
                _ => {
                    let template = renamed(NEIGHBOUR.template(image), name);
                    self.patch(Kind::DEPLOYMENT, name, json!({"spec": {"template": template}}));
                }
            }
        }
    }
}

fn renamed(manifest: Value, name: &str) -> Value {
    serde_json::from_str(&manifest.to_string().replace(&format!("{WEB:?}"), &format!("{name:?}"))).expect("it is JSON")
}

impl ScriptBuilder<'_> {
    pub(super) fn group_script(&mut self, is_patient: bool) -> Vec<(Trigger, Act)> {
        let mut script = vec![(Trigger::Rest, self.any_sync())];
        for _ in 0..self.rng.u8(1..=3) {
            let (act, undo) = match self.rng.u8(..10) {
                _ if is_patient => (self.any_sync(), None),
                0..3 => (self.any_sync(), None),
                3 => (Act::Freeze, Some(Act::Unfreeze)),
                4 => (Act::DeleteRollout, Some(Act::CreateRollout)),
                _ => {
                    let act = self.any_act();
                    let undo = self.undo(&act);
                    (act, undo)
                }
            };
            script.push((
                if is_patient {
                    Trigger::Rest
                } else {
                    self.group_trigger()
                },
                act,
            ));
            if let Some(undo) = undo
                && self.rng.u8(..6) > 0
            {
                script.push((self.group_trigger(), undo));
            }
        }
        if self.rng.bool() {
            script.push((
                Trigger::Rest,
                Act::Sync(GroupFixture::all_apps().map(|name| (name, "last".to_owned())).into()),
            ));
        }
        script
    }

    fn group_trigger(&mut self) -> Trigger {
        let delay = any_duration(&mut self.rng, Duration::from_secs(16));
        match self.rng.u8(..4) {
            0 => Trigger::Passed(delay),
            1 => Trigger::Progress(self.rng.u32(1..=30), delay),
            _ => self.any_trigger(),
        }
    }

    /// New images for several applications. Defects are rarer than for one, or few group releases would succeed.
    fn any_sync(&mut self) -> Act {
        let mut images = Vec::new();
        for name in GroupFixture::all_apps() {
            match self.rng.u8(..5) {
                0 => {}
                1 | 2 => images.push((name, self.image())),
                _ => images.push((name, format!("sound-{}", self.rng.u8(..3)))),
            }
        }
        Act::Sync(images)
    }
}
