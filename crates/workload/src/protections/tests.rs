use serde_json::{Value, json};
use serin_api::{LabelMap, Owner, Selector, items, without_nulls};

use super::*;
use crate::{Settings, View};

const BUDGET: &str = "poddisruptionbudgets.policy";
const NETWORK: &str = "networkpolicies.networking.k8s.io";
const CILIUM: &str = "ciliumnetworkpolicies.cilium.io";
const MONITOR: &str = "podmonitors.monitoring.coreos.com";
const AUTHORIZATION: &str = "authorizationpolicies.security.istio.io";

/// The namespace `shop`, and the policies of any.
#[derive(Default)]
struct Cluster {
    policies: Vec<Policy>,
    workloads: Vec<Value>,
    namespace_labels: Option<LabelMap>,
}

impl PolicyLookup for Cluster {
    /// An index may use any of an anchor's choices. This one takes the last.
    fn find(&mut self, key: &Key) -> Vec<Policy> {
        let leads_here = |anchor: &Anchor| anchor.last().is_some_and(|keys| keys.contains(key));
        self.policies
            .iter()
            .filter(|policy| policy.anchors().iter().any(leads_here))
            .cloned()
            .collect()
    }

    fn get(&mut self, kind: &'static PolicyKind, name: &str) -> Option<Policy> {
        self.policies
            .iter()
            .find(|it| it.kind == kind && it.namespace() == "shop" && it.name() == name)
            .cloned()
    }

    fn namespace_labels(&mut self) -> Option<LabelMap> {
        self.namespace_labels.clone()
    }

    fn other_workload(&mut self, selects: &dyn Fn(&LabelMap) -> bool) -> Option<String> {
        self.workloads
            .iter()
            .any(|it| selects(&view(it).pod_labels))
            .then(|| "Deployment other".into())
    }
}

struct App {
    name: &'static str,
    target: Value,
    primary: Option<Value>,
    may_restrict: bool,
    ignored: &'static str,
    /// The labels that keep its selector from a sibling's pods.
    distinguishing_labels: LabelMap,
}

fn workload(selected: Value, others: Value) -> Value {
    let mut labels = selected.clone();
    serin_api::apply_patch(&mut labels, others);
    json!({"spec": {"selector": {"matchLabels": selected}, "template": {"metadata": {"labels": labels}}}})
}

fn view(workload: &Value) -> View {
    View::of(Default::default(), workload, &Settings::default())
}

fn app(name: &'static str) -> App {
    let target = workload(json!({"app": name}), json!({"tier": "front"}));
    App {
        name,
        target,
        primary: None,
        may_restrict: true,
        ignored: "",
        distinguishing_labels: LabelMap::new(),
    }
}

fn app_is(value: &str) -> Value {
    json!({"matchLabels": {"app": value}})
}

fn app_expression(operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]})
}

fn ingress(subject: Value, from: Value) -> Value {
    json!({"podSelector": subject, "policyTypes": ["Ingress"], "ingress": [{"from": from, "ports": [{"port": 80}]}]})
}

impl Cluster {
    /// `name` may have a namespace and a slash before it.
    fn with(mut self, resource: &str, name: &str, spec: Value) -> Self {
        let kind = policy_kinds().find(|it| it.kind.resource() == resource).unwrap();
        let (namespace, name) = name.split_once('/').unwrap_or(("shop", name));
        let object = json!({"metadata": {"namespace": namespace, "name": name, "uid": name}, "spec": spec});
        self.remove(name);
        self.policies.push(Policy { kind, object });
        self
    }

    fn remove(&mut self, name: &str) {
        self.policies.retain(|it| it.name() != name);
    }

    /// Plans for `app`, and carries that out.
    fn reconcile(&mut self, app: &App) -> Plan {
        let owner = Owner {
            namespace: "shop".into(),
            name: app.name.into(),
            uid: app.name.into(),
            by_label: true,
        };
        let (target, running) = (view(&app.target), app.primary.as_ref().map(view));
        let (stable, candidate) = (app.distinguishing_labels.clone(), app.distinguishing_labels.clone());
        let selector = Selector {
            stable,
            candidate,
            ..Selector::new("app", &target.selects["app"])
        };
        let request = Request {
            owner: &owner,
            primary: &format!("{}-primary", app.name),
            pods: Pods::new("shop", &selector, &target, running.as_ref()),
            may_restrict: app.may_restrict,
            ignored: app.ignored,
        };
        let plan = plan(request, self);
        plan.unwanted.iter().for_each(|(_, name)| self.remove(name));
        for copy in &plan.copies {
            self.remove(&copy.name);
            self.policies.push(Policy {
                kind: copy.kind,
                object: without_nulls(&copy.render(&owner, None)),
            });
        }
        plan
    }

