//! One task at a time, whose answer is tied to the question that it was started for.

use tokio::{sync::watch, task::AbortHandle};
use tracing::Instrument;

use crate::{
    cluster::Name,
    reconcile::{Reconciler, canary::Canary},
    work_queue::Waker,
};

pub(in crate::reconcile) struct Task<Id, T>(Option<Box<RunningTask<Id, T>>>);

struct RunningTask<Id, T> {
    id: Id,
    /// The Canary's generation. An edit starts the task again, since it may have changed whom to ask.
    generation: i64,
    answer: watch::Receiver<Option<T>>,
    handle: AbortHandle,
}

/// Where a task leaves its answer. It may answer more than once.
pub(super) struct Reply<T> {
    answer: watch::Sender<Option<T>>,
    waker: Waker,
    canary: Name,
}

impl<T> Reply<T> {
    pub fn send(&self, answer: T) {
        self.answer.send_replace(Some(answer));
        self.waker.now(&self.canary);
    }
}

impl<Id, T> Default for Task<Id, T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Id, T> Drop for RunningTask<Id, T> {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl<Id: Clone + PartialEq, T: Clone> Task<Id, T> {
    pub fn answer(&self) -> Option<(Id, T)> {
        self.0.as_ref().and_then(|task| Some((task.id.clone(), task.answer.borrow().clone()?)))
    }

    /// Makes `id` the question being worked on, dropping any other.
    pub(super) fn run_for<Work>(
        &mut self,
        reconciler: Reconciler,
        canary: &Canary,
        id: Option<Id>,
        start: impl FnOnce(Id, Reply<T>) -> Work,
    ) where
        Work: Future<Output = ()> + Send + 'static,
    {
        let generation = canary.generation;
        if self.0.as_ref().is_some_and(|task| Some(&task.id) == id.as_ref() && task.generation == generation) {
            return;
        }
        self.0 = id.map(|id| {
            let (sender, answer) = watch::channel(None);
            let reply =
                Reply { answer: sender, waker: reconciler.context.waker.clone(), canary: reconciler.name.clone() };
            let handle = tokio::spawn(start(id.clone(), reply).in_current_span()).abort_handle();
            Box::new(RunningTask { id, generation, answer, handle })
        });
    }
}
