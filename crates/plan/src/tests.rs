use std::time::Duration;

use serde_json::{Value, json};
use serin_api::{
    Bounds, Builtin, BuiltinMeasure, Check, Criterion, Defaults, Hooks, Measure, Owner, Pause, Percent, Plan, Side,
    SpecError, Steps, Style, TrafficMode, Warning, resources::Provider,
};

use super::*;

/// A valid spec whose top-level fields are replaced by those of `edits`.
fn source(edits: Value) -> Result<Source, SpecError> {
    let mut spec = json!({
        "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "service": {"port": 80},
        "analysis": {"interval": "10s", "threshold": 3, "stepWeight": 20},
    });
    spec.as_object_mut().unwrap().extend(edits.as_object().unwrap().clone());
    Source::read(&spec)
}

fn plan_of(source: &Source, cross_namespace_refs: bool) -> Result<Plan, SpecError> {
    let defaults = Defaults {
        provider: Provider::Traefik,
        metrics_server: "http://prometheus:9090".parse().unwrap(),
        min_interval: Duration::from_secs(10),
        drain: None,
        kstatus: false,
    };
    let settings = Settings {
        defaults: &defaults,
        holds_edits: true,
        cross_namespace_refs,
    };
    source.plan("shop", settings)
}

fn plan_with(edits: Value) -> Result<Plan, SpecError> {
    plan_of(&source(edits)?, true)
}

fn warnings(plan: &Plan) -> Vec<String> {
    plan.warnings.iter().map(Warning::to_string).collect()
}

fn plan(edits: Value) -> Plan {
    plan_with(edits).unwrap()
}

fn weights(analysis: Value) -> Vec<u32> {
    let steps = plan(json!({"analysis": analysis})).rules.steps;
    steps.weights().map(Percent::get).collect()
}

#[test]
fn steps_stop_at_the_maximum_weight() {
    assert_eq!(weights(json!({"stepWeight": 20, "maxWeight": 50})), [20, 40, 50]);
    assert_eq!(weights(json!({"stepWeight": 60, "maxWeight": 50})), [50]);
    assert_eq!(weights(json!({"stepWeight": 50, "maxWeight": 250})), [50, 100]);
    assert_eq!(weights(json!({"stepWeight": 40})), [40, 80, 100]);
    assert_eq!(
        weights(json!({"stepWeights": [1, 10, 120, 130], "maxWeight": 5})),
        [1, 10, 100]
    );
}