    fn object(&self, name: &str) -> &Value {
        &self.policies.iter().find(|it| it.name() == name).unwrap().object
    }

    fn copies(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(
            self.policies
                .iter()
                .filter(|it| it.source().is_some())
                .map(Policy::name),
        );
        names.sort_unstable();
        names
    }

    /// Asserts that `app` has exactly one gap and no copy, and returns the gap's message.
    fn gap_message(&mut self, app: &App) -> String {
        let plan = self.reconcile(app);
        assert_eq!((plan.gaps.len(), plan.copies.len()), (1, 0), "{plan:?}");
        plan.gaps[0].message.clone()
    }

    fn needs_nothing(&mut self, app: &App) -> bool {
        let plan = self.reconcile(app);
        plan.copies.is_empty() && plan.gaps.is_empty() && plan.withheld.is_empty()
    }
}

fn budget(selector: Value) -> Cluster {
    Cluster::default().with(BUDGET, "keep", json!({"minAvailable": 2, "selector": selector}))
}

#[test]
fn a_copy_follows_its_source_and_goes_with_it() {
    let (mut cluster, web) = (budget(app_is("web")), app("web"));
    cluster.reconcile(&web);
    assert_eq!(
        cluster.object("keep-web-primary")["spec"],
        json!({"minAvailable": 2, "selector": app_is("web-primary")})
    );
    cluster = cluster.with(
        BUDGET,
        "keep",
        json!({"maxUnavailable": 1, "selector": app_expression("In", &["web"])}),
    );
    cluster.reconcile(&web);
    assert_eq!(
        cluster.object("keep-web-primary")["spec"],
        json!({"maxUnavailable": 1, "selector": app_is("web-primary")})
    );
    cluster.remove("keep");
    cluster.reconcile(&web);
    assert!(cluster.policies.is_empty());
}

#[test]
fn a_policy_that_selects_both_sides_or_neither_needs_no_copy() {
    let tier = json!({"matchLabels": {"tier": "front"}});
    let has_app = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
    let lacks_app = json!({"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]});
    for selector in [
        json!({}),
        Value::Null,
        tier,
        has_app,
        lacks_app,
        app_is("db"),
        app_expression("In", &["web", "web-primary"]),
    ] {
        assert!(budget(selector.clone()).needs_nothing(&app("web")), "{selector}");
    }
}

#[test]
fn each_install_of_a_chart_gets_a_copy_for_its_own_pods_even_if_its_primary_selects_on_one_label() {
    let mut cluster = Cluster::default().with(NETWORK, "deny", json!({"podSelector": app_is("chart")}));
    for name in ["a", "b"] {
        let target = workload(json!({"app": "chart", "instance": name}), json!({}));
        let primary = Some(workload(json!({"app": "chart-primary"}), json!({"instance": name})));
        cluster.reconcile(&App {
            target,
            primary,
            ..app(name)
        });
        let selector = &cluster.object(&format!("deny-{name}-primary"))["spec"]["podSelector"];
        assert_eq!(
            *selector,
            json!({"matchLabels": {"app": "chart-primary", "instance": name}})
        );
    }
    assert_eq!(cluster.copies().len(), 2);
}

#[test]
fn no_pod_gets_a_second_budget() {
    let web = app("web");
    for users in [
        app_is("web-primary"),
        json!({}),
        json!({"matchLabels": {"tier": "front"}}),
    ] {
        let mut cluster = budget(app_is("web"));
        cluster.reconcile(&web);
        cluster = cluster.with(BUDGET, "mine", json!({"maxUnavailable": 1, "selector": users}));
        assert!(cluster.needs_nothing(&web) && cluster.copies().is_empty());
    }
    let mut two_sources = budget(app_is("web")).with(BUDGET, "more", json!({"selector": app_is("web")}));
    two_sources.reconcile(&web);
    assert_eq!(two_sources.copies(), ["keep-web-primary"]);
}

#[test]
fn a_budget_that_counts_several_workloads_is_refused_with_a_remedy() {
    let mut cluster = budget(app_expression("In", &["web", "api"]));
    cluster.workloads.push(workload(json!({"app": "api"}), json!({})));
    assert_eq!(
        cluster.gap_message(&app("web")),
        "PodDisruptionBudget/keep counts the target's pods together with those of Deployment other; make it treat \
         app=web-primary as it does app=web, or list it in the Canary's annotation serin.dev/ignore-policies"
    );
    assert!(cluster.needs_nothing(&App {
        ignored: "PodMonitor, PodDisruptionBudget/keep",
        ..app("web")
    }));
}

#[test]
fn a_selector_that_leaves_out_only_the_target_is_refused() {
    let others = |values| {
        Cluster::default().with(
            NETWORK,
            "others",
            json!({"podSelector": app_expression("NotIn", values)}),
        )
    };
    assert!(
        others(&["web"])
            .gap_message(&app("web"))
            .contains("leaves the target's pods out")
    );
    assert!(others(&["web", "web-primary"]).needs_nothing(&app("web")));
}

#[test]
fn a_foreign_object_with_the_copys_name_is_never_taken_over_but_a_copy_that_lost_its_owner_is() {
    let mut cluster = budget(app_is("web")).with(BUDGET, "keep-web-primary", json!({"selector": app_is("db")}));
    assert!(
        cluster
            .gap_message(&app("web"))
            .contains("PodDisruptionBudget/keep-web-primary is not this Canary's")
    );
    cluster.policies[1].object["metadata"]["annotations"] = json!({"serin.dev/copy-of": "keep"});
    assert_eq!(cluster.reconcile(&app("web")).copies.len(), 1);
}

#[test]
fn a_peer_copy_adds_the_primary_and_isolates_nothing_new() {
    let from = json!([{"podSelector": app_is("web"), "namespaceSelector": {}}, {"ipBlock": {"cidr": "10.0.0.0/8"}}]);
    let mut spec = ingress(app_is("db"), from);
    // Its type is not listed, so it is not in force.
    spec["egress"] = json!([{"to": [{"podSelector": app_is("web")}]}]);
    let mut cluster = Cluster::default().with(NETWORK, "db", spec);
    cluster.reconcile(&App {
        may_restrict: false,
        ..app("web")
    });
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}});
    let copy = cluster.object("db-web-primary-peer");
    assert_eq!(
        copy["spec"],
        ingress(
            app_is("db"),
            json!([{"podSelector": app_is("web-primary"), "namespaceSelector": here}])
        )
    );
    assert_eq!(copy["metadata"]["ownerReferences"][0]["uid"], "db");
}

