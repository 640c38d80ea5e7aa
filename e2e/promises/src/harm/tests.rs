use std::time::Duration;

use serde_json::{Value, json};

use super::{Harm, HarmMonitor, MAX_PROTECTION_DELAY, ProtectionKind, Write};

const SERIN: bool = true;
const USER: bool = false;
const BUDGETS: &str = "poddisruptionbudgets";
const POLICIES: &str = "networkpolicies";

/// Two installs of a chart, `blue` and `green`. `blue` has a Canary, and a primary that does not serve yet.
#[derive(Default)]
struct Fixture {
    monitor: HarmMonitor,
    now: Duration,
}

fn pods_of(workload: &str) -> Value {
    match workload.strip_suffix("-primary") {
        Some(install) => json!({"name": "shop-primary", "instance": install}),
        None => json!({"name": "shop", "instance": workload}),
    }
}

fn ports() -> Value {
    json!([
        {"name": "http", "port": 80, "protocol": "TCP", "targetPort": "http", "nodePort": 30_080},
        {"name": "dns", "port": 53, "protocol": "UDP", "targetPort": 53},
    ])
}

fn canary(more: Value) -> Value {
    let mut spec = json!({"targetRef": {"kind": "Deployment", "name": "blue"}, "service": {"port": 80}});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"spec": spec})
}

fn budget(workload: &str) -> Value {
    json!({"kind": "PodDisruptionBudget", "spec": {"selector": {"matchLabels": pods_of(workload)}}})
}

fn policy(workload: &str, types: &[&str]) -> Value {
    json!({"spec": {"podSelector": {"matchLabels": pods_of(workload)}, "policyTypes": types}})
}

fn no_pods() -> Harm {
    Harm::NoPods { service: "blue".into() }
}

fn lacks(lacks: ProtectionKind) -> Harm {
    Harm::Unprotected {
        primary: "blue-primary".into(),
        lacks,
    }
}

impl Fixture {
    fn new() -> Self {
        Self::with(&[], SERIN)
    }

    /// The user's `protections` are there before the Canary.
    fn with(protections: &[(&str, Value)], primary_by: bool) -> Self {
        let mut fixture = Self::default();
        for (resource, protection) in protections {
            fixture.write(USER, resource, "blue", protection.clone());
        }
        for install in ["blue", "green"] {
            fixture.run(USER, install);
            fixture.service(USER, install, pods_of(install), ports());
        }
        fixture.write(SERIN, "canaries", "blue", canary(json!({})));
        fixture.run(primary_by, "blue-primary");
        assert_eq!(fixture.monitor.reported, []);
        fixture
    }

    fn write(&mut self, by_serin: bool, resource: &str, name: &str, object: Value) -> Vec<Harm> {
        self.monitor.observe(Write {
            at: self.now,
            by_serin,
            resource,
            name,
            object: &object,
        })
    }

    fn scale(&mut self, by: bool, name: &str, replicas: u32) -> Vec<Harm> {
        let (selector, template) = (
            json!({"matchLabels": pods_of(name)}),
            json!({"metadata": {"labels": pods_of(name)}}),
        );
        let spec = json!({"replicas": replicas, "selector": selector, "template": template});
        self.write(by, "deployments", name, json!({"spec": spec}))
    }

    fn run(&mut self, by: bool, name: &str) -> Vec<Harm> {
        let harms = self.scale(by, name, 1);
        let owner = json!({"kind": "ReplicaSet", "name": format!("{name}-5c9")});
        let metadata = json!({"labels": pods_of(name), "ownerReferences": [owner]});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        [
            harms,
            self.write(USER, "pods", name, json!({"metadata": metadata, "status": status})),
        ]
        .concat()
    }

    fn service(&mut self, by: bool, name: &str, selector: Value, ports: Value) -> Vec<Harm> {
        self.write(
            by,
            "services",
            name,
            json!({"spec": {"selector": selector, "ports": ports}}),
        )
    }

    fn point_at(&mut self, workload: &str) -> Vec<Harm> {
        self.service(SERIN, "blue", pods_of(workload), ports())
    }

    /// The primary serves, and the target is scaled to zero.
    fn initialized(mut self) -> Self {
        assert_eq!(self.point_at("blue-primary"), []);
        assert_eq!(self.scale(SERIN, "blue", 0), []);
        self
    }

    fn wait(&mut self, time: Duration) -> Vec<Harm> {
        self.now += time;
        self.write(USER, "events", "any", json!({}))
    }
}

