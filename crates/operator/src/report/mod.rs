//! What users see: the status, Events, alerts and metrics.

#[cfg(test)]
mod alert_rules;
mod alerts;
mod answers;
#[cfg(test)]
mod argocd;
mod canary_metrics;
mod conditions;
mod event_messages;
mod events;
mod group;
mod metrics;
mod protection;
mod rounds;
mod series;
mod status;
mod strategies;
mod summary;

pub(crate) use self::{
    alerts::AlertSource,
    answers::answer_to,
    event_messages::event_messages,
    events::{EventDestination, EventMessage, Events, Outbox},
    group::{GroupReport, group_event},
    metrics::{BlockedSeries, GroupSeries, Metrics},
    protection::ProtectedCondition,
    series::Series,
    status::Report,
    summary::is_about_to_write_route,
};