#[test]
fn a_spec_that_cannot_work_is_refused_with_its_field() {
    let metric = |metric: Value| json!({"analysis": {"stepWeight": 5, "metrics": [metric]}});
    let knative = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "web"});
    let scaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "name": "web"});
    let route = json!({"kind": "HTTPRoute", "name": "web"});
    let by_cookie = json!({"port": 80, "match": [{"headers": {"cookie": {"exact": "a"}}}]});
    let istio = |analysis: Value| json!({"provider": "istio", "service": by_cookie, "analysis": analysis});
    let sticky = |affinity: Value| istio(json!({"stepWeight": 5, "sessionAffinity": affinity}));
    let cases = [
        (json!({"service": null}), "spec.service.port: is required"),
        (json!({"service": {"port": 0}}), "spec.service.port: is required"),
        (
            json!({"service": {"port": 70000}}),
            "spec.service.port: must be from 1 to 65535",
        ),
        (
            json!({"service": {"port": 80, "name": "a.b"}}),
            "spec.service.name: Services cannot be named",
        ),
        (
            json!({"service": {"port": 80, "apex": {"annotations": {"serin.dev/original": ""}}}}),
            "spec.service.apex: the key",
        ),
        (json!({"analysis": {"stepWeight": 2.5}}), "spec.analysis.stepWeight: "),
        (
            json!({"analysis": {"stepWeight": 0}}),
            "spec.analysis.stepWeight: must be above 0",
        ),
        (
            json!({"analysis": {"iterations": -1}}),
            "spec.analysis.iterations: must be above 0",
        ),
        (
            json!({"analysis": {"stepWeights": []}}),
            "spec.analysis.stepWeights: must be a rising list",
        ),
        (
            json!({"analysis": {"stepWeights": [0, 5]}}),
            "spec.analysis.stepWeights: must be a rising list",
        ),
        (
            json!({"analysis": {"stepWeights": [5, 5]}}),
            "spec.analysis.stepWeights: must be a rising list",
        ),
        (
            json!({"analysis": {"stepWeight": 5, "stepWeightPromotion": -1}}),
            "spec.analysis.stepWeightPromotion: ",
        ),
        (
            json!({"analysis": {"stepWeight": 5, "drain": "soon"}}),
            "spec.analysis.drain: \"soon\" is not",
        ),
        (
            json!({"analysis": {"iterations": 5, "match": [{}]}}),
            "spec.analysis.match: requests cannot be matched with provider traefik",
        ),
        (json!({"progressDeadlineSeconds": -1}), "spec.progressDeadlineSeconds: "),
        (
            json!({"metricsServer": "prometheus:9090"}),
            "spec.metricsServer: must be a URL",
        ),
        (
            metric(json!({"name": "errors"})),
            "spec.analysis.metrics[0].name: \"errors\" has no query",
        ),
        (
            metric(json!({"name": "request-duration", "interval": "1min"})),
            "spec.analysis.metrics[0].interval: ",
        ),
        (
            metric(json!({"name": "request-success-rate", "failureCodes": [404, "4.."]})),
            "spec.analysis.metrics[0].failureCodes: \"4..\" is not an HTTP status",
        ),
        (
            metric(json!({"name": "request-duration", "compare": {"tolerance": -1}})),
            "spec.analysis.metrics[0].compare: tolerance",
        ),
        (
            json!({"analysis": {"stepWeight": 100, "metrics": [{"name": "request-duration", "compare": {}}]}}),
            "spec.analysis.metrics[0].compare: needs a step below 100",
        ),
        (
            json!({"metricsAccess": {"labels": {"a=\"b\"} or x{c": "d"}}}),
            "spec.metricsAccess.labels: ",
        ),
        (
            json!({"provider": "nginx"}),
            "spec.ingressRef: is required with provider nginx",
        ),
        (
            json!({"provider": "knative"}),
            "spec.targetRef: must be a Service of serving.knative.dev/v1",
        ),
        (json!({"targetRef": knative}), "spec.provider: must be knative"),
        (
            json!({"targetRef": knative, "provider": "knative", "autoscalerRef": scaler}),
            "spec.autoscalerRef: must be",
        ),
        (
            json!({"existingRoutes": [route]}),
            "spec.existingRoutes: needs Gateway API or Istio, not provider traefik",
        ),
        (
            json!({"provider": "istio", "existingRoutes": [route]}),
            "spec.existingRoutes[0].kind: provider istio cannot",
        ),
        (
            istio(json!({"iterations": 1, "match": [{"headers": {}}]})),
            "spec.analysis.match[0]: has no headers",
        ),
        (
            istio(json!({"iterations": 1, "match": [{"headers": {"Cookie": {"exact": "b"}}}]})),
            "spec.analysis.match[0].headers.Cookie: tests the same thing as spec.service.match[0].headers.cookie",
        ),
        (
            sticky(json!({"cookieName": "a"})),
            "spec.analysis.sessionAffinity: tests the same thing as spec.service",
        ),
        (
            sticky(json!({"cookieName": "a; Domain=x"})),
            "spec.analysis.sessionAffinity.cookieName: ",
        ),
        (
            sticky(json!({"cookieName": "a", "path": "/\r\nX: y"})),
            "spec.analysis.sessionAffinity.path: ",
        ),
        (
            sticky(json!({"cookieName": "a", "primaryCookieName": "a"})),
            "spec.analysis.sessionAffinity.primaryCookieName",
        ),
    ];
    for (edits, expected) in cases {
        let error = plan_with(edits).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error:?} should start with {expected:?}");
    }
}

