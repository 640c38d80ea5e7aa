//! The selectors. What the queries find is tested against a real Prometheus.

use serin_api::{Builtin, BuiltinMeasure, Side, resources::Provider};
use serin_api::{PerSide, PodNames};

use super::{selectors::*, *};
use crate::MeasuredCanary;

fn measured_canary(provider: Provider, target: &str) -> MeasuredCanary {
    MeasuredCanary {
        provider,
        namespace: "shop".into(),
        workload_kind: "Deployment",
        has_primary: true,
        target: target.into(),
        pod_names: Default::default(),
        side: Side::Candidate,
        service: "front".into(),
        port: 80,
        route: "my.route".into(),
        service_addresses: Default::default(),
        stable_route: "my.route".into(),
        matchers: Default::default(),
    }
}

fn search(measured_canary: &MeasuredCanary, required_data: RequiredData) -> Result<String, Unmeasurable> {
    let (measure, pods) = (
        BuiltinMeasure::new(Builtin::SuccessRate, Duration::ZERO),
        [Pod {
            address: Some("::1".into()),
            ..Pod::default()
        }],
    );
    LayoutSearch::new(measured_canary, &measure, required_data, [&pods, &pods]).map(|search| search.query())
}

fn names(measured_canary: &MeasuredCanary, side: Side) -> Result<String, Unmeasurable> {
    pod_names(measured_canary, side).map(|names| names.replace(GENERATED_CHAR, "G"))
}

#[test]
fn traefik_names_have_no_double_dash() {
    let measured_canary = MeasuredCanary {
        namespace: "team--a".into(),
        ..measured_canary(Provider::Traefik, "web")
    };
    assert_eq!(
        traefik(&measured_canary, Side::Candidate).unwrap()[0],
        r#"service=~"team-a-front-canary-(80|[0-9a-f]{20})@kubernetescrd""#
    );
}

#[test]
fn a_deployments_pods_have_a_hash_and_a_daemon_sets_have_none() {
    let of = |pod_names| {
        names(
            &MeasuredCanary {
                pod_names: PerSide::all(pod_names),
                ..measured_canary(Provider::Kubernetes, "web.v2")
            },
            Side::Candidate,
        )
        .unwrap()
    };
    assert_eq!(
        [PodNames::Hashed, PodNames::Random].map(of),
        [r"web\.v2-G{1,10}-G{5}", r"web\.v2-G{5}"]
    );
}

#[test]
fn pods_whose_names_were_cut_short_are_still_selected() {
    for (length, suffix) in [
        (46, "G{1,10}-G{5}"),
        (47, "(G{1,10}-G{5}|[^p]G{14})"),
        (56, "(G{1,10}-G{5}|[^p]G{5})"),
    ] {
        let names = names(
            &measured_canary(Provider::Kubernetes, &"a".repeat(length)),
            Side::Candidate,
        )
        .unwrap();
        assert!(names.ends_with(&format!("a-{suffix}")), "{names}");
    }
}

#[test]
fn pods_that_cannot_be_told_by_name_are_not_measured_though_bounds_can_do_without_the_primarys() {
    let of = |length, required_data| {
        search(
            &measured_canary(Provider::Kubernetes, &"a".repeat(length)),
            required_data,
        )
        .map(drop)
    };
    assert_eq!(of(57, RequiredData::Outcomes), Err(Unmeasurable::LongTarget));
    assert_eq!(
        [of(49, RequiredData::Buckets), of(49, RequiredData::Outcomes)],
        [Err(Unmeasurable::LongPrimary), Ok(())]
    );
}

#[test]
fn linkerd_and_osm_select_a_daemon_set_as_one() {
    let measured_canary = MeasuredCanary {
        workload_kind: "DaemonSet",
        ..measured_canary(Provider::Linkerd, "web")
    };
    assert!(linkerd(&measured_canary, Side::Candidate).unwrap()[0].contains(r#"daemonset="web""#));
    assert!(osm(&measured_canary, Side::Candidate).unwrap()[0].contains(r#"destination_kind="DaemonSet""#));
}

#[test]
fn extra_matchers_go_escaped_into_every_selector() {
    for provider in Provider::ALL {
        let measured_canary = MeasuredCanary {
            matchers: [("cluster".into(), r#"eu"\"#.into())].into(),
            ..measured_canary(provider, "web")
        };
        for query in [
            RequiredData::Outcomes,
            RequiredData::DurationStatistic,
            RequiredData::Buckets,
        ]
        .map(|required_data| search(&measured_canary, required_data).unwrap())
        {
            // A brace before a digit is a regex's.
            let selectors = query
                .split('{')
                .skip(1)
                .filter(|rest| rest.starts_with(char::is_alphabetic))
                .count();
            assert!(
                selectors > 0 && query.matches(r#",cluster="eu\"\\""#).count() == selectors,
                "{query}"
            );
        }
    }
}

#[test]
fn the_sides_of_a_stateful_set_are_told_apart_by_ordinal() {
    let measured_canary = MeasuredCanary {
        has_primary: false,
        pod_names: PerSide {
            stable: PodNames::Ordinals(8..10),
            candidate: PodNames::Ordinals(10..12),
        },
        ..measured_canary(Provider::Kubernetes, "db")
    };
    assert_eq!(
        [Side::Stable, Side::Candidate].map(|side| pod_names(&measured_canary, side).unwrap()),
        ["db-(8|9)", "db-(10|11)"]
    );
}
