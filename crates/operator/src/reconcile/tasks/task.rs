//! One task at a time, whose answer is returned with the id that it was started for.

use serin_runtime::Reply;

use crate::reconcile::{Reconciler, canary::Canary};

/// `Id` identifies the work, such as one round of one run. `T` is its answer, and `Inputs` what the task takes from the
/// Canary's spec.
pub(in crate::reconcile) struct Task<Id, T, Inputs>(Option<Box<RunningTask<Id, T, Inputs>>>);

struct RunningTask<Id, T, Inputs> {
    id: Id,
    inputs: Inputs,
    /// The Canary's generation when the task was started. While that stays the same, so do the inputs.
    generation: i64,
    task: serin_runtime::Task<T>,
}

impl<Id, T, Inputs> Default for Task<Id, T, Inputs> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Id: Clone + PartialEq, T: Clone + Send + Sync + 'static, Inputs: PartialEq> Task<Id, T, Inputs> {
    pub fn id(&self) -> Option<&Id> {
        self.0.as_ref().map(|running| &running.id)
    }

    pub fn answer(&self) -> Option<(Id, T)> {
        self.0
            .as_ref()
            .and_then(|running| Some((running.id.clone(), running.task.answer()?)))
    }

    /// The task's id, if it has panicked.
    pub fn panicked(&self) -> Option<Id> {
        self.0
            .as_ref()
            .filter(|running| running.task.has_panicked())
            .map(|running| running.id.clone())
    }

    /// Runs the task for `id`, and drops one for any other id. It is started again if it has panicked, or if an edit of
    /// the spec has changed its `inputs`.
    pub(super) fn run_for<Work>(
        &mut self,
        reconciler: Reconciler,
        canary: &Canary,
        id: Option<Id>,
        inputs: impl Fn(&Id) -> Inputs,
        start: impl FnOnce(Id, Reply<T>) -> Work,
    ) where
        Work: Future<Output = ()> + Send + 'static,
    {
        self.spawn_unless_current(canary.generation, id, inputs, |id| {
            let (waker, name) = (reconciler.context.waker.clone(), reconciler.name.clone());
            serin_runtime::Task::spawn(move || waker.now(&name), |reply| start(id, reply))
        });
    }

    fn spawn_unless_current(
        &mut self,
        generation: i64,
        id: Option<Id>,
        inputs: impl Fn(&Id) -> Inputs,
        spawn: impl FnOnce(Id) -> serin_runtime::Task<T>,
    ) {
        if let Some(running) = &self.0
            && Some(&running.id) == id.as_ref()
            && (running.generation == generation || running.inputs == inputs(&running.id))
            && !running.task.is_due_for_restart()
        {
            return;
        }
        self.0 = id.map(|id| {
            Box::new(RunningTask {
                inputs: inputs(&id),
                generation,
                task: spawn(id.clone()),
                id,
            })
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_edit_restarts_a_task_only_if_it_changes_the_inputs() {
        let mut task = Task::<u32, (), &str>::default();
        let mut starts = |generation, id, url: &'static str| {
            let mut has_started = false;
            let spawn = |_| {
                has_started = true;
                serin_runtime::Task::spawn(|| {}, |_| std::future::pending())
            };
            task.spawn_unless_current(generation, Some(id), |_| url, spawn);
            has_started
        };
        assert!(starts(1, 1, "http://a"));
        assert!(!starts(2, 1, "http://a"));
        assert!(starts(3, 1, "http://b"));
        assert!(starts(3, 2, "http://b"));
    }
}
