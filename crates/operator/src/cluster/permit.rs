//! How one piece of work pays the [`RateLimiter`] for its calls.
//!
//! A pass never waits for its first token. Its decision would grow old, and its Canary could not decide on a rollback
//! meanwhile. It is turned away, stands in line as a mere name, and is run afresh when its token comes.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::{sync::Notify, time::Instant};

use super::{Priority, RateLimiter};

pub(crate) struct Permit {
    began: Instant,
    state: Mutex<State>,
    rate_limited: Notify,
}

#[derive(Clone, Copy)]
struct State {
    usual: Priority,
    is_urgent: bool,
    next_call: NextCall,
}

impl State {
    fn priority(self) -> Priority {
        if self.is_urgent { Priority::Rollback } else { self.usual }
    }
}

#[derive(Clone, Copy)]
enum NextCall {
    NowOrNever,
    Prepaid,
    Waits,
}

impl Permit {
    /// For a pass that has not stood in line.
    pub fn fresh() -> Self {
        Self::new(Priority::Fresh, NextCall::NowOrNever)
    }

    /// For a pass whose first token has been taken for it.
    pub fn prepaid() -> Self {
        Self::new(Priority::Fresh, NextCall::Prepaid)
    }

    /// For work that holds up no pass, and so can wait.
    pub fn waiting(priority: Priority) -> Self {
        Self::new(priority, NextCall::Waits)
    }

    fn new(priority: Priority, next_call: NextCall) -> Self {
        let state = Mutex::new(State { usual: priority, is_urgent: false, next_call });
        Self { began: Instant::now(), state, rate_limited: Notify::new() }
    }

    /// Says whether the calls that follow go ahead of everyone else's.
    pub fn set_urgent(&self, is_urgent: bool) {
        self.state().is_urgent = is_urgent;
    }

    /// Returns when one call may be made, which is never once [`Self::rate_limited`] has returned.
    pub async fn acquire(&self, rate_limiter: &RateLimiter) {
        let state = *self.state();
        match state.next_call {
            NextCall::Waits => return rate_limiter.take((state.priority(), self.began)).await,
            NextCall::NowOrNever if !rate_limiter.try_take(state.priority()) => {
                self.rate_limited.notify_one();
                std::future::pending().await
            }
            NextCall::NowOrNever | NextCall::Prepaid => {}
        }
        *self.state() = State { usual: Priority::Underway, next_call: NextCall::Waits, ..state };
    }

    /// Returns if there was no token for the first call, with the priority at which to stand in line.
    pub async fn rate_limited(&self) -> Priority {
        self.rate_limited.notified().await;
        self.state().priority()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
