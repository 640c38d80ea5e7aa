//! The application, and the manifests that its user applies.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use serin_api::{Kind, without_nulls};

use super::GroupFixture;
use crate::model::objects::{CONFIG_NAME, WEB};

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

#[derive(Clone, Debug)]
pub(crate) struct App {
    pub routing: Routing,
    pub replicas: u32,
    /// Whether the strategy is `Recreate`. For a StatefulSet, this stands for `podManagementPolicy: Parallel`.
    pub recreates: bool,
    pub has_service: bool,
    pub has_config: bool,
    pub config_is_secret: bool,
    pub has_autoscaler: bool,
    pub has_hooks: bool,
    /// Whether serin's admission webhook sees the user's edits. It always sees those of a StatefulSet.
    pub has_webhook: bool,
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
        has_hooks: false,
        has_webhook: false,
        skips_analysis: false,
        reverts: false,
        is_suspended: false,
        is_invalid: false,
        interval_seconds: 10,
        group_fixture: None,
    };

    pub fn any(rng: &mut Rng) -> Self {
        let mut one_in = |odds: u8| rng.u8(..odds) == 0;
        Self {
            recreates: one_in(3),
            has_service: !one_in(4),
            has_config: one_in(2),
            has_autoscaler: one_in(4),
            has_hooks: one_in(3),
            skips_analysis: one_in(12),
            reverts: one_in(2),
            routing: [Routing::Weighted, Routing::WeightedBothWays, Routing::BlueGreen][rng.usize(..3)],
            replicas: rng.u32(1..=4),
            ..Self::PLAIN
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
            has_autoscaler: self.has_autoscaler && is_deployment,
            ..self
        }
    }

    pub fn holds_edits(&self) -> bool {
        self.has_webhook || self.routing == Routing::InPlace
    }

    pub fn kind(&self) -> Kind {
        if self.routing == Routing::InPlace {
            Kind::STATEFUL_SET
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
        let scaler = json!({"apiVersion": Kind::HPA.api_version(), "kind": Kind::HPA.name, "name": WEB});
        without_nulls(&json!({
            "provider": if is_weighted { "traefik" } else { "kubernetes" },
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
                "stepWeights": is_weighted.then_some([25, 60]),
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
        json!({"spec": {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 6}})
    }
}
