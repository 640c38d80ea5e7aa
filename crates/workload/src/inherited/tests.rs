use super::*;

fn workload(app: &str, config: &str, annotations: Value) -> Value {
    let spread = json!({"labelSelector": {"matchLabels": {"app": app, "tier": "db-primary"}}});
    let volumes = json!([{"configMap": {"name": config}}, {"configMap": {"name": "db-primary"}}]);
    let spec = json!({"topologySpreadConstraints": [spread], "volumes": volumes});
    json!({"spec": {"template": {"metadata": {"labels": {"app": app}, "annotations": annotations}, "spec": spec}}})
}

#[test]
fn a_primary_gives_back_its_targets_template_and_keeps_names_that_only_look_like_copies() {
    let (selector, copies) = (Selector::new("app", "web"), Source::of_key("configmap/a-primary"));
    let lineage = PrimaryOrigin {
        kind: TargetKind::Deployment,
        target: "web",
        selector: Some(&selector),
        copies: copies.as_slice(),
    };
    let primary = workload("web-primary", "a-primary", json!({"flagger-id": "7", "note": "x"}));
    assert_eq!(
        lineage.origin(&primary),
        workload("web", "a", json!({"note": "x"}))["spec"]["template"]
    );
    assert!(lineage.matches(
        &workload("web", "a", json!({"note": "x", "kustomize.toolkit.fluxcd.io/a": "b"})),
        &primary
    ));
    assert!(!lineage.matches(&workload("web", "a", json!({"note": "y"})), &primary));
    assert!(!lineage.matches(&workload("web", "b", json!({"note": "x"})), &primary));
}

#[test]
fn an_edit_is_told_from_other_writes_and_from_the_end_of_a_rollback() {
    let at = |second: i64| Timestamp::from_second(1000 + second).unwrap();
    let edited = |manager: &str, written: i64, rolled: Option<i64>| {
        let entry = json!({"manager": manager, "time": at(written), "fieldsV1": {"f:spec": {"f:template": {}}}});
        let conditions = Vec::from_iter(rolled.map(|it| json!({"type": "Progressing", "lastUpdateTime": at(it)})));
        let target = json!({"metadata": {"managedFields": [entry]}, "spec": {"template": {}}, "status": {"conditions": conditions}});
        edited_since(&target, at(0))
    };
    assert_eq!(edited("kubectl", 0, Some(0)), Some(true));
    assert_eq!(
        edited("kubectl", 5, Some(-60)),
        Some(false),
        "replicas were applied again"
    );
    assert_eq!(
        edited("kubectl", -60, Some(1)),
        Some(false),
        "a stuck rollout ended at zero pods"
    );
    assert_eq!(edited("helm", -60, Some(31)), Some(true), "a field was removed");
    assert_eq!(
        [edited("kubectl", 1, None), edited("kubectl", -1, None)],
        [Some(true), None]
    );
    assert_eq!(edited("flagger", 5, None), None);
}