#[test]
fn steps_need_not_be_valid_where_they_are_not_taken() {
    assert!(
        plan(json!({"skipAnalysis": true, "analysis": {"stepWeight": 0}}))
            .rules
            .skip_analysis
    );
    let plain = plan(json!({"provider": "kubernetes", "analysis": {"stepWeights": []}}));
    assert_eq!(
        plain.rules.steps,
        Steps::blue_green(10.try_into().unwrap(), Percent::NONE)
    );
    assert_eq!(warnings(&plain)[1], "Setting canaryAnalysis.iterations: 10");
}

#[test]
fn an_interval_that_is_too_short_or_unreadable_is_replaced_with_a_warning() {
    for (text, seconds) in [("5s", 10), ("5min", 60)] {
        let plan = plan(json!({"analysis": {"stepWeight": 5, "interval": text}}));
        assert_eq!(plan.rules.interval, Duration::from_secs(seconds));
        assert!(
            warnings(&plan)[0].starts_with("spec.analysis.interval: "),
            "{:?}",
            warnings(&plan)
        );
    }
}

#[test]
fn a_field_that_the_router_ignores_is_named() {
    let plan = plan(json!({"service": {"port": 80, "hosts": ["a"], "gateways": [], "timeout": ""}}));
    assert_eq!(
        warnings(&plan),
        ["spec.service.hosts has no effect with provider traefik"]
    );
}

#[test]
fn the_old_threshold_is_a_minimum_for_success_and_a_maximum_for_duration() {
    let metrics = json!([
        {"name": "request-success-rate", "threshold": 99},
        {"name": "request-duration", "threshold": 500},
        {"name": "request-duration", "threshold": 500, "thresholdRange": {}},
    ]);
    let plan = plan(json!({"analysis": {"stepWeight": 5, "metrics": metrics}}));
    let bounds: Vec<_> = plan.checks.iter().map(|check| check.criterion.clone()).collect();
    let expected = [(Some(99.0), None), (None, Some(500.0)), (None, None)];
    assert_eq!(
        bounds,
        expected.map(|(min, max)| Criterion::Bounds(Bounds { min, max }))
    );
    assert_eq!(
        warnings(&plan),
        ["spec.analysis.metrics[2] (request-duration) sets no bound; give it a thresholdRange"]
    );
}

#[test]
fn a_release_under_way_keeps_its_target_service_and_router() {
    let began =
        json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "service": {"port": 80}});
    let last_good = source(began.clone()).unwrap().last_good(&plan(began.clone()));
    let binding = plan(began).binding;
    let edited =
        json!({"provider": "kubernetes", "service": {"port": 80, "name": "new"}, "analysis": {"stepWeight": 5}});
    let with_binding = plan_of(&source(edited).unwrap().with_binding(&last_good, &binding), true).unwrap();
    assert_eq!(with_binding.binding, binding);
    assert_eq!(
        with_binding.rules.steps,
        plan(json!({"analysis": {"stepWeight": 5}})).rules.steps
    );
}

#[test]
fn a_match_wins_over_a_mirror_and_affinity() {
    let analysis = json!({
        "iterations": 2, "match": [{"headers": {"a": {"exact": "b"}}}], "mirror": true, "sessionAffinity": {"cookieName": "c"},
    });
    let plan = plan(json!({"provider": "istio", "analysis": analysis}));
    assert_eq!(plan.rules.steps, Steps::ab_test(2.try_into().unwrap()));
    assert_eq!((plan.rules.mirror, plan.affinity()), (None, None));
    let ignored =
        ["mirror", "sessionAffinity"].map(|it| format!("spec.analysis.{it} has no effect with spec.analysis.match"));
    assert_eq!(warnings(&plan), ignored);
}

