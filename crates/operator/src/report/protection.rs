//! The `Protected` condition.

use serin_api::resources::Condition;

use super::conditions::Conditions;
use crate::record::Blocker;

const CONDITION: &str = "Protected";

/// Whether the policies that select the target's pods are in force for the primary's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ProtectedCondition {
    /// No policy needs a copy for the primary.
    NotNeeded,
    /// They are in force, through these copies.
    InForce(Vec<String>),
    /// Some are not, which stops no release.
    NotInForce(Blocker),
}

impl ProtectedCondition {
    pub(super) fn show(&self, conditions: &mut Conditions) {
        match self {
            Self::NotNeeded => conditions.remove(CONDITION),
            Self::InForce(copies) => {
                conditions.set(
                    CONDITION,
                    Some(true),
                    "Copied",
                    &format!("The primary has {}.", copies.join(", ")),
                );
            }
            Self::NotInForce(Blocker { reason, message }) => conditions.set(CONDITION, Some(false), reason, message),
        }
    }

    /// What a status with these conditions warns of.
    pub fn warning(conditions: &[Condition]) -> Option<String> {
        conditions
            .iter()
            .find(|it| it.r#type == CONDITION && it.status == "False")?
            .message
            .clone()
    }
}