#[test]
fn two_primaries_reach_each_other_and_themselves_and_copies_do_not_multiply() {
    let peers = json!([{"podSelector": app_is("web")}, {"podSelector": app_is("api")}]);
    let mut cluster = Cluster::default()
        .with(NETWORK, "web", ingress(app_is("web"), peers.clone()))
        .with(NETWORK, "api", ingress(app_is("api"), peers));
    for name in ["web", "api", "web", "api", "web", "api"] {
        assert!(cluster.reconcile(&app(name)).gaps.is_empty());
    }
    let sides = ["web", "web-primary", "api", "api-primary"];
    for (to, from) in sides.into_iter().flat_map(|to| sides.map(|from| (to, from))) {
        let allows = |spec: &Value| {
            spec["podSelector"] == app_is(to)
                && items(&spec["ingress"][0]["from"]).any(|it| it["podSelector"] == app_is(from))
        };
        assert!(
            cluster.policies.iter().any(|it| allows(&it.object["spec"])),
            "{from} cannot reach {to}"
        );
    }
    assert_eq!(cluster.copies().len(), 8);
}

#[test]
fn a_peer_in_another_namespace_is_refused_until_its_owner_names_the_primary() {
    let rule = |app| {
        ingress(
            app_is("db"),
            json!([{"namespaceSelector": {"matchLabels": {"team": "a"}}, "podSelector": app_is(app)}]),
        )
    };
    let mut cluster = Cluster::default().with(NETWORK, "data/db", rule("web"));
    assert!(
        cluster
            .gap_message(&app("web"))
            .starts_with("NetworkPolicy/data/db names the target's pods as a peer")
    );
    cluster.namespace_labels = Some(LabelMap::from([("team".into(), "b".into())]));
    assert!(cluster.needs_nothing(&app("web")));
    cluster.namespace_labels = Some(LabelMap::from([("team".into(), "a".into())]));
    cluster.gap_message(&app("web"));
    assert!(
        cluster
            .with(NETWORK, "data/db-primary", rule("web-primary"))
            .needs_nothing(&app("web"))
    );

    let own_namespace = ingress(app_is("db"), json!([{"podSelector": app_is("web")}]));
    assert!(
        Cluster::default()
            .with(NETWORK, "data/db", own_namespace)
            .needs_nothing(&app("web"))
    );
}

