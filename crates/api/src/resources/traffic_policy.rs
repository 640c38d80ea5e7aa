//! `spec.service.trafficPolicy`, which is passed on to Istio's DestinationRules.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wire::{self, string_enum};

/// How proxies connect to an app's pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrafficPolicy {
    /// Limits on each proxy's connections to the app.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_pool: Option<ConnectionPool>,
    /// How a proxy picks a pod for a request. Set either `simple` or `consistentHash`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<LoadBalancer>,
    /// When a proxy stops using a pod that keeps failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outlier_detection: Option<OutlierDetection>,
    /// How connections to the app are encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
}

/// Limits on connections.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionPool {
    /// Limits for HTTP/1.1, HTTP/2 and gRPC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpConnectionPool>,
}

/// Limits on HTTP connections.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpConnectionPool {
    /// Whether HTTP/1.1 requests travel to the app as HTTP/2. `DEFAULT` follows the mesh's setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub h2_upgrade_policy: Option<H2UpgradePolicy>,
    /// How many requests may queue for a connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http1_max_pending_requests: Option<i32>,
    /// How many requests may be in flight at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http2_max_requests: Option<i32>,
    /// How long an unused connection stays open, such as `5m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<String>,
    /// How many requests a connection carries before it is closed. 1 turns keep-alive off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_requests_per_connection: Option<i32>,
    /// How many retries may be in flight at once, over all pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_retries: Option<i32>,
}

string_enum! {
    /// Whether to speak HTTP/2 to the app.
    pub enum H2UpgradePolicy {
        /// As the mesh is configured.
        Default = "DEFAULT",
        /// Never.
        DoNotUpgrade = "DO_NOT_UPGRADE",
        /// Always.
        Upgrade = "UPGRADE",
    }
}

/// How a pod is picked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("oneOf" = [
    { "required": ["simple"] },
    {
        "required": ["consistentHash"],
        "properties": { "consistentHash": {
            "oneOf": wire::exactly_one(&["httpHeaderName", "httpCookie", "useSourceIp", "httpQueryParameterName"]),
        } },
    },
]))]
pub struct LoadBalancer {
    /// Send requests that share a key to the same pod. Name exactly one source for the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consistent_hash: Option<ConsistentHash>,
    /// How traffic is spread over regions and zones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locality_lb_setting: Option<LocalityLbSetting>,
    /// A balancing algorithm that needs no settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub simple: Option<SimpleLoadBalancer>,
    /// How long a new pod takes to work up to its full share, as a duration such as `60s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warmup_duration_secs: Option<String>,
}

string_enum! {
    /// A balancing algorithm.
    pub enum SimpleLoadBalancer {
        /// Each pod in turn.
        RoundRobin = "ROUND_ROBIN",
        /// The older name for `LEAST_REQUEST`.
        LeastConn = "LEAST_CONN",
        /// Any healthy pod.
        Random = "RANDOM",
        /// The address that the caller asked for.
        Passthrough = "PASSTHROUGH",
        /// A pod with few requests in flight.
        LeastRequest = "LEAST_REQUEST",
    }
}

/// The key by which requests stick to a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsistentHash {
    /// Take the key from a cookie, which the proxy sets if it is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_cookie: Option<HashCookie>,
    /// Take the key from the header of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_header_name: Option<String>,
    /// Take the key from the query parameter of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_query_parameter_name: Option<String>,
    /// The fewest points on the hash ring. More points spread the load more evenly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minimum_ring_size: Option<i64>,
    /// Use the caller's IP address as the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_source_ip: Option<bool>,
}

/// A cookie that holds a hash key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HashCookie {
    /// What the cookie is called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The URL path for which the browser sends it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// How long the browser keeps it, such as `1h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<String>,
}

/// Balancing between localities.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalityLbSetting {
    /// Fixed shares between localities. Use this or `failover`, not both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distribute: Option<Vec<LocalityDistribution>>,
    /// Turns balancing by locality on or off for this app, whatever the mesh's setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// Which region takes over when another has no healthy pod. Works only with `outlierDetection`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover: Option<Vec<LocalityFailover>>,
}

/// Where one locality's traffic goes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalityDistribution {
    /// The callers' locality, as `region/zone/subzone`, where `*` stands for any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The percentage that each locality receives. They must add up to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<BTreeMap<String, i64>>,
}

/// One region's fallback.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalityFailover {
    /// The callers' region.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The region that serves them when their own cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
}

/// When a failing pod is ejected from the pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutlierDetection {
    /// How long a first ejection lasts, such as `30s`. Repeated ones last longer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_ejection_time: Option<String>,
    /// Eject a pod after this many 5xx responses in a row.
    #[serde(rename = "consecutive5xxErrors", skip_serializing_if = "Option::is_none")]
    pub consecutive_5xx_errors: Option<i64>,
    /// Eject a pod after this many errors in a row. Istio has replaced it with the more specific counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consecutive_errors: Option<i32>,
    /// Eject a pod after this many responses in a row with status 502, 503 or 504.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consecutive_gateway_errors: Option<i32>,
    /// Eject a pod after this many failures in a row that the proxy saw itself, such as refused connections. Works
    /// only with `splitExternalLocalOriginErrors`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consecutive_local_origin_failures: Option<i32>,
    /// How often pods are considered for ejection, such as `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<String>,
    /// The largest percentage of pods that may be ejected at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ejection_percent: Option<i32>,
    /// With a smaller percentage of healthy pods than this, all pods get traffic again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_health_percent: Option<i32>,
    /// Count failures that the proxy saw itself apart from errors that the app returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split_external_local_origin_errors: Option<bool>,
}

/// TLS from a proxy to the app.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientTls {
    /// Path, in the proxy, of the CA certificates that the app's certificate is checked against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_certificates: Option<String>,
    /// Path, in the proxy, of the certificate that it presents in mode `MUTUAL`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_certificate: Option<String>,
    /// `DISABLE` for plain text, `SIMPLE` for TLS, `MUTUAL` for TLS with the client certificate given here, or
    /// `ISTIO_MUTUAL` for TLS with Istio's own certificates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<TlsMode>,
    /// Path, in the proxy, of the key that belongs to `clientCertificate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private_key: Option<String>,
    /// The server name that the proxy asks for in the handshake.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sni: Option<String>,
    /// Names of which the app's certificate must carry at least one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject_alt_names: Option<Vec<String>>,
}

string_enum! {
    /// How a connection is secured.
    pub enum TlsMode {
        /// Not at all.
        Disable = "DISABLE",
        /// The app presents a certificate.
        Simple = "SIMPLE",
        /// Both sides present one.
        Mutual = "MUTUAL",
        /// Both sides present one that Istio issued.
        IstioMutual = "ISTIO_MUTUAL",
    }
}
