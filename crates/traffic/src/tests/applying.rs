//! Applying a user's route again while serin has split it.

use serde_json::{Value, json};
use serin_api::{Split, apply_patch};

use super::{Fixture, weighted};
use crate::admission::admit_route;

/// A route's kind and its list of rules, and in a rule the backends that lead to `web`.
struct Route {
    provider: &'static str,
    kind: &'static str,
    list: &'static str,
    rule: Value,
}

fn routes() -> [Route; 2] {
    let gateway = json!({"name": "main", "backendRefs": [{"name": "web", "port": 80, "weight": 1}]});
    let istio = json!({"name": "main", "route": [{"destination": {"host": "web"}}]});
    [
        Route {
            provider: "gatewayapi:v1",
            kind: "HTTPRoute",
            list: "rules",
            rule: gateway,
        },
        Route {
            provider: "istio",
            kind: "VirtualService",
            list: "http",
            rule: istio,
        },
    ]
}

impl Route {
    fn with(&self, edit: Value) -> Value {
        let mut rule = self.rule.clone();
        apply_patch(&mut rule, edit);
        json!({"metadata": {"name": "shop"}, "spec": {self.list: [rule]}})
    }

    fn at(&self, split: Split) -> Value {
        let key = format!("{}/shop", self.kind);
        let named = json!([{"kind": self.kind, "name": "shop"}]);
        let mut fixture = Fixture::new(json!({"provider": self.provider, "existingRoutes": named}));
        fixture.put(&key, self.with(json!({})));
        fixture.route(split);
        fixture.objects[&key].clone()
    }
}

#[test]
fn the_same_route_applied_again_keeps_its_split() {
    for route in routes() {
        let (live, manifest) = (route.at(weighted(20)), route.with(json!({})));
        assert_ne!(live["spec"], manifest["spec"]);
        assert_eq!(admit_route(&live, &manifest), live);
    }
}

#[test]
fn the_rest_of_an_edit_to_a_split_route_is_stored() {
    for route in routes() {
        let mut live = route.at(weighted(20));
        let stored = admit_route(&live, &route.with(json!({"timeout": "5s"})));
        live["spec"][route.list][0]["timeout"] = json!("5s");
        assert_eq!(stored, live);
    }
}

#[test]
fn a_rule_that_is_moved_down_its_list_keeps_its_split() {
    for route in routes() {
        let (mut live, mut manifest) = (route.at(weighted(20)), route.with(json!({})));
        manifest["spec"][route.list]
            .as_array_mut()
            .unwrap()
            .insert(0, json!({"name": "new"}));
        let stored = admit_route(&live, &manifest);
        live["spec"][route.list]
            .as_array_mut()
            .unwrap()
            .insert(0, json!({"name": "new"}));
        assert_eq!(stored, live);
    }
}

#[test]
fn other_backends_another_rule_and_a_route_at_rest_are_stored_as_they_are() {
    for route in routes() {
        let elsewhere =
            route.with(json!({"backendRefs": [{"name": "new"}], "route": [{"destination": {"host": "new"}}]}));
        let renamed = route.with(json!({"name": "payments"}));
        for (split, edit) in [
            (weighted(20), &elsewhere),
            (weighted(20), &renamed),
            (Split::AT_REST, &elsewhere),
        ] {
            assert_eq!(admit_route(&route.at(split), edit), *edit);
        }
    }
}

#[test]
fn a_rule_of_the_users_that_leads_to_one_side_is_never_taken_for_a_split() {
    let to = |service: &str| json!({"route": [{"destination": {"host": service}}]});
    let manifest =
        json!({"metadata": {"name": "shop"}, "spec": {"http": [to("web-canary"), to("web-primary"), to("web")]}});
    let named = json!([{"kind": "VirtualService", "name": "shop"}]);
    let mut fixture = Fixture::new(json!({"provider": "istio", "existingRoutes": named}));
    fixture.put("VirtualService/shop", manifest.clone());
    fixture.route(weighted(20));
    let live = &fixture.objects["VirtualService/shop"];
    assert_eq!(admit_route(live, &manifest), *live);
}

#[test]
fn a_rule_that_two_canaries_split_keeps_both_splits_unless_its_weights_are_edited() {
    let with = |web: u32| {
        let backends = json!([{"name": "web", "port": 80, "weight": web}, {"name": "cart", "port": 80, "weight": 1}]);
        json!({"metadata": {"name": "shop"}, "spec": {"rules": [{"backendRefs": backends}]}})
    };
    let mut live = with(3);
    for (service, share) in [("web", 20), ("cart", 10), ("web", 40)] {
        let named = json!([{"kind": "HTTPRoute", "name": "shop"}]);
        let service = json!({"name": service, "port": 80});
        let mut fixture =
            Fixture::new(json!({"provider": "gatewayapi:v1", "existingRoutes": named, "service": service}));
        fixture.put("HTTPRoute/shop", live);
        fixture.route(weighted(share));
        live = fixture.objects["HTTPRoute/shop"].clone();
        assert_eq!(admit_route(&live, &with(3)), live);
        assert_eq!(admit_route(&live, &with(2)), with(2));
    }
}

#[test]
fn an_ingress_that_is_applied_again_keeps_albs_action_and_its_backends() {
    let mut fixture = Fixture::sample("alb");
    let manifest = fixture.objects["Ingress/web"].clone();
    for split in [Split::AT_REST, weighted(20)] {
        fixture.route(split);
        let live = &fixture.objects["Ingress/web"];
        assert_ne!(*live, manifest);
        assert_eq!(admit_route(live, &manifest), *live);
    }
}

#[test]
fn a_path_that_is_renamed_under_albs_action_gets_its_port_back() {
    let mut fixture = Fixture::sample("alb");
    let mut manifest = fixture.objects["Ingress/web"].clone();
    fixture.route(Split::AT_REST);
    manifest["spec"]["rules"][0]["host"] = json!("new.example.com");
    fixture.put("Ingress/web", admit_route(&fixture.objects["Ingress/web"], &manifest));
    fixture.route(Split::HandedBack);
    assert_eq!(fixture.objects["Ingress/web"], manifest);
}
