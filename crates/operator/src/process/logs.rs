//! Log lines on stderr, with the fields that Flagger's have: `level`, `ts`, `caller`, `msg` and `canary`.
//!
//! tracing-subscriber's own formats have other keys and cannot rename them, so its `fmt` layer is given [`Encoding`].

use std::fmt::{self, Debug};

use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields, FormattedFields, MakeWriter,
        format::{Writer, debug_fn},
    },
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Encoding {
    Json,
    Console,
}

pub(super) fn install(level: Level, encoding: Encoding) {
    subscriber(level, encoding, std::io::stderr).init();
}

/// Libraries stay silent. Their errors reach us as values, and are logged by class or not at all.
fn subscriber<W>(level: Level, encoding: Encoding, output: W) -> impl Subscriber + Send + Sync + 'static
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Of a span's fields, only the object that it is about is kept.
    let span_fields = debug_fn(|writer, field, value| match field.name() {
        "canary" | "rollout" => write!(writer, "{field}={value:?}"),
        _ => Ok(()),
    });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(output)
        // There is nowhere to report that stderr is closed.
        .log_internal_errors(false)
        .fmt_fields(span_fields)
        .event_format(encoding);
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("serin", level))
}

impl<S, N> FormatEvent<S, N> for Encoding
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut fields = Fields::default();
        if let Some(span) = context.parent_span()
            && let Some(formatted) = span.extensions().get::<FormattedFields<N>>()
            && let Some((name, value)) = formatted.split_once('=')
        {
            fields.set(name, value.to_owned());
        }
        event.record(&mut fields);

        let line = Line::new(event, fields);
        match self {
            Self::Json => writeln!(writer, "{}", serde_json::to_string(&line).map_err(|_| fmt::Error)?),
            Self::Console => writeln!(writer, "{line}"),
        }
    }
}

/// The fields of an event and of its span.
#[derive(Default)]
struct Fields {
    message: String,
    canary: Option<String>,
    rollout: Option<String>,
    namespace: Option<String>,
    /// The rest, each as ` name=value`.
    others: String,
}

impl Fields {
    fn set(&mut self, name: &str, value: String) {
        match name {
            "message" => self.message = value,
            "canary" => self.canary = Some(value),
            "rollout" => self.rollout = Some(value),
            "namespace" => self.namespace = Some(value),
            _ => self.others += &format!(" {name}={value}"),
        }
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field.name(), format!("{value:?}"));
    }
}

#[derive(Serialize)]
struct Line {
    level: String,
    ts: String,
    caller: &'static str,
    msg: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    canary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rollout: Option<String>,
}

impl Line {
    /// The keys are fixed, so a field that has none goes after the message.
    fn new(event: &Event, fields: Fields) -> Self {
        let mut msg = fields.message + &fields.others;
        let mut canary = fields.canary;
        match (&mut canary, fields.namespace) {
            (Some(name), Some(namespace)) => *name = format!("{name}.{namespace}"),
            (None, Some(namespace)) => msg += &format!(" namespace={namespace}"),
            (_, None) => {}
        }
        Self {
            level: event.metadata().level().as_str().to_lowercase(),
            ts: format!("{:.3}", Timestamp::now()),
            caller: event.metadata().target(),
            msg,
            canary,
            rollout: fields.rollout,
        }
    }
}

/// The console encoding.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\t{}\t", self.ts, self.level.to_uppercase())?;
        if let Some(name) = &self.canary {
            write!(f, "{name}\t")?;
        } else if let Some(name) = &self.rollout {
            write!(f, "rollout/{name}\t")?;
        }
        // A message can quote users' text, which must not be able to forge a line or drive a terminal.
        f.write_str(&self.msg.replace(char::is_control, " "))
    }
}

#[cfg(test)]
mod tests {
    use std::{io, sync::Mutex};

    use serde_json::{Value, json};

    use super::*;

    fn logged(encoding: Encoding, log: impl FnOnce()) -> String {
        let (reader, writer) = io::pipe().unwrap();
        tracing::subscriber::with_default(subscriber(Level::INFO, encoding, Mutex::new(writer)), log);
        io::read_to_string(reader).unwrap()
    }

    #[test]
    fn a_json_line_has_flaggers_keys_and_the_canary_of_its_span() {
        let text = logged(Encoding::Json, || {
            let _span = tracing::error_span!("reconcile", canary = %"web.shop").entered();
            tracing::debug!("below the level");
            tracing::error!(target: "hyper", "from a library");
            tracing::warn!("two\nlines");
        });
        let mut line: Value = serde_json::from_str(&text).unwrap();
        assert!(line["ts"].take().as_str().unwrap().parse::<Timestamp>().is_ok());
        assert_eq!(
            line,
            json!({"level": "warn", "ts": null, "caller": module_path!(), "msg": "two\nlines", "canary": "web.shop"})
        );
    }

    #[test]
    fn a_console_line_names_its_rollout_and_holds_no_control_character() {
        let text = logged(Encoding::Console, || {
            let _span = tracing::error_span!("reconcile", rollout = %"all.shop").entered();
            tracing::info!("two\nlines\x1b[2J");
        });
        assert_eq!(
            text.split_once('\t').unwrap().1,
            "INFO\trollout/all.shop\ttwo lines [2J\n"
        );
    }

    #[test]
    fn other_fields_follow_the_message_and_never_replace_it() {
        let text = logged(Encoding::Json, || {
            tracing::warn!(namespace = "shop", canary = "web", hook = "chat", error = %"HTTP 500", "event hook failed");
        });
        let line: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(
            [&line["msg"], &line["canary"]],
            ["event hook failed hook=chat error=HTTP 500", "web.shop"]
        );
    }
}
