//! The kinds that serin itself defines or reconciles.

use serin_object::Kind;

use crate::resources::AutoscalerKind;

/// The kind AlertProvider.
pub const ALERT_PROVIDER: Kind = Kind::new("flagger.app", "v1beta1", "AlertProvider", "alertproviders");
/// The kind Canary.
pub const CANARY: Kind = Kind::new("flagger.app", "v1beta1", "Canary", "canaries");
/// The kind Freeze.
pub const FREEZE: Kind = Kind::new("serin.dev", "v1alpha1", "Freeze", "freezes");
/// The kind MetricTemplate.
pub const METRIC_TEMPLATE: Kind = Kind::new("flagger.app", "v1beta1", "MetricTemplate", "metrictemplates");
/// The kind Rollout.
pub const ROLLOUT: Kind = Kind::new("serin.dev", "v1alpha1", "Rollout", "rollouts");

impl From<AutoscalerKind> for Kind {
    fn from(kind: AutoscalerKind) -> Self {
        match kind {
            AutoscalerKind::HorizontalPodAutoscaler => Self::HPA,
            AutoscalerKind::ScaledObject => Self::SCALED_OBJECT,
        }
    }
}