#[test]
fn a_mirror_that_the_router_lacks_is_skipped_with_a_warning() {
    let plan = plan(json!({"analysis": {"stepWeight": 5, "mirror": true}}));
    assert_eq!(plan.rules.mirror, None);
    assert_eq!(
        warnings(&plan),
        ["spec.analysis.mirror has no effect with provider traefik"]
    );
}

#[test]
fn a_cookie_is_new_for_each_run_and_expires_with_the_attributes_that_it_was_set_with() {
    let affinity = json!({"cookieName": "a.b", "maxAge": 0, "domain": "shop.test", "path": "/", "secure": true});
    let plan = plan(json!({"provider": "istio", "analysis": {"stepWeight": 5, "sessionAffinity": affinity}}));
    let affinity = plan.affinity().unwrap();
    let owner = Owner {
        namespace: "shop".into(),
        name: "web".into(),
        uid: "1".into(),
        by_label: false,
    };
    let cookie = |run| affinity.cookie(&owner, run, Side::Candidate).unwrap();
    assert_eq!(cookie(2), "a.b=caipbljdig");
    assert_ne!(cookie(2), cookie(3));
    assert_eq!(affinity.cookie(&owner, 2, Side::Stable), None);
    assert_eq!(
        affinity.setting("c", Side::Candidate),
        "c; Max-Age=86400; Domain=shop.test; Path=/; Secure"
    );
    assert_eq!(affinity.expiry("c"), "c; Max-Age=-1; Domain=shop.test; Path=/; Secure");
}

#[test]
fn an_inherited_cookie_lasts_for_its_own_run_and_must_be_plain() {
    let analysis = json!({"stepWeight": 5, "sessionAffinity": {"cookieName": "c"}});
    let mut affinity = plan(json!({"provider": "istio", "analysis": analysis}))
        .affinity()
        .cloned()
        .unwrap();
    let owner = Owner {
        namespace: "shop".into(),
        name: "web".into(),
        uid: "1".into(),
        by_label: false,
    };
    affinity.inherit(2, &["other=a", "c=.*", "c=Flagger1"].map(String::from));
    assert_eq!(affinity.cookie(&owner, 2, Side::Candidate).unwrap(), "c=Flagger1");
    assert_ne!(affinity.cookie(&owner, 3, Side::Candidate).unwrap(), "c=Flagger1");
}

#[test]
fn the_old_spelling_of_analysis_is_a_fallback_and_not_a_reason_to_skip() {
    let old = json!({"iterations": 3});
    let rules = plan(json!({"analysis": null, "canaryAnalysis": old})).rules;
    assert_eq!(
        (rules.skip_analysis, rules.steps),
        (false, Steps::blue_green(3.try_into().unwrap(), Percent::ALL))
    );
    assert_eq!(
        plan(json!({"canaryAnalysis": old})).rules.steps.style(),
        Style::Weighted
    );
    assert!(plan(json!({"analysis": null})).rules.skip_analysis);
}

#[test]
fn the_last_good_spec_keeps_the_services_and_the_drain() {
    let spec = json!({
        "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"},
        "service": {"port": 81, "targetPort": "web"},
        "analysis": {"stepWeight": 5, "drain": "42s", "metrics": [{"name": "request-duration"}]},
    });
    let whole = plan(spec.clone());
    let last_good_spec = plan_of(&source(spec).unwrap().last_good(&whole), true).unwrap();
    assert_eq!(
        (last_good_spec.binding, last_good_spec.service),
        (whole.binding, whole.service)
    );
    assert_eq!(
        (last_good_spec.rules.lag.drain, last_good_spec.checks),
        (Duration::from_secs(42), vec![])
    );
}