#[test]
fn a_primary_that_ran_without_them_gets_only_the_copies_that_restrict_nothing() {
    let deny_rule = json!({"endpointSelector": app_is("db"), "ingressDeny": [{"fromEndpoints": [app_is("web")]}]});
    let mut cluster = budget(app_is("web"))
        .with(NETWORK, "deny", json!({"podSelector": app_is("web")}))
        .with(AUTHORIZATION, "staff", json!({"selector": app_is("web")}))
        .with(CILIUM, "db", deny_rule);
    let mut withheld = cluster
        .reconcile(&App {
            may_restrict: false,
            ..app("web")
        })
        .withheld;
    withheld.sort();
    assert_eq!(
        withheld,
        [
            "AuthorizationPolicy/staff",
            "CiliumNetworkPolicy/db",
            "NetworkPolicy/deny"
        ]
    );
    assert_eq!(cluster.copies(), ["keep-web-primary"]);
    cluster.reconcile(&app("web"));
    assert_eq!(cluster.copies().len(), 4);
}

#[test]
fn a_users_own_policy_for_the_primary_makes_a_copy_unnecessary() {
    let scrape =
        |app, interval| json!({"selector": app_is(app), "podMetricsEndpoints": [{"port": "a", "interval": interval}]});
    let mut cluster = Cluster::default()
        .with(AUTHORIZATION, "a", json!({"selector": app_is("web"), "action": "DENY"}))
        .with(
            AUTHORIZATION,
            "b",
            json!({"selector": app_is("web-primary"), "action": "DENY"}),
        )
        .with(MONITOR, "c", scrape("web", "5s"))
        .with(MONITOR, "d", scrape("web-primary", "30s"));
    assert!(cluster.needs_nothing(&app("web")));
}

#[test]
fn a_copy_is_made_before_a_revision_needs_it_and_stays_while_an_older_one_may() {
    let versioned = |app, version| workload(json!({"app": app}), json!({"version": version}));
    let at = |primary, target| App {
        target: versioned("web", target),
        primary: Some(versioned("web-primary", primary)),
        ..app("web")
    };
    let mut cluster = budget(json!({"matchLabels": {"app": "web", "version": "2"}}));
    assert!(cluster.needs_nothing(&at("1", "1")));
    assert!(!cluster.reconcile(&at("1", "2")).copies[0].is_for_running);
    cluster.reconcile(&at("3", "3"));
    let selector = &cluster.object("keep-web-primary")["spec"]["selector"];
    assert_eq!(
        *selector,
        json!({"matchLabels": {"app": "web-primary", "version": "2"}})
    );
    cluster = cluster.with(BUDGET, "keep", json!({"selector": app_is("db")}));
    assert!(cluster.needs_nothing(&at("3", "3")) && cluster.copies().is_empty());
}

#[test]
fn a_label_that_the_primary_is_not_given_is_not_asked_of_it() {
    let flux = json!({"kustomize.toolkit.fluxcd.io/name": "apps"});
    let mut cluster = budget(json!({"matchLabels": flux}));
    cluster.reconcile(&App {
        target: workload(json!({"app": "web"}), flux),
        ..app("web")
    });
    assert_eq!(
        cluster.object("keep-web-primary")["spec"]["selector"],
        app_is("web-primary")
    );
}

#[test]
fn a_monitors_copy_keeps_its_labels_and_its_job_and_one_in_another_namespace_is_refused() {
    let spec =
        json!({"selector": app_is("web"), "namespaceSelector": {"any": true}, "podMetricsEndpoints": [{"port": "a"}]});
    let mut cluster = Cluster::default().with(MONITOR, "scrape", spec.clone());
    cluster.policies[0].object["metadata"]["labels"] = json!({"release": "prometheus"});
    cluster.reconcile(&app("web"));
    let copy = cluster.object("scrape-web-primary");
    let job = json!([{"action": "replace", "targetLabel": "job", "replacement": "shop/scrape"}]);
    let endpoints = json!([{"port": "a", "relabelings": job}]);
    assert_eq!(
        copy["spec"],
        json!({"selector": app_is("web-primary"), "podMetricsEndpoints": endpoints})
    );
    assert_eq!(copy["metadata"]["labels"]["release"], "prometheus");
    Cluster::default()
        .with(MONITOR, "monitoring/scrape", spec)
        .gap_message(&app("web"));
}

