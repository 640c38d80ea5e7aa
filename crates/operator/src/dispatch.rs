//! Runs passes: when a Canary is woken, never two at once for one Canary, and many Canaries side by side.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

use crate::{
    cluster::Name,
    context::Context,
    pass::{self, Notes},
};

/// A pass waits only on the API server, so this bounds the calls in flight.
const MOST_PASSES: usize = 64;

/// Timers are limited in length. A pass that is woken early makes no call, and sleeps again.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

const AFTER_A_PANIC: Duration = Duration::from_secs(30);

/// Asks for passes. Of several requests for one Canary, the earliest counts.
#[derive(Clone)]
pub(crate) struct Waker(UnboundedSender<ScheduleRequest<Name>>);

pub(crate) struct Wakes(UnboundedReceiver<ScheduleRequest<Name>>);

impl Waker {
    pub fn new() -> (Self, Wakes) {
        let (sender, receiver) = unbounded();
        (Self(sender), Wakes(receiver))
    }

    pub fn now(&self, canary: &Name) {
        self.after(canary, Duration::ZERO);
    }

    pub fn after(&self, canary: &Name, delay: Duration) {
        let run_at = Instant::now() + delay.min(LONGEST_SLEEP);
        // The receiver is gone only when the operator is stopping.
        let _ = self.0.unbounded_send(ScheduleRequest { message: canary.clone(), run_at });
    }
}

/// Runs until `stop`, and then lets the passes under way finish.
pub(crate) async fn run(context: Arc<Context>, wakes: Wakes, stop: impl Future<Output = ()>) {
    let mut due = pin!(scheduler(wakes.0));
    let mut stop = pin!(stop);
    let mut passes = JoinSet::new();
    let mut running = HashMap::new();
    let mut idle: HashMap<Name, Box<Notes>> = HashMap::new();
    loop {
        let is_free = |canary: &Name| running.len() < MOST_PASSES && !running.values().any(|busy| busy == canary);
        let mut startable = due.as_mut().hold_unless(is_free);
        tokio::select! {
            () = &mut stop => break,
            Some(canary) = startable.next() => {
                let notes = idle.remove(&canary).unwrap_or_default();
                let span = tracing::error_span!("pass", canary = %canary);
                let task = passes.spawn(pass::run(context.clone(), canary.clone(), notes).instrument(span));
                running.insert(task.id(), canary);
            }
            Some(ended) = passes.join_next_with_id() => match ended {
                Ok((id, notes)) => idle.extend(running.remove(&id).zip(notes)),
                Err(error) => {
                    if let Some(canary) = running.remove(&error.id()) {
                        tracing::error!(%canary, "a pass failed, which is a bug in serin: {error}");
                        context.waker.after(&canary, AFTER_A_PANIC);
                    }
                }
            },
        }
    }
    while passes.join_next().await.is_some() {}
}
