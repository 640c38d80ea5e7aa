//! The report, in Markdown.

mod machine;
mod rows;
mod targets;

use std::{collections::BTreeSet, time::Duration};

pub use self::machine::machine;
use crate::figures::{Breakdown, Column};

const LEGEND: &str = "≥ marks a lower bound, where a deadline cut the measurement short. A MB is 1,000,000 bytes. \
    The targets are set for 1,000 Canaries and more: with fewer, a p99 rests on under 100 samples.";

pub fn render(machine: &str, took: Duration, columns: &[Column]) -> String {
    let command = std::env::args()
        .skip(1)
        .fold("bench".to_owned(), |command, word| format!("{command} {word}"));
    let mut sections = vec![
        format!(
            "# Benchmark\n\n`{command}` took {} s on {machine}\n\n{LEGEND}\n",
            took.as_secs()
        ),
        table(
            "Targets",
            ["Measure", "serin with", "Target", "Measured", "Allowed", "Verdict"],
            targets::rows(columns),
        ),
        notes(columns),
        figures(columns),
        breakdown("Calls per release", Breakdown::Release, columns),
        breakdown("Calls a second at rest", Breakdown::Rest, columns),
        breakdown("Writes made by a restart", Breakdown::Restart, columns),
        breakdown("Lists and writes in a relist", Breakdown::Relist, columns),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn notes(columns: &[Column]) -> String {
    let mut list = String::new();
    for column in columns {
        list.extend(
            column
                .notes
                .iter()
                .map(|note| format!("- **{}.** {}\n", column.title(), note.replace('\n', " "))),
        );
    }
    if list.is_empty() {
        list
    } else {
        format!("## What did not finish\n\n{list}")
    }
}

fn figures(columns: &[Column]) -> String {
    let measures: BTreeSet<_> = columns
        .iter()
        .flat_map(|column| column.figures.keys().copied())
        .collect();
    let rows = measures.into_iter().map(|measure| {
        let (label, unit) = rows::describe(measure);
        row(
            label,
            columns
                .iter()
                .map(|column| column.get(measure).map(|figure| unit.show(figure))),
        )
    });
    table(
        "Figures",
        row("Measure".into(), columns.iter().map(|column| Some(column.title()))),
        rows.collect(),
    )
}

fn breakdown(title: &str, which: Breakdown, columns: &[Column]) -> String {
    let breakdowns: Vec<_> = columns
        .iter()
        .filter_map(|it| Some((it.title(), it.breakdowns.get(&which)?)))
        .collect();
    let calls: BTreeSet<_> = breakdowns.iter().flat_map(|(_, counts)| counts.keys()).collect();
    let rows = calls.into_iter().map(|call| {
        row(
            call.clone(),
            breakdowns
                .iter()
                .map(|(_, counts)| counts.get(call).map(|count| rows::number(*count))),
        )
    });
    table(
        title,
        row("Call".into(), breakdowns.iter().map(|(title, _)| Some(title.clone()))),
        rows.collect(),
    )
}

fn row(label: String, cells: impl Iterator<Item = Option<String>>) -> Vec<String> {
    [label]
        .into_iter()
        .chain(cells.map(|cell| cell.unwrap_or_else(|| "–".into())))
        .collect()
}

/// A section with a table, or nothing if there are no rows.
fn table(title: &str, head: impl IntoIterator<Item: Into<String>>, rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let head: Vec<String> = head.into_iter().map(Into::into).collect();
    let line = |cells: &Vec<String>| format!("| {} |\n", cells.join(" | "));
    let body: String = rows.iter().map(line).collect();
    format!("## {title}\n\n{}|{}\n{body}", line(&head), "---|".repeat(head.len()))
}