#[test]
fn istios_selectors_are_copied_in_their_own_form_and_one_in_the_root_namespace_is_refused() {
    let sidecar = |app| json!({"workloadSelector": {"labels": {"app": app}}, "egress": []});
    let mut cluster = Cluster::default()
        .with("sidecars.networking.istio.io", "default", json!({}))
        .with("sidecars.networking.istio.io", "own", sidecar("web"));
    cluster.reconcile(&app("web"));
    assert_eq!(cluster.object("own-web-primary")["spec"], sidecar("web-primary"));
    let from = |name| Cluster::default().with(AUTHORIZATION, name, json!({"selector": app_is("web")}));
    from("istio-system/all").gap_message(&app("web"));
    assert!(from("elsewhere/all").needs_nothing(&app("web")));
}

#[test]
fn ciliums_prefixes_and_lists_of_specs_are_understood() {
    let web = json!({"matchLabels": {"k8s:app": "web", "io.cilium.k8s.policy.serviceaccount": "web"}});
    let to = |peer| json!({"endpointSelector": app_is("db"), "egress": [{"toEndpoints": [peer], "toPorts": []}]});
    let mut cluster = Cluster::default().with(CILIUM, "all", Value::Null);
    cluster.policies[0].object["specs"] = json!([{"endpointSelector": web}, to(web.clone())]);
    cluster.reconcile(&app("web"));
    let mut primary = json!({"matchLabels": {"app": "web-primary", "io.cilium.k8s.policy.serviceaccount": "web"}});
    assert_eq!(
        cluster.object("all-web-primary")["spec"],
        json!({"endpointSelector": primary})
    );
    primary["matchLabels"]["k8s:io.kubernetes.pod.namespace"] = json!("shop");
    assert_eq!(cluster.object("all-web-primary-peer")["spec"], to(primary));

    let elsewhere = json!({"matchLabels": {"app": "web", "k8s:io.kubernetes.pod.namespace": "shop"}});
    Cluster::default()
        .with(CILIUM, "data/db", to(elsewhere))
        .gap_message(&app("web"));
}

