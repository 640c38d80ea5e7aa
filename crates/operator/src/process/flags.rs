//! The command line: Flagger's flags and ours.

use std::{ffi::OsString, num::NonZeroU32, path::PathBuf, time::Duration};

use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser, error::ErrorKind};
use serin_api::{Defaults, Hook, Plan, duration, resources::Provider};
use serin_egress::AllowList;
use serin_notify::Chat;
use serin_runtime::{Name, Rate, Scope};
use tracing::Level;
use url::Url;

use super::{
    alert_flags::AlertFlags, go_syntax, logs::Encoding, metric_flags::MetricFlags, webhook_flags::WebhookFlags,
};
use crate::shard::{BadRequirement, Selection, Shard};

/// Flags that tune Flagger's polling and its Go libraries. They are accepted, and named in the log.
const WITHOUT_EFFECT: IgnoredFlags = IgnoredFlags {
    values: &[
        "control-loop-interval",
        "log_backtrace_at",
        "log_dir",
        "log_file",
        "log_file_max_size",
        "stderrthreshold",
        "threadiness",
        "v",
        "vmodule",
    ],
    booleans: &[
        "add_dir_header",
        "alsologtostderr",
        "logtostderr",
        "one_output",
        "skip_headers",
        "skip_log_headers",
        "zap-replace-globals",
    ],
};

/// A progressive-delivery operator for Kubernetes. Flags take one dash or two.
#[derive(Debug, Parser)]
#[command(name = "serin", version, args_override_self = true)]
pub(super) struct Flags {
    /// The kubeconfig file [default: KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// The kubeconfig of the cluster that holds the routers' objects [default: the same cluster]
    #[arg(long, value_name = "FILE")]
    kubeconfig_service_mesh: Option<OsString>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL", value_parser = master)]
    pub master: Option<Optional<http::Uri>>,
    /// The most API calls a second; a negative number lifts the limit
    #[arg(long, value_name = "CALLS", default_value_t = 100, allow_negative_numbers = true)]
    kubeconfig_qps: i32,
    /// The most API calls at once, after a quiet spell
    #[arg(long, value_name = "CALLS", default_value_t = 250)]
    kubeconfig_burst: u32,
    /// The namespaces to watch, with commas between them or the flag repeated [default: all]
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',', value_parser = dns_label)]
    namespace: Vec<String>,
    /// Look after only the Canaries and Rollouts that this label selector picks, under a Lease of their own [default:
    /// all]
    #[arg(long, value_name = "SELECTOR", value_parser = shard)]
    watch_label_selector: Option<Optional<Shard>>,
    /// The most Canaries that may release at once, while the rest wait in order of arrival; 0 is no limit
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub max_concurrent_releases: usize,
    /// The router for Canaries that name none
    #[arg(long, value_name = "PROVIDER", default_value = "istio", value_parser = provider)]
    mesh_provider: MeshProvider,
    /// What comes before the slash in NGINX's canary annotations
    #[arg(long, value_name = "PREFIX", default_value = "nginx.ingress.kubernetes.io")]
    ingress_annotations_prefix: String,
    /// The ingress class of Contour's proxies
    #[arg(long, value_name = "CLASS", default_value = "", hide_default_value = true)]
    ingress_class: String,
    /// Block a Canary that refers to an object in another namespace
    #[arg(long, value_name = "BOOL", default_value = "false", value_parser = go_syntax::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub no_cross_namespace_refs: bool,
    /// The Prometheus for Canaries that name none
    #[arg(long, value_name = "URL", default_value = "http://prometheus:9090", value_parser = Plan::http_url)]
    metrics_server: Url,
    #[command(flatten)]
    pub metrics: MetricFlags,
    /// The floor under analysis.interval
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::positive)]
    min_interval: Duration,
    /// The wait between moving traffic off pods and stopping them, for Canaries that set none [default: 10s, and more
    /// for a router that needs it]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    drain: Option<Duration>,
    /// Add the conditions Ready, Reconciling and Stalled, for Canaries and Rollouts that do not set spec.kstatus
    #[arg(long, value_name = "BOOL", default_value = "false", value_parser = go_syntax::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    kstatus: bool,
    /// Treat a change to a ConfigMap or Secret as a new revision, and give primaries copies of their own
    #[arg(long, value_name = "BOOL", default_value = "true", value_parser = go_syntax::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_config_tracking: bool,
    /// The only hosts, *.suffixes, addresses and CIDRs that hooks, checks and alerts may call [default: all but
    /// link-local addresses]
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    pub allow_destinations: AllowList,
    /// Receives the Events of Canaries that have no event hook; EVENT_WEBHOOK_URL overrides it
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true)]
    event_webhook: String,
    #[command(flatten)]
    pub alerts: AlertFlags,
    /// The labels that may tell a workload's pods from its primary's, in order of preference
    #[arg(long, value_name = "KEYS", default_value = serin_workload::SELECTOR_LABELS)]
    selector_labels: String,
    /// The prefixes of the labels that primaries take from their targets; * takes all
    #[arg(long, value_name = "PREFIXES", default_value = "", hide_default_value = true)]
    include_label_prefix: String,
    /// Act only while holding a Lease, so that several copies can run
    #[arg(long, value_name = "BOOL", default_value = "false", value_parser = go_syntax::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_leader_election: bool,
    /// The namespace of that Lease, unless --namespace names exactly one
    #[arg(long, value_name = "NAMESPACE", default_value = "kube-system")]
    leader_election_namespace: String,
    /// The name of that Lease
    #[arg(long, value_name = "NAME", default_value = "flagger-leader-election")]
    leader_election_id: String,
    /// Write nothing: print what serin would change in the cluster as it stands, and exit
    #[arg(long, value_name = "BOOL", default_value = "false", value_parser = go_syntax::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub dry_run: bool,
    /// Take serin's finalizers off the Canaries and Rollouts that these flags cover, and exit; run it after removing
    /// serin
    #[arg(long, conflicts_with = "dry_run")]
    pub uninstall: bool,
    /// Print the CRDs of this version, for kubectl apply, and exit
    #[arg(long)]
    pub print_crds: bool,
    #[command(flatten)]
    pub webhook: WebhookFlags,
    /// The port for /healthz, /readyz and /metrics
    #[arg(long, default_value_t = 8080)]
    pub port: u16,
    /// debug, info, warn or error
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = level)]
    pub log_level: Level,
    /// The format of log lines
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    pub zap_encoding: Encoding,
    #[arg(skip)]
    pub event_hook: Option<Hook>,
    #[arg(skip)]
    pub chat: Option<Chat>,
    #[arg(skip)]
    without_effect: Vec<&'static str>,
}

