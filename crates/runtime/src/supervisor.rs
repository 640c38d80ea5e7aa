//! Tasks that must run for as long as the process does.

use std::collections::HashMap;

use tokio::task::{Id, JoinSet};

/// Owns tasks that should never end, and notices when one does. Dropping it stops them all.
#[derive(Default)]
pub struct Supervisor {
    tasks: JoinSet<String>,
    names: HashMap<Id, String>,
}

/// A supervised task has returned or panicked. The process should exit, since part of it no longer works.
#[derive(Debug, thiserror::Error)]
#[error("{name} has stopped: {cause}")]
pub struct TaskEnded {
    name: String,
    cause: String,
}

impl Supervisor {
    /// Starts `task`. Its output says why it ended.
    pub fn spawn(&mut self, name: impl Into<String>, task: impl Future<Output: ToString> + Send + 'static) {
        let id = self.tasks.spawn(async { task.await.to_string() }).id();
        self.names.insert(id, name.into());
    }

    /// Returns when any task has ended. It is safe to cancel.
    pub async fn ended(&mut self) -> TaskEnded {
        let (id, cause) = match self.tasks.join_next_with_id().await {
            Some(Ok(ended)) => ended,
            Some(Err(panic)) => (panic.id(), panic.to_string()),
            None => std::future::pending().await,
        };
        TaskEnded {
            name: self.names.remove(&id).unwrap_or_default(),
            cause,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_or_returns_is_reported_by_name() {
        let mut supervisor = Supervisor::default();
        supervisor.spawn("the sound one", std::future::pending::<Infallible>());
        supervisor.spawn("the watch", async { Vec::<u8>::new().remove(0) });
        let ended = supervisor.ended().await.to_string();
        assert!(
            ended.starts_with("the watch has stopped") && ended.contains("panicked"),
            "{ended}"
        );

        supervisor.spawn("the server", async { "its port closed" });
        assert_eq!(
            supervisor.ended().await.to_string(),
            "the server has stopped: its port closed"
        );
    }
}
