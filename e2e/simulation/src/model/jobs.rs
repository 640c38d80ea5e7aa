//! The Job controller, and the three Jobs of a release.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use serin_api::Kind;
use serin_models::job::{self, Exit};
use serin_promises::Side;
use serin_runtime::Call;
use tokio::time::{Instant, sleep, timeout_at};

use super::objects::{address_of, text};
use crate::{
    checks::rest::version_of,
    scenario::Defect,
    world::{SharedWorld, World, Writer},
};

/// Each is the name of a CronJob too, and says when its Job runs.
pub(crate) const JOBS: [&str; 3] = [BEFORE, DURING, AFTER];
pub(crate) const BEFORE: &str = "before";
pub(crate) const DURING: &str = "during";
pub(crate) const AFTER: &str = "after";

/// When each Job started and how its pod will end, by its uid.
type Started = BTreeMap<String, (Instant, Option<Exit>)>;

pub(super) async fn control(world: SharedWorld) {
    let mut changes = world.lock().subscribe(&[Kind::JOB]);
    let mut started = Started::new();
    loop {
        let next = world.lock().sync_jobs(&mut started);
        let changed = match next {
            Some(time) => timeout_at(time, changes.recv()).await.is_ok(),
            None => changes.recv().await.is_some(),
        };
        if changed {
            let delay = world.lock().any_duration(Duration::from_secs(2));
            sleep(delay).await;
        }
    }
}

/// Which of [`JOBS`] it is.
pub(crate) fn role_of(job: &Value) -> &str {
    text(&job["spec"]["template"]["spec"]["containers"][0]["name"])
}

impl World {
    /// Returns when the next Job will end.
    fn sync_jobs(&mut self, started: &mut Started) -> Option<Instant> {
        let jobs = Vec::from_iter(self.storage.of_kind(Kind::JOB).map(|(_, job)| job.clone()));
        let mut ends = Vec::new();
        for job in jobs {
            let (start, exit) = *started
                .entry(text(&job["metadata"]["uid"]).to_owned())
                .or_insert_with(|| (Instant::now(), self.exit_of(&job)));
            let (status, changes_in) = job::status(&job["spec"], exit, start.elapsed());
            ends.extend(changes_in.map(|span| Instant::now() + span));
            let address = address_of(Kind::JOB, text(&job["metadata"]["name"]));
            self.call_or_panic(Writer::Controller, Call::PutStatus(address, json!({"status": status})));
        }
        ends.into_iter().min()
    }

    fn exit_of(&mut self, job: &Value) -> Option<Exit> {
        let finds_defect = version_of(self, Side::Candidate).is_some_and(|it| it.has(Defect::FailsJob));
        (role_of(job) != DURING).then(|| Exit {
            after: Duration::from_secs(self.rng.u64(1..=20)),
            is_success: role_of(job) == AFTER || !finds_defect,
        })
    }
}
