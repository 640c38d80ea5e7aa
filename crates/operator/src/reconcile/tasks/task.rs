//! One task at a time, whose answer is tied to the question that it was started for.

use serin_runtime::Reply;

use crate::reconcile::{Reconciler, canary::Canary};

pub(in crate::reconcile) struct Task<Id, T>(Option<Box<RunningTask<Id, T>>>);

struct RunningTask<Id, T> {
    id: Id,
    /// The Canary's generation. An edit starts the task again, since it may have changed whom to ask.
    generation: i64,
    task: serin_runtime::Task<T>,
}

impl<Id, T> Default for Task<Id, T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Id: Clone + PartialEq, T: Clone + Send + Sync + 'static> Task<Id, T> {
    pub fn answer(&self) -> Option<(Id, T)> {
        self.0.as_ref().and_then(|running| Some((running.id.clone(), running.task.answer()?)))
    }

    /// The question whose task has panicked.
    pub fn panicked(&self) -> Option<Id> {
        self.0.as_ref().filter(|running| running.task.has_panicked()).map(|running| running.id.clone())
    }

    /// Makes `id` the question being worked on, dropping any other. A task that has panicked is started again.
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
        if let Some(running) = &self.0
            && Some(&running.id) == id.as_ref()
            && running.generation == generation
            && !running.task.is_due_for_restart()
        {
            return;
        }
        self.0 = id.map(|id| {
            let (waker, name) = (reconciler.context.waker.clone(), reconciler.name.clone());
            let task = serin_runtime::Task::spawn(move || waker.now(&name), |reply| start(id.clone(), reply));
            Box::new(RunningTask { id, generation, task })
        });
    }
}
