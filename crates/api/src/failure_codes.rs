//! Which response statuses count as failures.

use std::{ops::RangeInclusive, str::FromStr};

/// gRPC's status codes, each at the index of its number.
const GRPC: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// Server errors: UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS.
const GRPC_SERVER_ERRORS: [u16; 6] = [2, 4, 12, 13, 14, 15];

/// One response status, or a class of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatusCode {
    /// HTTP's.
    Http(RangeInclusive<u16>),
    /// gRPC's, by its number.
    Grpc(u16),
}

/// Text that names no status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an HTTP status such as 404, a class such as 4xx, or a gRPC status such as NOT_FOUND")]
pub struct NotAStatus(String);

/// The statuses that are failures: every server error, and these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FailureCodes(pub Vec<StatusCode>);

impl FromStr for StatusCode {
    type Err = NotAStatus;

    /// A gRPC status may be spelled as any library does: `NOT_FOUND` or `NotFound`.
    fn from_str(text: &str) -> Result<Self, NotAStatus> {
        let normalized = |name: &str| {
            name.trim()
                .replace('_', "")
                .to_ascii_uppercase()
                .replace("CANCELED", "CANCELLED")
        };
        let name = normalized(text);
        let class = name.strip_suffix("XX").and_then(|digit| digit.parse::<u16>().ok());
        match (
            name.parse::<u16>(),
            class,
            (0..).zip(GRPC).find(|(_, known)| normalized(known) == name),
        ) {
            (Ok(status @ 100..=599), ..) => Ok(Self::Http(status..=status)),
            (_, Some(class @ 1..=5), _) => Ok(Self::Http(class * 100..=class * 100 + 99)),
            (.., Some((number, _))) => Ok(Self::Grpc(number)),
            _ => Err(NotAStatus(text.to_owned())),
        }
    }
}

impl FailureCodes {
    /// Whether a response with `status` is a failure.
    pub fn include(&self, status: &StatusCode) -> bool {
        let is_server_error = match status {
            StatusCode::Http(range) => *range.start() >= 500,
            StatusCode::Grpc(number) => GRPC_SERVER_ERRORS.contains(number),
        };
        is_server_error || self.is_listed(status)
    }

    /// Whether the user has listed `status`. A whole class counts as listed only if that class is.
    pub fn is_listed(&self, status: &StatusCode) -> bool {
        self.0.iter().any(|named| match (named, status) {
            (StatusCode::Http(named), StatusCode::Http(it)) => named.contains(it.start()) && named.contains(it.end()),
            _ => named == status,
        })
    }

    /// The numbers of the gRPC statuses that are failures.
    pub fn grpc(&self) -> impl Iterator<Item = u16> {
        (0..)
            .take(GRPC.len())
            .filter(|number| self.include(&StatusCode::Grpc(*number)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failures(named: &[&str], statuses: &[&'static str]) -> Vec<&'static str> {
        let codes = FailureCodes(named.iter().map(|text| text.parse().unwrap()).collect());
        statuses
            .iter()
            .copied()
            .filter(|status| codes.include(&status.parse().unwrap()))
            .collect()
    }

    #[test]
    fn server_errors_always_fail_and_others_only_when_named() {
        let statuses = [
            "200", "401", "404", "4xx", "503", "5xx", "OK", "Canceled", "NotFound", "Internal",
        ];
        assert_eq!(failures(&[], &statuses), ["503", "5xx", "Internal"]);
        assert_eq!(
            failures(&["404", "NOT_FOUND"], &statuses),
            ["404", "503", "5xx", "NotFound", "Internal"]
        );
        assert_eq!(
            failures(&["4XX"], &statuses),
            ["401", "404", "4xx", "503", "5xx", "Internal"]
        );
    }

    #[test]
    fn what_names_no_status_is_refused() {
        for text in ["", "5", "600", "6xx", "999xx", "5..", "NOTHING"] {
            assert!(text.parse::<StatusCode>().is_err(), "{text}");
        }
    }
}
