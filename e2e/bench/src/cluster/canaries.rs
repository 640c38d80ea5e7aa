//! How far each Canary has come, by its `status.phase`.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, de::IgnoredAny};
use serin_e2e::{
    api::{Api, kind},
    watch::Object,
};

use crate::{analysis::Times, apps::App};

#[derive(Clone, Debug, Deserialize)]
struct Status {
    #[serde(default)]
    phase: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    /// Its image has changed, but its phase is still that of the last release.
    Unnoticed,
    Busy,
    Initialized,
    Succeeded(Timestamp),
    Failed,
}

impl Progress {
    fn after(self, phase: &str, now: Timestamp) -> Self {
        match (self, phase) {
            (Self::Unnoticed, "Initialized" | "Succeeded" | "Failed") | (Self::Succeeded(_), "Succeeded") => self,
            (_, "Initialized") => Self::Initialized,
            (_, "Succeeded") => Self::Succeeded(now),
            (_, "Failed") => Self::Failed,
            _ => Self::Busy,
        }
    }

    fn is_settled(self) -> bool {
        !matches!(self, Self::Unnoticed | Self::Busy)
    }
}

#[derive(Clone, Default)]
pub struct Canaries(Arc<Mutex<BTreeMap<App, Progress>>>);

impl Canaries {
    pub(super) async fn follow(self, api: Api) {
        let on_change = move |canary: Object<IgnoredAny, Status>| {
            if let (Some(app), Some(status)) = (App::mentioned_in(&canary.name_any()), canary.status) {
                let mut all = self.lock();
                let progress = all.entry(app).or_insert(Progress::Busy);
                *progress = progress.after(&status.phase, Timestamp::now());
            }
        };
        api.follow(kind::CANARY, on_change).await;
    }

    pub(super) fn expect_releases(&self, apps: &[App]) {
        self.lock().extend(apps.iter().map(|app| (*app, Progress::Unnoticed)));
    }

    /// How many of `apps` are being initialised or released, or wait for that.
    pub fn unsettled(&self, apps: &[App]) -> usize {
        let all = self.lock();
        apps.iter()
            .filter(|app| !all.get(app).is_some_and(|progress| progress.is_settled()))
            .count()
    }

    /// When the latest release of each of `apps` succeeded, if it has.
    pub fn successes(&self, apps: &[App]) -> Times {
        let all = self.lock();
        let success = |app: &App| match all.get(app)? {
            Progress::Succeeded(at) => Some((*app, *at)),
            _ => None,
        };
        apps.iter().filter_map(success).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<App, Progress>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_release_does_not_pass_for_this_one() {
        let (then, now) = (Timestamp::MIN, Timestamp::MAX);
        let waiting = Progress::Unnoticed.after("Succeeded", then);
        assert!(!waiting.is_settled());
        let done = waiting.after("Progressing", then).after("Succeeded", then);
        assert_eq!(done.after("Succeeded", now), Progress::Succeeded(then));
    }
}
