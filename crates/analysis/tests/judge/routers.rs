//! Each router's series in a real Prometheus, labelled as its source and its usual scrapers label them.

use serin_analysis::KubeletProbe;

use super::{store::MetricsDatabase, *};

/// A provider, the counter of its requests, the histogram of their durations, their labels, and the labels of a success
/// and of each kind of failure. `NS` is the namespace, and the other capitals differ between the sides.
type RouterSeries = (
    Provider,
    &'static str,
    &'static str,
    &'static str,
    &'static [&'static str],
);

const TRAEFIK: [&str; 2] = [
    "traefik_service_request_duration_seconds_count",
    "traefik_service_request_duration_seconds",
];
const TRAEFIKS_CODES: &[&str] = &[
    "code=200 protocol=http",
    "code=502 protocol=http",
    "code=499 protocol=http",
    "code=13 protocol=grpc",
];
const ISTIO: [&str; 2] = ["istio_requests_total", "istio_request_duration_milliseconds"];
const ISTIOS_CODES: &[&str] = &[
    "response_code=200 grpc_response_status=5",
    "response_code=503",
    "response_code=0",
    "response_code=200 grpc_response_status=14",
];
const ENVOY: [&str; 2] = ["envoy_cluster_upstream_rq", "envoy_cluster_upstream_rq_time"];
const ENVOYS_CODES: &[&str] = &["envoy_response_code=404", "envoy_response_code=504"];
const NGINX: [&str; 2] = [
    "nginx_ingress_controller_requests",
    "nginx_ingress_controller_response_duration_seconds",
];
const APP: [&str; 2] = ["http_request_duration_seconds_count", "http_request_duration_seconds"];
const STATUSES: &[&str] = &["status=200", "status=500", "status=499"];
const CODES: &[&str] = &["code=200", "code=500", "code=499"];

