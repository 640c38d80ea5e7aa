//! A list and then a watch, for one kind.
//!
//! As with a real watch, one kind's events come in order and with no gap until the watch breaks. Nothing orders them
//! against another kind's, or against replies.

use std::time::Duration;

use serde_json::json;
use serin::in_process::Stores;
use serin_api::{Kind, crd};
use serin_runtime::{Version, WatchKey, cache::Failure};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Fault::{BrokenWatch, HungList, StaleWatch},
    SimulatedClient,
};
use crate::world::World;

pub(crate) async fn watch(client: SimulatedClient, stores: Stores, watch_key: WatchKey) {
    let (world, kind) = (&client.world, watch_key.kind);
    // The model has no CRD of any policy.
    if serin_workload::protections::PolicyKind::of(kind).is_some_and(|it| it.is_optional) {
        return stores.list_ended(&watch_key, None);
    }
    loop {
        stores.list_began(&watch_key);
        delay(&client, kind).await;
        while let Some((error, until)) = { world.lock().policies.forbids_list(kind) } {
            let failure = Failure {
                reason: error.message,
                class: error.class,
                blocks_readers: true,
            };
            stores.set_failure(&watch_key, Some(failure));
            sleep_until(until).await;
            stores.set_failure(&watch_key, None);
        }
        let version =
            Version::of(&json!({"metadata": {"resourceVersion": world.lock().storage.version().to_string()}}));
        let (listed, mut changes) = {
            let mut world = world.lock();
            (
                world
                    .storage
                    .of_kind(kind)
                    .map(|(_, object)| object.clone())
                    .collect::<Vec<_>>(),
                world.subscribe(&[kind]),
            )
        };
        delay(&client, kind).await;
        let hang = world.lock().list_hangs_for(kind);
        // All Canaries arrive before the hang, since the operator cannot roll back one that it has not seen.
        let before_hang = if hang.is_none() || kind == crd::CANARY {
            listed.len()
        } else {
            listed.len() / 2
        };
        listed[..before_hang]
            .iter()
            .for_each(|object| stores.watched(kind, object));
        if let Some(span) = hang {
            sleep(span).await;
        }
        listed[before_hang..]
            .iter()
            .for_each(|object| stores.watched(kind, object));
        stores.list_ended(&watch_key, Some(&version));

        while let Some(change) = changes.recv().await
            && !world.lock().breaks_watch(kind)
        {
            delay(&client, kind).await;
            if change.is_deletion {
                stores.deleted(kind, &change.object);
            } else {
                stores.watched(kind, &change.object);
            }
        }
        let span = world.lock().fault_duration(30);
        world.lock().note_activity_for(span);
        sleep(span).await;
        world.lock().note(|| format!("{} are listed again", kind.plural));
    }
}

async fn delay(client: &SimulatedClient, kind: Kind) {
    let arrival = client.world.lock().arrival(client.process, kind);
    sleep_until(arrival).await;
    client.while_running().await;
}

impl World {
    pub fn delay_watch(&mut self, process: usize, kind: Kind, span: Duration) {
        self.note(|| format!("operator {process}'s watch of {} stalls for {span:?}", kind.plural));
        let end = self.note_activity_for(span);
        self.processes[process].connection.watch_delayed_until.insert(kind, end);
    }

    fn breaks_watch(&mut self, kind: Kind) -> bool {
        let is_scripted = self.network.broken_watch.take_if(|broken| *broken == kind).is_some();
        is_scripted || self.pick_fault(&[BrokenWatch], kind).is_some()
    }

    /// How long this list hangs, if it does. A rollback must still be on time, so this does not call
    /// `note_activity_for`.
    fn list_hangs_for(&mut self, kind: Kind) -> Option<Duration> {
        let span = match self.network.hung_list.take_if(|(hung, _)| *hung == kind) {
            Some((_, span)) => span,
            None => self.pick_fault(&[HungList], kind).map(|_| self.fault_duration(60))?,
        };
        self.note(|| format!("the list of {} hangs for {span:?}", kind.plural));
        self.last_activity = self.last_activity.max(Instant::now() + span);
        self.network.lists_hang_until = self.network.lists_hang_until.max(Some(Instant::now() + span));
        if kind == crd::CANARY {
            self.network.canaries_hang_until = self.network.canaries_hang_until.max(Some(Instant::now() + span));
        }
        Some(span)
    }

    /// When the next event of `kind` reaches `process`.
    fn arrival(&mut self, process: usize, kind: Kind) -> Instant {
        let delayed_until = |world: &Self| {
            world.processes[process]
                .connection
                .watch_delayed_until
                .get(&kind)
                .copied()
        };
        if delayed_until(self) <= Some(Instant::now()) && self.pick_fault(&[StaleWatch], kind).is_some() {
            let span = self.fault_duration(20);
            self.delay_watch(process, kind, span);
        }
        let usual = Instant::now() + self.latency();
        delayed_until(self).map_or(usual, |end| usual.max(end))
    }
}
