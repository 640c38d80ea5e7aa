//! Runs passes: when a Canary or a Rollout is woken, never two at once for the same one, and many side by side.
//!
//! The order depends on nothing but the wakes and the clock, so that a simulation can be replayed.

mod agenda;
mod pulse;

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::{Id, JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use tracing::{Instrument, Span};

use self::agenda::Agenda;
pub(crate) use self::pulse::Pulse;
use crate::{
    cluster::{Name, Place, Turn},
    context::Context,
    pass::{self, Ended, Notes},
};

/// A pass waits only on the API server, so this bounds the calls in flight.
const MOST_PASSES: usize = 64;

/// Timers are limited in length. A pass that is woken early makes no call, and sleeps again.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

const AFTER_A_PANIC: Duration = Duration::from_secs(30);

/// What a pass is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Canary(Name),
    Rollout(Name),
}

impl Subject {
    pub fn name(&self) -> &Name {
        let (Self::Canary(name) | Self::Rollout(name)) = self;
        name
    }

    /// Names it in the log.
    pub fn span(&self) -> Span {
        match self {
            Self::Canary(name) => tracing::error_span!("pass", canary = %name),
            Self::Rollout(name) => tracing::error_span!("pass", rollout = %name),
        }
    }
}

/// Asks for passes. Of several requests for one subject, the earliest counts.
#[derive(Clone)]
pub(crate) struct Waker(UnboundedSender<(Subject, Instant)>);

pub(crate) struct Wakes(UnboundedReceiver<(Subject, Instant)>);

#[cfg(test)]
impl Wakes {
    /// Those that have been woken since the last call.
    pub fn take(&mut self) -> Vec<Subject> {
        std::iter::from_fn(|| self.0.try_recv().ok()).map(|(subject, _)| subject).collect()
    }
}

impl Waker {
    pub fn new() -> (Self, Wakes) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), Wakes(receiver))
    }

    pub fn now(&self, canary: &Name) {
        self.after(canary, Duration::ZERO);
    }

    pub fn after(&self, canary: &Name, delay: Duration) {
        self.wake(Subject::Canary(canary.clone()), delay);
    }

    pub fn wake(&self, subject: Subject, delay: Duration) {
        // The receiver is gone only when the operator is stopping.
        let _ = self.0.send((subject, Instant::now() + delay.min(LONGEST_SLEEP)));
    }
}

struct Dispatcher {
    context: Arc<Context>,
    due: Agenda<Instant>,
    /// Those that the rate limit has turned away.
    line: Agenda<Place>,
    passes: JoinSet<Ended>,
    running: BTreeMap<Subject, (Id, Instant)>,
    idle: BTreeMap<Subject, Box<Notes>>,
}

/// Runs until `stop`, and then lets the passes under way finish.
pub(crate) async fn run(context: Arc<Context>, Wakes(mut wakes): Wakes, stop: impl Future<Output = ()>) {
    let mut stop = pin!(stop);
    let mut dispatcher = Dispatcher::new(context.clone());
    loop {
        context.pulse.set(dispatcher.running.values().map(|(_, began)| *began).min());
        let (due, in_line) = (dispatcher.next(&dispatcher.due), dispatcher.next(&dispatcher.line));
        let its_token = in_line.map(async |(place, subject)| {
            context.throttle.take(place).await;
            subject
        });
        let its_time = due.map(async |(time, subject)| {
            // A timer would round up to the next millisecond.
            if time > Instant::now() {
                sleep_until(time).await;
            }
            subject
        });
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some((subject, time)) = wakes.recv() => dispatcher.due.add(subject, time),
            Some(ended) = dispatcher.passes.join_next_with_id() => dispatcher.end(ended),
            Some(subject) = OptionFuture::from(its_token) => dispatcher.start(subject, Turn::paid()),
            Some(subject) = OptionFuture::from(its_time) => dispatcher.start(subject, Turn::fresh()),
        }
    }
    while dispatcher.passes.join_next().await.is_some() {}
}

impl Dispatcher {
    fn new(context: Arc<Context>) -> Self {
        let (running, idle) = Default::default();
        Self { context, due: Agenda::new(), line: Agenda::new(), passes: JoinSet::new(), running, idle }
    }

    fn next<Rank: Copy + Ord>(&self, agenda: &Agenda<Rank>) -> Option<(Rank, Subject)> {
        let has_room = self.running.len() < MOST_PASSES;
        has_room.then(|| agenda.first(|subject| !self.running.contains_key(subject)))?
    }

    fn start(&mut self, subject: Subject, turn: Turn) {
        // The pass sees all that was asked for so far, and asks again for the timers that it still needs.
        self.due.remove(&subject);
        let notes = self.idle.remove(&subject).unwrap_or_default();
        let span = subject.span();
        let pass = pass::run(self.context.clone(), subject.clone(), notes, turn);
        self.running.insert(subject, (self.passes.spawn(pass.instrument(span)).id(), Instant::now()));
    }

    fn end(&mut self, ended: Result<(Id, Ended), JoinError>) {
        let id = ended.as_ref().map_or_else(JoinError::id, |(id, _)| *id);
        let Some((subject, _)) = self.running.extract_if(.., |_, (running, _)| *running == id).next() else { return };
        match ended {
            Ok((_, Ended::TurnedAway(notes, priority))) => {
                self.line.add(subject.clone(), (priority, Instant::now()));
                self.idle.insert(subject, notes);
            }
            Ok((_, Ended::Done(notes))) => {
                self.line.remove(&subject);
                self.idle.extend(notes.map(|notes| (subject, notes)));
            }
            Err(error) => {
                subject.span().in_scope(|| tracing::error!("a pass failed, which is a bug in serin: {error}"));
                self.line.remove(&subject);
                self.context.waker.wake(subject, AFTER_A_PANIC);
            }
        }
    }
}