#[test]
fn a_service_target_has_one_set_of_names_and_no_autoscaler() {
    let plan = plan(json!({
        "targetRef": {"apiVersion": "v1", "kind": "Service", "name": "web"},
        "autoscalerRef": {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "name": "web"},
        "service": {"port": 80, "name": "other"},
    }));
    assert_eq!(
        plan.binding.service_of(Side::Stable),
        plan.binding.workload(Side::Stable)
    );
    assert_eq!(plan.scaler, None);
    let ignored =
        ["spec.autoscalerRef", "spec.service.name"].map(|it| format!("{it} has no effect on a Service target"));
    assert_eq!(warnings(&plan), ignored);
}

#[test]
fn event_hooks_are_found_in_a_spec_that_is_invalid() {
    let webhooks =
        json!([{"name": "a", "type": "event", "url": "http://a"}, {"name": "b", "url": "http://b"}, {"type": "event"}]);
    let found = Hooks::events_in(&json!({"analysis": {"stepWeight": 2.5, "webhooks": webhooks}}));
    assert_eq!(found.iter().map(|hook| hook.name.as_str()).collect::<Vec<_>>(), ["a"]);
}

#[test]
fn a_metric_with_no_window_or_bound_gets_a_minute_and_a_warning() {
    let plan = plan(json!({"analysis": {"stepWeight": 5, "metrics": [{"name": "request-duration"}]}}));
    let bounds = Bounds {
        min: None,
        max: Some(0.0),
    };
    assert_eq!(
        plan.checks[0].measure,
        Measure::Builtin(BuiltinMeasure::new(Builtin::RequestDuration, Duration::from_secs(60)))
    );
    assert_eq!(plan.checks[0].criterion, Criterion::Bounds(bounds));
    assert!(warnings(&plan)[0].contains("sets no bound"), "{:?}", warnings(&plan));
}

#[test]
fn a_built_in_name_with_a_template_never_runs_the_built_in_query() {
    let metric = json!({"name": "request-duration", "templateRef": {"name": "latency"}});
    let checks = plan(json!({"analysis": {"stepWeight": 5, "metrics": [metric]}})).checks;
    assert!(matches!(&checks[..], [Check { measure: Measure::Custom(it), .. }] if it.interval == "1m"));
}

#[test]
fn templates_run_last_and_a_comparison_needs_no_bound_and_waits_for_data() {
    let metrics = json!([
        {"name": "errors", "templateRef": {"name": "errors"}, "threshold": 1},
        {"name": "request-duration", "compare": {}, "maxWait": "1s"},
        {"name": "request-success-rate", "compare": {}, "threshold": 90, "onNoData": "pass"},
    ]);
    let plan = plan(json!({"analysis": {"stepWeight": 5, "metrics": metrics}}));
    let checks = Vec::from_iter(
        plan.checks
            .iter()
            .map(|check| format!("{}: {:?}", check.label(), check.on_no_data)),
    );
    let expected = [
        "request-duration against the primary: Wait(1s)",
        "request-success-rate: Pass",
        "request-success-rate against the primary: Pass",
        "errors: Fail",
    ];
    assert_eq!((checks, warnings(&plan)), (expected.map(String::from).into(), vec![]));
}

#[test]
fn a_check_that_cannot_tell_a_bad_version_from_a_good_one_is_warned_of() {
    for (name, range, warning) in [
        ("request-success-rate", json!({"min": 0.99}), "its min is a percentage"),
        ("request-success-rate", json!({"max": 100}), "cannot fail on errors"),
        ("request-success-rate", json!({"min": 101}), "can never pass"),
        ("request-duration", json!({"min": 500}), "cannot fail on slow requests"),
    ] {
        let plan = plan(json!({"analysis": {"stepWeight": 5, "metrics": [{"name": name, "thresholdRange": range}]}}));
        assert!(
            matches!(&warnings(&plan)[..], [it] if it.contains(warning)),
            "{:?}",
            warnings(&plan)
        );
    }
}

