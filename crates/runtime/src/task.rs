//! Slow work that runs beside the reconciliations of one object, and wakes it with each answer.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{Instant, sleep},
};
use tracing::Instrument;

/// A task that panics every time must not be started again in a tight loop.
const RESTART_AFTER: Duration = Duration::from_secs(10);

/// Work under way, and its latest answer. Dropping it stops the work.
pub struct Task<T> {
    progress: watch::Receiver<Progress<T>>,
    handle: AbortHandle,
}

struct Progress<T> {
    answer: Option<T>,
    panicked_at: Option<Instant>,
}

/// Where a task leaves its answer. It may answer more than once.
pub struct Reply<T> {
    progress: watch::Sender<Progress<T>>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl<T> Reply<T> {
    /// Replaces any earlier answer, and wakes the object.
    pub fn send(&self, answer: T) {
        self.progress.send_modify(|progress| progress.answer = Some(answer));
        (self.wake)();
    }
}

impl<T: Clone + Send + Sync + 'static> Task<T> {
    /// Starts the work that `start` returns. `wake` is called whenever a method of the task would give another result.
    pub fn spawn<Work>(wake: impl Fn() + Send + Sync + 'static, start: impl FnOnce(Reply<T>) -> Work) -> Self
    where
        Work: Future<Output = ()> + Send + 'static,
    {
        let (sender, progress) = watch::channel(Progress {
            answer: None,
            panicked_at: None,
        });
        let wake = Arc::new(wake);
        let work = start(Reply {
            progress: sender.clone(),
            wake: wake.clone(),
        });
        let supervised = async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_ok() {
                return;
            }
            tracing::error!("a task panicked, which is a bug");
            sender.send_modify(|progress| progress.panicked_at = Some(Instant::now()));
            wake();
            sleep(RESTART_AFTER).await;
            wake();
        };
        Self {
            progress,
            handle: tokio::spawn(supervised.in_current_span()).abort_handle(),
        }
    }

    /// The latest answer, if there has been one.
    pub fn answer(&self) -> Option<T> {
        self.progress.borrow().answer.clone()
    }

    /// Whether no more answers will come because the work panicked.
    pub fn has_panicked(&self) -> bool {
        self.progress.borrow().panicked_at.is_some()
    }

    /// Whether it panicked long enough ago to be replaced.
    pub fn is_due_for_restart(&self) -> bool {
        self.progress
            .borrow()
            .panicked_at
            .is_some_and(|at| at.elapsed() >= RESTART_AFTER)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_panic_wakes_the_object_at_once_and_again_when_the_task_may_be_restarted() {
        let (woken, mut wakes) = unbounded_channel();
        let task = Task::spawn(
            move || woken.send(()).unwrap(),
            |reply| async move { reply.send(Vec::<u8>::new()[0]) },
        );
        wakes.recv().await;
        assert_eq!(
            (task.answer(), task.has_panicked(), task.is_due_for_restart()),
            (None, true, false)
        );
        wakes.recv().await;
        assert!(task.is_due_for_restart());
    }
}
