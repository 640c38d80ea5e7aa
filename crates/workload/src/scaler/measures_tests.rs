use serde_json::{Value, json};
use serin_api::{
    Binding, Selector, TrafficMode, WorkloadKind,
    resources::{AutoscalerRef, Provider},
};

use super::{
    measures::{missing_setting, point_at_primary},
    rename::{Names, ScalerInput},
};

struct App {
    namespace: &'static str,
    binding: Binding,
    selector: Selector,
}

impl App {
    fn new(namespace: &'static str, target: &str, service: &str, (key, value): (&str, &str)) -> Self {
        let binding = Binding {
            kind: WorkloadKind::Deployment,
            target: target.into(),
            service: service.into(),
            provider: Provider::Traefik,
            source: None,
            routes: Vec::new(),
            traffic_mode: TrafficMode::Routes,
        };
        let selector = Selector::new(key, value);
        Self {
            namespace,
            binding,
            selector,
        }
    }

    fn cart() -> Self {
        Self::new("shop", "cart", "cart", ("app", "cart"))
    }

    fn names(&self) -> Names<'_> {
        Names {
            namespace: self.namespace,
            binding: &self.binding,
            selector: Some(&self.selector),
        }
    }

    /// In each text, `<>` is where `-primary` is added, and `<-canary>` where it takes the place of that.
    fn assert_renames(&self, input: ScalerInput, field: &str, texts: &[&str]) {
        for text in texts {
            let users = text.replace("<>", "").replace("<-canary>", "-canary");
            let expected = text.replace("<>", "-primary").replace("<-canary>", "-primary");
            assert_eq!(self.names().rename(input, field, &users), Some(expected));
        }
    }

    fn copy(&self, spec: &Value, reference: &AutoscalerRef, live: &Value) -> Value {
        let mut copy = spec.clone();
        point_at_primary(&mut copy, reference, self.names(), live);
        copy
    }
}

fn reference(mut fields: Value) -> AutoscalerRef {
    serin_api::apply_patch(
        &mut fields,
        json!({"apiVersion": "v1", "kind": "ScaledObject", "name": "cart"}),
    );
    serde_json::from_value(fields).unwrap()
}

fn prometheus(name: &str, query: &str) -> Value {
    json!({"type": "prometheus", "name": name, "metadata": {"query": query, "threshold": "5"}})
}

#[test]
fn queries_written_for_flagger_measure_the_primary() {
    App::cart().assert_renames(
        ScalerInput::Metrics,
        "query",
        &[
            r#"sum(rate(http_requests_total{ app="cart<>" }[30s]))"#,
            r#"sum(x{app="cart<-canary>", svc="cart"})"#,
            r#"x{deployment="cart<>"} / y{destination_workload='cart<>', destination_app="cart<>", job="shop/cart"}"#,
            r#"x{pod=~"cart<>-[0-9a-z]+(-[0-9a-z]+)"} + y{kubernetes_pod_name=~"^cart<>.*"}"#,
            r#"x{pod=~"cart<>-.*", pod!~"cart<>-primary.*"}"#,
            r#"x{app=~"cart<>|cart-primary"} + y{deployment=~"till|cart<>(-primary)?"}"#,
            r#"x{service=~"shop-cart<-canary>-[0-9a-z-]+@kubernetescrd"} + y{service="shop-cart<>-80@kubernetes"}"#,
            r#"x{envoy_cluster_name=~"shop_cart<-canary>_[0-9]+", destination_service="cart<>.shop.svc.cluster.local"}"#,
            "sum:requests{kube_deployment:cart<>,env:prod}.as_rate()",
            "SELECT rate(count(*), 1 second) FROM Span WHERE deploymentName = 'cart<>' OR podName LIKE 'cart<>-%'",
            "FROM Metric SELECT max(x) WHERE k8s.deployment.name IN ('till', 'cart<>')",
            r#"filter(fn: (r) => r["app"] == "cart<>")"#,
            "stats.cart<-canary>.requests",
        ],
    );
}

