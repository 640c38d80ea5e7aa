use serin_api::WorkloadKind;

use super::*;
use crate::Settings;

fn workload(selects: Value, more: Value) -> View {
    let mut labels = label_map(&selects);
    labels.extend(label_map(&more));
    let spec =
        json!({"replicas": 0, "selector": {"matchLabels": selects}, "template": {"metadata": {"labels": labels}}});
    View::of(WorkloadKind::Deployment, &json!({"spec": spec}), &Settings::default())
}

fn choose(target: &View, primary: Option<&View>, in_use: Option<&Selector>, key: &str) -> Result<Selector, String> {
    Sides {
        target: Some(target),
        primary,
    }
    .selector(in_use, &[key.to_owned()])
    .map(Option::unwrap)
}

fn labels_of_both_sides(selector: &Selector) -> Value {
    json!([selector.labels(Side::Candidate), selector.labels(Side::Stable)])
}

fn helm_release_target() -> View {
    workload(json!({"name": "shop", "instance": "a"}), json!({"version": "1"}))
}

#[test]
fn both_sides_are_selected_by_every_label_that_the_target_selects_on() {
    let selector = choose(&helm_release_target(), None, None, "name").unwrap();
    assert_eq!(
        labels_of_both_sides(&selector),
        json!([{"name": "shop", "instance": "a"}, {"name": "shop-primary", "instance": "a"}])
    );
    assert_eq!(
        json!(selector.pool_labels()),
        json!({"serin.dev/pool": "shop", "instance": "a"})
    );
}

#[test]
fn the_first_selector_label_that_the_target_has_tells_the_sides_apart() {
    let keys = ["app", "name", "instance"].map(String::from);
    let selector = Sides {
        target: Some(&helm_release_target()),
        primary: None,
    }
    .selector(None, &keys);
    assert_eq!(selector.unwrap().unwrap().key, "name");
}

#[test]
fn an_expression_with_one_value_counts_as_a_label() {
    let expressions = json!([
        {"key": "instance", "operator": "In", "values": ["a"]},
        {"key": "tier", "operator": "In", "values": ["x", "y"]},
        {"key": "track", "operator": "NotIn", "values": ["z"]},
    ]);
    let required = required_by(&json!({"spec": {"selector": {"matchExpressions": expressions}}}));
    assert_eq!(json!(required), json!({"instance": "a"}));
}

#[test]
fn a_primary_that_selects_on_one_label_is_selected_by_all_that_its_pods_have() {
    let mut primary = workload(json!({"name": "shop-primary"}), json!({"instance": "a"}));
    primary.capacity.readiness = Readiness::Updating;
    let selector = choose(&helm_release_target(), Some(&primary), None, "name").unwrap();
    assert_eq!(
        json!(selector.labels(Side::Stable)),
        json!({"name": "shop-primary", "instance": "a"})
    );
}

#[test]
fn other_selector_labels_do_not_change_a_selector_in_use() {
    let in_use = choose(&helm_release_target(), None, None, "name").unwrap();
    let primary = workload(json!(in_use.labels(Side::Stable)), json!({}));
    for key in ["instance", "absent"] {
        assert_eq!(
            choose(&helm_release_target(), Some(&primary), None, key).as_ref(),
            Ok(&in_use)
        );
        assert_eq!(
            choose(&helm_release_target(), None, Some(&in_use), key).as_ref(),
            Ok(&in_use)
        );
    }
    let alone = Sides {
        target: None,
        primary: Some(&primary),
    };
    assert_eq!(alone.selector(None, &[]), Ok(Some(in_use)));
}

#[test]
fn a_target_that_no_longer_fits_its_primary_is_refused() {
    let primary = workload(json!({"name": "other-primary"}), json!({}));
    assert!(
        choose(&helm_release_target(), Some(&primary), None, "name")
            .unwrap_err()
            .contains("no longer selects name=other")
    );
    assert!(
        choose(&helm_release_target(), None, None, "app")
            .unwrap_err()
            .contains("--selector-labels")
    );
}

#[test]
fn a_sibling_is_excluded_by_a_label_that_does_not_change_with_the_version() {
    let sibling = label_map(&json!({"app": "web", "component": "worker", "version": "2"}));
    let excluded = |more| {
        let target = workload(json!({"app": "web"}), more);
        let mut selector = choose(&target, None, None, "app").unwrap();
        Sides {
            target: Some(&target),
            primary: None,
        }
        .exclude(&mut selector, &sibling)
        .then(|| labels_of_both_sides(&selector))
    };
    let expected = json!([{"app": "web", "component": "api"}, {"app": "web-primary", "component": "api"}]);
    assert_eq!(excluded(json!({"component": "api", "version": "1"})), Some(expected));
    assert_eq!(excluded(json!({"version": "1"})), None);
}

#[test]
fn a_new_label_selects_the_primary_only_once_all_of_its_pods_have_it() {
    let target = workload(json!({"app": "web"}), json!({"component": "api"}));
    let in_use = Selector {
        candidate: label_map(&json!({"component": "api"})),
        ..Selector::new("app", "web")
    };
    let stable = |more, readiness| {
        let mut primary = workload(json!({"app": "web-primary"}), more);
        primary.capacity.readiness = readiness;
        json!(choose(&target, Some(&primary), Some(&in_use), "app").unwrap().stable)
    };
    assert_eq!(stable(json!({}), Readiness::Updated), json!({}));
    assert_eq!(stable(json!({"component": "api"}), Readiness::Updating), json!({}));
    assert_eq!(
        stable(json!({"component": "api"}), Readiness::Updated),
        json!({"component": "api"})
    );
}