#[test]
fn a_linkerd_server_comes_after_all_that_refers_to_it_or_not_at_all() {
    let reference = |kind, name| json!({"group": "policy.linkerd.io", "kind": kind, "name": name});
    let linkerd = || {
        Cluster::default()
            .with(
                "servers.policy.linkerd.io",
                "http",
                json!({"podSelector": app_is("web"), "port": 80}),
            )
            .with(
                "serverauthorizations.policy.linkerd.io",
                "old",
                json!({"server": {"name": "http"}}),
            )
            .with(
                "httproutes.policy.linkerd.io",
                "get",
                json!({"parentRefs": [reference("Server", "http")]}),
            )
            .with(
                "authorizationpolicies.policy.linkerd.io",
                "new",
                json!({"targetRef": reference("HTTPRoute", "get")}),
            )
            .with(
                "authorizationpolicies.policy.linkerd.io",
                "db",
                json!({"targetRef": reference("Server", "db")}),
            )
    };
    let mut cluster = linkerd();
    let order = Vec::from_iter(cluster.reconcile(&app("web")).copies.into_iter().map(|copy| copy.name));
    assert_eq!(
        order,
        [
            "get-web-primary",
            "new-web-primary",
            "old-web-primary",
            "http-web-primary"
        ]
    );
    assert_eq!(
        cluster.object("old-web-primary")["spec"]["server"]["name"],
        "http-web-primary"
    );
    assert_eq!(
        cluster.object("get-web-primary")["spec"]["parentRefs"][0]["name"],
        "http-web-primary"
    );
    assert_eq!(
        cluster.object("new-web-primary")["spec"]["targetRef"]["name"],
        "get-web-primary"
    );
    cluster.remove("http");
    assert!(cluster.needs_nothing(&app("web")) && cluster.copies().is_empty());

    let route = json!({"targetRef": {"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "x"}});
    let mut cluster = linkerd().with("authorizationpolicies.policy.linkerd.io", "route", route);
    assert!(
        cluster
            .gap_message(&app("web"))
            .starts_with("Server/http may have a Gateway API route")
    );
}

#[test]
fn a_port_that_a_release_moves_stays_open_on_the_primary_until_that_has_moved_too() {
    let listening = |value: &str, name: &str, number: u16| {
        let mut workload = workload(json!({"app": value}), json!({}));
        let ports = json!([{"name": name, "containerPort": number}, {"name": "stats", "containerPort": 9100}]);
        workload["spec"]["template"]["spec"] = json!({"containers": [{"name": "app", "ports": ports}]});
        workload
    };
    let copied = |kind, spec: Value, at: &str, (name, number)| {
        let mut cluster = Cluster::default().with(kind, "allow", spec);
        let (target, primary) = (
            listening("web", "http", 9090),
            Some(listening("web-primary", name, number)),
        );
        cluster.reconcile(&App {
            target,
            primary,
            ..app("web")
        });
        cluster.object("allow-web-primary")["spec"]
            .pointer(at)
            .cloned()
            .unwrap()
    };
    let network = |port: Value, primary| {
        let spec = json!({"podSelector": app_is("web"), "ingress": [{"ports": [{"port": port}]}]});
        copied(NETWORK, spec, "/ingress/0/ports", primary)
    };
    assert_eq!(
        network(json!(9090), ("http", 8080)),
        json!([{"port": 9090}, {"port": 8080}])
    );
    assert_eq!(
        network(json!("http"), ("web", 9090)),
        json!([{"port": "http"}, {"port": "web"}])
    );
    assert_eq!(network(json!("http"), ("http", 8080)), json!([{"port": "http"}]));
    assert_eq!(network(json!(9100), ("http", 8080)), json!([{"port": 9100}]));
    assert_eq!(network(json!(9090), ("http", 9090)), json!([{"port": 9090}]));
    assert_eq!(network(json!(9090), ("debug", 6060)), json!([{"port": 9090}]));

    let spec = json!({"selector": app_is("web"), "rules": [{"to": [{"operation": {"ports": ["9090"]}}]}]});
    assert_eq!(
        copied(AUTHORIZATION, spec, "/rules/0/to/0/operation/ports", ("http", 8080)),
        json!(["9090", "8080"])
    );
}

#[test]
fn a_policy_that_selects_on_the_version_keeps_the_primary_through_a_release() {
    let at = |value: &str, version: &str| workload(json!({"app": value}), json!({"version": version}));
    let selector = |value: &str, version: &str| json!({"matchLabels": {"app": value, "version": version}});
    let copy = |cluster: &mut Cluster, [policy, target, primary]: [&str; 3], updated: u32| {
        *cluster = std::mem::take(cluster).with(BUDGET, "keep", json!({"selector": selector("web", policy)}));
        let mut primary = at("web-primary", primary);
        primary["spec"]["replicas"] = json!(2);
        primary["status"] = json!({"replicas": 2, "updatedReplicas": updated});
        cluster.reconcile(&App {
            target: at("web", target),
            primary: Some(primary),
            ..app("web")
        });
        cluster.object("keep-web-primary")["spec"]["selector"].clone()
    };
    let cluster = &mut Cluster::default();
    assert_eq!(copy(cluster, ["1", "1", "1"], 2), selector("web-primary", "1"));
    // Helm writes the policy before the Deployment.
    assert_eq!(copy(cluster, ["2", "1", "1"], 2), app_is("web-primary"));
    assert_eq!(copy(cluster, ["2", "2", "1"], 2), app_is("web-primary"));
    assert_eq!(copy(cluster, ["2", "2", "2"], 1), app_is("web-primary"));
    assert_eq!(copy(cluster, ["2", "2", "2"], 2), selector("web-primary", "2"));
    // One that is left on an old version is meant for that version.
    assert_eq!(copy(cluster, ["2", "3", "3"], 1), selector("web-primary", "2"));
}

#[test]
fn a_sibling_that_has_all_of_the_targets_selector_labels_is_kept_out_of_copies_and_refuses_a_shared_budget() {
    let web = App {
        distinguishing_labels: LabelMap::from([("tier".into(), "front".into())]),
        ..app("web")
    };
    let workloads = vec![workload(json!({"app": "web", "tier": "back"}), json!({}))];
    let gap_message = Cluster {
        workloads: workloads.clone(),
        ..budget(app_is("web"))
    }
    .gap_message(&web);
    assert!(
        gap_message.contains("together with those of Deployment other"),
        "{gap_message}"
    );

    let mut cluster = Cluster {
        workloads,
        ..Cluster::default()
    }
    .with(NETWORK, "deny", json!({"podSelector": app_is("web")}));
    cluster.reconcile(&web);
    let selector = &cluster.object("deny-web-primary")["spec"]["podSelector"];
    assert_eq!(
        *selector,
        json!({"matchLabels": {"app": "web-primary", "tier": "front"}})
    );
}
