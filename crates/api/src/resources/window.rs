//! `spec.windows`: when a release may start.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wire::string_enum;

pub(super) const MOST_WINDOWS: usize = 32;

/// Hours of the week in which a release may start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens. Defaults to all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub days: Option<Vec<Day>>,
    /// When it opens, as `"09:00"`. Defaults to midnight.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: Option<String>,
    /// When it closes. A time before `start` is on the next day. Defaults to `"24:00"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$"))]
    pub end: Option<String>,
    /// The IANA time zone of those days and times, such as `Europe/Berlin`. Defaults to `UTC`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

string_enum! {
    /// A day of the week.
    #[expect(missing_docs, reason = "each is the day that it names")]
    pub enum Day {
        Monday = "Mon",
        Tuesday = "Tue",
        Wednesday = "Wed",
        Thursday = "Thu",
        Friday = "Fri",
        Saturday = "Sat",
        Sunday = "Sun",
    }
}