#[test]
fn a_release_is_unchecked_unless_a_metric_a_hook_or_a_job_can_fail_it() {
    let metric = |dry| json!([{"name": "request-duration", "threshold": 1, "dryRun": dry}]);
    let hook = |kind, metadata| json!([{"name": "a", "type": kind, "url": "http://a", "metadata": metadata}]);
    for (field, value, is_unchecked) in [
        ("metrics", json!([]), true),
        ("metrics", metric(true), true),
        ("metrics", metric(false), false),
        (
            "webhooks",
            hook("rollout", json!({"cmd": "hey -z 1m http://web"})),
            true,
        ),
        ("webhooks", hook("event", json!({})), true),
        (
            "webhooks",
            hook("pre-rollout", json!({"type": "bash", "cmd": "curl http://web"})),
            false,
        ),
        ("jobs", json!([{"name": "a", "cronJob": "a"}]), false),
    ] {
        assert_eq!(
            plan(json!({"analysis": {"stepWeight": 5, field: value}})).is_unchecked(),
            is_unchecked,
            "{value}"
        );
    }
}

#[test]
fn a_query_may_be_compared_and_have_its_requests_counted() {
    let metric =
        json!({"name": "orders", "query": "up", "compare": {"worse": "lower"}, "minRequests": 500, "delay": "1m"});
    let plan = plan(json!({"analysis": {"stepWeight": 5, "metrics": [metric]}}));
    let checks = Vec::from_iter(
        plan.checks
            .iter()
            .map(|check| (check.label(), check.delay.unwrap().as_secs())),
    );
    assert_eq!(
        checks,
        [
            ("orders against the primary".into(), 60),
            ("orders requests".into(), 60)
        ]
    );
}

fn target(kind: &str) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "name": "web"})
}

#[test]
fn a_split_by_pods_needs_no_router_and_workers_need_no_service() {
    let by_pods = json!({"split": "pods", "stepWeight": 20});
    for (edits, traffic_mode) in [
        (
            json!({"provider": "kubernetes", "analysis": by_pods}),
            TrafficMode::Endpoints,
        ),
        (
            json!({"provider": "nginx", "analysis": by_pods}),
            TrafficMode::Endpoints,
        ),
        (json!({"service": null, "analysis": by_pods}), TrafficMode::Workers),
        (
            json!({"service": null, "targetRef": target("StatefulSet")}),
            TrafficMode::StatefulSet,
        ),
    ] {
        let plan = plan(edits);
        assert_eq!((plan.binding.traffic_mode, warnings(&plan)), (traffic_mode, vec![]));
        assert_eq!(plan.rules.steps.style(), Style::Weighted);
    }
}

#[test]
fn a_split_by_pods_that_cannot_work_is_refused_with_the_reason() {
    let error = |kind, analysis| {
        plan_with(json!({"targetRef": target(kind), "analysis": analysis}))
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        error("DaemonSet", json!({"split": "pods", "stepWeight": 20})),
        "spec.analysis.split: must be removed: a DaemonSet has no replica count"
    );
    for (kind, split) in [("Deployment", json!("pods")), ("StatefulSet", Value::Null)] {
        let error = error(kind, json!({"split": split, "iterations": 3}));
        assert!(
            error.starts_with("spec.analysis.iterations: cannot be used with a split by pods"),
            "{error}"
        );
    }
}

#[test]
fn what_only_a_router_can_do_is_warned_of_in_a_split_by_pods() {
    let plan = plan(json!({"provider": "istio", "analysis": {"split": "pods", "stepWeight": 20, "mirror": true}}));
    assert_eq!(
        warnings(&plan),
        ["spec.analysis.mirror has no effect with a split by pods"]
    );
    assert_eq!(plan.rules.mirror, None);
}

