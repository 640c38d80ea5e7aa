//! Keeps the posts to each address apart, since chat services limit their rate.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

/// A [`Limiter`] for each address that is in use.
pub(crate) struct Limiters<K> {
    spacing: Duration,
    by_address: Mutex<BTreeMap<K, Arc<Limiter>>>,
}

/// Lets one post through at a time, first come first served, except that urgent ones go ahead of the rest.
pub(crate) struct Limiter {
    spacing: Duration,
    /// The earliest time of the next post.
    next: Mutex<Instant>,
    /// Whoever holds this posts next.
    next_poster: tokio::sync::Mutex<()>,
    /// Admits one routine post at a time to `next_poster`.
    non_urgent: tokio::sync::Mutex<()>,
}

impl<K: Ord> Limiters<K> {
    pub fn new(spacing: Duration) -> Self {
        Self {
            spacing,
            by_address: Mutex::default(),
        }
    }

    pub fn of(&self, address: K) -> Arc<Limiter> {
        let (now, spacing) = (Instant::now(), self.spacing);
        let mut by_address = self.by_address.lock().unwrap_or_else(PoisonError::into_inner);
        by_address.retain(|_, limiter| Arc::strong_count(limiter) > 1 || limiter.next() > now);
        let new = || Limiter {
            spacing,
            next: now.into(),
            next_poster: Default::default(),
            non_urgent: Default::default(),
        };
        by_address.entry(address).or_insert_with(|| new().into()).clone()
    }
}

impl Limiter {
    /// Waits until one post may be sent. The post is urgent from the moment that `becomes_urgent` completes.
    pub async fn acquire(&self, becomes_urgent: impl Future<Output = ()>) {
        let _non_urgent = tokio::select! {
            biased;
            () = becomes_urgent => None,
            admitted = self.non_urgent.lock() => Some(admitted),
        };
        let _next_poster = self.next_poster.lock().await;
        while self.next() > Instant::now() {
            sleep_until(self.next()).await;
        }
        self.pause(self.spacing);
    }

    /// Lets no post through for `length`.
    pub fn pause(&self, length: Duration) {
        let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
        *next = (Instant::now() + length).max(*next);
    }

    fn next(&self) -> Instant {
        *self.next.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::{FutureExt, future::join_all};

    use super::*;

    /// The second at which each post, to its address and urgent or not, is let through.
    async fn seconds(limiters: &Limiters<&'static str>, posts: &[(&'static str, bool)]) -> Vec<u64> {
        let start = Instant::now();
        let post = async |&(address, is_urgent): &(&'static str, bool)| {
            let becomes_urgent = if is_urgent {
                ready(()).boxed()
            } else {
                pending().boxed()
            };
            limiters.of(address).acquire(becomes_urgent).await;
            start.elapsed().as_secs()
        };
        join_all(posts.iter().map(post)).await
    }

    #[tokio::test(start_paused = true)]
    async fn posts_are_spaced_by_address_and_an_urgent_one_waits_for_no_backlog() {
        let limiters = Limiters::new(Duration::from_secs(1));
        let posts = [
            ("a", false),
            ("a", false),
            ("a", false),
            ("a", false),
            ("a", true),
            ("b", false),
        ];
        assert_eq!(seconds(&limiters, &posts).await, [0, 1, 3, 4, 2, 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_delays_every_post_to_that_address_and_idle_addresses_are_forgotten() {
        let limiters = Limiters::new(Duration::from_secs(1));
        limiters.of("a").pause(Duration::from_secs(30));
        assert_eq!(
            seconds(&limiters, &[("a", true), ("a", false), ("b", false)]).await,
            [30, 31, 0]
        );
        tokio::time::sleep(Duration::from_secs(1)).await;
        limiters.of("c");
        assert_eq!(limiters.by_address.lock().unwrap().len(), 1);
    }
}
