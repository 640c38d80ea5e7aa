//! The application, and the manifests that its user applies.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use serin_api::{Kind, without_nulls};

use super::GroupFixture;
use crate::model::{
    jobs::JOBS,
    objects::{CONFIG_NAME, HTTP_ROUTE, NODES, SHARD_LABEL, WEB},
};

pub(crate) const DRAIN: Duration = Duration::from_secs(5);

/// The fewest rounds of checks that come before a promotion.
pub(crate) const ROUNDS: u32 = 2;

/// The progress deadline. It is longer than any delay of a watch, which could otherwise hide ready pods until their
/// release had failed.
pub(crate) const DEADLINE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Routing {
    /// Traefik, in steps.
    Weighted,
    /// The same, and traffic returns to the primary in steps too.
    WeightedBothWays,
    /// The user's own HTTPRoute, in steps.
    UsersRoute,
    /// Provider `kubernetes`.
    BlueGreen,
    /// By pods, behind the main Service.
    Endpoints,
    /// By pods, with no Service.
    Workers,
    /// A StatefulSet.
    InPlace,
}

impl Routing {
    pub const BY_PODS: [Self; 3] = [Self::Endpoints, Self::Workers, Self::InPlace];

    /// Whether serin makes a route.
    pub fn has_route(self) -> bool {
        matches!(self, Self::Weighted | Self::WeightedBothWays)
    }

    pub fn has_services(self) -> bool {
        !matches!(self, Self::Workers | Self::InPlace)
    }

    pub fn shares_replicas(self) -> bool {
        matches!(self, Self::Endpoints | Self::Workers)
    }
}

/// How serin is installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operators {
    One,
    /// Two processes, which elect a leader.
    Replicas,
    /// Two processes, each with the Canaries that its selector picks.
    Shards,
}

/// The release window: the time of day at which it opens, in UTC, and how long it stays open.
pub(crate) const WINDOW: (Duration, Duration) = (Duration::from_secs(8 * 3600), Duration::from_secs(120));

#[derive(Clone, Debug)]
pub(crate) struct App {
    pub routing: Routing,
    pub is_daemon_set: bool,
    pub replicas: u32,
    /// Whether the strategy is `Recreate`. For a StatefulSet, this stands for `podManagementPolicy: Parallel`, and for a
    /// DaemonSet for an update with no surge.
    pub recreates: bool,
    pub has_service: bool,
    pub has_config: bool,
    pub config_is_secret: bool,
    pub has_autoscaler: bool,
    /// Whether the autoscaler is a ScaledObject.
    pub uses_keda: bool,
    /// The autoscaler's maximum.
    pub max_replicas: u32,
    /// `maxCanaryReplicas`.
    pub ceiling: Option<u32>,
    pub has_hooks: bool,
    pub has_jobs: bool,
    /// Whether a person must approve the start, the promotion, and the end of the first of several weights.
    pub has_approvals: bool,
    pub has_window: bool,
    /// Whether serin's admission webhook sees the user's edits. It always sees those of a StatefulSet.
    pub has_webhook: bool,
    /// `webhook.targetFailurePolicy: Ignore`.
    pub webhook_fails_open: bool,
    pub operators: Operators,
    pub is_in_second_shard: bool,
    pub skips_analysis: bool,
    /// `revertOnDeletion`.
    pub reverts: bool,
    pub is_suspended: bool,
    pub is_invalid: bool,
    pub interval_seconds: u32,
    pub group_fixture: Option<GroupFixture>,
}

impl App {
    pub const PLAIN: Self = Self {
        routing: Routing::Weighted,
        replicas: 2,
        recreates: false,
        has_service: true,
        has_config: false,
        config_is_secret: false,
        has_autoscaler: false,
        is_daemon_set: false,
        uses_keda: false,
        max_replicas: 6,
        ceiling: None,
        has_hooks: false,
        has_jobs: false,
        has_approvals: false,
        has_window: false,
        webhook_fails_open: false,
        operators: Operators::One,
        is_in_second_shard: false,
        has_webhook: false,
        skips_analysis: false,
        reverts: false,
        is_suspended: false,
        is_invalid: false,
        interval_seconds: 10,
        group_fixture: None,
    };

