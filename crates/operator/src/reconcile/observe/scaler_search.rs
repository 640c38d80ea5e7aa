//! The target's autoscaler, where the spec names none.

use serde_json::Value;
use serin_api::{
    Claim, Kind, Owner, Plan, Side, items, merge_patch,
    resources::{AutoscalerKind, AutoscalerRef},
};
use serin_release::{Stage, State};
use serin_runtime::{Name, cache::Unknown};
use serin_workload::scaler::{Scaler, primary_name, scales, source_name};

use crate::{
    cache::{PackedJson, Reader, View},
    reconcile::{observed_object::ObservedObject, snapshot::Workloads},
    record::ScalerName,
};

/// What the record says of autoscalers.
#[derive(Default)]
pub(super) struct RecordedScaler {
    /// The one that was last worked on.
    pub scaler: Option<ScalerName>,
    pub follows_scalers: bool,
}

/// The result of a search.
#[derive(Debug, PartialEq)]
pub(super) struct ScalerChoice {
    /// The autoscaler to treat as if the spec named it.
    pub scaler: Option<ScalerName>,
    /// What the user must set before another autoscaler can be used.
    pub problem: Option<String>,
}

/// The autoscalers of the two sides. KEDA's own HPA stands for its ScaledObject, since not every cluster serves that kind.
pub(super) struct ScalerSearch {
    of_target: Vec<ScalerName>,
    of_primary: Vec<ScalerName>,
    /// Those of the target's that a Canary has copied for the primary.
    copied: Vec<ScalerName>,
    /// Whether a copy of the target's could leave the primary fewer pods than it has.
    may_shrink: bool,
}

/// A kind that cannot be watched has no autoscalers. In a release, though, objects are read one by one, and treating a
/// failed read as an absent object could get its copy deleted.
fn read_scaler(reader: &mut Reader, address: serin_runtime::Address) -> Result<ObservedObject, Unknown> {
    if reader.is_urgent() {
        return ObservedObject::read(reader, address);
    }
    ObservedObject::read_or_lack(reader, address, &mut None)
}

impl ScalerSearch {
    pub fn run(
        owner: &Owner,
        plan: &Plan,
        last: Option<&ScalerName>,
        (state, workloads): (&State, &Workloads),
        reader: &mut Reader,
    ) -> Result<Self, Unknown> {
        let canary = Name::new(&owner.namespace, &owner.name);
        let mut hpas_of = |side| {
            let found = reader
                .with_labels(
                    Kind::HPA,
                    &View::hpa_index_label(plan.binding.kind, &plan.binding.workload(side)),
                )?
                .into_iter();
            let parsed = found.filter_map(|(name, cached)| Some((name, cached.view.compact().map(PackedJson::parse)?)));
            Ok(Vec::from_iter(
                parsed.map(|(name, hpa)| (scaler_of_hpa(&name, &hpa), hpa)),
            ))
        };
        let (hpas, of_primary) = (hpas_of(Side::Candidate)?, hpas_of(Side::Stable)?);
        let mut of_target = Vec::from_iter(hpas.iter().map(|(name, _)| name.clone()));

        // KEDA deletes the HPA of a ScaledObject that we have paused. Then our record or the primary's copy leads to it.
        let source_of = |(copy, hpa): &(ScalerName, Value)| {
            Some(ScalerName {
                name: source_name(&copy.name, hpa)?.into(),
                ..*copy
            })
        };
        let sources = of_primary.iter().filter_map(source_of);
        for name in sources
            .chain(last.cloned())
            .filter(|it| it.kind == AutoscalerKind::ScaledObject)
        {
            let source = read_scaler(reader, canary.sibling(Kind::SCALED_OBJECT, &name.name))?;
            if source
                .json()
                .is_some_and(|it| scales(it, &plan.binding, Side::Candidate))
                && !of_target.contains(&name)
            {
                of_target.push(name);
            }
        }

        let of_primary = Vec::from_iter(of_primary.into_iter().map(|(name, _)| name));
        let mut copied = Vec::new();
        for name in of_target.iter().filter(|it| of_primary.contains(&copy_of(it))) {
            let copy = read_scaler(reader, canary.sibling(name.kind.into(), &copy_of(name).name))?;
            let source = read_scaler(reader, canary.sibling(name.kind.into(), &name.name))?;
            // A restore from backup drops owner references.
            let is_copy = source.json().zip(copy.json()).is_some_and(|(source, copy)| {
                let (scaler, names) = (
                    Scaler {
                        kind: name.kind,
                        source,
                    },
                    workloads.names(owner, plan),
                );
                let reference = AutoscalerRef {
                    kind: name.kind,
                    name: name.name.clone(),
                    ..Default::default()
                };
                let ours = || scaler.primary(&reference, (owner, names), (0, 0), Some(copy));
                Claim::of(copy).is_some() || merge_patch(&copy["spec"], &ours()["spec"]).is_none()
            });
            if is_copy || source.is_held_by(owner) {
                copied.push(name.clone());
            }
        }
        let size = workloads.stable.as_ref().map_or(0, |primary| primary.capacity.size);
        let keeps_size = |(name, hpa): &(ScalerName, Value)| {
            name.kind == AutoscalerKind::HorizontalPodAutoscaler
                && hpa["spec"]["minReplicas"].as_u64() >= Some(size.into())
        };
        let is_safe = matches!(state.stage, Stage::Resting { .. }) && !hpas.is_empty() && hpas.iter().all(keeps_size);
        Ok(Self {
            of_target,
            of_primary,
            copied,
            may_shrink: workloads.stable.is_some() && !is_safe,
        })
    }