impl Flags {
    pub fn read(
        args: impl IntoIterator<Item = OsString>,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self, clap::Error> {
        let command = WITHOUT_EFFECT.add_to(Self::command());
        let args = go_syntax::translate(&command, args);
        let matches = command.try_get_matches_from(args)?;
        let flags = Self::from_arg_matches(&matches)?;
        let from_variable = variable("EVENT_WEBHOOK_URL").and_then(|url| url.into_string().ok());
        // Checked here and not by clap, whose errors would quote a URL that may hold a secret.
        let url = from_variable
            .iter()
            .chain([&flags.event_webhook])
            .find(|url| !url.is_empty())
            .map(|url| Plan::http_url(url));
        let invalid = |problem| clap::Error::raw(ErrorKind::InvalidValue, format!("the event webhook {problem}\n"));
        let event_hook = url.transpose().map_err(invalid)?.map(Hook::global_event);
        let chat = flags.alerts.chat(variable)?;
        Ok(Self {
            event_hook,
            chat,
            without_effect: WITHOUT_EFFECT.used(&matches).collect(),
            ..flags
        })
    }

    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.kubeconfig
            .as_ref()
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    }

    pub fn mesh_kubeconfig(&self) -> Option<PathBuf> {
        self.kubeconfig_service_mesh
            .as_ref()
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    }

    pub fn routers(&self, remote_mesh: bool) -> serin_traffic::Settings {
        serin_traffic::Settings {
            nginx_prefix: self.ingress_annotations_prefix.clone(),
            ingress_class: Some(self.ingress_class.clone()).filter(|class| !class.is_empty()),
            smi_mesh: self.mesh_provider.smi_mesh.clone(),
            remote_mesh,
            is_namespaced: !self.scope().namespaces.is_empty(),
            holds_edits: self.webhook.settings().is_some(),
        }
    }

    pub fn selection(&self) -> Selection {
        Selection {
            scope: self.scope(),
            shard: self.watch_label_selector.clone().and_then(|Optional(shard)| shard),
        }
    }

    pub fn scope(&self) -> Scope {
        Scope {
            namespaces: self
                .namespace
                .iter()
                .filter(|namespace| !namespace.is_empty())
                .cloned()
                .collect(),
        }
    }

    /// Reads the two flags as client-go does: zero stands for its default, and a negative rate for no limit.
    pub fn rate(&self) -> Option<Rate> {
        let or = |number, default| NonZeroU32::new(number).or(NonZeroU32::new(default));
        let qps = u32::try_from(self.kubeconfig_qps).ok()?;
        Some(Rate {
            per_second: or(qps, 5)?,
            burst: or(self.kubeconfig_burst, 10)?,
        })
    }

