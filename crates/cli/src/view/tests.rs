use serde_json::{Value, json};
use serin_api::{Activity, RunResult};

use super::*;

/// A Canary at rest, after a run with this `result`.
fn canary(analysis: Value, result: Option<RunResult>, step: Option<i64>) -> Canary {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"targetRef": target, "service": {"port": 80}, "analysis": analysis});
    let mut canary = Canary::new(json!({"spec": spec, "status": {"step": step}}));
    canary.summary.activity = Activity::Resting;
    canary.summary.result = result;
    canary
}

fn step_lines(canary: &Canary) -> Vec<String> {
    steps::of(canary)
        .iter()
        .map(|step| format!("{} {}", step.symbol().0, step.name))
        .collect()
}

#[test]
fn steps_show_where_a_release_failed_and_which_were_never_taken() {
    let analysis = json!({"steps": [{"weight": 5, "pause": "90s"}, {"weight": 50, "pause": "manual"}]});
    let [start, first, second] = ["start the canary's pods", "5% for 1m 30s", "50% until approved"];
    for (result, expected) in [
        (Some(RunResult::Failed), ["✔", "✖", "·", "·"]),
        (Some(RunResult::Promoted), ["✔", "✔", "–", "✔"]),
        (None, ["·"; 4]),
    ] {
        let expected = expected
            .iter()
            .zip([start, first, second, "promote"])
            .map(|(symbol, name)| format!("{symbol} {name}"));
        assert_eq!(
            step_lines(&canary(analysis.clone(), result, Some(1))),
            Vec::from_iter(expected)
        );
    }
}

#[test]
fn blue_green_is_approved_before_its_switch_and_countless_rounds_are_folded() {
    let of = |rounds| {
        step_lines(&canary(
            json!({"iterations": rounds, "approvals": {"promotion": true}}),
            Some(RunResult::Promoted),
            Some(2),
        ))
    };
    assert_eq!(
        of(1)[1..],
        ["✔ checks, round 1 of 1", "✔ approval to promote", "✔ 100%", "✔ promote"]
    );
    assert_eq!(of(2_000_000_000).len(), 105);
}

#[test]
fn a_change_is_named_by_its_item_and_not_by_its_place() {
    let pod = |image, env| json!({"spec": {"containers": [{"name": "web", "image": image, "env": env}]}});
    let (a, b) = (json!({"name": "A", "value": "1"}), json!({"name": "B", "value": "2"}));
    let config = |checksum: &str| [("secret/token".to_owned(), checksum.to_owned())].into();
    let changes = changes::between(
        (&pod("v1", json!([b])), &config("c1")),
        (&pod("v2", json!([a, b])), &config("c2")),
    );
    assert_eq!(
        Vec::from_iter(changes.iter().map(|it| format!("{} {}", it.field, it.description()))),
        [
            "containers[web].env[A].value added: 1",
            "containers[web].image v1 → v2",
            "secret/token c1 → c2"
        ]
    );
}

#[test]
fn a_canary_that_cannot_be_understood_is_still_shown() {
    let json = json!({"metadata": {"name": "odd"}, "spec": {"analysis": 7}, "status": {"phase": 7, "release": []}});
    let release = Release::new(&Canary::new(json), RelatedObjects::default());
    assert_eq!(
        (&*release.summary.name, &*release.summary.status_word()),
        ("odd", "Unseen")
    );
}

#[test]
fn a_status_from_an_operator_that_wrote_no_summary_is_shown_and_not_acted_on() {
    let binding = json!({"kind": "Deployment", "target": "web", "service": "web", "provider": "traefik"});
    let with = |release| Canary::new(json!({"status": {"phase": "Progressing", "release": release}}));
    let old = with(json!({"binding": binding}));
    assert_eq!(Summary::of(&old).status_word(), "Progressing");
    assert!(
        old.require_summary()
            .unwrap_err()
            .to_string()
            .contains("upgrade the operator")
    );

    let later = with(json!({"binding": binding, "summary": {"activity": "Baking", "promoted": "r1", "new": 1}}));
    assert!(later.require_summary().is_ok());
    assert_eq!(later.summary.promoted.unwrap().as_str(), "r1");
}
