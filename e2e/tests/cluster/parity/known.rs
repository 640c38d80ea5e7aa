//! The differences that docs/migrating-from-flagger.md lists, in its order.

/// For each difference: the rows (samples or variants) that have it, or "" for all, and the texts that identify it.
const KNOWN: &[(&str, &[&str])] = &[
    // Objects
    ("", &[".serin.dev/", "annotations.flagger-id is"]),
    (
        "",
        &[
            "WaitingPromotion Deployment/web.spec.paused",
            "WaitingPromotion Deployment/web.spec.progressDeadline",
        ],
    ),
    (
        "autoscaler-and-config",
        &[
            " ConfigMap/web-settings-",
            " Secret/web-token-",
            "Ref.name is",
            "configMap.name is",
        ],
    ),
    (
        "",
        &[
            r#"toolkit.fluxcd.io/driftDetection is "disabled""#,
            r#"toolkit.fluxcd.io/reconcile is "disabled""#,
        ],
    ),
    ("", &[" finalizers is", ".metadata.ownerReferences is"]),
    // Routes
    ("contour contour-ab gloo gloo-ab", &["weight is 0, not absent"]),
    ("blue-green", &["shares is [0,100,0], not [0,99,0]"]),
    // The harness reads a weight that Flagger leaves out as Traefik would.
    ("gloo-ab", &["shares is [0,100,0,100,0], not [0,99,0,99,0]"]),
    ("contour-ab", &["shares is [0,100,0,100,0], not [0]"]),
    (
        "istio-ab",
        &[
            r#"user-agent.regex is "^.*Firefox/140\\.0$", not absent"#,
            "shares is [0,100,0,100,0], not",
        ],
    ),
    (
        "istio-ab",
        &[
            "http[0].route[0].weight is 0, not 100",
            "http[0].route[1].weight is 100, not 0",
        ],
    ),
    (
        "istio gatewayapi-affinity",
        &[
            "Cookie",
            "cookie",
            "canary=",
            "primary=",
            "Succeeded VirtualService/web.spec.http[1]",
        ],
    ),
    (
        "istio istio-ab",
        &["flagger.kubernetes.io/original-configuration is absent"],
    ),
    ("istio-ab istio-mirror istio-tcp", &[" DestinationRule/web-"]),
    (
        "appmesh appmesh-ab",
        &["VirtualRouter/web-canary.spec.routes[0].httpRoute.action.weightedTargets[1]"],
    ),
    (
        "skipper",
        &["Ingress/web-canary.metadata.annotations.zalando.org/skipper-predicate"],
    ),
    (
        "nginx nginx-ab",
        &[r#"paths[0].backend.service.name is "web-primary", not "web-canary""#],
    ),
    ("gatewayapi-mirror", &["requestMirror.percent is 50, not absent"]),
    ("gloo gloo-ab", &["inheritableMatchers is true, not absent"]),
    ("gloo", &["spec.outlierDetection.consecutive5xx is 5, not absent"]),
    (
        "knative",
        &[
            "WaitingPromotion Service/web.spec.traffic[0].",
            "traffic[1].latestRevision is false, not absent",
        ],
    ),
    ("apisix", &["websocket is absent, not false"]),
    // Status
    (
        "",
        &[
            "WaitingPromotion status.canaryWeight",
            "WaitingPromotion status.iterations",
        ],
    ),
    ("", &["WaitingPromotion Promoted.message", "Failed Promoted.message"]),
    // Events and hooks
    (
        "",
        &[
            "external check rollout failed",
            "not ready: waiting for rollout to finish",
        ],
    ),
    ("knative", &["named in spec.targetRef, has no revision"]),
    (
        "kubernetes",
        &[r#""Routing all traffic to primary" is "Normal", not absent"#],
    ),
    ("istio-mirror", &["Mirroring traffic to canary", "canary weight 0"]),
    (
        "istio-tcp",
        &["all the metrics providers are available!", "hook event in Initializing"],
    ),
    (
        "",
        &[
            "hook event in Waiting is",
            "hook event in Promoting is",
            "hook event in Finalising is",
        ],
    ),
    // Metrics
    (
        "",
        &[
            r#"metric flagger_canary_successes_total{analysis_status="skipped""#,
            "metric flagger_info{",
        ],
    ),
];

/// How the routes of several A/B matches differ, field by field. Each line begins with its row.
const MATCHES: &str = include_str!("matches.txt");

pub fn is_documented(row: &str, difference: &str) -> bool {
    let in_any_phase = difference.split_once(' ').map(|(_, rest)| format!("{row} {rest}"));
    let of_row = KNOWN
        .iter()
        .filter(|(rows, _)| rows.is_empty() || rows.split(' ').any(|it| it == row));
    of_row
        .flat_map(|(_, patterns)| *patterns)
        .any(|pattern| difference.contains(pattern))
        || MATCHES.lines().any(|line| Some(line) == in_any_phase.as_deref())
}
