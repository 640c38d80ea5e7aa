//! `lint`: what the API server and the operator would say of manifests, with no cluster.
//!
//! ```text
//! bytes -> document (with lines) -> schema (the CRD's) -> meaning (the operator's own validation)
//! ```

mod document;
mod meaning;
mod schema;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, fs::File, io, path::Path};

use serde::Serialize;
use serde_json::Value;
use serin_api::{crd, crd::MissingFields};

use self::{document::Node, schema::Schemas};
use crate::{
    args::Lint,
    cluster::text,
    error::{Error, Result},
    output::{self, Format, Level, Page, Tone, plain},
    spelling,
};

const MAX_DIAGNOSTICS_PER_OBJECT: usize = 50;

#[derive(Default, Serialize)]
struct Report {
    /// How many of serin's objects there were.
    objects: usize,
    findings: Vec<Diagnostic>,
}

#[derive(Serialize)]
struct Diagnostic {
    file: String,
    line: Option<u64>,
    level: Level,
    /// As in `Canary/web`.
    object: Option<String>,
    field: Option<String>,
    message: String,
}

impl Diagnostic {
    fn of_file(file: &str, line: Option<u64>, message: String) -> Self {
        Self {
            file: file.into(),
            line,
            level: Level::Error,
            object: None,
            field: None,
            message,
        }
    }
}

/// An error or warning about one field of an object.
struct FieldDiagnostic {
    level: Level,
    field: String,
    /// It names the field.
    message: String,
}

impl FieldDiagnostic {
    fn error(field: &str, problem: impl std::fmt::Display) -> Self {
        Self {
            level: Level::Error,
            field: field.to_owned(),
            message: format!("{field}: {problem}"),
        }
    }
}

pub fn run(options: &Lint, format: Option<Format>) -> Result<()> {
    let mut report = Report::default();
    let schemas = Schemas::new();
    for path in &options.files {
        let source: io::Result<Box<dyn io::Read>> = if path == Path::new("-") {
            Ok(Box::new(io::stdin()))
        } else {
            File::open(path).map(|it| Box::new(it) as _)
        };
        report.add_file(&path.display().to_string(), source, &schemas, options);
    }
    output::show(format, &report, |report| {
        let mut page = Page::default();
        for Diagnostic {
            file,
            line,
            level,
            object,
            message,
            ..
        } in &report.findings
        {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            let object = object.as_ref().map(|object| format!(" ({object})")).unwrap_or_default();
            let location = Tone::Strong.of(format_args!("{file}{line}: "));
            page.line([
                location,
                level.tone().of(format_args!("{level}: ")),
                plain(message),
                Tone::Faint.of(object),
            ]);
        }
        page
    })?;
    let [errors, warnings] =
        [Level::Error, Level::Warning].map(|it| report.findings.iter().filter(|found| found.level == it).count());
    let count = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let total = format!(
        "{} and {} in {}",
        count(errors, "error"),
        count(warnings, "warning"),
        count(report.objects, "object")
    );
    if errors > 0 || (options.strict && warnings > 0) {
        return Err(Error::Failed(total));
    }
    output::print_stderr([plain(total)]);
    Ok(())
}

impl Report {
    fn add_file(&mut self, file: &str, source: io::Result<impl io::Read>, schemas: &Schemas, options: &Lint) {
        let first = self.findings.len();
        match document::read(source) {
            Ok(documents) => documents
                .iter()
                .for_each(|node| self.add_object(file, node, schemas, options)),
            Err((line, message)) => self.findings.push(Diagnostic::of_file(file, line, message)),
        }
        self.findings
            .get_mut(first..)
            .unwrap_or_default()
            .sort_by_key(|diagnostic| diagnostic.line);
    }

    fn add_object(&mut self, file: &str, node: &Node, schemas: &Schemas, options: &Lint) {
        if let Some(item) = node.items().iter().find(|item| item.get("apiVersion").is_some()) {
            let message = "is a bare list of objects, which kubectl refuses; put them under `items` of a `kind: List`";
            return self
                .findings
                .push(Diagnostic::of_file(file, Some(item.line_of("")), message.into()));
        }
        let header = |field| node.get(field).map(Node::json).unwrap_or_default();
        let (version, kind) = (header("apiVersion"), header("kind"));
        let (version, kind) = (text(&version), text(&kind));
        if kind.ends_with("List")
            && let Some(items) = node.get("items")
        {
            return items
                .items()
                .iter()
                .for_each(|item| self.add_object(file, item, schemas, options));
        }
        let group = version.split_once('/').map_or("", |(group, _)| group);
        // Other projects have kinds of the same names, but are unlikely to have an API group that is spelt like
        // serin's.
        let groups = MissingFields::GROUPS.map(|kind| kind.group);
        let is_misspelt = group.is_empty() || !spelling::did_you_mean(group, groups).is_empty();
        if !(groups.contains(&group) || groups.contains(&version) || (is_misspelt && schemas.kinds().contains(&kind))) {
            return;
        }
        self.objects += 1;
        let object = node.json();
        let name = format!("{kind}/{}", text(&object["metadata"]["name"]));
        let repeats = node.repeated_keys().into_iter().map(|(field, first, line)| {
            (
                line,
                FieldDiagnostic::error(&field, format_args!("is given twice, first on line {first}")),
            )
        });
        let mut diagnostics = diagnostics(&object, schemas, options);
        diagnostics.sort_by_key(|diagnostic| Reverse(diagnostic.level));
        let diagnostics = diagnostics.into_iter().map(|it| (node.line_of(&it.field), it));
        self.findings
            .extend(repeats.chain(diagnostics).take(MAX_DIAGNOSTICS_PER_OBJECT).map(
                |(line, FieldDiagnostic { level, field, message })| Diagnostic {
                    file: file.into(),
                    line: Some(line),
                    level,
                    object: Some(name.clone()),
                    field: Some(field),
                    message,
                },
            ));
    }
}

fn diagnostics(object: &Value, schemas: &Schemas, options: &Lint) -> Vec<FieldDiagnostic> {
    let kind = text(&object["kind"]);
    let is_serins = [crd::ROLLOUT.name, crd::FREEZE.name].contains(&kind);
    let version = if is_serins { crd::ROLLOUT } else { crd::CANARY }.api_version();
    let Some(violations) = schemas.check(kind, object) else {
        return vec![FieldDiagnostic::error(
            "kind",
            spelling::not_one_of(kind, &schemas.kinds()),
        )];
    };
    let mut diagnostics = violations.unknown;
    if object["apiVersion"] != *version {
        diagnostics.push(FieldDiagnostic::error(
            "apiVersion",
            format_args!("{} is not served; did you mean {version}?", object["apiVersion"]),
        ));
    }
    if ["name", "generateName"]
        .iter()
        .all(|field| text(&object["metadata"][field]).is_empty())
    {
        diagnostics.push(FieldDiagnostic::error("metadata.name", "is required"));
    }
    // The operator never sees an object that breaks the schema, and would only say the same again.
    if violations.invalid.is_empty() {
        diagnostics.extend(meaning::of(kind, &object["spec"], options));
    }
    diagnostics.extend(violations.invalid);
    diagnostics
}
