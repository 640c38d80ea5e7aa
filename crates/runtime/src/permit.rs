//! How one piece of work gets tokens from the [`RateLimiter`].
//!
//! A reconciliation never waits for its first token, since its decision would grow old and its key could not be
//! reconciled again meanwhile. It is dropped, its key waits for the token, and it is then run afresh.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::{sync::Notify, time::Instant};

use crate::{Priority, RateLimiter};

/// The priority of one piece of work, and whether its next call may wait.
pub struct Permit {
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
        if self.is_urgent { Priority::Urgent } else { self.usual }
    }
}

#[derive(Clone, Copy)]
enum NextCall {
    NowOrNever,
    Prepaid,
    Waits,
}

impl Permit {
    /// For a reconciliation that has not waited for a token.
    pub(crate) fn now_or_never(priority: Priority) -> Self {
        Self::new(priority, NextCall::NowOrNever)
    }

    /// For work whose first token has been taken for it.
    pub(crate) fn prepaid(priority: Priority) -> Self {
        Self::new(priority, NextCall::Prepaid)
    }

    /// For work that holds up no reconciliation, and so can wait.
    pub fn waiting(priority: Priority) -> Self {
        Self::new(priority, NextCall::Waits)
    }

    fn new(priority: Priority, next_call: NextCall) -> Self {
        let state = Mutex::new(State {
            usual: priority,
            is_urgent: false,
            next_call,
        });
        Self {
            began: Instant::now(),
            state,
            rate_limited: Notify::new(),
        }
    }

    /// Says whether the calls that follow go ahead of everyone else's.
    pub fn set_urgent(&self, is_urgent: bool) {
        self.state().is_urgent = is_urgent;
    }

    /// Returns when one call may be made. It never returns if a reconciliation's first call finds no token.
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
        *self.state() = State {
            usual: Priority::Underway,
            next_call: NextCall::Waits,
            ..state
        };
    }

    /// Returns if there was no token for the first call, with the priority at which to wait for one.
    pub(crate) async fn rate_limited(&self) -> Priority {
        self.rate_limited.notified().await;
        self.state().priority()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
