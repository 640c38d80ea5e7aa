//! The queries behind the built-in metrics, for each provider.

use std::time::Duration;

use serin_api::{
    Builtin,
    resources::{Provider, TargetKind},
};

use crate::{Subject, promql};

/// Where one provider records a canary's requests.
struct Row {
    provider: Provider,
    /// The label matchers that select the canary's series.
    selector: fn(&Subject) -> Result<String, Unmeasurable>,
    /// A counter of requests, and any matchers that it needs beside the selector.
    requests: (&'static str, &'static [&'static str]),
    /// The matcher that leaves out failed requests.
    success: &'static str,
    /// The buckets of a histogram of request duration, and the milliseconds in its unit.
    duration: (&'static str, u32),
}

const SECONDS: u32 = 1000;
const TRAEFIK_BUCKETS: &str = "traefik_service_request_duration_seconds_bucket";

#[rustfmt::skip]
const TABLE: &[Row] = &[
    Row { provider: Provider::Kubernetes, selector: pods, requests: ("http_request_duration_seconds_count", &[]), success: r#"status!~"5.*""#, duration: ("http_request_duration_seconds_bucket", SECONDS) },
    Row { provider: Provider::Traefik, selector: traefik_service, requests: (TRAEFIK_BUCKETS, &[r#"le="+Inf""#]), success: r#"code!~"5..""#, duration: (TRAEFIK_BUCKETS, SECONDS) },
];

/// Why no query can measure a subject.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unmeasurable {
    #[error("provider {0} has no built-in metrics")]
    Provider(Provider),
    #[error("the target's name is over {LONGEST_TARGET} characters, so its pods are named like the primary's")]
    LongTarget,
}

/// PromQL that gives `metric` over `window`, in percent or milliseconds.
pub(crate) fn query(subject: &Subject, metric: Builtin, window: Duration) -> Result<String, Unmeasurable> {
    let row = TABLE.iter().find(|row| row.provider == subject.provider);
    let row = row.ok_or(Unmeasurable::Provider(subject.provider))?;
    let selector = (row.selector)(subject)?;
    let range = promql::range(window);

    Ok(match metric {
        Builtin::SuccessRate => {
            let (series, matchers) = row.requests;
            let matchers = [&[selector.as_str()], matchers].concat().join(",");
            let all = format!("sum(rate({series}{{{matchers}}}{range}))");
            let good = format!("sum(rate({series}{{{matchers},{}}}{range}))", row.success);
            // When every request has failed there is no good series, and that is 0%, not a lack of data.
            // Dividing first makes a clean record exactly 100.
            format!("({good} or vector(0)) / {all} * 100")
        }
        Builtin::RequestDuration => {
            let (series, millis) = row.duration;
            format!("histogram_quantile(0.99, sum by (le) (rate({series}{{{selector}}}{range}))) * {millis}")
        }
    })
}

/// The characters of the names that Kubernetes generates. With no vowels, they cannot spell `primary`.
const GENERATED: &str = "[bcdfghjklmnpqrstvwxz2456789]";
/// Kubernetes cuts a pod's name to this length before it adds five random characters.
const POD_PREFIX: usize = 58;
/// Leaves room for a dash and the first character of the template's hash.
const LONGEST_TARGET: usize = POD_PREFIX - 2;
const LONGEST_HASH: usize = 10;

/// The target's pods, by name.
fn pods(subject: &Subject) -> Result<String, Unmeasurable> {
    let room = LONGEST_TARGET.checked_sub(subject.target.len()).ok_or(Unmeasurable::LongTarget)? + 1;
    let suffix = match subject.kind {
        // The primary's pods have at least the `p` of `primary` before their five characters.
        TargetKind::DaemonSet => format!("{GENERATED}{{5}}"),
        // A Service says nothing of its pods' names, so they are taken to be from a Deployment of its name.
        TargetKind::Deployment | TargetKind::Service => deployment_suffix(room),
    };
    let pod = promql::string(&format!("{}-{suffix}", promql::regex(&subject.target)));
    Ok(format!("kubernetes_namespace={},kubernetes_pod_name=~{pod}", promql::string(&subject.namespace)))
}

/// `<hash of the template>-<five characters>`, where all but the five is cut to `room` characters.
fn deployment_suffix(room: usize) -> String {
    let mut suffix = format!("{GENERATED}{{1,{LONGEST_HASH}}}-{GENERATED}{{5}}");
    if room <= LONGEST_HASH {
        // The cut takes the second dash. It may leave only the `p` of `primary`, with which no hash starts.
        suffix = format!("({suffix}|[^p]{GENERATED}{{{}}})", room - 1 + 5);
    }
    suffix
}

/// The canary Service, reached through our route or through an IngressRoute of its name, as load tests do.
/// Traefik ends the first name with the port and the second with a hash. A wider match could catch another app.
fn traefik_service(subject: &Subject) -> Result<String, Unmeasurable> {
    let name = format!("{}-{}-canary", subject.namespace, subject.service);
    // Traefik turns each run of punctuation into one dash.
    let words: Vec<_> = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let pattern = format!("{}-({}|[0-9a-f]{{20}})@kubernetescrd", promql::regex(&words.join("-")), subject.port);
    Ok(format!("service=~{}", promql::string(&pattern)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(provider: Provider, target: &str) -> Subject {
        Subject {
            provider,
            namespace: "shop".into(),
            kind: TargetKind::Deployment,
            target: target.into(),
            service: "front".into(),
            port: 80,
        }
    }

    fn queries(subject: &Subject) -> [String; 2] {
        [Builtin::SuccessRate, Builtin::RequestDuration]
            .map(|metric| query(subject, metric, Duration::from_secs(60)).unwrap().replace(GENERATED, "G"))
    }

    #[test]
    fn traefik_is_asked_about_the_canary_service_and_its_port() {
        let series = r#"traefik_service_request_duration_seconds_bucket{service=~"shop-front-canary-(80|[0-9a-f]{20})@kubernetescrd""#;
        let all = format!(r#"{series},le="+Inf""#);
        assert_eq!(
            queries(&subject(Provider::Traefik, "web")),
            [
                format!(r#"(sum(rate({all},code!~"5.."}}[60s])) or vector(0)) / sum(rate({all}}}[60s])) * 100"#),
                format!("histogram_quantile(0.99, sum by (le) (rate({series}}}[60s]))) * 1000"),
            ]
        );
    }

    #[test]
    fn traefik_names_have_no_double_dash() {
        let subject = Subject { namespace: "team--a".into(), ..subject(Provider::Traefik, "web") };
        assert_eq!(
            traefik_service(&subject).unwrap(),
            r#"service=~"team-a-front-canary-(80|[0-9a-f]{20})@kubernetescrd""#
        );
    }

    #[test]
    fn plain_kubernetes_is_asked_about_the_targets_pods() {
        let pods = r#"kubernetes_namespace="shop",kubernetes_pod_name=~"web\\.v2-G{1,10}-G{5}""#;
        let all = format!("http_request_duration_seconds_count{{{pods}");
        assert_eq!(
            queries(&subject(Provider::Kubernetes, "web.v2")),
            [
                format!(r#"(sum(rate({all},status!~"5.*"}}[60s])) or vector(0)) / sum(rate({all}}}[60s])) * 100"#),
                format!(
                    "histogram_quantile(0.99, sum by (le) (rate(http_request_duration_seconds_bucket{{{pods}}}[60s]))) * 1000"
                ),
            ]
        );
    }

    #[test]
    fn a_daemon_sets_pods_have_no_hash_so_the_primarys_do_not_match() {
        let subject = Subject { kind: TargetKind::DaemonSet, ..subject(Provider::Kubernetes, "web") };
        assert_eq!(
            pods(&subject).unwrap().replace(GENERATED, "G"),
            r#"kubernetes_namespace="shop",kubernetes_pod_name=~"web-G{5}""#
        );
    }

    #[test]
    fn a_service_target_is_measured_by_its_own_provider() {
        for row in TABLE {
            let deployment = subject(row.provider, "web");
            assert_eq!(queries(&Subject { kind: TargetKind::Service, ..deployment.clone() }), queries(&deployment));
        }
    }

    #[test]
    fn pods_whose_names_were_cut_short_are_still_selected() {
        for (length, suffix) in
            [(46, "G{1,10}-G{5}"), (47, "(G{1,10}-G{5}|[^p]G{14})"), (56, "(G{1,10}-G{5}|[^p]G{5})")]
        {
            let selector = pods(&subject(Provider::Kubernetes, &"a".repeat(length))).unwrap().replace(GENERATED, "G");
            assert!(selector.ends_with(&format!("a-{suffix}\"")), "{selector}");
        }
    }

    #[test]
    fn pods_that_cannot_be_told_from_the_primarys_are_not_measured() {
        assert_eq!(pods(&subject(Provider::Kubernetes, &"a".repeat(57))), Err(Unmeasurable::LongTarget));
    }
}
