//! The three Services, and the one path by which objects are adopted and handed back.

use serde_json::{Value, json};
use serin_api::{ContainerPort, Percent, Split, merge_patch};

use super::{Fixture, owner};
use crate::{App, Object, ports::after_hand_back};

/// The route and the main Service.
fn routing(service: Value, split: Split) -> [Object; 2] {
    objects(service, split, None)[..2].to_vec().try_into().unwrap()
}

/// Those two, and then the canary's and the primary's Service.
fn objects(service: Value, split: Split, main: Option<&Value>) -> Vec<Object> {
    let mut fixture = Fixture::new(json!({"service": service}));
    fixture.services.main = main.cloned();
    let port = |name: &str, number, protocol: &str| ContainerPort {
        number,
        protocol: protocol.into(),
        name: name.into(),
        is_named: true,
    };
    let app = App {
        ports: serin_api::PerSide {
            stable: &[
                port("stats", 9090, "TCP"),
                port("web", 8080, "TCP"),
                port("again", 9090, "TCP"),
                port("clash", 80, "TCP"),
                port("http", 53, "UDP"),
            ],
            candidate: &[port("unanalysed", 7000, "TCP")],
        },
        ..fixture.app(&[])
    };
    [app.routing(split), app.side_objects()].concat()
}

fn main_service(service: Value, split: Split, live: Option<&Value>) -> Value {
    objects(service, split, live)[1].applied_to(live, &owner())
}