    pub fn any(rng: &mut Rng) -> Self {
        let routings = [
            Routing::Weighted,
            Routing::WeightedBothWays,
            Routing::UsersRoute,
            Routing::BlueGreen,
        ];
        let (routing, replicas, ceiling) = (routings[rng.usize(..4)], rng.u32(1..=4), rng.u32(1..=2));
        let mut one_in = |odds: u8| rng.u8(..odds) == 0;
        let has_autoscaler = one_in(3);
        let operators = if one_in(10) {
            Operators::Replicas
        } else if one_in(8) {
            Operators::Shards
        } else {
            Operators::One
        };
        let app = Self {
            routing,
            replicas,
            recreates: one_in(3),
            has_service: !one_in(4) || routing == Routing::UsersRoute,
            has_config: one_in(2),
            has_autoscaler,
            uses_keda: has_autoscaler && one_in(3),
            ceiling: one_in(7).then_some(ceiling),
            has_hooks: one_in(3),
            has_jobs: one_in(6),
            has_approvals: one_in(8),
            // A day of renewals would take too long.
            has_window: one_in(10) && operators != Operators::Replicas,
            webhook_fails_open: one_in(4),
            operators,
            skips_analysis: one_in(12),
            reverts: one_in(2),
            ..Self::PLAIN
        };
        if one_in(6) { app.as_daemon_set() } else { app }
    }

    /// The same as a DaemonSet, and without the features that this kind does not support.
    pub fn as_daemon_set(&self) -> Self {
        Self {
            is_daemon_set: true,
            replicas: NODES,
            has_autoscaler: false,
            uses_keda: false,
            ceiling: None,
            ..self.clone()
        }
    }

    /// The same, split by pods in one of the three ways, and without the features that this way does not support.
    pub fn by_pods(self, routing: Routing) -> Self {
        let is_deployment = routing != Routing::InPlace;
        Self {
            routing,
            replicas: self.replicas + 1,
            has_service: self.has_service && routing.has_services(),
            has_config: self.has_config && is_deployment,
            is_daemon_set: false,
            has_autoscaler: self.has_autoscaler && is_deployment,
            uses_keda: self.uses_keda && is_deployment,
            ceiling: self.ceiling.filter(|_| is_deployment),
            webhook_fails_open: self.webhook_fails_open && is_deployment,
            ..self
        }
    }

    /// The names under which the coverage counts it.
    pub fn features(&self) -> Vec<String> {
        let mut features = vec![
            self.kind().name.to_owned(),
            format!("{:?}", self.routing),
            format!("{:?}", self.operators),
        ];
        features.extend(self.has_autoscaler.then(|| self.autoscaler_kind().name.to_owned()));
        features
    }

    pub fn holds_edits(&self) -> bool {
        self.has_webhook || self.routing == Routing::InPlace
    }

    pub fn kind(&self) -> Kind {
        if self.routing == Routing::InPlace {
            Kind::STATEFUL_SET
        } else if self.is_daemon_set {
            Kind::DAEMON_SET
        } else {
            Kind::DEPLOYMENT
        }
    }

    pub fn config_kind(&self) -> Kind {
        if self.config_is_secret {
            Kind::SECRET
        } else {
            Kind::CONFIG_MAP
        }
    }

    pub fn autoscaler_kind(&self) -> Kind {
        if self.uses_keda { Kind::SCALED_OBJECT } else { Kind::HPA }
    }

    /// The names of the autoscaler's two bounds.
    pub fn bound_fields(&self) -> [&'static str; 2] {
        if self.uses_keda {
            ["minReplicaCount", "maxReplicaCount"]
        } else {
            ["minReplicas", "maxReplicas"]
        }
    }

    /// A null is a label that the Canary does not have.
    pub fn canary_labels(&self) -> Value {
        json!({SHARD_LABEL: self.is_in_second_shard.then_some("true")})
    }