    /// Where the Lease is, if there is an election.
    pub fn lease(&self) -> Option<Name> {
        let watched = self.scope().namespaces;
        let namespace = match watched.first() {
            Some(only) if watched.len() == 1 => only,
            _ => &self.leader_election_namespace,
        };
        self.enable_leader_election
            .then(|| Name::new(namespace, &self.leader_election_id))
    }

    pub fn provider(&self) -> Provider {
        self.mesh_provider.provider
    }

    pub fn defaults(&self) -> Defaults {
        let Self {
            min_interval,
            drain,
            kstatus,
            ..
        } = *self;
        Defaults {
            provider: self.provider(),
            metrics_server: self.metrics_server.clone(),
            min_interval,
            drain,
            kstatus,
        }
    }

    pub fn workloads(&self) -> serin_workload::Settings {
        let list = |text: &str| {
            text.split(',')
                .filter(|item| !item.is_empty())
                .map(str::to_owned)
                .collect()
        };
        serin_workload::Settings {
            selector_labels: list(&self.selector_labels),
            label_prefixes: list(&self.include_label_prefix),
            track_config: self.enable_config_tracking,
            holds_edits: self.webhook.settings().is_some(),
        }
    }

    pub fn without_effect(&self) -> impl Iterator<Item = &'static str> {
        self.without_effect.iter().copied()
    }
}

/// The names of flags that are accepted and ignored, by whether they take a value or are booleans.
struct IgnoredFlags {
    values: &'static [&'static str],
    booleans: &'static [&'static str],
}

impl IgnoredFlags {
    fn add_to(&self, command: Command) -> Command {
        let flag = |name: &&'static str| Arg::new(*name).long(*name).hide(true);
        let boolean = |name| {
            flag(name)
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true")
                .value_parser(go_syntax::boolean)
        };
        command
            .args(self.values.iter().map(flag))
            .args(self.booleans.iter().map(boolean))
    }

    fn used(&self, matches: &ArgMatches) -> impl Iterator<Item = &'static str> {
        let values = self
            .values
            .iter()
            .filter(|name| matches.get_one::<String>(name).is_some_and(|it| !it.is_empty()));
        values
            .chain(self.booleans.iter().filter(|name| matches.get_one(name) == Some(&true)))
            .copied()
    }
}

#[derive(Clone, Debug)]
struct MeshProvider {
    provider: Provider,
    /// The mesh behind SMI, as in `smi:v1alpha2:linkerd`.
    smi_mesh: Option<String>,
}

fn provider(text: &str) -> Result<MeshProvider, String> {
    use Provider::*;
    // Flagger accepts these names with any suffix. Where one starts with another, the longer comes first.
    let prefixes = [
        AppMeshV1beta2,
        Gloo,
        GatewayApiV1beta1,
        GatewayApiV1,
        SmiV1alpha1,
        SmiV1alpha2,
        SmiV1alpha3,
    ];
    let prefixed = || {
        prefixes
            .into_iter()
            .find(|provider| text.starts_with(provider.as_str()))
    };
    let provider = Provider::named(text).or_else(prefixed).ok_or_else(|| {
        format!(
            "must be one of {}",
            Vec::from_iter(Provider::ALL.iter().map(|provider| provider.as_str())).join(", ")
        )
    })?;
    let smi_mesh = text
        .strip_prefix("smi:")
        .and_then(|rest| rest.split_once(':'))
        .map(|(_, mesh)| mesh.to_owned());
    Ok(MeshProvider { provider, smi_mesh })
}

/// The value of a flag for which the empty string means none.
#[derive(Clone, Debug)]
pub(super) struct Optional<T>(pub Option<T>);

fn master(text: &str) -> Result<Optional<http::Uri>, http::uri::InvalidUri> {
    (!text.is_empty()).then(|| text.parse()).transpose().map(Optional)
}

fn shard(text: &str) -> Result<Optional<Shard>, BadRequirement> {
    (!text.trim().is_empty())
        .then(|| text.parse())
        .transpose()
        .map(Optional)
}

pub(super) fn dns_label(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_name = name
        .bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    is_name
        .then(|| name.to_owned())
        .ok_or("must have only lower-case letters, digits and dashes")
}

