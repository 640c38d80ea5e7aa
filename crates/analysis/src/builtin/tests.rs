use serin_api::resources::TargetKind;

use super::{selectors::*, *};

pub(super) fn subject(provider: Provider, target: &str) -> Subject {
    Subject {
        provider,
        namespace: "shop".into(),
        kind: TargetKind::Deployment,
        target: target.into(),
        ordinals: Default::default(),
        side: serin_api::Side::Candidate,
        service: "front".into(),
        port: 80,
        route: "my.route".into(),
        matchers: Default::default(),
    }
}

fn queries(subject: &Subject) -> [String; 2] {
    [Builtin::SuccessRate, Builtin::RequestDuration]
        .map(|metric| query(subject, metric, Duration::from_secs(60)).unwrap().replace(GENERATED, "G"))
}

#[test]
fn traefik_is_asked_about_the_canary_service_and_its_port() {
    let series = r#"traefik_service_request_duration_seconds_bucket{service=~"shop-front-canary-(80|[0-9a-f]{20})@kubernetescrd""#;
    let all = format!(r#"{series},le="+Inf""#);
    assert_eq!(
        queries(&subject(Provider::Traefik, "web")),
        [
            format!(r#"(sum(rate({all},code!~"5.."}}[60s])) or vector(0)) / sum(rate({all}}}[60s])) * 100"#),
            format!("histogram_quantile(0.99, sum by (le) (rate({series}}}[60s]))) * 1000"),
        ]
    );
}

#[test]
fn traefik_names_have_no_double_dash() {
    let subject = Subject { namespace: "team--a".into(), ..subject(Provider::Traefik, "web") };
    assert_eq!(
        traefik_service(&subject, Side::Candidate).unwrap(),
        r#"service=~"team-a-front-canary-(80|[0-9a-f]{20})@kubernetescrd""#
    );
}

#[test]
fn plain_kubernetes_is_asked_about_the_targets_pods() {
    let pods = r#"kubernetes_namespace="shop",kubernetes_pod_name=~"web\\.v2-G{1,10}-G{5}""#;
    let all = format!("http_request_duration_seconds_count{{{pods}");
    assert_eq!(
        queries(&subject(Provider::Kubernetes, "web.v2")),
        [
            format!(r#"(sum(rate({all},status!~"5.*"}}[60s])) or vector(0)) / sum(rate({all}}}[60s])) * 100"#),
            format!(
                "histogram_quantile(0.99, sum by (le) (rate(http_request_duration_seconds_bucket{{{pods}}}[60s]))) * 1000"
            ),
        ]
    );
}

#[test]
fn a_daemon_sets_pods_have_no_hash_so_the_primarys_do_not_match() {
    let subject = Subject { kind: TargetKind::DaemonSet, ..subject(Provider::Kubernetes, "web") };
    assert_eq!(
        pods(&subject, Side::Candidate).unwrap().replace(GENERATED, "G"),
        r#"kubernetes_namespace="shop",kubernetes_pod_name=~"web-G{5}""#
    );
}

#[test]
fn a_service_target_is_measured_by_its_own_provider() {
    for provider in Provider::ALL {
        let deployment = subject(provider, "web");
        assert_eq!(queries(&Subject { kind: TargetKind::Service, ..deployment.clone() }), queries(&deployment));
    }
}

#[test]
fn pods_whose_names_were_cut_short_are_still_selected() {
    for (length, suffix) in [(46, "G{1,10}-G{5}"), (47, "(G{1,10}-G{5}|[^p]G{14})"), (56, "(G{1,10}-G{5}|[^p]G{5})")] {
        let selector =
            pods(&subject(Provider::Kubernetes, &"a".repeat(length)), Side::Candidate).unwrap().replace(GENERATED, "G");
        assert!(selector.ends_with(&format!("a-{suffix}\"")), "{selector}");
    }
}

#[test]
fn pods_that_cannot_be_told_from_the_primarys_are_not_measured() {
    assert_eq!(pods(&subject(Provider::Kubernetes, &"a".repeat(57)), Side::Candidate), Err(Unmeasurable::LongTarget));
    assert_eq!(pods(&subject(Provider::Kubernetes, &"a".repeat(49)), Side::Stable), Err(Unmeasurable::LongPrimary));
}

#[test]
fn each_provider_selects_the_canary_by_its_own_labels() {
    let cases = [
        (Provider::Linkerd, r#"response_total{namespace="shop",deployment="web",direction="inbound"}"#),
        (
            Provider::Osm,
            r#"osm_request_total{destination_namespace="shop",destination_kind="Deployment",destination_name="web"}"#,
        ),
        (
            Provider::AppMesh,
            r#"envoy_cluster_upstream_rq{kubernetes_namespace="shop",kubernetes_pod_name=~"web-G{1,10}-G{5}"}"#,
        ),
        (Provider::Contour, r#"envoy_cluster_upstream_rq{envoy_cluster_name=~"shop_front-canary_[0-9a-zA-Z-]+"}"#),
        (
            Provider::Gloo,
            r#"envoy_cluster_upstream_rq{envoy_cluster_name=~"shop-front-canaryupstream-[0-9a-zA-Z-]+_[0-9a-zA-Z-]+"}"#,
        ),
        (Provider::Kuma, r#"envoy_cluster_upstream_rq{service=~"front-canary_shop_svc_[0-9a-zA-Z-]+"}"#),
        (Provider::Knative, r#"envoy_cluster_upstream_rq{envoy_cluster_name="shop/my.route"}"#),
        (Provider::Nginx, r#"nginx_ingress_controller_requests{namespace="shop",ingress="my.route",canary!=""}"#),
        (Provider::Apisix, r#"apisix_http_status{route=~"shop_my\\.route-front-canary_.+"}"#),
        (
            Provider::Skipper,
            r#"skipper_response_duration_seconds_bucket{route=~"kube(ew)?_shop__my_route_canary__.*__front_canary(_[0-9]+)?",le="+Inf"}"#,
        ),
    ];
    for (provider, all) in cases {
        let [rate, _] = queries(&subject(provider, "web"));
        assert!(rate.ends_with(&format!("/ sum(rate({all}[60s])) * 100")), "{rate}");
    }
}

#[test]
fn nginx_and_skipper_give_the_mean_duration_and_envoy_counts_in_milliseconds() {
    let [_, nginx] = queries(&subject(Provider::Nginx, "web"));
    let rate = |part| {
        format!(
            r#"sum(rate(nginx_ingress_controller_response_duration_seconds_{part}{{namespace="shop",ingress="my.route",canary!=""}}[60s]))"#
        )
    };
    assert_eq!(nginx, format!("{} / {} * 1000", rate("sum"), rate("count")));
    assert!(
        queries(&subject(Provider::Skipper, "web"))[1].starts_with("sum(rate(skipper_serve_route_duration_seconds_sum")
    );
    assert!(queries(&subject(Provider::Contour, "web"))[1].ends_with("[60s]))) * 1"));
    assert!(queries(&subject(Provider::Apisix, "web"))[1].contains(r#",type="request"}"#));
}

#[test]
fn linkerd_and_osm_select_a_daemon_set_as_one() {
    let rate = |provider| queries(&Subject { kind: TargetKind::DaemonSet, ..subject(provider, "web") })[0].clone();
    assert!(rate(Provider::Linkerd).contains(r#"daemonset="web""#));
    assert!(rate(Provider::Osm).contains(r#"destination_kind="DaemonSet""#));
}

#[test]
fn istio_asks_a_waypoint_only_when_no_sidecar_reports() {
    let series = |reporter, more| {
        let workload = r#"destination_workload_namespace="shop",destination_workload="web""#;
        format!(r#"istio_requests_total{{reporter="{reporter}",{workload}{more}}}"#)
    };
    let [good, all] = [r#",response_code!~"5.*""#, ""].map(|more| {
        let [sidecar, waypoint] = ["destination", "waypoint"].map(|reporter| series(reporter, more));
        format!("sum(rate({sidecar}[60s]) or (rate({waypoint}[60s]) unless on () {}))", series("destination", ""))
    });
    assert_eq!(queries(&subject(Provider::Istio, "web"))[0], format!("({good} or vector(0)) / {all} * 100"));
}

#[test]
fn extra_matchers_go_escaped_into_every_selector() {
    let [from, to] = [0, 15].map(|second| jiff::Timestamp::from_second(second).unwrap());
    let period = sides::Period { from, to, slice: Duration::from_secs(15) };
    for provider in Provider::ALL {
        let subject = Subject { matchers: [("cluster".into(), r#"eu"\"#.into())].into(), ..subject(provider, "web") };
        let compared = [Builtin::SuccessRate, Builtin::RequestDuration].map(|it| sides::queries(&subject, it, period));
        for query in compared.into_iter().flatten().flatten().map(|query| query.promql).chain(queries(&subject)) {
            // A brace before a digit is a regex's.
            let selectors = query.split('{').skip(1).filter(|rest| rest.starts_with(char::is_alphabetic)).count();
            assert_eq!(query.matches(r#",cluster="eu\"\\""#).count(), selectors, "{query}");
        }
    }
}

#[test]
fn the_sides_of_a_stateful_set_are_told_apart_by_ordinal() {
    let subject =
        Subject { kind: TargetKind::StatefulSet, ordinals: [8..10, 10..12], ..subject(Provider::Kubernetes, "db") };
    assert_eq!(
        [Side::Stable, Side::Candidate].map(|side| pod_names(&subject, side).unwrap()),
        ["db-(8|9)", "db-(10|11)"]
    );
}