fn router_series() -> Vec<RouterSeries> {
    use Provider::*;
    let of = |provider, [counter, histogram]: [&'static str; 2], labels, outcomes| {
        (provider, counter, histogram, labels, outcomes)
    };
    let linkerd = ["response_total", "response_latency_ms"];
    let classes: &[&str] = &[
        "classification=success status_code=200 grpc_status=2",
        "classification=failure status_code=500",
        "classification=success status_code=200 grpc_status=12",
    ];
    let telemetry = [
        "http_server_request_duration_seconds_count",
        "http_server_request_duration_seconds",
    ];
    let telemetrys: &[&str] = &["http_response_status_code=200", "http_response_status_code=504"];
    vec![
        of(Traefik, TRAEFIK, "service=NS-web-ROLE-80@kubernetescrd", TRAEFIKS_CODES),
        of(
            Traefik,
            TRAEFIK,
            "service=traefik-metrics exported_service=NS-web-ROLE-80@kubernetescrd",
            TRAEFIKS_CODES,
        ),
        of(
            GatewayApiV1,
            TRAEFIK,
            "service=NS-web-ROLE-http-80@kubernetesgateway",
            TRAEFIKS_CODES,
        ),
        of(
            GatewayApiGrpc,
            TRAEFIK,
            "service=grpcroute-NS-web-gw-a-b-ep-web-0-1f-svc-NS-web-ROLE-1@kubernetesgateway",
            TRAEFIKS_CODES,
        ),
        of(
            Nginx,
            TRAEFIK,
            "service=NS-web-2-web-80SUFFIX@kubernetesingressnginx",
            TRAEFIKS_CODES,
        ),
        of(
            Istio,
            ISTIO,
            "reporter=destination destination_workload_namespace=NS destination_workload=WORKLOAD",
            ISTIOS_CODES,
        ),
        of(
            Istio,
            ISTIO,
            "reporter=waypoint destination_workload_namespace=NS destination_workload=WORKLOAD",
            ISTIOS_CODES,
        ),
        of(
            GatewayApiV1,
            ISTIO,
            "reporter=source destination_service_namespace=NS destination_service_name=web-ROLE",
            ISTIOS_CODES,
        ),
        of(
            Osm,
            ["osm_request_total", "osm_request_duration_ms"],
            "destination_namespace=NS destination_kind=Deployment destination_name=WORKLOAD",
            &["response_code=200", "response_code=500"],
        ),
        of(
            Linkerd,
            linkerd,
            "namespace=NS deployment=WORKLOAD direction=inbound target_port=9898 route_name=default",
            classes,
        ),
        of(
            Nginx,
            NGINX,
            "namespace=NS ingress=web-2 service=web canary=BACKEND",
            STATUSES,
        ),
        of(
            Nginx,
            NGINX,
            "namespace=nginx service=metrics exported_namespace=NS ingress=web-2 exported_service=web canary=BACKEND",
            STATUSES,
        ),
        of(
            Nginx,
            NGINX,
            "namespace=nginx exported_namespace=NS ingress=web-2 service=web canary=BACKEND",
            STATUSES,
        ),
        of(
            Skipper,
            [
                "skipper_serve_route_duration_seconds_count",
                "skipper_serve_route_duration_seconds",
            ],
            "route=kube_NS__web_2_canary__a____web_ROLE",
            CODES,
        ),
        of(
            Skipper,
            [
                "skipper_serve_route_duration_seconds_count",
                "skipper_serve_route_duration_seconds",
            ],
            "route=kube_NS__web_2_web_canary__a____web_ROLE_disable_https_redirect",
            CODES,
        ),
        of(
            Apisix,
            ["apisix_http_status", "apisix_http_latency"],
            "route=17 type=request node=ADDRESS",
            CODES,
        ),
        of(Contour, ENVOY, "envoy_cluster_name=NS_web-ROLE_80", ENVOYS_CODES),
        of(
            GatewayApiV1,
            ENVOY,
            "envoy_cluster_name=kube_NS_web-ROLE_80",
            ENVOYS_CODES,
        ),
        of(
            Gloo,
            ENVOY,
            "envoy_cluster_name=NS-web-ROLEupstream-80_NS",
            ENVOYS_CODES,
        ),
        of(
            AppMesh,
            ENVOY,
            "kubernetes_namespace=NS kubernetes_pod_name=POD",
            ENVOYS_CODES,
        ),
        of(
            Kuma,
            ENVOY,
            "kuma_io_services=,web-ROLE_NS_svc_80,web_NS_svc_80, envoy_cluster_name=localhost_9898",
            ENVOYS_CODES,
        ),
        of(
            KumaMeshHttpRoute,
            ENVOY,
            "namespace=NS pod=POD envoy_cluster_name=self_inbound_dp_9898",
            ENVOYS_CODES,
        ),
        of(Knative, ENVOY, "envoy_cluster_name=NS/REVISION", ENVOYS_CODES),
        of(
            Knative,
            ["revision_request_count", "revision_request_latencies"],
            "namespace_name=NS revision_name=REVISION",
            &["response_code=200", "response_code=502"],
        ),
        of(
            Knative,
            telemetry,
            "namespace=NS pod=REVISION-deployment-5d4f-x2x2x",
            telemetrys,
        ),
        of(
            Kubernetes,
            APP,
            "kubernetes_namespace=NS kubernetes_pod_name=POD",
            STATUSES,
        ),
        of(Alb, APP, "namespace=NS pod=POD endpoint=metrics", CODES),
        of(
            GatewayApiV1,
            APP,
            "namespace=NS pod=POD",
            &["status_code=2xx", "status_code=5xx"],
        ),
        of(Kubernetes, telemetry, "namespace=NS pod=POD", telemetrys),
        of(
            GatewayApiGrpc,
            ["grpc_server_handled_total", "grpc_server_handling_seconds"],
            "namespace=NS pod=POD",
            &["grpc_code=NotFound", "grpc_code=Internal"],
        ),
    ]
}

/// `labels` for the canary and for the primary.
fn sides(labels: &str, namespace: &str) -> [String; 2] {
    let words = [
        ("ROLE", ["canary", "primary"]),
        ("SUFFIX", ["-canary", ""]),
        ("WORKLOAD", ["web", "web-primary"]),
        ("POD", ["web-5d4f-x2x2x", "web-primary-5d4f-x2x2x"]),
        (" canary=BACKEND", [" canary=NS-web-canary-80", ""]),
        ("ADDRESS", ["10.0.0.1", "10.0.0.2"]),
        ("REVISION", ["web-2", "web-1"]),
        ("NS", [namespace; 2]),
    ];
    [0, 1].map(|side| {
        words.iter().fold(labels.to_owned(), |labels, (word, sides)| {
            labels.replace(word, sides[side])
        })
    })
}

async fn verdict_of(database: &mut MetricsDatabase, provider: Provider, namespace: &str, check: Check) -> String {
    let mut run = database.run(&[check]).await;
    run.round.measured_canary = MeasuredCanary {
        provider,
        namespace: namespace.into(),
        ..measured_canary()
    };
    run.verdict_at(60).await
}