fn level(text: &str) -> Result<Level, &'static str> {
    match text {
        "debug" => Ok(Level::DEBUG),
        "info" => Ok(Level::INFO),
        "warn" | "warning" => Ok(Level::WARN),
        "error" | "fatal" | "panic" => Ok(Level::ERROR),
        _ => Err("must be debug, info, warn or error"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Flags, clap::Error> {
        Flags::read(
            ["serin"].into_iter().chain(line.split_whitespace()).map(OsString::from),
            |_| None,
        )
    }

    #[test]
    fn flags_take_one_dash_or_two_and_the_last_repeat_wins() {
        let flags =
            read("-port=1 --port 2 -drain 1m30s -kstatus -mesh-provider traefik -include-label-prefix -x").unwrap();
        assert_eq!(
            (flags.port, flags.drain, flags.kstatus),
            (2, Some(Duration::from_secs(90)), true)
        );
        assert_eq!(
            (flags.provider(), flags.workloads().label_prefixes),
            (Provider::Traefik, vec!["-x".to_owned()])
        );
    }

    #[test]
    fn a_boolean_takes_gos_spellings_but_never_the_next_argument() {
        assert!(!read("-kstatus=F").unwrap().kstatus);
        assert_eq!(read("-kstatus false").unwrap_err().exit_code(), 2);
    }

    #[test]
    fn a_provider_keeps_flaggers_prefixed_forms_but_a_bare_family_is_no_provider() {
        let read = |name| {
            read(&format!("-mesh-provider={name}"))
                .map(|it| (it.provider(), it.routers(false).smi_mesh))
                .ok()
        };
        assert_eq!(
            read("smi:v1alpha2:linkerd"),
            Some((Provider::SmiV1alpha2, Some("linkerd".to_owned())))
        );
        assert_eq!(read("gatewayapi:v1beta1:x"), Some((Provider::GatewayApiV1beta1, None)));
        assert_eq!(read("gatewayapi:v1alpha2"), Some((Provider::GatewayApiV1, None)));
        assert_eq!(
            [read("gatewayapi"), read("smi"), read("appmesh:v1beta1")],
            [None, None, None]
        );
    }

    #[test]
    fn a_mistyped_provider_level_or_flag_stops_the_start() {
        assert!(
            read("-mesh-provider=treafik")
                .unwrap_err()
                .to_string()
                .contains("smi:v1alpha3, traefik")
        );
        assert!(
            read("-log-level=loud").is_err() && read("-no-such-flag").is_err() && read("-metrics-server=").is_err()
        );
        assert_eq!(read("-log-level=warning").unwrap().log_level, Level::WARN);
    }

    #[test]
    fn debug_lines_must_be_asked_for() {
        assert_eq!(
            ["", "-log-level=debug"].map(|line| read(line).unwrap().log_level),
            [Level::INFO, Level::DEBUG]
        );
    }

    #[test]
    fn the_event_webhooks_variable_beats_its_flag_and_a_bad_one_is_not_quoted() {
        let args = || ["serin", "-event-webhook=http://flag"].map(OsString::from);
        let with = |url: &str| Flags::read(args(), |name| (name == "EVENT_WEBHOOK_URL").then(|| url.into()));
        let host = |url| {
            with(url)
                .unwrap()
                .event_hook
                .unwrap()
                .url
                .host_str()
                .unwrap()
                .to_owned()
        };
        assert_eq!([host("http://variable"), host("")], ["variable", "flag"]);
        assert!(!with("secret").unwrap_err().to_string().contains("secret"));
    }

    #[test]
    fn the_lease_is_in_the_watched_namespace_if_there_is_one() {
        let namespace = |line| read(line).unwrap().lease().map(|lease| lease.namespace);
        assert_eq!(namespace("-leader-election-namespace=a"), None);
        assert_eq!(namespace("-enable-leader-election").as_deref(), Some("kube-system"));
        assert_eq!(
            namespace("-enable-leader-election -leader-election-namespace=a -namespace=b").as_deref(),
            Some("b")
        );
    }

    #[test]
    fn several_namespaces_add_up_and_leave_the_lease_to_its_own_flag() {
        let flags = read("-enable-leader-election -namespace=b,a -namespace c -namespace=").unwrap();
        assert_eq!(Vec::from_iter(flags.scope().namespaces), ["a", "b", "c"]);
        assert_eq!(
            flags.lease().map(|lease| lease.namespace).as_deref(),
            Some("kube-system")
        );
        assert!(read("-namespace=a/b").is_err());
    }

    #[test]
    fn the_rate_is_read_as_flagger_reads_it() {
        let rate = |line| {
            read(line)
                .unwrap()
                .rate()
                .map(|rate| (rate.per_second.get(), rate.burst.get()))
        };
        assert_eq!(rate(""), Some((100, 250)));
        assert_eq!(rate("-kubeconfig-qps=0 -kubeconfig-burst=0"), Some((5, 10)));
        assert_eq!(rate("-kubeconfig-qps -1"), None);
    }

    #[test]
    fn flags_without_effect_are_accepted_and_listed() {
        let flags = read("-v 2 -threadiness=4 -logtostderr").unwrap();
        assert_eq!(
            flags.without_effect().collect::<Vec<_>>(),
            ["threadiness", "v", "logtostderr"]
        );
    }
}
