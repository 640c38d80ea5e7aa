//! The requests that a person can make of a release. Anyone who may patch a Canary can make one.

use std::{fmt, str::FromStr};

use crate::Revision;

/// The annotation that holds a [`Request`]. Each new text of it is answered once, in `status.request`.
pub const REQUEST: &str = "serin.dev/request";

/// The annotation that has each metric check measured once. Each new text of it is answered in `status.probe`.
pub const PROBE: &str = "serin.dev/probe";

/// A [`PROBE`] that starts with this measures nothing, and so only shows that an operator is there.
pub const PING: &str = "ping";

/// The most bytes of a request that the status repeats. Real ones are far shorter.
const MAX_BYTES_IN_STATUS: usize = 512;

/// What is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Roll the release back.
    Abort,
    /// Release a failed revision again.
    Retry,
    /// Approve the manual gate at which the release waits.
    Approve,
    /// Skip the rest of the analysis, and every gate.
    Promote,
}

impl Action {
    /// Every action.
    pub const ALL: [Self; 4] = [Self::Abort, Self::Retry, Self::Approve, Self::Promote];

    /// The action as it is written in a request.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Abort => "abort",
            Self::Retry => "retry",
            Self::Approve => "approve",
            Self::Promote => "promote",
        }
    }

    /// The action that is written as `word`.
    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|action| action.as_str() == word)
    }
}

/// An action and the one revision that it is for, as in `abort s1-0e20f28a0263e9f7`.
///
/// Any further words only make the text differ from that of an earlier request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// What is asked for.
    pub action: Action,
    /// As `status.lastAppliedSpec` names it.
    pub revision: Revision,
}

/// Text that is no [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it must be abort, retry, approve or promote, a space, and the revision in status.lastAppliedSpec")]
pub struct NotARequest;

impl FromStr for Request {
    type Err = NotARequest;

    fn from_str(text: &str) -> Result<Self, NotARequest> {
        let mut words = text.split_whitespace();
        let (action, revision) = words
            .next()
            .and_then(Action::named)
            .zip(words.next())
            .ok_or(NotARequest)?;
        Ok(Self {
            action,
            revision: Revision::stored(revision),
        })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action.as_str(), self.revision)
    }
}

/// An annotation's `text`, cut to the length that the status repeats.
pub fn truncated_for_status(text: &str) -> &str {
    text.get(..text.floor_char_boundary(MAX_BYTES_IN_STATUS))
        .unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_needs_an_action_and_a_revision_and_ignores_the_rest() {
        let request: Request = " retry  s1-ab again, please".parse().unwrap();
        assert_eq!(request.to_string(), "retry s1-ab");
        for text in ["", "abort", "stop s1-ab", "Abort s1-ab"] {
            assert_eq!(text.parse::<Request>(), Err(NotARequest), "{text:?}");
        }
    }
}
