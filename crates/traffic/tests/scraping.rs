//! What the chart's Prometheus would scrape of each router's pods. promtool applies its rules, and scrapes nothing.

#![cfg(test)]

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use serin_api::items;

/// The targets that discovery makes of a pod: one for each container's port, or for the container if it has none.
fn pod(name: &str, ip: &str, metadata: &[(&str, &str)], ports: &[(&str, &str, u16)]) -> Vec<Value> {
    let target = |&(container, port, number): &(&str, &str, u16)| {
        let number = if number == 0 { String::new() } else { number.to_string() };
        let own = [("name", name), ("ip", ip), ("container_name", container)];
        let of_port = [("container_port_name", port), ("container_port_number", &number)];
        let mut labels = json!({"__meta_kubernetes_namespace": "shop"});
        for (key, value) in own.iter().chain(&of_port).chain(metadata) {
            labels[format!("__meta_kubernetes_pod_{key}")] = json!(value);
        }
        json!({"targets": [if number.is_empty() { ip.to_owned() } else { format!("{ip}:{number}") }], "labels": labels})
    };
    ports.iter().map(target).collect()
}

/// The labels of every target that is kept. Prometheus merges those that are the same.
fn scraped(targets: &[Value]) -> Vec<Value> {
    let (repo, folder) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."),
        Path::new(env!("CARGO_TARGET_TMPDIR")),
    );
    let [config, found] = ["config", "pods"].map(|name| folder.join(format!("scraping-{name}.json")));
    let chart = fs::read_to_string(repo.join("config/chart/prometheus.yaml")).unwrap();
    let mut settings: Value = serde_saphyr::from_str(&chart).unwrap();
    for job in settings["scrape_configs"].as_array_mut().unwrap() {
        job.as_object_mut().unwrap().remove("kubernetes_sd_configs").unwrap();
        job["file_sd_configs"] = json!([{"files": [found]}]);
    }
    fs::write(&found, json!(targets).to_string()).unwrap();
    fs::write(&config, settings.to_string()).unwrap();
    let start = |job: &Value| {
        let mut promtool = Command::new(repo.join(".tools/servers/usr/bin/promtool"));
        promtool
            .args(["check", "service-discovery", "--timeout=3s"])
            .arg(&config)
            .args(job["job_name"].as_str());
        promtool
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("run `make servers`")
    };
    let mut kept = Vec::new();
    for promtool in Vec::from_iter(items(&settings["scrape_configs"]).map(start)) {
        let results: Value = serde_json::from_slice(&promtool.wait_with_output().unwrap().stdout).unwrap();
        for labels in items(&results)
            .map(|it| &it["labels"])
            .filter(|it| it["__address__"].is_string())
        {
            if !kept.contains(labels) {
                kept.push(labels.clone());
            }
        }
    }
    kept
}

#[test]
fn each_routers_series_are_scraped_once_under_the_labels_that_the_queries_need() {
    let scrape = ("annotation_prometheus_io_scrape", "true");
    let port = |number| ("annotation_prometheus_io_port", number);
    let named = |name| ("label_app_kubernetes_io_name", name);
    let nginx = [
        named("ingress-nginx"),
        ("label_app_kubernetes_io_component", "controller"),
    ];
    let linkerd = [
        scrape,
        ("label_linkerd_io_control_plane_ns", "l"),
        ("label_linkerd_io_proxy_deployment", "web"),
    ];
    let kuma = [scrape, port("5670"), ("annotation_kuma_io_sidecar_injected", "true")];
    let kourier = [
        scrape,
        port("9000"),
        ("annotation_prometheus_io_path", "/stats/prometheus"),
    ];
    let knative = [scrape, ("label_serving_knative_dev_revision", "web-00001")];
    let (app, controller) = (
        ("app", "http", 80),
        [("controller", "http", 80), ("controller", "https", 443)],
    );
    let targets = scraped(
        &[
            pod("plain", "192.0.2.1", &[], &[app]),
            pod(
                "linkerd",
                "192.0.2.2",
                &linkerd,
                &[app, ("linkerd-proxy", "linkerd-admin", 4191)],
            ),
            pod(
                "contour",
                "192.0.2.3",
                &[],
                &[("envoy", "http", 8080), ("envoy", "metrics", 8002)],
            ),
            pod("nginx", "192.0.2.4", &nginx, &controller),
            pod(
                "nginx-annotated",
                "192.0.2.5",
                &[nginx[0], nginx[1], scrape, port("10254")],
                &controller,
            ),
            pod(
                "apisix",
                "192.0.2.6",
                &[named("apisix")],
                &[("apisix", "http", 9080), ("apisix", "prometheus", 9091)],
            ),
            pod("kuma", "192.0.2.7", &kuma, &[app, ("kuma-sidecar", "", 0)]),
            pod("kuma-ipv6", "2001:db8::1", &[], &[("kuma-sidecar", "", 0)]),
            pod(
                "kourier",
                "192.0.2.8",
                &kourier,
                &[("gateway", "http", 8080), ("gateway", "metrics", 9000)],
            ),
            pod(
                "knative",
                "192.0.2.9",
                &knative,
                &[app, ("queue-proxy", "http-usermetric", 9091)],
            ),
            pod(
                "appmesh",
                "192.0.2.10",
                &[scrape, port("9901")],
                &[app, ("envoy", "stats", 9901)],
            ),
        ]
        .concat(),
    );
    let summary = |it: &Value| {
        let labels = ["kubernetes_namespace", "kubernetes_pod_name", "namespace", "deployment"];
        let words = labels
            .iter()
            .chain(&["__address__", "__metrics_path__"])
            .filter_map(|label| it[label].as_str());
        Vec::from_iter(words).join(" ")
    };
    let expected = [
        "shop linkerd 192.0.2.2:80 /metrics",
        "shop web 192.0.2.2:4191 /metrics",
        "shop contour 192.0.2.3:8002 /stats/prometheus",
        "shop nginx 192.0.2.4:10254 /metrics",
        "shop nginx-annotated 192.0.2.5:10254 /metrics",
        "shop apisix 192.0.2.6:9091 /apisix/prometheus/metrics",
        "shop kuma 192.0.2.7:5670 /metrics",
        "shop kuma-ipv6 [2001:db8::1]:5670 /metrics",
        "shop kourier 192.0.2.8:9000 /stats/prometheus",
        "shop knative 192.0.2.9:80 /metrics",
        "shop knative 192.0.2.9:9091 /metrics",
        "shop appmesh 192.0.2.10:9901 /stats/prometheus",
    ];
    assert_eq!(
        BTreeSet::from_iter(targets.iter().map(summary)),
        expected.map(String::from).into()
    );
    assert_eq!(targets.len(), expected.len());
}
