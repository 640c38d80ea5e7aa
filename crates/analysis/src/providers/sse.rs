//! Reads a finished stream of server-sent events, as the HTML standard defines them.

use std::mem;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Event<'a> {
    pub name: &'a str,
    pub data: String,
}

/// The events in `stream`. One that no empty line follows was cut short, and is left out.
pub(super) fn events(stream: &str) -> impl Iterator<Item = Event<'_>> {
    let (mut name, mut data) = ("", Vec::new());
    lines(stream.strip_prefix('\u{feff}').unwrap_or(stream)).filter_map(move |line| {
        if line.is_empty() {
            let (name, data) = (mem::take(&mut name), mem::take(&mut data));
            let name = if name.is_empty() { "message" } else { name };
            return (!data.is_empty()).then(|| Event {
                name,
                data: data.join("\n"),
            });
        }
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "event" => name = value,
            "data" => data.push(value),
            _ => {}
        }
        None
    })
}

/// The lines that end in CRLF, LF or CR.
fn lines(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (line, end) = rest.split_at_checked(rest.find(['\r', '\n'])?)?;
        rest = end.strip_prefix("\r\n").or_else(|| end.get(1..))?;
        Some(line)
    })
}
