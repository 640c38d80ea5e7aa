//! The ports of users' Services, through adoption, edits and releases.

use serde_json::{Value, json};
use serin_api::{ContainerPort, Kind, Split, items, without_nulls};

use super::{Fixture, owner};
use crate::{App, OtherService, admission::admit_service, is_selector_reset, without_new_node_ports};

/// The Services of an application, and the ports that each side's pods declare.
struct Services {
    fixture: Fixture,
    declared: [Vec<ContainerPort>; 2],
    is_updating: bool,
}

fn declared(ports: &[(&str, u16)]) -> Vec<ContainerPort> {
    let port = |&(name, number): &(&str, u16)| ContainerPort {
        number,
        protocol: "TCP".into(),
        name: name.into(),
        is_named: name != "made-up",
    };
    ports.iter().map(port).collect()
}

fn port(name: &str, number: u16, target: impl Into<Value>) -> Value {
    json!({"name": name, "protocol": "TCP", "port": number, "targetPort": target.into()})
}

fn users_service(ports: Value) -> Value {
    json!({"metadata": {}, "spec": {"type": "ClusterIP", "selector": {"app": "web"}, "ports": ports}})
}

fn described(service: &Value) -> String {
    let port = |it: &Value| format!("{}:{}>{}", it["name"], it["port"], it["targetPort"]).replace('"', "");
    Vec::from_iter(items(&service["spec"]["ports"]).map(port)).join(" ")
}

impl Services {
    fn adopting(main: Value, spec: Value, ports: &[(&str, u16)]) -> Self {
        let mut fixture = Fixture::new(json!({"provider": "kubernetes", "service": spec}));
        fixture.services.main = Some(main);
        let mut services = Self {
            fixture,
            declared: [declared(ports), declared(ports)],
            is_updating: false,
        };
        services.write_until_unchanged(Split::AT_REST);
        services
    }

    fn app(&self) -> App<'_> {
        let [stable_ports, candidate_ports] = &self.declared;
        App {
            ports: serin_api::PerSide {
                stable: stable_ports,
                candidate: candidate_ports,
            },
            stable_is_updating: self.is_updating,
            ..self.fixture.app(&[])
        }
    }

    /// Writes every Service, and says whether any changed.
    fn write(&mut self, split: Split) -> bool {
        let side_objects = if split == Split::HandedBack {
            Vec::new()
        } else {
            self.app().side_objects()
        };
        let mut changed = false;
        for object in side_objects
            .into_iter()
            .chain(self.app().routing(split))
            .filter(|it| it.kind == Kind::SERVICE)
        {
            let live = &mut self.fixture.services;
            let place = match &*object.name {
                "web" => live.main.get_or_insert_default(),
                "web-primary" => live.stable.get_or_insert_default(),
                "web-canary" => live.candidate.get_or_insert_default(),
                _ => &mut live.others[0].live,
            };
            let stored = without_nulls(&object.applied_to(Some(&*place).filter(|it| !it.is_null()), &owner()));
            changed |= std::mem::replace(place, stored.clone()) != stored;
        }
        changed
    }

    fn write_until_unchanged(&mut self, split: Split) {
        assert!((0..3).any(|_| !self.write(split)), "the writes never end");
    }

    fn main(&self) -> Value {
        self.fixture.services.main.clone().unwrap()
    }

    /// Applies the user's manifest with these ports, through the webhook or past it.
    fn apply(&mut self, ports: Value, has_webhook: bool) {
        let new = json!({"metadata": self.main()["metadata"], "spec": users_service(ports)["spec"]});
        self.fixture.services.main = Some(if has_webhook {
            admit_service(&self.main(), &new)
        } else {
            new
        });
    }

    /// The ports of the main Service, the primary's and the canary's, once they are at rest.
    fn ports(&mut self) -> [String; 3] {
        self.write_until_unchanged(Split::AT_REST);
        let live = &self.fixture.services;
        [&live.main, &live.stable, &live.candidate].map(|service| described(service.as_ref().unwrap()))
    }
}