#[tokio::test]
async fn each_routers_failures_and_durations_are_found_on_both_sides() {
    let mut database = MetricsDatabase::prometheus();
    for (index, (provider, counter, histogram, labels, outcomes)) in router_series().into_iter().enumerate() {
        let [errors, slow] = ["errors", "slow"].map(|name| format!("{name}{index}"));
        let ([canary, primary], failures) = (sides(labels, &errors), outcomes.len() as f64 - 1.0);
        database.steady_counter(&format!("{counter} {canary} {}", outcomes[0]), 10.0 - failures);
        outcomes[1..]
            .iter()
            .for_each(|failure| _ = database.steady_counter(&format!("{counter} {canary} {failure}"), 1.0));
        database.steady_counter(&format!("{counter} {primary} {}", outcomes[0]), 10.0);
        let found = verdict_of(&mut database, provider, &errors, success_rate()).await;
        assert!(
            found.starts_with(&format!("Fail: success rate {:.2}% < 99%", 100.0 - 10.0 * failures)),
            "{labels}: {found}"
        );
        let found = verdict_of(&mut database, provider, &errors, compared(success_rate())).await;
        assert!(
            found.contains(&format!("errors {failures}0.00% against the primary's 0%")),
            "{labels}: {found}"
        );

        // The canary's requests take from 1 to 2 seconds, and the primary's under 1.
        let second = if histogram.contains("_seconds") { 1.0 } else { 1000.0 };
        let labels = format!("{labels} stock={index}");
        for (side, within_a_second) in sides(&labels, &slow).into_iter().zip([0.0, 10.0]) {
            for (edge, rate) in [(second, within_a_second), (2.0 * second, 10.0), (f64::INFINITY, 10.0)] {
                let series = format!(
                    "{histogram}_bucket {side} le={}",
                    edge.to_string().replace("inf", "+Inf")
                );
                database.gauge(&series, |time| (time > 0).then_some(rate * time as f64));
            }
            database
                .steady_counter(&format!("{histogram}_count {side}"), 10.0)
                .steady_counter(&format!("{histogram}_sum {side}"), 15.0 * second);
        }
        let is_mean = counter.starts_with("nginx") || counter.starts_with("skipper");
        let expected = format!("Fail: request duration {}s > 500ms", if is_mean { 1.5 } else { 1.99 });
        assert_eq!(
            verdict_of(&mut database, provider, &slow, latency()).await,
            expected,
            "{labels}"
        );
        let found = verdict_of(&mut database, provider, &slow, compared(latency())).await;
        assert!(
            found.contains("requests over 1000ms 100.00% against the primary's 0%"),
            "{labels}: {found}"
        );
    }
}

