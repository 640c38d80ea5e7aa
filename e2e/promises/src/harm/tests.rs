use std::time::Duration;

use serde_json::{Value, json};

use super::{Harm, LAG, Namespace, Protection, Write};

const SERIN: bool = true;
const USER: bool = false;
const BUDGETS: &str = "poddisruptionbudgets";
const POLICIES: &str = "networkpolicies";

/// Two installs of a chart, `blue` and `green`. `blue` has a Canary, and a primary that does not serve yet.
#[derive(Default)]
struct Scenario {
    monitor: Namespace,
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

fn lacks(lacks: Protection) -> Harm {
    Harm::Unprotected {
        primary: "blue-primary".into(),
        lacks,
    }
}

impl Scenario {
    fn new() -> Self {
        Self::with(&[], SERIN)
    }

    /// The user's `guards` are there before the Canary.
    fn with(guards: &[(&str, Value)], primary_by: bool) -> Self {
        let mut scenario = Self::default();
        for (resource, guard) in guards {
            scenario.write(USER, resource, "blue", guard.clone());
        }
        for install in ["blue", "green"] {
            scenario.run(USER, install);
            scenario.service(USER, install, pods_of(install), ports());
        }
        scenario.write(SERIN, "canaries", "blue", canary(json!({})));
        scenario.run(primary_by, "blue-primary");
        assert_eq!(scenario.monitor.reported, []);
        scenario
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

    /// The primary serves, and the target rests.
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
    let mut scenario = Scenario::new().initialized();
    scenario.service(SERIN, "blue-canary", pods_of("blue"), ports());
    scenario.write(USER, "canaries", "blue", Value::Null);
    scenario.run(SERIN, "blue");
    scenario.point_at("blue");
    scenario.write(USER, "deployments", "blue-primary", Value::Null);
    assert_eq!(scenario.monitor.reported, []);
}

#[test]
fn a_selector_that_picks_the_other_install_is_caught_once() {
    let mut scenario = Scenario::new();
    let foreign = Harm::ForeignPods {
        service: "blue-canary".into(),
        workload: "green".into(),
    };
    assert_eq!(
        scenario.service(SERIN, "blue-canary", json!({"name": "shop"}), ports()),
        [foreign]
    );
    assert_eq!(scenario.scale(USER, "green", 2), []);
}

#[test]
fn so_is_one_that_a_later_workload_falls_under() {
    let mut scenario = Scenario::new();
    assert_eq!(
        scenario.service(SERIN, "blue", json!({"name": "shop-primary"}), ports()),
        []
    );
    let foreign = Harm::ForeignPods {
        service: "blue".into(),
        workload: "green-primary".into(),
    };
    assert_eq!(scenario.scale(SERIN, "green-primary", 0), [foreign]);
}

#[test]
fn a_service_that_its_user_spread_over_both_installs_may_keep_both() {
    let mut scenario = Scenario::new();
    scenario.run(SERIN, "green-primary");
    assert_eq!(scenario.service(USER, "both", json!({"name": "shop"}), ports()), []);
    assert_eq!(
        scenario.service(SERIN, "both", json!({"name": "shop-primary"}), ports()),
        []
    );
}

#[test]
fn a_service_that_is_pointed_at_no_pods_is_caught() {
    assert_eq!(Scenario::new().initialized().point_at("blue"), [no_pods()]);
}

#[test]
fn so_is_one_that_serin_deletes() {
    assert!(
        Scenario::new()
            .write(SERIN, "services", "blue", Value::Null)
            .contains(&no_pods())
    );
}

#[test]
fn so_is_a_second_service_whose_pods_serin_stops() {
    let mut scenario = Scenario::new();
    scenario.service(USER, "admin", pods_of("blue"), ports());
    scenario.point_at("blue-primary");
    assert_eq!(
        scenario.scale(SERIN, "blue", 0),
        [Harm::NoPods {
            service: "admin".into()
        }]
    );
}

#[test]
fn users_may_stop_their_own_pods() {
    assert_eq!(Scenario::new().initialized().scale(USER, "blue-primary", 0), []);
}

#[test]
fn a_deletion_may_take_the_serving_pods_only_if_its_user_asked_for_that() {
    for (spec, keeps_target, harms) in [
        (json!({}), true, vec![no_pods()]),
        (json!({"revertOnDeletion": true}), true, vec![no_pods()]),
        (json!({"revertOnDeletion": false}), true, vec![]),
        (json!({}), false, vec![]),
    ] {
        let mut scenario = Scenario::new().initialized();
        scenario.write(USER, "canaries", "blue", canary(spec));
        scenario.write(USER, "canaries", "blue", Value::Null);
        if !keeps_target {
            scenario.write(USER, "deployments", "blue", Value::Null);
        }
        assert_eq!(scenario.write(USER, "deployments", "blue-primary", Value::Null), harms);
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
        assert_eq!(Scenario::new().service(SERIN, "blue", pods_of("blue"), changed), [harm]);
    }
}

#[test]
fn serin_may_change_what_the_canary_asks_for_and_remove_what_it_added() {
    let mut scenario = Scenario::new();
    scenario.write(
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
        scenario.service(by, "blue", pods_of("blue"), changed.clone());
    }
    scenario.point_at("blue");
    assert_eq!(scenario.monitor.reported, []);
}

#[test]
fn a_primary_that_serves_before_it_is_protected_is_caught() {
    let guards = [
        (BUDGETS, budget("blue")),
        (POLICIES, policy("blue", &["Ingress", "Egress"])),
    ];
    let all = [Protection::Budget, Protection::Ingress, Protection::Egress].map(lacks);
    assert_eq!(Scenario::with(&guards, SERIN).point_at("blue-primary"), all);

    let mut scenario = Scenario::with(&guards, SERIN);
    scenario.write(SERIN, BUDGETS, "copy", budget("blue-primary"));
    scenario.write(SERIN, POLICIES, "copy", policy("blue-primary", &["Ingress"]));
    assert_eq!(scenario.point_at("blue-primary"), [lacks(Protection::Egress)]);
    assert_eq!(
        scenario.write(SERIN, BUDGETS, "copy", Value::Null),
        [lacks(Protection::Budget)]
    );
}

#[test]
fn a_new_source_must_be_followed_within_the_lag() {
    let mut scenario = Scenario::new().initialized();
    let term = json!({"key": "name", "operator": "In", "values": ["shop"]});
    assert_eq!(
        scenario.write(
            USER,
            BUDGETS,
            "blue",
            json!({"spec": {"selector": {"matchExpressions": [term]}}})
        ),
        []
    );
    assert_eq!(scenario.wait(LAG), []);
    assert_eq!(scenario.wait(Duration::from_secs(1)), [lacks(Protection::Budget)]);
}

#[test]
fn a_report_excuses_only_a_source_that_came_after_the_primary() {
    let mut reporting = canary(json!({}));
    reporting["status"] = json!({"conditions": [{"type": "Protected", "status": "False"}]});
    let mut scenario = Scenario::new().initialized();
    scenario.write(USER, BUDGETS, "blue", budget("blue"));
    scenario.write(SERIN, "canaries", "blue", reporting.clone());
    assert_eq!(scenario.wait(LAG * 2), []);

    let mut scenario = Scenario::with(&[(BUDGETS, budget("blue"))], SERIN);
    scenario.write(SERIN, "canaries", "blue", reporting);
    assert_eq!(scenario.point_at("blue-primary"), [lacks(Protection::Budget)]);
}

#[test]
fn users_may_opt_a_budget_or_a_service_out() {
    let mut scenario = Scenario::with(&[(BUDGETS, budget("blue"))], SERIN);
    let mut ignoring = canary(json!({}));
    ignoring["metadata"] =
        json!({"annotations": {"serin.dev/ignore-policies": "PodMonitor, PodDisruptionBudget/blue"}});
    scenario.write(USER, "canaries", "blue", ignoring);
    let metadata = json!({"annotations": {"serin.dev/canary-only": "true"}});
    scenario.write(
        USER,
        "services",
        "preview",
        json!({"metadata": metadata, "spec": {"selector": pods_of("blue")}}),
    );
    assert_eq!(scenario.initialized().monitor.reported, []);
}

#[test]
fn a_second_budget_is_caught() {
    let both_sides = json!({"spec": {"selector": {"matchLabels": {"instance": "blue"}}}});
    let mut scenario = Scenario::with(&[(BUDGETS, both_sides)], SERIN).initialized();
    let second = Harm::SecondBudget {
        primary: "blue-primary".into(),
    };
    assert_eq!(scenario.write(SERIN, BUDGETS, "copy", budget("blue-primary")), [second]);
}

#[test]
fn a_primary_of_an_earlier_version_may_stay_as_it_was() {
    let mut scenario = Scenario::with(&[(POLICIES, policy("blue", &["Ingress"]))], USER).initialized();
    assert_eq!(scenario.wait(LAG * 2), []);
}
