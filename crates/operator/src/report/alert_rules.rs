//! The rules of `config/monitoring/alerts.yaml`, evaluated by promtool on what the operator exports.

use std::{fs, path::Path, process::Command};

use serde_json::json;
use serin_api::resources::Provider;

use super::Metrics;

/// One copy of the operator: whether it leads, and whether its watch of Secrets works.
type Health = (bool, bool);

/// Requires that exactly `expected` of the two rules fire after the copies have been like this for 15 minutes.
#[track_caller]
fn assert_firing(copies: &[Health], expected: &[&str]) {
    let mut series = Vec::new();
    for (pod, (leads, can_watch)) in copies.iter().enumerate() {
        let metrics = Metrics::new(Provider::Traefik).unwrap();
        metrics.show_health(*leads, &[("secrets".into(), *can_watch)]);
        let text = metrics.text().unwrap();
        for line in text.lines().filter(|line| line.starts_with("serin_")) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            let (name, labels) = name.split_once('{').unwrap_or((name, "}"));
            let name = format!(r#"{name}{{job="serin",pod="{pod}",{labels}"#);
            series.push(json!({"series": name, "values": format!("{value}x15")}));
        }
    }
    let samples = expected
        .iter()
        .map(|name| json!({"labels": format!(r#"{{alertname="{name}"}}"#), "value": 1}));
    let firing = r#"count by (alertname) (ALERTS{alertstate="firing",alertname=~"SerinHasNoLeader|SerinCannotWatch"})"#;
    let check = json!({"expr": firing, "eval_time": "15m", "exp_samples": Vec::from_iter(samples)});

    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let test = json!({
        "rule_files": [repository.join("config/monitoring/alerts.yaml")],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, test.to_string()).unwrap();
    let mut promtool = Command::new(repository.join(".tools/servers/usr/bin/promtool"));
    let output = promtool.args(["test", "rules"]).arg(file.path()).output();
    let output = output.expect("run `make servers` first");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_rule_fires_when_no_copy_leads_and_not_for_a_standby() {
    assert_firing(&[(true, true), (false, true)], &[]);
    assert_firing(&[(false, true), (false, true)], &["SerinHasNoLeader"]);
}

#[test]
fn a_rule_fires_when_a_watch_keeps_failing() {
    assert_firing(&[(true, false)], &["SerinCannotWatch"]);
}