#[test]
fn a_traefik_service_lists_only_the_sides_that_have_a_share() {
    let weights = |split| {
        let route = routing(json!({"port": 80}), split)[0].applied_to(None, &owner());
        let services = route["spec"]["weighted"]["services"].as_array().unwrap().clone();
        services
            .iter()
            .map(|it| format!("{}={}", it["name"].as_str().unwrap(), it["weight"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(weights(Split::AT_REST), ["web-primary=100"]);
    assert_eq!(weights(Split::Weighted(20.into())), ["web-primary=80", "web-canary=20"]);
    assert_eq!(weights(Split::Evacuated), ["web-canary=100"]);
}

#[test]
fn the_main_service_leaves_the_primary_only_in_an_evacuation() {
    let selected = |split| main_service(json!({"port": 80}), split, None)["spec"]["selector"].clone();
    assert_eq!(selected(Split::Weighted(Percent::ALL)), json!({"app": "web-primary"}));
    assert_eq!(selected(Split::Evacuated), json!({"app": "web"}));
}

#[test]
fn in_a_split_by_pods_the_main_service_selects_both_sides_only_while_the_candidate_has_a_share() {
    let fixture = Fixture::new(json!({"analysis": {"split": "pods", "stepWeight": 20}}));
    let selected = |split| {
        let [service] = fixture.app(&[]).routing(split).try_into().unwrap();
        service.applied_to(None, &owner())["spec"]["selector"].clone()
    };
    assert_eq!(selected(Split::AT_REST), json!({"app": "web-primary"}));
    assert_eq!(selected(Split::Weighted(20.into())), json!({"serin.dev/pool": "web"}));
}

#[test]
fn workers_get_no_services() {
    let fixture = Fixture::new(json!({"service": null, "analysis": {"split": "pods", "stepWeight": 20}}));
    assert_eq!(
        fixture.app(&[]).routing(Split::Weighted(20.into())).len() + fixture.app(&[]).side_objects().len(),
        0
    );
}

#[test]
fn an_object_that_is_right_needs_no_write() {
    for object in routing(json!({"port": 80, "apex": {"labels": {"a": "b"}}}), Split::AT_REST) {
        let live = merge_patch(&Value::Null, &object.applied_to(None, &owner())).unwrap();
        assert_eq!(merge_patch(&live, &object.applied_to(Some(&live), &owner())), None);
    }
}

#[test]
fn an_adopted_service_changes_only_its_selector_and_remembers_the_first_one() {
    let ports = json!([{"protocol": "TCP", "port": 80, "targetPort": 80, "nodePort": 30080}]);
    let users =
        json!({"metadata": {}, "spec": {"type": "NodePort", "selector": {"app": "web", "a": "b"}, "ports": ports}});
    let spec = || json!({"port": 80, "apex": {"labels": {"custom": "x"}}});
    let adopted = main_service(spec(), Split::AT_REST, Some(&users));
    let annotations = json!({
        "helm.toolkit.fluxcd.io/driftDetection": "disabled",
        "kustomize.toolkit.fluxcd.io/reconcile": "disabled",
        "serin.dev/original": concat!(
            r#"{"annotations":{"helm.toolkit.fluxcd.io/driftDetection":null,"kustomize.toolkit.fluxcd.io/reconcile":null},"#,
            r#""spec":{"selector":{"a":"b","app":"web"}},"written":{"selector":"6c2410468e9d68ea"}}"#,
        ),
    });
    let patch =
        json!({"metadata": {"annotations": annotations}, "spec": {"selector": {"app": "web-primary", "a": null}}});
    assert_eq!(merge_patch(&users, &adopted), Some(patch));
    let evacuated = main_service(spec(), Split::Evacuated, Some(&adopted));
    assert_eq!(
        main_service(spec(), Split::HandedBack, Some(&evacuated))["spec"],
        users["spec"]
    );
}

#[test]
fn an_unmanaged_key_keeps_its_live_value() {
    let spec =
        || json!({"port": 80, "apex": {"labels": {"a": "ours", "b": "ours"}}, "unmanagedMetadata": {"labels": ["a"]}});
    let mut live = main_service(spec(), Split::AT_REST, None);
    ["a", "b", "c"]
        .into_iter()
        .for_each(|key| live["metadata"]["labels"][key] = json!("live"));
    let labels = &main_service(spec(), Split::AT_REST, Some(&live))["metadata"]["labels"];
    assert_eq!(
        *labels,
        json!({"a": "live", "app": "web", "b": "ours", "c": "live", "serin.dev/canary": "release"})
    );
}

#[test]
fn traffic_can_be_moved_without_writing_any_custom_metadata() {
    let [live, _] = routing(json!({"port": 80}), Split::Weighted(30.into())).map(|it| it.applied_to(None, &owner()));
    let [route, _] = routing(
        json!({"port": 80, "apex": {"labels": {"team": "not valid"}}}),
        Split::AT_REST,
    );
    let patch = merge_patch(&live, &route.routing_only().applied_to(Some(&live), &owner())).unwrap();
    assert!(patch["metadata"].is_null() && patch["spec"].is_object(), "{patch}");
}

#[test]
fn discovered_ports_are_the_primarys_sorted_and_each_there_once_with_its_protocol() {
    let service = main_service(
        json!({"port": 80, "targetPort": "web", "portDiscovery": true}),
        Split::Evacuated,
        None,
    );
    let ports = service["spec"]["ports"].as_array().unwrap().iter();
    let ports: Vec<_> = ports
        .map(|it| format!("{} {} {}", it["name"], it["port"], it["protocol"]).replace('"', ""))
        .collect();
    assert_eq!(ports, ["http 80 TCP", "udp-53 53 UDP", "again 9090 TCP"]);
}

#[test]
fn traffic_distribution_follows_the_spec_but_headless_applies_only_at_creation() {
    let edited = || json!({"port": 80, "headless": true, "trafficDistribution": "PreferClose"});
    assert_eq!(
        main_service(edited(), Split::AT_REST, None)["spec"]["clusterIP"],
        "None"
    );
    let live = main_service(json!({"port": 80}), Split::AT_REST, None);
    let patch = merge_patch(&live, &main_service(edited(), Split::AT_REST, Some(&live)));
    assert_eq!(patch, Some(json!({"spec": {"trafficDistribution": "PreferClose"}})));
}

#[test]
fn handing_back_undoes_our_changes_to_an_adopted_service_and_nobody_elses() {
    let mut users = json!({
        "metadata": {"annotations": {"kustomize.toolkit.fluxcd.io/reconcile": "enabled"}},
        "spec": {"selector": {"app": "web", "a": "b"}, "ports": [{"port": 80}, {"port": 81}]},
    });
    let mut live = main_service(json!({"port": 80}), Split::AT_REST, Some(&users));
    for service in [&mut users, &mut live] {
        service["spec"]["sessionAffinity"] = json!("ClientIP");
        service["metadata"]["annotations"]["theirs"] = json!("x");
    }
    assert_eq!(
        merge_patch(
            &users,
            &main_service(json!({"port": 80}), Split::HandedBack, Some(&live))
        ),
        None
    );
}

#[test]
fn a_service_that_flagger_adopted_gets_back_the_selector_that_was_last_applied() {
    let applied = json!({"spec": {"selector": {"app": "web", "tier": "front"}}}).to_string();
    let flaggers = json!({
        "metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": applied}},
        "spec": {"selector": {"app": "web-primary"}, "ports": [{"port": 80}]},
    });
    let [_, service] = routing(json!({"port": 80}), Split::AT_REST);
    let inherited = service.inherited(&flaggers, &owner());
    assert_eq!(
        (&inherited["spec"], &service.inherited(&inherited, &owner())),
        (&flaggers["spec"], &inherited)
    );
    let back = main_service(
        json!({"port": 80}),
        Split::HandedBack,
        Some(&service.applied_to(Some(&inherited), &owner())),
    );
    assert_eq!(back["spec"]["selector"], json!({"app": "web", "tier": "front"}));
}

#[test]
fn a_route_that_flagger_could_not_own_is_ours_even_if_it_saved_its_own_work_on_it() {
    let [route, _] = routing(json!({"port": 80}), Split::AT_REST);
    let route = Object {
        needs_finalizer: true,
        ..route
    };
    let spec = route.applied_to(None, &owner())["spec"].take();
    let is_claimed = |saved: &Value| {
        let annotations = json!({"flagger.kubernetes.io/original-configuration": saved.to_string()});
        owner().owns(&route.inherited(
            &json!({"metadata": {"annotations": annotations}, "spec": spec}),
            &owner(),
        ))
    };
    assert!(is_claimed(&spec) && !is_claimed(&json!({"weighted": {"services": [{"name": "web"}]}})));
}

#[test]
fn what_serin_made_goes_on_serving_the_target_and_belongs_to_it() {
    let live = routing(json!({"port": 80}), Split::AT_REST).map(|it| it.applied_to(None, &owner()));
    let hand_back = routing(json!({"port": 80}), Split::HandedBack);
    let [route, service] = [0, 1].map(|index| hand_back[index].applied_to(Some(&live[index]), &owner()));
    assert_eq!(
        route["spec"]["weighted"]["services"],
        json!([{"name": "web", "namespace": "shop", "port": 80, "weight": 100}])
    );
    assert_eq!(service["spec"]["selector"], json!({"app": "web"}));
    for (object, hand_back) in [route, service].iter().zip(&hand_back) {
        assert_eq!(
            (
                object["metadata"]["ownerReferences"][0]["uid"].as_str(),
                owner().owns(object)
            ),
            (Some("2"), false)
        );
        assert_eq!(merge_patch(object, &hand_back.applied_to(Some(object), &owner())), None);
    }
}

#[test]
fn what_comes_back_is_the_users_latest_edit_with_no_node_port_that_its_type_refuses() {
    let spec = || json!({"port": 9898});
    let users = json!({"metadata": {}, "spec": {"type": "NodePort", "selector": {"v": "1"}, "ports": [{"port": 80, "nodePort": 30080}]}});
    let mut live = main_service(spec(), Split::AT_REST, Some(&users));
    (live["spec"]["selector"], live["spec"]["type"]) = (json!({"v": "2"}), json!("ClusterIP"));
    let repaired = main_service(spec(), Split::AT_REST, Some(&live));
    let back = main_service(spec(), Split::HandedBack, Some(&repaired));
    assert_eq!(
        back["spec"],
        json!({"type": "ClusterIP", "selector": {"v": "2"}, "ports": [{"port": 80}]})
    );
    let mut fixture = Fixture::new(json!({"service": spec()}));
    fixture.services.main = Some(repaired);
    assert_eq!(after_hand_back(&fixture.app(&[])), Some(80));
}

#[test]
fn a_saved_spec_on_an_object_of_ours_is_not_believed() {
    let mut live = main_service(json!({"port": 80}), Split::AT_REST, None);
    live["metadata"]["annotations"]["serin.dev/original"] = json!(r#"{"spec": {"type": "LoadBalancer"}}"#);
    assert!(main_service(json!({"port": 80}), Split::HandedBack, Some(&live))["spec"]["type"].is_null());
}

#[test]
fn a_hand_back_leaves_our_primary_service_able_to_serve_and_restores_the_users() {
    let primary = |split, live: Option<&Value>| {
        let mut fixture = Fixture::new(json!({}));
        fixture.services.stable = live.cloned();
        [fixture.app(&[]).routing(split), fixture.app(&[]).side_objects()].concat()[3].applied_to(live, &owner())
    };
    let ours = primary(Split::AT_REST, None);
    assert_eq!(
        (&ours["metadata"]["name"], &primary(Split::HandedBack, Some(&ours))),
        (&json!("web-primary"), &ours)
    );

    let users = json!({"metadata": {}, "spec": {"selector": {"role": "leader"}, "ports": [{"port": 5432}]}});
    assert_eq!(
        merge_patch(
            &users,
            &primary(Split::HandedBack, Some(&primary(Split::AT_REST, Some(&users))))
        ),
        None
    );
}

#[test]
fn a_route_of_the_same_name_is_someone_elses_unless_it_leads_to_the_application() {
    let [route, _] = routing(json!({"port": 80}), Split::AT_REST);
    let to = |host: &str| route.is_unrelated(&json!({"spec": {"services": [{"host": host}]}}));
    assert!(to("shop") && to("web-admin") && to("myweb.shop"));
    assert!(!to("web") && !to("web.shop.svc:80") && !to("web-primary_shop_svc_80"));
}