#[test]
fn a_whole_life_does_no_harm() {
    let mut fixture = Fixture::new().initialized();
    fixture.service(SERIN, "blue-canary", pods_of("blue"), ports());
    fixture.write(USER, "canaries", "blue", Value::Null);
    fixture.run(SERIN, "blue");
    fixture.point_at("blue");
    fixture.write(USER, "deployments", "blue-primary", Value::Null);
    assert_eq!(fixture.monitor.reported, []);
}

#[test]
fn a_selector_that_picks_the_other_install_is_caught_once() {
    let mut fixture = Fixture::new();
    let foreign = Harm::ForeignPods {
        service: "blue-canary".into(),
        workload: "green".into(),
    };
    assert_eq!(
        fixture.service(SERIN, "blue-canary", json!({"name": "shop"}), ports()),
        [foreign]
    );
    assert_eq!(fixture.scale(USER, "green", 2), []);
}

#[test]
fn a_selector_that_picks_a_later_workload_is_caught() {
    let mut fixture = Fixture::new();
    assert_eq!(
        fixture.service(SERIN, "blue", json!({"name": "shop-primary"}), ports()),
        []
    );
    let foreign = Harm::ForeignPods {
        service: "blue".into(),
        workload: "green-primary".into(),
    };
    assert_eq!(fixture.scale(SERIN, "green-primary", 0), [foreign]);
}

#[test]
fn a_service_that_its_user_spread_over_both_installs_may_keep_both() {
    let mut fixture = Fixture::new();
    fixture.run(SERIN, "green-primary");
    assert_eq!(fixture.service(USER, "both", json!({"name": "shop"}), ports()), []);
    assert_eq!(
        fixture.service(SERIN, "both", json!({"name": "shop-primary"}), ports()),
        []
    );
}

#[test]
fn a_service_that_is_pointed_at_no_pods_is_caught() {
    assert_eq!(Fixture::new().initialized().point_at("blue"), [no_pods()]);
}

#[test]
fn a_service_that_serin_deletes_is_caught() {
    assert!(
        Fixture::new()
            .write(SERIN, "services", "blue", Value::Null)
            .contains(&no_pods())
    );
}

#[test]
fn a_second_service_whose_pods_serin_stops_is_caught() {
    let mut fixture = Fixture::new();
    fixture.service(USER, "admin", pods_of("blue"), ports());
    fixture.point_at("blue-primary");
    assert_eq!(
        fixture.scale(SERIN, "blue", 0),
        [Harm::NoPods {
            service: "admin".into()
        }]
    );
}

#[test]
fn users_may_stop_their_own_pods() {
    assert_eq!(Fixture::new().initialized().scale(USER, "blue-primary", 0), []);
}

#[test]
fn a_deletion_may_take_the_serving_pods_only_if_its_user_asked_for_that() {
    for (spec, keeps_target, harms) in [
        (json!({}), true, vec![no_pods()]),
        (json!({"revertOnDeletion": true}), true, vec![no_pods()]),
        (json!({"revertOnDeletion": false}), true, vec![]),
        (json!({}), false, vec![]),
    ] {
        let mut fixture = Fixture::new().initialized();
        fixture.write(USER, "canaries", "blue", canary(spec));
        fixture.write(USER, "canaries", "blue", Value::Null);
        if !keeps_target {
            fixture.write(USER, "deployments", "blue", Value::Null);
        }
        assert_eq!(fixture.write(USER, "deployments", "blue-primary", Value::Null), harms);
    }
}

#[test]
fn each_change_to_a_users_port_is_caught() {
    for (index, field, value, port, lost) in [
        (0, "name", json!("web"), 80, "name"),
        (0, "targetPort", json!(80), 80, "targetPort"),
        (0, "nodePort", json!(30_081), 80, "nodePort"),
        (1, "protocol", json!("TCP"), 53, "place"),
        (1, "port", json!(54), 53, "place"),
    ] {
        let mut changed = ports();
        changed[index][field] = value;
        let harm = Harm::PortChanged {
            service: "blue".into(),
            port,
            field: lost,
        };
        assert_eq!(Fixture::new().service(SERIN, "blue", pods_of("blue"), changed), [harm]);
    }
}

