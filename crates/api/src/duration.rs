//! Durations in Go's syntax, as manifests and flags write them.

use std::time::Duration;

/// Far beyond any real setting, and small enough that no timer overflows.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Text that is not a usable duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration such as 30s or 1m30s, between zero and a year")]
pub struct NotADuration(String);

/// Reads a duration such as `1m30s`.
pub fn parse(text: &str) -> Result<Duration, NotADuration> {
    let invalid = || NotADuration(text.to_owned());
    let parsed: kube::core::Duration = text.parse().map_err(|_| invalid())?;
    if text.is_empty() || parsed.is_negative() {
        return Err(invalid());
    }
    let duration = Duration::from(parsed);
    if duration > LONGEST {
        Err(invalid())
    } else {
        Ok(duration)
    }
}

/// Reads a flag's duration, which may not be zero.
pub fn positive(text: &str) -> Result<Duration, String> {
    let duration = parse(text).map_err(|error| error.to_string())?;
    if duration.is_zero() {
        Err("must be above zero".to_owned())
    } else {
        Ok(duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_syntax_is_read() {
        assert_eq!(parse("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(parse("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn empty_negative_unitless_and_endless_durations_are_refused() {
        for text in ["", "-1s", "10", "5min", "99999999h"] {
            assert_eq!(parse(text), Err(NotADuration(text.to_owned())));
        }
    }
}
