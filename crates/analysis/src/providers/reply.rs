//! What is common to reading every backend's reply.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use serin_egress::text::{MAX_QUOTED_BYTES, quotable, quote};

use super::CallError;

/// The most that is read of a reply. A check needs few numbers, so a reply anywhere near this size is a mistake.
pub const MAX_REPLY_BYTES: usize = 1 << 20;
/// The most values that a reply may have, over all of its series.
pub(super) const MAX_POINTS: usize = 10_000;

/// A backend's answer. One with no points is no data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// Every value of every series.
    pub points: Vec<Point>,
    /// What the backend warned of, in one line.
    pub warning: Option<String>,
}

/// One value.
#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    /// What tells its series from the others, in one short line. It may be empty.
    pub series: String,
    /// It may be infinite, but is never NaN.
    pub value: f64,
    /// The time that it covers.
    pub time: Time,
}

/// The time that a [`Point`] covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// The window that was asked about.
    QueriedWindow,
    /// The backend's current value, which it computed at this time.
    ComputedAt(Timestamp),
    /// This instant, or a period that ended at it.
    At(Timestamp),
    /// From the first instant to the second, which may not have come yet.
    Bucket(Timestamp, Timestamp),
}

impl Reading {
    /// Adds `value`, unless it is missing or NaN.
    pub(super) fn push(&mut self, series: &str, value: Option<impl Into<f64>>, time: Time) -> Result<(), CallError> {
        let value = value.map(Into::into).filter(|value: &f64| !value.is_nan());
        self.points.extend(value.map(|value| Point {
            series: quote(series),
            value,
            time,
        }));
        if self.points.len() > MAX_POINTS {
            Err(CallError::TooManyPoints)
        } else {
            Ok(())
        }
    }

    /// Adds a series of buckets, each given by its start. They are as wide as the least gap between two starts, unless
    /// the backend has told their `width`.
    pub(super) fn push_buckets(
        &mut self,
        series: &str,
        buckets: &[(Timestamp, Option<Number>)],
        width: Option<SignedDuration>,
    ) -> Result<(), CallError> {
        let gaps = buckets
            .iter()
            .zip(buckets.iter().skip(1))
            .map(|(one, next)| next.0.duration_since(one.0).abs());
        let width = width.or(gaps.min()).unwrap_or_default();
        for &(start, value) in buckets {
            self.push(
                series,
                value,
                Time::Bucket(start, start.saturating_add(width).unwrap_or(start)),
            )?;
        }
        Ok(())
    }
}

/// A name for the series with these labels. It stops growing once it is longer than will be shown.
pub(super) fn series_name(labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let mut line = String::new();
    for (name, value) in labels {
        let comma = if line.is_empty() { "" } else { "," };
        line.extend([comma, quotable(name.as_ref()), "=", quotable(value.as_ref())]);
        if line.len() > MAX_QUOTED_BYTES {
            break;
        }
    }
    line
}

/// `value` as text, without the quotes of a JSON string.
pub(super) fn unquoted_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The instant so many `seconds` after the epoch.
pub(super) fn from_epoch_seconds(seconds: f64) -> Result<Timestamp, CallError> {
    let millis = Some((seconds * 1000.0).round()).filter(|millis| millis.is_finite());
    millis
        .and_then(|millis| Timestamp::from_millisecond(millis as i64).ok())
        .ok_or(CallError::Unreadable)
}

/// Reads JSON that is nested less than 128 deep.
pub(super) fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, CallError> {
    // Through a `Value`, because serde_json applies that limit to no field that it skips.
    serde_json::from_slice::<Value>(body)
        .and_then(serde_json::from_value)
        .map_err(|_| CallError::Unreadable)
}

/// A JSON number, or a string that holds one, as NaN, the infinities and 64-bit integers are written.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Number(pub f64);

impl TryFrom<Value> for Number {
    type Error = CallError;

    fn try_from(value: Value) -> Result<Self, CallError> {
        value
            .as_f64()
            .or_else(|| value.as_str()?.parse().ok())
            .map(Self)
            .ok_or(CallError::Unreadable)
    }
}

impl From<Number> for f64 {
    fn from(number: Number) -> Self {
        number.0
    }
}

/// A JSON list that may be null or left out when it is empty.
#[derive(Deserialize)]
#[serde(from = "Option<Vec<T>>")]
pub(super) struct List<T>(pub Vec<T>);

impl<T> From<Option<Vec<T>>> for List<T> {
    fn from(list: Option<Vec<T>>) -> Self {
        Self(list.unwrap_or_default())
    }
}