fn three_ports() -> Value {
    let mut ports = [
        port("web", 80, "web"),
        port("tls", 443, 8443),
        port("stats", 9100, 9100),
    ];
    (ports[2]["protocol"], ports[1]["appProtocol"]) = (json!("UDP"), json!("https"));
    ports
        .iter_mut()
        .zip(30000..)
        .for_each(|(port, node_port)| port["nodePort"] = json!(node_port));
    let mut service = users_service(json!(ports));
    service["spec"]["type"] = json!("NodePort");
    service
}

#[test]
fn an_adopted_service_keeps_every_port_and_the_sides_inherit_them() {
    for spec in [
        json!({"port": 80}),
        json!({"port": 80, "targetPort": 8080}),
        json!({"port": 443}),
    ] {
        let mut services = Services::adopting(three_ports(), spec, &[("web", 8080)]);
        assert_eq!(services.main()["spec"]["ports"], three_ports()["spec"]["ports"]);
        assert_eq!(services.ports(), ["web:80>web tls:443>8443 stats:9100>9100"; 3]);
        let side = &services.fixture.services.stable.as_ref().unwrap()["spec"]["ports"];
        assert_eq!(
            (&side[1]["appProtocol"], &side[2]["protocol"]),
            (&json!("https"), &json!("UDP"))
        );
        assert!(items(side).all(|port| port["nodePort"].is_null()));
    }
}

#[test]
fn the_canarys_port_and_discovered_ones_are_added_under_names_of_their_own() {
    let spec = json!({"port": 8080, "portDiscovery": true});
    let mut services = Services::adopting(
        users_service(json!([port("http", 80, 8080)])),
        spec,
        &[("a", 8080), ("b", 9090)],
    );
    assert_eq!(services.ports(), ["http:80>8080 http-8080:8080>8080 b:9090>9090"; 3]);
}

#[test]
fn a_port_name_in_the_spec_names_the_sides_and_renames_no_port_of_the_users() {
    let spec = json!({"port": 80, "portName": "grpc"});
    let ports = Services::adopting(users_service(json!([port("api", 80, 8080)])), spec, &[]).ports();
    assert_eq!(ports, ["api:80>8080", "grpc:80>8080", "grpc:80>8080"]);
}

#[test]
fn ports_that_an_earlier_version_took_away_come_back_and_none_that_serves_is_renamed() {
    let mut services = Services::adopting(three_ports(), json!({"port": 80}), &[("web", 8080)]);
    let mut cut = services.main();
    cut["spec"]["ports"] = json!([three_ports()["spec"]["ports"][0]]);
    let digest = |field: &str| serin_api::short_hash(&serin_api::go_json(&cut["spec"][field]));
    let written = json!({"selector": digest("selector"), "ports": digest("ports")});
    let saved = json!({"selector": {"app": "web"}, "ports": three_ports()["spec"]["ports"]});
    cut["metadata"]["annotations"]["serin.dev/original"] =
        json!(json!({"spec": saved, "written": written}).to_string());
    services.fixture.services.main = Some(cut.clone());
    services.fixture.services.stable.as_mut().unwrap()["spec"]["ports"] = json!([port("http", 80, "web")]);

    assert_eq!(services.ports()[1], "http:80>web tls:443>8443 stats:9100>9100");
    assert_eq!(services.main()["spec"]["ports"], three_ports()["spec"]["ports"]);
    let stripped = without_new_node_ports(&services.main(), &cut).unwrap();
    assert_eq!(
        Vec::from_iter(items(&stripped["spec"]["ports"]).map(|it| it["nodePort"].as_u64())),
        [Some(30000), None, None]
    );
}

#[test]
fn a_new_target_port_reaches_the_primary_only_with_the_pods_that_listen_on_it() {
    for has_webhook in [true, false] {
        let mut services = Services::adopting(
            users_service(json!([port("web", 80, 8080)])),
            json!({"port": 80}),
            &[("app", 8080)],
        );
        services.apply(json!([port("web", 80, 9090)]), has_webhook);
        assert_eq!(described(&services.main()) == "web:80>8080", has_webhook);
        assert_eq!(services.ports(), ["web:80>8080", "web:80>8080", "web:80>9090"]);
        assert!(
            services
                .app()
                .outdated_target_port_warning()
                .unwrap()
                .contains("no container declares the port 9090")
        );

        services.declared[1] = declared(&[("app", 9090)]);
        assert_eq!(services.ports(), ["web:80>app", "web:80>app", "web:80>9090"]);
        assert_eq!(services.app().outdated_target_port_warning(), None);
        (services.declared[0], services.is_updating) = (declared(&[("app", 9090)]), true);
        assert_eq!(services.ports()[0], "web:80>app");
        services.is_updating = false;
        assert_eq!(services.ports(), ["web:80>9090"; 3]);
    }
}

