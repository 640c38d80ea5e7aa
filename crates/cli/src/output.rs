//! Writing to the terminal. Objects' text passes through [`Cell`], which takes its control characters out.

use std::{fmt::Display, io::Write};

use anstyle::{AnsiColor, Style};
use clap::ValueEnum;
use serde::Serialize;

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// Prints `data` in `format`, or with none the page that `text` makes.
pub fn show<T: Serialize>(format: Option<Format>, data: &T, text: impl FnOnce(&T) -> Page) -> Result<()> {
    let printed = match format {
        None => Ok(text(data).0),
        Some(Format::Json) => serde_json::to_string_pretty(data)
            .map(|json| json + "\n")
            .map_err(|it| it.to_string()),
        Some(Format::Yaml) => serde_saphyr::to_string(data).map_err(|it| it.to_string()),
    };
    print(&printed.map_err(Error::Failed)?)
}

/// Colours are left out unless it goes to a terminal that wants them.
pub fn print(text: &str) -> Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        // The reader, such as `head`, has closed the pipe. A shell reports SIGPIPE with this code.
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(141),
        result => result.map_err(|error| Error::Unavailable(format!("cannot write the output: {error}"))),
    }
}

/// Prints a message with its level on standard error.
pub fn print_message(level: Level, message: impl Display) {
    print_stderr([level.tone().of(format_args!("{level}: ")), plain(message)]);
}

pub fn print_stderr(cells: impl IntoIterator<Item = Cell>) {
    // There is nowhere left to report a failure to.
    drop(anstream::stderr().write_all(Page::of(cells).0.as_bytes()));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Note,
    Warning,
    Error,
}

impl Level {
    pub fn tone(self) -> Tone {
        match self {
            Self::Ok => Tone::Good,
            Self::Note => Tone::Busy,
            Self::Warning => Tone::Held,
            Self::Error => Tone::Bad,
        }
    }
}

impl Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The style of a piece of text, most urgent first. The dashboard has a CSS class of each name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Bad,
    /// Waiting or suspended, and warnings.
    Held,
    /// Under way, and notes.
    Busy,
    Good,
    Strong,
    Plain,
    Faint,
}

impl Display for Tone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Tone {
    pub fn of(self, text: impl Display) -> Cell {
        let is_unsafe = |it: char| it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        Cell {
            text: text.to_string().replace(is_unsafe, " "),
            tone: self,
        }
    }

    fn style(self) -> Style {
        match self {
            Self::Bad => AnsiColor::Red.on_default(),
            Self::Held => AnsiColor::Yellow.on_default(),
            Self::Busy => AnsiColor::Cyan.on_default(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Strong => Style::new().bold(),
            Self::Plain => Style::new(),
            Self::Faint => Style::new().dimmed(),
        }
    }
}

/// Text that is safe to print.
pub struct Cell {
    text: String,
    tone: Tone,
}

pub fn plain(text: impl Display) -> Cell {
    Tone::Plain.of(text)
}

/// A table's first row, from its titles with spaces between them.
pub fn titles(words: &str) -> Vec<Cell> {
    words.split(' ').map(|word| Tone::Faint.of(word)).collect()
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn of(line: impl IntoIterator<Item = Cell>) -> Self {
        let mut page = Self::default();
        page.line(line);
        page
    }

    pub fn line(&mut self, cells: impl IntoIterator<Item = Cell>) {
        for Cell { text, tone } in cells {
            self.0 += &format!("{style}{text}{style:#}", style = tone.style());
        }
        self.0.push('\n');
    }

    /// A table after an empty line.
    pub fn section(&mut self, rows: impl IntoIterator<Item = Vec<Cell>>) {
        self.line([]);
        self.table(rows);
    }

    pub fn table(&mut self, rows: impl IntoIterator<Item = Vec<Cell>>) {
        let mut rows = Vec::from_iter(rows);
        let width = |cell: &Cell| cell.text.chars().count();
        let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |column| {
            rows.iter()
                .filter_map(|row| row.get(column))
                .map(width)
                .max()
                .unwrap_or(0)
        };
        let widths = Vec::from_iter((0..columns).map(widest));
        for row in &mut rows {
            row.truncate(
                row.iter()
                    .rposition(|cell| !cell.text.is_empty())
                    .map_or(0, |last| last + 1),
            );
            for (cell, widest) in row.iter_mut().zip(&widths).rev().skip(1) {
                cell.text += &" ".repeat(widest + 3 - width(cell));
            }
        }
        rows.into_iter().for_each(|row| self.line(row));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_objects_text_cannot_move_the_cursor_or_start_a_line() {
        assert_eq!(Page::of([plain("a\x1b[2Jb\r\nc\u{9b}\u{202e}")]).0, "a [2Jb  c  \n");
    }

    #[test]
    fn columns_line_up_and_no_line_ends_in_padding() {
        let mut page = Page::default();
        page.table([["é", "b", "c"], ["long", "d", ""]].map(|row| row.map(plain).into()));
        assert_eq!(page.0, "é      b   c\nlong   d\n");
    }
}