#[test]
fn what_only_shares_the_targets_name_is_left_alone() {
    App::cart().assert_renames(
        ScalerInput::Metrics,
        "query",
        &[
            r#"sum(rate(cart_requests_total{namespace="cart", deployment="cart<>", container="cart"}[1m]))"#,
            r#"shop_cart_items + cart:rate5m + job:cart:sum + cart{queue="cart"} + rate(cart[1m])"#,
            r#"x{deployment=~"cart-db|old-cart|carts|gocart", path="/cart", host="cart.example.com"}"#,
            r#"x{app_kubernetes_io_instance="cart", ingress="cart", topic="cart", note="ünï", app="cart-primary"}"#,
            r#"sum(rate(nginx_ingress_controller_requests{service="cart"}[1m]))"#,
            "sum:cart.requests{kube_namespace:cart,kube_deployment:cart<>}",
        ],
    );
}

#[test]
fn series_that_are_named_after_the_main_service_measure_the_primary_as_they_are() {
    let mut app = App::cart();
    app.assert_renames(
        ScalerInput::Metrics,
        "query",
        &[r#"x{service="cart"} + y{job="cart"} + z{dst_service="cart<>"}"#],
    );
    app.binding.provider = Provider::Kubernetes;
    app.assert_renames(
        ScalerInput::Metrics,
        "query",
        &[r#"x{service="shop-cart-80@kubernetes"} + z{dst_service="cart"}"#],
    );
}

#[test]
fn a_namespace_of_the_same_name_stays() {
    let app = App::new("cart", "cart", "cart", ("app", "cart"));
    let query = r#"x{service="cart-cart<-canary>-80", job="cart/cart", destination_service="cart<>.cart.svc"}"#;
    app.assert_renames(ScalerInput::Metrics, "query", &[query]);
    app.assert_renames(
        ScalerInput::Metrics,
        "serverAddress",
        &["http://prometheus.cart:9090", "prometheus.cart:9090"],
    );
}

#[test]
fn the_workload_its_service_and_its_label_each_have_their_own_name() {
    let app = App::new("shop", "eu-cart", "front", ("app.kubernetes.io/name", "cart"));
    let queries = [
        r#"x{deployment="eu-cart<>", label_app_kubernetes_io_name="cart<>", app_kubernetes_io_instance="eu-cart"}"#,
        r#"x{service="front<-canary>"} + x{service="front"} + x{deployment="cart"}"#,
    ];
    app.assert_renames(ScalerInput::Metrics, "query", &queries);
    app.assert_renames(
        ScalerInput::Metrics,
        "podSelector",
        &["tier=web,app.kubernetes.io/name=cart<>"],
    );
    assert_eq!(
        app.names().rename(ScalerInput::Metrics, "query", r#"x{app="cart"}"#),
        None
    );
}

#[test]
fn a_url_of_the_canary_service_leads_to_the_primarys() {
    let urls = [
        "http://cart<-canary>.shop:8080/load",
        "http://cart.shop/queues/cart?namespace=cart&deployment=cart<>",
        "https://stats.example.com/deployments/cart<>/load",
        "http://old-cart-canary/load",
    ];
    App::cart().assert_renames(ScalerInput::Metrics, "url", &urls);
    App::cart().assert_renames(
        ScalerInput::Metrics,
        "scalerAddress",
        &["cart<-canary>:9090", "cart.shop:9090"],
    );
    App::cart().assert_renames(
        ScalerInput::Backlog,
        "host",
        &["amqp://cart:pw@cart<-canary>:5672/cart"],
    );
}

#[test]
fn both_sides_work_on_one_queue_or_table() {
    for field in ["queueName", "topic", "consumerGroup", "listName", "durableName"] {
        App::cart().assert_renames(ScalerInput::Backlog, field, &["cart", "cart-jobs"]);
    }
    App::cart().assert_renames(
        ScalerInput::Backlog,
        "query",
        &["SELECT count(*) FROM cart WHERE kind = 'cart'"],
    );
    assert_eq!(
        App::cart()
            .names()
            .rename(ScalerInput::Backlog, "query", "SELECT 1 FROM jobs WHERE app = 'cart'"),
        None
    );
}

#[test]
fn a_name_that_may_or_may_not_be_the_targets_is_not_guessed_at() {
    for query in [
        r#"x{component="cart"}"#,
        r#"x{service_name="cart"}"#,
        "sum:requests{service:cart}",
        "stats.cart.requests",
        r#"x{ingress="cart-canary"}"#,
        r#"x{route=~"kube_shop__cart_canary__.*"}"#,
        r#"x{deployment=~"cart-.*"}"#,
        r#"x{app="cart"} + x{app="cart-primary"}"#,
        r#"x{pod=~"cart-.*", pod!~".*-primary-.*"}"#,
        "x%7Bapp%3D%22cart%22%7D",
    ] {
        assert_eq!(
            App::cart().names().rename(ScalerInput::Metrics, "query", query),
            None,
            "{query}"
        );
    }
}

#[test]
fn a_query_that_is_given_for_one_trigger_leaves_no_other_on_the_target() {
    let spec = |a, b| json!({"triggers": [prometheus("a", a), prometheus("b", b)]});
    let (users, given) = (
        spec("stats.cart", r#"x{app="cart"}"#),
        reference(json!({"primaryScalerQueries": {"a": "own"}})),
    );
    assert_eq!(missing_setting(&users, &given, App::cart().names()), None);
    assert_eq!(
        App::cart().copy(&users, &given, &Value::Null),
        spec("own", r#"x{app="cart-primary"}"#)
    );
}

#[test]
fn an_hpas_objects_and_selectors_are_the_primarys() {
    let spec = |workload: &str, service: &str| {
        let object = |kind, name| json!({"object": {"describedObject": {"kind": kind, "name": name}}});
        let rule = json!({"key": "deployment", "operator": "In", "values": ["till", workload]});
        let selector = json!({"matchLabels": {"k8s.io/app": workload, "queue": "cart"}, "matchExpressions": [rule]});
        let metric = json!({"metric": {"name": "cart_requests_total", "selector": selector}});
        json!({"metrics": [
            object("Deployment", workload), object("Service", service), object("Service", "cart"), object("Ingress", "cart"),
            {"pods": metric}, {"external": metric}, {"containerResource": {"container": "cart"}},
        ]})
    };
    let copy = App::cart().copy(&spec("cart", "cart-canary"), &reference(json!({})), &Value::Null);
    assert_eq!(copy, spec("cart-primary", "cart-primary"));
}

#[test]
fn what_is_unclear_names_the_field_that_settles_it() {
    let app = App::cart();
    let message = |spec: &Value, given| missing_setting(spec, &reference(given), app.names()).unwrap_or_default();
    let named = json!({"triggers": [prometheus("load", "stats.cart")]});
    assert!(message(&named, json!({})).starts_with(r#"spec.autoscalerRef.primaryScalerQueries["load"]: set it"#));

    let ingress = json!({"object": {"describedObject": {"kind": "Ingress", "name": "cart-canary"}}});
    for (spec, path) in [
        (
            json!({"triggers": [prometheus("", "stats.cart")]}),
            "triggers[0].metadata.query",
        ),
        (json!({"metrics": [ingress]}), "metrics[0].object.describedObject.name"),
    ] {
        assert!(message(&spec, json!({})).starts_with(&format!(r#"spec.autoscalerRef.primaryScalerFields["{path}"]"#)));
        let given = json!({"primaryScalerFields": {path: "settled"}});
        assert_eq!(message(&spec, given.clone()), "");
        assert!(
            app.copy(&spec, &reference(given.clone()), &Value::Null)
                .to_string()
                .contains("settled")
        );
        assert!(message(&named, given).contains(&format!("{path} is no query")));
    }
}

#[test]
fn a_running_primary_keeps_what_it_measures_where_that_is_unclear() {
    let live = json!({"triggers": [prometheus("load", "stats.cart-primary")]});
    let copy = |users: &Value| App::cart().copy(users, &reference(json!({})), &live);
    let mut users = json!({"triggers": [prometheus("load", "stats.cart")]});
    users["triggers"][0]["metadata"]["threshold"] = "9".into();
    assert_eq!(
        copy(&users)["triggers"][0]["metadata"],
        json!({"query": "stats.cart-primary", "threshold": "9"})
    );
    assert_eq!(copy(&json!({"triggers": [prometheus("another", "stats.cart")]})), live);
}