#[test]
fn a_port_with_no_name_keeps_its_number_and_a_rollback_forgets_the_new_one() {
    let first = || json!([port("web", 80, 8080)]);
    let mut services = Services::adopting(users_service(first()), json!({"port": 80}), &[("made-up", 8080)]);
    services.apply(json!([port("web", 80, 9090)]), true);
    services.declared[1] = declared(&[("made-up", 9090)]);
    assert_eq!(services.ports(), ["web:80>8080", "web:80>8080", "web:80>9090"]);
    services.apply(first(), true);
    services.write_until_unchanged(Split::HandedBack);
    assert_eq!(services.main()["spec"], users_service(first())["spec"]);
}

#[test]
fn applying_the_manifest_again_changes_nothing_with_the_webhook_and_is_noticed_without() {
    let ports = || json!([port("web", 80, 8080)]);
    let mut services = Services::adopting(users_service(ports()), json!({"port": 80}), &[]);
    let adopted = services.main();
    services.apply(ports(), true);
    assert!(services.main() == adopted && !is_selector_reset(&adopted));
    services.apply(ports(), false);
    assert!(is_selector_reset(&services.main()));
}

#[test]
fn with_the_webhook_flux_is_free_to_apply_the_main_service_and_its_new_ports() {
    let stops_flux =
        |service: &Value| service["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/reconcile"] == "disabled";
    let mut services = Services::adopting(users_service(json!([port("web", 80, 8080)])), json!({"port": 80}), &[]);
    assert!(stops_flux(&services.main()));
    services.fixture.settings.holds_edits = true;
    for split in [Split::AT_REST, Split::Evacuated] {
        services.write_until_unchanged(split);
        assert!(!stops_flux(&services.main()) && stops_flux(services.fixture.services.stable.as_ref().unwrap()));
    }
}

#[test]
fn a_port_that_the_user_adds_later_reaches_the_sides_and_outlasts_the_hand_back() {
    for has_webhook in [true, false] {
        let mut services = Services::adopting(users_service(json!([port("web", 80, 8080)])), json!({"port": 81}), &[]);
        let ports = json!([port("web", 80, 8080), port("admin", 90, 9090)]);
        services.apply(ports.clone(), has_webhook);
        assert_eq!(services.ports(), ["web:80>8080 admin:90>9090 http:81>81"; 3]);
        services.write_until_unchanged(Split::HandedBack);
        assert_eq!(services.main()["spec"], users_service(ports)["spec"]);
    }
}

#[test]
fn another_service_selects_what_the_main_one_does_until_it_is_given_back() {
    let mut services = Services::adopting(users_service(json!([port("web", 80, 8080)])), json!({"port": 80}), &[]);
    let headless = json!({"metadata": {}, "spec": {"clusterIP": "None", "selector": {"app": "web", "a": "b"}}});
    services.fixture.services.others = vec![OtherService {
        name: "peers".into(),
        live: headless.clone(),
        follows: true,
    }];
    for split in [Split::AT_REST, Split::Evacuated, Split::AT_REST] {
        services.write_until_unchanged(split);
        let expected = json!({"clusterIP": "None", "selector": services.main()["spec"]["selector"]});
        assert_eq!(services.fixture.services.others[0].live["spec"], expected);
    }
    services.fixture.services.others[0].follows = false;
    services.write_until_unchanged(Split::AT_REST);
    assert_eq!(services.fixture.services.others[0].live["spec"], headless["spec"]);
}

#[test]
fn a_manifest_that_arrives_after_serin_has_made_the_main_service_leaves_its_endpoints() {
    let mut made = super::owner().new_object(serin_api::Kind::SERVICE, "web");
    made["spec"] = json!({"selector": {"app": "web-primary"}, "ports": [{"port": 80, "targetPort": 8080}]});
    let mut applied = made.clone();
    applied["spec"] = json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 9090}]});
    assert_eq!(admit_service(&made, &applied), made);
}