    pub fn finds_any(&self) -> bool {
        !self.of_target.is_empty()
    }

    pub fn choose(self, stored: &RecordedScaler) -> ScalerChoice {
        let Self {
            of_target,
            of_primary,
            copied,
            may_shrink,
        } = self;
        let in_use = stored
            .scaler
            .clone()
            .filter(|it| of_target.contains(it))
            .or(copied.into_iter().next());
        let only = match of_target.as_slice() {
            [] => {
                return ScalerChoice {
                    scaler: None,
                    problem: None,
                };
            }
            [only] => only,
            several => {
                let names = Vec::from_iter(several.iter().map(ScalerName::to_string)).join(" and ");
                let problem = format!("spec.autoscalerRef: must name one of {names}, which each scale the target");
                return ScalerChoice {
                    scaler: in_use,
                    problem: Some(problem),
                };
            }
        };
        // The user has given the primary an autoscaler of their own. The copy of an earlier one is on its way out.
        let is_users = |it: &ScalerName| stored.scaler.as_ref().is_none_or(|last| *it != copy_of(last));
        if in_use.is_some() || of_primary.iter().any(is_users) {
            return ScalerChoice {
                scaler: in_use,
                problem: None,
            };
        }
        if may_shrink && !stored.follows_scalers {
            let problem = format!(
                "spec.autoscalerRef: set it to {only}, which scales the target. The primary has run without it, and a copy \
                 could take pods away; primaryScalerReplicas.minReplicas limits that"
            );
            return ScalerChoice {
                scaler: None,
                problem: Some(problem),
            };
        }
        ScalerChoice {
            scaler: Some(only.clone()),
            problem: None,
        }
    }
}

fn copy_of(source: &ScalerName) -> ScalerName {
    ScalerName {
        kind: source.kind,
        name: primary_name(source.kind, &source.name),
    }
}

fn scaler_of_hpa(name: &Name, hpa: &Value) -> ScalerName {
    let mut owners = items(&hpa["metadata"]["ownerReferences"]);
    match owners
        .find(|it| it["kind"] == Kind::SCALED_OBJECT.name)
        .and_then(|it| it["name"].as_str())
    {
        Some(owner) => ScalerName {
            kind: AutoscalerKind::ScaledObject,
            name: owner.to_owned(),
        },
        None => ScalerName {
            kind: AutoscalerKind::HorizontalPodAutoscaler,
            name: name.name.to_string(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hpas(names: &[&str]) -> Vec<ScalerName> {
        names
            .iter()
            .map(|name| ScalerName {
                kind: AutoscalerKind::HorizontalPodAutoscaler,
                name: (*name).into(),
            })
            .collect()
    }

    fn found(of_target: &[&str], of_primary: &[&str]) -> ScalerSearch {
        ScalerSearch {
            of_target: hpas(of_target),
            of_primary: hpas(of_primary),
            copied: Vec::new(),
            may_shrink: true,
        }
    }

    fn following(last: &[&str]) -> RecordedScaler {
        RecordedScaler {
            scaler: hpas(last).pop(),
            follows_scalers: true,
        }
    }

    fn takes(names: &[&str]) -> ScalerChoice {
        ScalerChoice {
            scaler: hpas(names).pop(),
            problem: None,
        }
    }

    #[test]
    fn the_one_that_scales_the_target_is_taken_for_as_long_as_it_does() {
        assert_eq!(found(&["a"], &[]).choose(&following(&[])), takes(&["a"]));
        assert_eq!(found(&["a"], &["a-primary"]).choose(&following(&["a"])), takes(&["a"]));
        assert_eq!(found(&["b"], &["a-primary"]).choose(&following(&["a"])), takes(&["b"]));
        assert_eq!(found(&[], &["a-primary"]).choose(&following(&["a"])), takes(&[]));
    }

    #[test]
    fn several_are_a_problem_that_takes_none_away() {
        for last in [&[][..], &["b"]] {
            let ScalerChoice { scaler, problem } = found(&["a", "b"], &[]).choose(&following(last));
            assert_eq!(scaler, hpas(last).pop());
            assert!(
                problem
                    .unwrap()
                    .contains("one of HorizontalPodAutoscaler a and HorizontalPodAutoscaler b")
            );
        }
    }

    #[test]
    fn a_primary_that_has_run_beside_one_gets_it_only_if_no_pod_can_go() {
        let ScalerChoice { scaler, problem } = found(&["a"], &[]).choose(&RecordedScaler::default());
        assert!(scaler.is_none() && problem.unwrap().starts_with("spec.autoscalerRef: set it to"));
        assert_eq!(
            ScalerSearch {
                may_shrink: false,
                ..found(&["a"], &[])
            }
            .choose(&RecordedScaler::default()),
            takes(&["a"])
        );
    }

    #[test]
    fn a_copy_outlives_a_lost_status_and_the_users_own_autoscaler_of_the_primary_is_left_alone() {
        let restored = ScalerSearch {
            copied: hpas(&["a"]),
            ..found(&["a"], &["a-primary"])
        };
        assert_eq!(restored.choose(&RecordedScaler::default()), takes(&["a"]));
        for own in ["own", "a-primary"] {
            assert_eq!(found(&["a"], &[own]).choose(&following(&[])), takes(&[]));
        }
    }
}
