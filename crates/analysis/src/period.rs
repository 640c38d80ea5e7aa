//! Periods of time, and how one is divided into slices or windows.

use std::time::Duration;

use jiff::Timestamp;

/// The most parts that a period is asked about in. A longer period has longer parts.
const MOST_PARTS: u32 = 10;

/// The time after `from`, up to and including `to`. It is empty unless `to` is the later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Period {
    /// Its start.
    pub from: Timestamp,
    /// Its end.
    pub to: Timestamp,
}

impl Period {
    /// The period of this `length` that ends at `to`.
    pub fn ending(to: Timestamp, length: Duration) -> Self {
        Self {
            from: to.checked_sub(length).unwrap_or(Timestamp::MIN),
            to,
        }
    }

    /// The period of this `length` that starts at `from`.
    pub fn starting(from: Timestamp, length: Duration) -> Self {
        Self {
            from,
            to: from.checked_add(length).unwrap_or(Timestamp::MAX),
        }
    }

    /// How long it is.
    pub fn length(self) -> Duration {
        self.to.duration_since(self.from).try_into().unwrap_or_default()
    }

    /// Equal parts that cover it once, each about as long as `length`.
    pub fn slices(self, length: Duration) -> Vec<Self> {
        if self.length().is_zero() {
            return Vec::new();
        }
        let count = (self.length().div_duration_f64(length).round() as u32).clamp(1, MOST_PARTS);
        let cut = |index: u32| {
            if index == count {
                self.to
            } else {
                self.after(self.length() / count * index)
            }
        };
        (0..count)
            .map(|index| Self {
                from: cut(index),
                to: cut(index + 1),
            })
            .collect()
    }

    /// The fewest windows of `length` that cover it, which may overlap. If it is hardly longer, it is its only window.
    pub fn windows(self, length: Duration) -> Vec<Self> {
        let count = ((self.length().div_duration_f64(length) - 0.1).ceil() as u32).clamp(1, MOST_PARTS);
        if count == 1 {
            return vec![self];
        }
        let length = length.max(self.length() / count);
        let spacing = self.length().saturating_sub(length) / (count - 1);
        (0..count)
            .rev()
            .map(|index| Self::ending(Self::ending(self.to, spacing * index).from, length))
            .collect()
    }

    /// The instant `span` after its start, on a whole millisecond, as Prometheus counts time.
    fn after(self, span: Duration) -> Timestamp {
        whole_millis(Self::starting(self.from, span).to)
    }
}

pub(crate) fn whole_millis(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn period(millis: i64) -> Period {
        let [from, to] = [1_000_007, 1_000_007 + millis].map(|it| Timestamp::from_millisecond(it).unwrap());
        Period { from, to }
    }

    #[test]
    fn slices_cover_a_period_once_and_are_few() {
        for (millis, count) in [(-5, 0), (0, 0), (900, 1), (55_000, 4), (61_003, 4), (3_600_000, 10)] {
            let slices = period(millis).slices(Duration::from_secs(15));
            assert_eq!(slices.len(), count);
            let end = slices.iter().fold(period(millis).from, |start, slice| {
                assert_eq!(slice.from, start);
                slice.to
            });
            assert_eq!(end, period(millis.max(0)).to);
        }
    }

    #[test]
    fn windows_keep_their_length_and_leave_no_gap() {
        for (seconds, count, length) in [(10, 1, 10), (61, 1, 61), (90, 2, 60), (300, 5, 60), (3000, 10, 300)] {
            let (whole, windows) = (period(seconds * 1000), period(seconds * 1000).windows(MINUTE));
            assert_eq!((windows.len(), windows[0].length().as_secs()), (count, length));
            assert_eq!((windows[0].from, windows[count - 1].to), (whole.from, whole.to));
            assert!(windows.windows(2).all(|pair| pair[1].from <= pair[0].to));
        }
    }
}