#[tokio::test]
async fn failures_that_a_counter_of_answers_hides_are_read_from_others() {
    let (envoy, linkerd) = (
        "envoy_cluster_name=NS_web-canary_80",
        "namespace=NS deployment=web direction=inbound",
    );
    let (skipper, answers) = (
        "route=kube_NS__web_2_canary__a____web_canary",
        "envoy_cluster_upstream_rq envoy_response_code=200",
    );
    let mut database = MetricsDatabase::prometheus();
    for (index, (provider, labels, [answered, other], expected)) in [
        (
            Provider::Contour,
            envoy,
            [answers, "envoy_cluster_upstream_rq_total"],
            "25.00% < 99% (780 of 1040 requests got no answer)",
        ),
        (
            Provider::Contour,
            envoy,
            [answers, "envoy_cluster_grpc_14"],
            "0.00% < 99%",
        ),
        (
            Provider::Linkerd,
            linkerd,
            ["response_total classification=success", "request_total"],
            "25.00% < 99% (780 of 1040 requests got no answer)",
        ),
        (
            Provider::Skipper,
            skipper,
            [
                "skipper_response_duration_seconds_count code=200",
                "skipper_backend_error_total",
            ],
            "20.00% < 99%",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let namespace = format!("shop{index}");
        let labels = labels.replace("NS", &namespace);
        database
            .steady_counter(&format!("{answered} {labels}"), 5.0)
            .steady_counter(&format!("{other} {labels}"), 20.0);
        assert_eq!(
            verdict_of(&mut database, provider, &namespace, success_rate()).await,
            format!("Fail: success rate {expected}")
        );
    }
}

#[tokio::test]
async fn calls_that_hang_are_told_from_streams_that_are_open() {
    let (pod, proxy) = (
        "namespace=NS pod=web-5d4f-x2x2x",
        "namespace=NS deployment=web direction=inbound",
    );
    let grpc = [
        "grpc_server_handled_total grpc_code=OK grpc_type=unary",
        "grpc_server_started_total grpc_type=unary",
    ];
    let linkerd = [
        "response_total classification=success",
        "request_total",
        "response_latency_ms_count",
    ];
    let streams = "grpc_server_started_total grpc_type=server_stream";
    let mut database = MetricsDatabase::prometheus();
    for (index, (provider, labels, series, rates, expected)) in [
        (
            Provider::GatewayApiGrpc,
            pod,
            [grpc[0], grpc[1], streams],
            [7.0, 10.0, 0.0],
            "Fail: success rate 70.00%",
        ),
        (
            Provider::GatewayApiGrpc,
            pod,
            [grpc[0], grpc[1], streams],
            [7.0, 7.0, 30.0],
            "Pass: 100",
        ),
        (
            Provider::Linkerd,
            proxy,
            linkerd,
            [7.0, 10.0, 7.0],
            "Fail: success rate 70.00%",
        ),
        (Provider::Linkerd, proxy, linkerd, [7.0, 30.0, 30.0], "Pass: 100"),
    ]
    .into_iter()
    .enumerate()
    {
        let namespace = format!("shop{index}");
        for (series, rate) in series.into_iter().zip(rates) {
            database.steady_counter(&format!("{series} {}", labels.replace("NS", &namespace)), rate);
        }
        let found = verdict_of(&mut database, provider, &namespace, success_rate()).await;
        assert!(found.starts_with(expected), "{namespace}: {found}");
    }
}

#[tokio::test]
async fn apisix_may_send_requests_to_the_services_address() {
    let mut run = MetricsDatabase::prometheus()
        .steady_counter("apisix_http_status node=10.96.0.2 code=500", 9.0)
        .run(&[success_rate()])
        .await;
    let service_addresses = serin_api::PerSide {
        stable: Some("10.96.0.1".into()),
        candidate: Some("10.96.0.2".into()),
    };
    run.round.measured_canary = MeasuredCanary {
        provider: Provider::Apisix,
        service_addresses,
        ..measured_canary()
    };
    assert_eq!(run.verdict_at(60).await, "Fail: success rate 0.00% < 99%");
}

#[tokio::test]
async fn a_request_that_several_of_istios_proxies_report_is_counted_once() {
    let mut database = MetricsDatabase::prometheus();
    let series = "istio_requests_total destination_workload_namespace=shop destination_workload=web";
    database.steady_counter(&format!("{series} reporter=destination response_code=200"), 10.0);
    database.steady_counter(&format!("{series} reporter=waypoint response_code=200"), 10.0);
    let traffic = Check {
        criterion: Criterion::Traffic("orders".into()),
        ..success_rate()
    };
    assert_eq!(
        verdict_of(&mut database, Provider::Istio, "shop", traffic).await,
        "Pass: 520"
    );
}

#[tokio::test]
async fn traefiks_unknown_is_a_failure_unless_successes_are_recorded_so_and_then_the_pods_are_asked() {
    let mut database = MetricsDatabase::prometheus();
    for (namespace, success, own_code, expected) in [
        ("announcing", 0, None, "Fail: success rate 0.00% < 99%"),
        ("good", 2, Some("OK"), "Pass: 100"),
        ("bad", 2, Some("Unknown"), "Fail: success rate 0.00% < 99%"),
        ("hanging", 2, Some("Canceled"), "Fail: success rate 0.00% < 99%"),
        ("blind", 2, None, "have Prometheus scrape grpc_server_handled_total"),
    ] {
        let [canary, primary] = sides("protocol=grpc service=NS-web-ROLE-80@kubernetescrd", namespace);
        database
            .steady_counter(&format!("{} {canary} code=2", TRAEFIK[0]), 9.0)
            .steady_counter(&format!("{} {primary} code={success}", TRAEFIK[0]), 9.0);
        if let Some(code) = own_code {
            let [pod, _] = sides("namespace=NS pod=POD", namespace);
            database.steady_counter(&format!("grpc_server_handled_total {pod} grpc_code={code}"), 9.0);
        }
        let found = verdict_of(&mut database, Provider::Traefik, namespace, success_rate()).await;
        assert!(found.contains(expected), "{namespace}: {found}");
    }
}

#[tokio::test]
async fn a_few_requests_that_envoy_got_no_answer_to_are_failures_and_open_ones_are_not() {
    let mut database = MetricsDatabase::prometheus();
    for (namespace, opened, expected) in [("lost", 0.0, "Fail: success rate 95.00%"), ("open", 5.0, "Pass: 100")] {
        let cluster = format!("envoy_cluster_name={namespace}_web-canary_80");
        database
            .steady_counter(
                &format!("envoy_cluster_upstream_rq envoy_response_code=200 {cluster}"),
                95.0,
            )
            .steady_counter(&format!("envoy_cluster_upstream_rq_total {cluster}"), 100.0)
            .gauge(&format!("envoy_cluster_upstream_rq_active {cluster}"), |it| {
                Some(900.0 + opened * it.max(0) as f64)
            });
        let found = verdict_of(&mut database, Provider::Contour, namespace, success_rate()).await;
        assert!(found.starts_with(expected), "{found}");
    }
}

#[tokio::test]
async fn series_with_no_status_are_a_mistake_and_not_a_success() {
    let mut database = MetricsDatabase::prometheus();
    database.steady_counter(
        &format!("{} namespace=shop pod=web-5d4f-x2x2x outcome=500 status=ok", APP[0]),
        10.0,
    );
    let found = verdict_of(&mut database, Provider::Kubernetes, "shop", success_rate()).await;
    assert!(
        found.starts_with("Fail")
            && found.contains("has no label with the status of its requests, such as status or code"),
        "{found}"
    );
    // FastAPI's library has it on another counter.
    database.steady_counter("http_requests_total namespace=shop pod=web-5d4f-x2x2x status=5xx", 10.0);
    assert_eq!(
        verdict_of(&mut database, Provider::Kubernetes, "shop", success_rate()).await,
        "Fail: success rate 0.00% < 99%"
    );
}

#[tokio::test]
async fn probes_are_not_traffic() {
    let linkerd = "response_total classification=success direction=inbound deployment=web";
    let app = "http_request_duration_seconds_count status=200 pod=web-5d4f-x2x2x";
    let (no_data, low_traffic) = (
        "Fail: no values found",
        "Undecided: too little traffic to tell: the canary has had 0 requests besides its probes",
    );
    let mut database = MetricsDatabase::prometheus();
    for (index, (provider, series, labels, probed, expected)) in [
        (Provider::Linkerd, linkerd, "target_port=4191", "/", no_data),
        (
            Provider::Linkerd,
            linkerd,
            "route_name=probe tls=no_identity",
            "/",
            no_data,
        ),
        (Provider::Linkerd, linkerd, "route_name=probe tls=true", "/", "Pass"),
        (Provider::Kubernetes, app, "path=healthz", "/other", no_data),
        (
            Provider::Kubernetes,
            app,
            "handler=/api/alive",
            "/api/alive?deep",
            no_data,
        ),
        (Provider::Kubernetes, app, "handler=/api/orders", "/api/alive", "Pass"),
        (Provider::Kubernetes, app, "handler=/", "/", low_traffic),
        (Provider::Kubernetes, app, "", "/api/alive", low_traffic),
    ]
    .into_iter()
    .enumerate()
    {
        let namespace = format!("shop{index}");
        let mut run = database
            .steady_counter(&format!("{series} {labels} namespace={namespace}"), 1.0)
            .run(&[success_rate()])
            .await;
        run.round.measured_canary = MeasuredCanary {
            provider,
            namespace,
            ..measured_canary()
        };
        run.backend.pods[0][0].probes = vec![KubeletProbe {
            path: probed.into(),
            period: Duration::from_secs(1),
        }];
        run.step(0, 50, true);
        let found = run.verdict_at(300).await;
        assert!(found.starts_with(expected), "{labels}: {found}");
    }
}

#[tokio::test]
async fn native_histograms_give_outcomes_bounds_and_comparisons() {
    let mut database = MetricsDatabase::prometheus();
    let [canary, primary] = sides("http_request_duration_seconds namespace=NS pod=POD", "shop");
    database
        .native(&format!("{canary} status=200"), 0, 9)
        .native(&format!("{canary} status=500"), 0, 1);
    database.native(&format!("{primary} status=200"), -3, 10);
    for (check, expected) in [
        (success_rate(), "Fail: success rate 90.00% < 99%"),
        (latency(), "Fail: request duration 99"),
        (
            compared(latency()),
            "Undecided: looks worse, but may still be warming up: requests over",
        ),
    ] {
        let found = verdict_of(&mut database, Provider::Kubernetes, "shop", check).await;
        assert!(found.starts_with(expected), "{found}");
    }
    let mut run = database.run(&[compared(latency())]).await;
    (run.round.measured_canary.provider, run.round.is_warmed_up) = (Provider::Kubernetes, true);
    run.round.pods = [4, 4];
    for second in [60, 120, 180] {
        run.judge(second).await;
    }
    let found = run.verdict_at(240).await;
    assert!(
        found.starts_with("Fatal: request-duration: worse than the primary"),
        "{found}"
    );
    assert_eq!(
        run.round.earlier.checks[0].gathered.as_ref().unwrap().requests.canary,
        2320
    );
}