    pub fn canary_spec(&self) -> Value {
        let is_weighted = self.routing != Routing::BlueGreen;
        let hook = |kind| json!({"name": kind, "type": kind, "url": "http://hooks.invalid/"});
        let hooks = [
            "confirm-rollout",
            "pre-rollout",
            "confirm-traffic-increase",
            "confirm-promotion",
            "rollback",
            "post-rollout",
        ];
        let scaler = self.autoscaler_kind();
        let scaler = json!({"apiVersion": scaler.api_version(), "kind": scaler.name, "name": WEB});
        let provider = match self.routing {
            Routing::BlueGreen => "kubernetes",
            Routing::UsersRoute => "gatewayapi:v1",
            _ => "traefik",
        };
        // In winter, Berlin is an hour ahead of UTC.
        let window = json!({"start": "09:00", "end": "09:02", "timeZone": "Europe/Berlin"});
        let steps = json!([{"weight": 25, "pause": "manual"}, {"weight": 60}]);
        without_nulls(&json!({
            "provider": provider,
            "existingRoutes": (self.routing == Routing::UsersRoute).then(|| json!([{"kind": HTTP_ROUTE.name, "name": WEB}])),
            "windows": self.has_window.then_some([window]),
            "targetRef": {"apiVersion": "apps/v1", "kind": self.kind().name, "name": WEB},
            "autoscalerRef": self.has_autoscaler.then_some(scaler),
            "service": self.routing.has_services().then(|| json!({"port": 80})),
            "progressDeadlineSeconds": DEADLINE.as_secs(),
            "revertOnDeletion": (!self.reverts).then_some(false),
            "skipAnalysis": self.skips_analysis,
            "suspend": self.is_suspended,
            "analysis": {
                "interval": format!("{}s", self.interval_seconds),
                "drain": if self.is_invalid { "soon".to_owned() } else { format!("{}s", DRAIN.as_secs()) },
                "threshold": 2,
                "split": self.routing.shares_replicas().then_some("pods"),
                "stepWeights": (is_weighted && !self.has_approvals).then_some([25, 60]),
                "steps": (is_weighted && self.has_approvals).then_some(steps),
                "approvals": self.has_approvals.then(|| json!({"start": true, "promotion": true})),
                "maxCanaryReplicas": self.ceiling,
                "jobs": self.has_jobs.then(|| JOBS.map(|when| json!({"name": when, "cronJob": when, "when": when}))),
                "stepWeightPromotion": (self.routing == Routing::WeightedBothWays).then_some(40),
                "iterations": (!is_weighted).then_some(ROUNDS),
                "metrics": [{"name": "request-success-rate", "thresholdRange": {"min": 99}}],
                "webhooks": self.has_hooks.then(|| hooks.map(hook)),
            },
        }))
    }

    pub fn template(&self, image: &str) -> Value {
        let volume = if self.config_is_secret {
            json!({"name": "config", "secret": {"secretName": CONFIG_NAME}})
        } else {
            json!({"name": "config", "configMap": {"name": CONFIG_NAME}})
        };
        let volumes = self.has_config.then(|| json!([volume]));
        let spec = json!({"containers": [{"name": WEB, "image": image}], "volumes": volumes});
        without_nulls(&json!({"metadata": {"labels": {"app": WEB}}, "spec": spec}))
    }

    pub fn workload(&self, image: &str) -> Value {
        if self.is_daemon_set {
            let surge = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
            return without_nulls(&json!({"spec": {
                "selector": {"matchLabels": {"app": WEB}},
                "updateStrategy": (!self.recreates).then_some(surge),
                "template": self.template(image),
            }}));
        }
        let in_place = self.routing == Routing::InPlace;
        without_nulls(&json!({"spec": {
            "replicas": self.replicas,
            "selector": {"matchLabels": {"app": WEB}},
            "strategy": (self.recreates && !in_place).then(|| json!({"type": "Recreate"})),
            "podManagementPolicy": (self.recreates && in_place).then_some("Parallel"),
            "updateStrategy": in_place.then(|| json!({"rollingUpdate": {"partition": 0}})),
            "template": self.template(image),
        }}))
    }

    pub fn service(&self) -> Value {
        json!({"spec": {"selector": {"app": WEB}, "ports": [{"port": 80, "targetPort": 80, "protocol": "TCP"}]}})
    }

    pub fn autoscaler(&self) -> Value {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": WEB});
        let [min, max] = self.bound_fields();
        let triggers = json!([{"type": "rabbitmq", "metadata": {"queueName": "orders"}}]);
        without_nulls(&json!({"spec": {
            "scaleTargetRef": target,
            min: 1,
            max: self.max_replicas,
            "triggers": self.uses_keda.then_some(triggers),
        }}))
    }

    pub fn http_route(&self) -> Value {
        json!({"spec": {"parentRefs": [{"name": "public"}], "rules": [{"backendRefs": [{"name": WEB, "port": 80}]}]}})
    }

    pub fn cron_job(&self, name: &str) -> Value {
        let pod = json!({"spec": {"containers": [{"name": name, "image": "tests"}]}});
        json!({
            "metadata": {"annotations": {"serin.dev/canaries": WEB}},
            "spec": {"suspend": true, "jobTemplate": {"spec": {"backoffLimit": 0, "template": pod}}},
        })
    }
}
