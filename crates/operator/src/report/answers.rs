//! What people are told of their requests.

use serin_api::{Action, NotARequest, resources::RequestStatus};
use serin_release::{Answer, ReleaseEvent};

/// The answer to the request with this `text`. If `events` has no answer, the text could not be parsed.
pub(crate) fn answer_to(text: &str, events: &[ReleaseEvent]) -> RequestStatus {
    let answered = events.iter().find_map(|event| match event {
        ReleaseEvent::Answered(action, answer) => Some((answer.is_accepted(), message_for(*action, *answer))),
        _ => None,
    });
    let (accepted, message) = answered.unwrap_or((false, format!("This is no request: {NotARequest}.")));
    RequestStatus {
        text: text.to_owned(),
        accepted,
        message,
    }
}

pub(super) fn message_for(action: Action, answer: Answer) -> String {
    let effect = match action {
        Action::Abort => "The release is rolled back",
        Action::Retry => "The revision is released again, from its first step",
        Action::Approve => "The release is approved, and goes on",
        Action::Promote => "The revision is promoted as soon as its pods are ready, with no further check",
    };
    let sentence = match answer {
        Answer::Accepted => return format!("{effect}."),
        Answer::Deferred => return format!("{effect}, once the Canary is resumed."),
        Answer::Grouped if action == Action::Promote => {
            "The revision passes with no further check, and is promoted with the rest of its Rollout."
        }
        Answer::Grouped => return format!("{effect}, with the rest of its Rollout."),
        Answer::UnlessCommitted => {
            return format!("{effect}, with the rest of its Rollout, unless that has just decided to promote it.");
        }
        Answer::OtherRevision => "It names another revision than the one that was applied last.",
        Answer::NoRelease => "No release is under way.",
        Answer::Promoting if action == Action::Abort => {
            "It is too late: the promotion has begun. To go back, run `kubectl serin undo`."
        }
        Answer::Promoting => "The promotion has already begun.",
        Answer::Withdrawing => "The release is already being rolled back.",
        Answer::NotFailed => "Only a release that has failed can be retried.",
        Answer::NothingToRetry => "There is nothing to release: the target is gone, or every pod already runs it.",
        Answer::NotAwaited => "The release is not waiting for a person's approval.",
    };
    sentence.to_owned()
}
