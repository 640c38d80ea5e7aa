//! What users see: the status, Events, alerts and metrics.

mod alert_providers;
mod alerts;
mod answers;
#[cfg(test)]
mod argocd;
mod blocker;
mod canary_metrics;
mod conditions;
mod event_messages;
mod events;
mod group;
mod inheritance;
mod metrics;
mod protection;
mod record;
#[cfg(test)]
mod recorded;
mod rounds;
mod series;
mod status;
mod summary;

pub(crate) use self::{
    alert_providers::AlertProviders,
    alerts::News,
    answers::answer_to,
    blocker::Blocker,
    event_messages::event_messages,
    events::{Audience, EventMessage, Events, Outbox},
    group::{GroupReport, group_event},
    inheritance::{Alias, Inheritance},
    metrics::{BlockedSeries, GroupSeries, Metrics},
    protection::Protection,
    record::{GroupRecord, Record, ScalerName},
    series::Series,
    status::{EDITS_UNHELD, Report},
    summary::has_just_routed,
};

/// The API server refuses longer Event messages, and a backend's error can be of any length.
const LONGEST_MESSAGE: usize = 1000;

fn capped(mut message: String) -> String {
    if message.len() > LONGEST_MESSAGE {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        message.push('…');
    }
    message
}