#[test]
fn serin_may_change_what_the_canary_asks_for_and_remove_what_it_added() {
    let mut fixture = Fixture::new();
    fixture.write(
        USER,
        "canaries",
        "blue",
        canary(json!({"service": {"port": 80, "targetPort": 8000}})),
    );
    let mut changed = ports();
    changed[0]["targetPort"] = json!(8000);
    changed
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "found", "port": 9090, "protocol": "TCP"}));
    for by in [SERIN, USER] {
        fixture.service(by, "blue", pods_of("blue"), changed.clone());
    }
    fixture.point_at("blue");
    assert_eq!(fixture.monitor.reported, []);
}

#[test]
fn a_primary_that_serves_before_it_is_protected_is_caught() {
    let protections = [
        (BUDGETS, budget("blue")),
        (POLICIES, policy("blue", &["Ingress", "Egress"])),
    ];
    let all = [ProtectionKind::Budget, ProtectionKind::Ingress, ProtectionKind::Egress].map(lacks);
    assert_eq!(Fixture::with(&protections, SERIN).point_at("blue-primary"), all);

    let mut fixture = Fixture::with(&protections, SERIN);
    fixture.write(SERIN, BUDGETS, "copy", budget("blue-primary"));
    fixture.write(SERIN, POLICIES, "copy", policy("blue-primary", &["Ingress"]));
    assert_eq!(fixture.point_at("blue-primary"), [lacks(ProtectionKind::Egress)]);
    assert_eq!(
        fixture.write(SERIN, BUDGETS, "copy", Value::Null),
        [lacks(ProtectionKind::Budget)]
    );
}

#[test]
fn a_new_budget_must_be_copied_within_the_allowed_delay() {
    let mut fixture = Fixture::new().initialized();
    let term = json!({"key": "name", "operator": "In", "values": ["shop"]});
    assert_eq!(
        fixture.write(
            USER,
            BUDGETS,
            "blue",
            json!({"spec": {"selector": {"matchExpressions": [term]}}})
        ),
        []
    );
    assert_eq!(fixture.wait(MAX_PROTECTION_DELAY), []);
    assert_eq!(fixture.wait(Duration::from_secs(1)), [lacks(ProtectionKind::Budget)]);
}

#[test]
fn reporting_a_gap_is_enough_only_for_a_budget_that_came_after_the_primary() {
    let mut reporting = canary(json!({}));
    reporting["status"] = json!({"conditions": [{"type": "Protected", "status": "False"}]});
    let mut fixture = Fixture::new().initialized();
    fixture.write(USER, BUDGETS, "blue", budget("blue"));
    fixture.write(SERIN, "canaries", "blue", reporting.clone());
    assert_eq!(fixture.wait(MAX_PROTECTION_DELAY * 2), []);

    let mut fixture = Fixture::with(&[(BUDGETS, budget("blue"))], SERIN);
    fixture.write(SERIN, "canaries", "blue", reporting);
    assert_eq!(fixture.point_at("blue-primary"), [lacks(ProtectionKind::Budget)]);
}

#[test]
fn users_may_opt_a_budget_or_a_service_out() {
    let mut fixture = Fixture::with(&[(BUDGETS, budget("blue"))], SERIN);
    let mut ignoring = canary(json!({}));
    ignoring["metadata"] =
        json!({"annotations": {"serin.dev/ignore-policies": "PodMonitor, PodDisruptionBudget/blue"}});
    fixture.write(USER, "canaries", "blue", ignoring);
    let metadata = json!({"annotations": {"serin.dev/canary-only": "true"}});
    fixture.write(
        USER,
        "services",
        "preview",
        json!({"metadata": metadata, "spec": {"selector": pods_of("blue")}}),
    );
    assert_eq!(fixture.initialized().monitor.reported, []);
}

#[test]
fn a_second_budget_is_caught() {
    let both_sides = json!({"spec": {"selector": {"matchLabels": {"instance": "blue"}}}});
    let mut fixture = Fixture::with(&[(BUDGETS, both_sides)], SERIN).initialized();
    let second = Harm::SecondBudget {
        primary: "blue-primary".into(),
    };
    assert_eq!(fixture.write(SERIN, BUDGETS, "copy", budget("blue-primary")), [second]);
}

#[test]
fn a_primary_of_an_earlier_version_may_stay_as_it_was() {
    let mut fixture = Fixture::with(&[(POLICIES, policy("blue", &["Ingress"]))], USER).initialized();
    assert_eq!(fixture.wait(MAX_PROTECTION_DELAY * 2), []);
}