#[test]
fn each_step_has_its_own_pause_and_none_is_below_the_minimum_interval() {
    let steps = json!([{"weight": 5, "pause": "1s"}, {"weight": 20}, {"weight": 50, "pause": "manual"}, {"weight": 80, "pause": "1h"}]);
    let plan = plan(json!({"analysis": {"steps": steps}}));
    let steps = &plan.rules.steps;
    let seconds = |count| Some(Pause::For(Duration::from_secs(count)));
    assert_eq!(
        Vec::from_iter(steps.weights().map(|it| steps.pause_at(it))),
        [seconds(10), None, Some(Pause::Manual), seconds(3600)]
    );
    assert_eq!(
        warnings(&plan),
        ["spec.analysis.steps[0].pause: 1s is below --min-interval; using 10s"]
    );
}

#[test]
fn steps_that_cannot_be_taken_are_refused_and_never_dropped() {
    for (edits, field) in [
        (
            json!({"analysis": {"steps": [{"weight": 50}, {"weight": 20}]}}),
            "spec.analysis.steps",
        ),
        (
            json!({"analysis": {"steps": [{"weight": 50, "pause": "Manual"}]}}),
            "spec.analysis.steps[0].pause",
        ),
        (
            json!({"provider": "kubernetes", "analysis": {"steps": [{"weight": 50, "pause": "manual"}]}}),
            "spec.analysis.steps",
        ),
    ] {
        assert_eq!(plan_with(edits).unwrap_err().field, field);
    }
}

#[test]
fn a_warning_has_the_path_of_its_field_even_where_its_words_do_not() {
    let analysis = json!({"stepWeights": [5], "match": [{}], "metrics": [{"name": "request-duration"}]});
    let plan = plan(json!({"provider": "kubernetes", "analysis": analysis}));
    let fields = Vec::from_iter(
        plan.warnings
            .iter()
            .map(|it| it.field.strip_prefix("spec.analysis.").unwrap()),
    );
    assert_eq!(fields, ["match", "stepWeights", "stepWeights", "metrics[0]"]);
}

#[test]
fn a_reference_to_another_namespace_is_refused_where_the_operator_forbids_that() {
    let alert = |namespace| json!([{"name": "a", "providerRef": {"name": "a", "namespace": namespace}}]);
    let metric = |namespace| json!([{"name": "a", "templateRef": {"name": "a", "namespace": namespace}}]);
    let refused = |field: &str, value| {
        let source = source(json!({"analysis": {"stepWeight": 5, field: value}})).unwrap();
        assert!(plan_of(&source, true).is_ok());
        plan_of(&source, false).err().map(|error| error.field)
    };
    assert_eq!(
        refused("alerts", alert("other")).unwrap(),
        "spec.analysis.alerts[0].providerRef"
    );
    assert_eq!(
        refused("metrics", metric("other")).unwrap(),
        "spec.analysis.metrics[a].templateRef"
    );
    for namespace in ["shop", ""] {
        assert_eq!(
            (
                refused("alerts", alert(namespace)),
                refused("metrics", metric(namespace))
            ),
            (None, None)
        );
    }
}

#[test]
fn the_last_good_spec_is_stored_with_the_fields_that_were_written_and_no_others() {
    let edits = json!({"provider": "istio", "analysis": {"stepWeight": 5, "drain": "3s", "webhooks": []}});
    let stored = json!({
        "targetRef": target("Deployment"), "provider": "istio", "service": {"port": 80},
        "analysis": {"iterations": 1, "drain": "3s"},
    });
    assert_eq!(json!(source(edits.clone()).unwrap().last_good(&plan(edits))), stored);
}

#[test]
fn a_field_that_cannot_be_read_loses_no_other_that_a_deletion_needs() {
    let spec = PartialSpec::read(
        &json!({"provider": "unheard-of", "revertOnDeletion": false, "targetRef": target("DaemonSet")}),
    );
    assert_eq!((spec.provider, spec.reverts_on_deletion), (None, false));
    assert_eq!(spec.target, Some((serin_api::WorkloadKind::DaemonSet, "web".into())));
}
