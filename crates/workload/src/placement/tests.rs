//! What becomes of a template's placement rules on the primary, and on the way back.

use serde_json::{Value, json};
use serin_api::{Selector, WorkloadKind};

use crate::{origin::PrimaryOrigin, primary::tests::render};

/// The target is `web` in `shop`, and `app=front` tells its pods from the primary's.
fn target(spec: Value) -> Value {
    let labels = json!({"app": "front", "name": "web", "tier": "a"});
    json!({"spec": {"template": {"metadata": {"labels": labels}, "spec": spec}}})
}

fn required_and_preferred(term: &Value) -> Value {
    json!({
        "requiredDuringSchedulingIgnoredDuringExecution": [term],
        "preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": term}],
    })
}

fn spread(term: &Value) -> Value {
    json!({"topologySpreadConstraints": [term], "affinity": {"podAntiAffinity": required_and_preferred(term)}})
}

fn affinity(term: &Value) -> Value {
    json!({"affinity": {"podAffinity": required_and_preferred(term)}})
}

fn labels(labels: Value) -> Value {
    json!({"labelSelector": {"matchLabels": labels}})
}

fn app(operator: &str, values: &[&str]) -> Value {
    let mut expression = json!({"key": "app", "operator": operator});
    if !values.is_empty() {
        expression["values"] = json!(values);
    }
    json!({"labelSelector": {"matchExpressions": [expression]}})
}

fn origin(primary: &Value) -> Value {
    let selector = Selector::new("app", "front");
    PrimaryOrigin {
        kind: WorkloadKind::Deployment,
        target: "web",
        selector: Some(&selector),
        copies: &Default::default(),
    }
    .origin(primary)
}

/// Checks that `rules` with the user's term become `rules` with the primary's, and can be read back from the primary.
#[track_caller]
fn assert_rewritten(rules: fn(&Value) -> Value, users: &Value, expected: &Value) {
    let target = target(rules(users));
    let primary = render(&target, None);
    assert_eq!(primary["spec"]["template"]["spec"], rules(expected));
    assert_eq!(origin(&primary), target["spec"]["template"]);
}

#[test]
fn a_spread_rule_changes_only_in_the_label_that_the_primarys_pods_change_in() {
    let by_name = labels(json!({"name": "web"}));
    assert_rewritten(spread, &by_name, &by_name);
    let by_all = |app: &str| labels(json!({"app": app, "name": "web", "tier": "a"}));
    assert_rewritten(spread, &by_all("front"), &by_all("front-primary"));
    assert_rewritten(
        spread,
        &app("In", &["front", "web"]),
        &app("In", &["front-primary", "web"]),
    );
}

#[test]
fn affinity_to_itself_matches_the_primarys_pods_while_the_target_has_none() {
    assert_rewritten(
        affinity,
        &labels(json!({"app": "front"})),
        &app("In", &["front-primary", "front"]),
    );
    assert_rewritten(
        affinity,
        &app("In", &["front", "db"]),
        &app("In", &["front", "db", "front-primary"]),
    );
}

#[test]
fn a_rule_that_leaves_the_target_out_leaves_both_sides_out() {
    for rules in [spread, affinity] {
        assert_rewritten(
            rules,
            &app("NotIn", &["front"]),
            &app("NotIn", &["front", "front-primary"]),
        );
    }
}

#[test]
fn a_rule_that_names_neither_side_stays_as_it_is() {
    let terms = [
        app("Exists", &[]),
        app("DoesNotExist", &[]),
        app("In", &["db"]),
        app("NotIn", &["db"]),
        json!({}),
    ];
    for term in terms {
        assert_rewritten(spread, &term, &term);
        assert_rewritten(affinity, &term, &term);
    }
}

#[test]
fn a_rule_that_names_both_sides_stays_as_it_is() {
    let term = app("In", &["front", "front-primary"]);
    for rules in [spread(&term), affinity(&term)] {
        assert_eq!(render(&target(rules.clone()), None)["spec"]["template"]["spec"], rules);
    }
}

#[test]
fn a_rule_against_other_pods_with_the_targets_label_still_matches_them() {
    let mut sibling = app("In", &["front-primary", "front"]);
    sibling["labelSelector"]["matchLabels"] = json!({"tier": "b"});
    assert_rewritten(spread, &labels(json!({"app": "front", "tier": "b"})), &sibling);

    let within = |namespace: &str, values: &[&str]| json!({"namespaces": [namespace], "labelSelector": app("In", values)["labelSelector"]});
    assert_rewritten(
        spread,
        &within("staging", &["front"]),
        &within("staging", &["front", "front-primary"]),
    );
    assert_rewritten(spread, &within("shop", &["front"]), &within("shop", &["front-primary"]));
}

#[test]
fn a_primary_of_flaggers_is_read_back_by_flaggers_rules() {
    let rules = |web: &str| {
        let mut rules = spread(&labels(json!({"name": web})));
        rules["affinity"]["podAffinity"] = required_and_preferred(&app("In", &["front", "front-primary"]));
        rules
    };
    assert_eq!(
        origin(&target(rules("web-primary"))),
        target(rules("web"))["spec"]["template"]
    );
}
