//! What the operator would refuse, or ignore, in an object that the schema admits.

use serde_json::Value;
use serin_api::{GroupPlan, Plan, Warning, crd, items, without_nulls};
use serin_gotemplate::Template;

use super::FieldDiagnostic;
use crate::{args::Lint, canary, cluster::text, output::Level};

const OLD_NAME: &str = "spec.canaryAnalysis";

pub(super) fn of(kind: &str, spec: &Value, options: &Lint) -> Vec<FieldDiagnostic> {
    match kind {
        _ if kind == crd::CANARY.name => canary(&without_nulls(spec), options),
        _ if kind == crd::ROLLOUT.name => Vec::from_iter(
            GroupPlan::new(&without_nulls(spec))
                .err()
                .map(|it| FieldDiagnostic::error(&it.field, it.problem)),
        ),
        _ if kind == crd::METRIC_TEMPLATE.name => query("spec.query", &spec["query"])
            .into_iter()
            .chain(address("spec.provider.address", &spec["provider"]["address"]))
            .collect(),
        _ => address("spec.address", &spec["address"])
            .or_else(|| retired_connector(&spec["address"]))
            .into_iter()
            .collect(),
    }
}

fn canary(spec: &Value, options: &Lint) -> Vec<FieldDiagnostic> {
    let is_old = spec["analysis"].is_null() && !spec["canaryAnalysis"].is_null();
    let analysis = &spec[if is_old { "canaryAnalysis" } else { "analysis" }];
    let mut diagnostics = match canary::plan(spec, options.mesh_provider, options.min_interval) {
        Ok(plan) => canary::warnings(&plan).map(warning).collect(),
        Err(error) => vec![FieldDiagnostic::error(&error.field, error.problem)],
    };
    let metrics = items(&analysis["metrics"]).enumerate();
    diagnostics.extend(
        metrics.filter_map(|(index, it)| query(&format!("spec.analysis.metrics[{index}].query"), &it["query"])),
    );
    // The one CEL rule of the CRD that the operator does not repeat.
    for (index, backend) in items(&spec["service"]["mirror"])
        .map(|mirror| &mirror["backendRef"])
        .enumerate()
    {
        let is_service =
            text(&backend["group"]).is_empty() && backend["kind"].as_str().is_none_or(|it| it == "Service");
        if backend.is_object() && is_service && backend["port"].is_null() {
            diagnostics.push(FieldDiagnostic::error(
                &format!("spec.service.mirror[{index}].backendRef.port"),
                "is required for a Service",
            ));
        }
    }
    if is_old {
        for diagnostic in &mut diagnostics {
            diagnostic.field = diagnostic.field.replace("spec.analysis", OLD_NAME);
            diagnostic.message = diagnostic.message.replace("spec.analysis", OLD_NAME);
        }
    }
    if !spec["canaryAnalysis"].is_null() {
        let problem = if is_old {
            "is the old name; did you mean analysis?"
        } else {
            "has no effect beside spec.analysis"
        };
        diagnostics.push(FieldDiagnostic {
            level: Level::Warning,
            ..FieldDiagnostic::error(OLD_NAME, problem)
        });
    }
    diagnostics
}

fn warning(
    Warning {
        field,
        message,
        names_field,
    }: Warning,
) -> FieldDiagnostic {
    let message = if names_field {
        message
    } else {
        format!("{field}: has no effect. {message}")
    };
    FieldDiagnostic {
        level: Level::Warning,
        field,
        message,
    }
}

fn query(field: &str, source: &Value) -> Option<FieldDiagnostic> {
    Template::parse(source.as_str()?)
        .err()
        .map(|error| FieldDiagnostic::error(field, error))
}

fn address(field: &str, url: &Value) -> Option<FieldDiagnostic> {
    let problem = match text(url) {
        "" => return None,
        url if url.contains("{{") => "is not a template, so {{ }} would be sent as it is",
        url => Plan::http_url(url).err()?,
    };
    Some(FieldDiagnostic::error(field, problem))
}

fn retired_connector(url: &Value) -> Option<FieldDiagnostic> {
    let is_connector = Plan::http_url(text(url))
        .ok()?
        .host_str()?
        .ends_with(".webhook.office.com");
    let problem = "is an Office 365 connector, which Microsoft has retired; use the URL of a Teams workflow";
    is_connector.then(|| FieldDiagnostic {
        level: Level::Warning,
        ..FieldDiagnostic::error("spec.address", problem)
    })
}
