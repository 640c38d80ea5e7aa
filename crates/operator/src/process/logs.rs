//! Log lines on stderr, with the fields that Flagger's have: `level`, `ts`, `caller`, `msg` and `canary`.

use std::{fmt::Debug, io::Write};

use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id},
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
    util::SubscriberInitExt,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Encoding {
    Json,
    Console,
}

/// Libraries stay silent. Their errors reach us as values, and are logged by class or not at all.
pub(super) fn install(level: Level, encoding: Encoding) {
    tracing_subscriber::registry().with(Lines(encoding)).with(Targets::new().with_target("serin", level)).init();
}

struct Lines(Encoding);

#[derive(Clone, Default, Serialize)]
struct Line {
    level: String,
    ts: String,
    caller: String,
    msg: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    canary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rollout: Option<String>,
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "canary" => self.canary = Some(format!("{value:?}")),
            "rollout" => self.rollout = Some(format!("{value:?}")),
            _ => self.msg = format!("{value:?}"),
        }
    }
}

impl Line {
    fn encode(&self, encoding: Encoding) -> String {
        match encoding {
            Encoding::Json => serde_json::to_string(self).unwrap_or_default(),
            Encoding::Console => {
                let rollout = self.rollout.as_ref().map(|name| format!("rollout/{name}\t"));
                let subject = self.canary.as_ref().map(|name| format!("{name}\t")).or(rollout).unwrap_or_default();
                // A message can quote users' text, which must not be able to forge a line or drive a terminal.
                let message = self.msg.replace(char::is_control, " ");
                format!("{}\t{}\t{subject}{message}", self.ts, self.level.to_uppercase())
            }
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        let mut line = Line::default();
        attributes.record(&mut line);
        if let Some(span) = context.span(id) {
            span.extensions_mut().replace(line);
        }
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let mut line =
            context.event_span(event).and_then(|span| span.extensions().get::<Line>().cloned()).unwrap_or_default();
        event.record(&mut line);
        line.level = event.metadata().level().as_str().to_lowercase();
        line.ts = format!("{:.3}", Timestamp::now());
        line.caller = event.metadata().target().to_owned();
        // There is nowhere to report that stderr is closed.
        let _ = std::io::stderr().write_all(format!("{}\n", line.encode(self.0)).as_bytes());
    }
}
