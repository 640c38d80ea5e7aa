//! The user's autoscaler and the primary's.

use serin_api::{Owner, Plan, Side, Sizing, resources::AutoscalerRef};
use serin_release::{Stage, State};
use serin_runtime::{Name, cache::Unknown};
use serin_workload::scaler::{self, Names, Scaler, primary_name};

use super::{
    NoSnapshot,
    scaler_search::{RecordedScaler, ScalerChoice, ScalerSearch},
};
use crate::{
    cache::Reader,
    reconcile::{canary::Canary, observed_object::ObservedObject, snapshot::Workloads},
    record::{Blocker, ScalerName},
};

#[derive(Default)]
pub(in crate::reconcile) struct Scalers {
    /// The ones that the spec names, or that were found.
    pub current: Option<ScalerPair>,
    /// Ones that it named before, and that have yet to be handed back. Until then the current ones are not touched.
    pub former: Option<ScalerPair>,
    /// The one that the spec names, if it is missing or scales something else. serin only removes its marks from it.
    pub unusable: Option<ObservedObject>,
    /// Why the current one cannot be used.
    pub lacks: Option<String>,
    /// Whether the target's size may be an autoscaler's doing, even one that is not copied.
    pub may_size_target: bool,
    follows_scalers: bool,
}

pub(in crate::reconcile) struct ScalerPair {
    pub name: ScalerName,
    pub source: ObservedObject,
    pub primary: ObservedObject,
}

impl Scalers {
    /// Where `plan` names no autoscaler, it is given the one that is found. Any problem with either goes there too.
    pub(super) fn read(
        name: &Name,
        canary: &Canary,
        plan: &mut Plan,
        stored: RecordedScaler,
        (state, workloads): (&State, &Workloads),
        reader: &mut Reader,
    ) -> Result<Self, NoSnapshot> {
        let is_new = state.stage == Stage::Unseen && workloads.stable.is_none() && !canary.deleting;
        let mut choice = ScalerChoice {
            scaler: None,
            problem: None,
        };
        let is_scaled_by_serin = serin_workload::of(plan.binding.kind).properties().is_scaled_by_serin();
        let mut follows_scalers = true;
        let mut may_size_target = plan.scaler.is_some();
        if plan.scaler.is_none() && is_scaled_by_serin {
            let search =
                match ScalerSearch::run(&canary.owner, plan, stored.scaler.as_ref(), (state, workloads), reader) {
                    Err(unknown) if is_new => return Err(unknown.into()),
                    // A rollback waits for no list.
                    search => search.ok(),
                };
            may_size_target = search.as_ref().is_none_or(ScalerSearch::finds_any);
            follows_scalers = stored.follows_scalers;
            choice.scaler.clone_from(&stored.scaler);
            if let Some(search) = search
                && !canary.deleting
            {
                choice = search.choose(&stored);
                follows_scalers |= choice.problem.is_none();
            }
            plan.scaler = choice.scaler.map(|ScalerName { kind, name }| AutoscalerRef {
                kind,
                name,
                ..Default::default()
            });
        }
        let mut scalers = Self::read_pairs(name, &canary.owner, plan, stored.scaler, workloads, reader)?;
        scalers.may_size_target = may_size_target;
        scalers.follows_scalers = follows_scalers && is_scaled_by_serin;
        plan.scaler_problem = choice.problem.or_else(|| {
            let (reference, pair) = scalers.named_by(plan)?;
            pair.scaler()?
                .missing_setting(reference, workloads.names(&canary.owner, plan))
        });
        if let Some(problem) = plan.scaler_problem.as_ref()
            && is_new
        {
            return Err(Blocker::new(Blocker::INVALID, problem).into());
        }
        if plan.scaler_problem.is_none() {
            plan.scaler_problem = scalers.current.as_ref().and_then(ScalerPair::pause_advice);
        }
        Ok(scalers)
    }

    fn read_pairs(
        canary: &Name,
        owner: &Owner,
        plan: &Plan,
        last: Option<ScalerName>,
        workloads: &Workloads,
        reader: &mut Reader,
    ) -> Result<Self, NoSnapshot> {
        let mut scalers = Self::default();
        let named = plan.scaler.as_ref().map(|scaler| ScalerName {
            kind: scaler.kind,
            name: scaler.name.clone(),
        });
        if let Some(name) = last.filter(|last| Some(last) != named.as_ref()) {
            let pair = ScalerPair::read(canary, name, reader, &mut None)?;
            let left_at_zero = named.is_none() && workloads.stable.as_ref().is_some_and(|it| it.capacity.size == 0);
            if pair.source.is_held_by(owner) || left_at_zero || pair.primary.belongs_to(owner) {
                scalers.former = Some(pair);
            }
        }
        if let Some(name) = named {
            let mut pair = ScalerPair::read(canary, name, reader, &mut scalers.lacks)?;
            let scales = |observed: &ObservedObject, side| Some(scaler::scales(observed.json()?, &plan.binding, side));
            pair.primary.check_no_other_claim(owner)?;
            if pair.primary.claim().is_none() && scales(&pair.primary, Side::Stable) == Some(false) {
                return Err(pair.primary.not_ours().into());
            }
            // Steering another workload's autoscaler could take that workload to zero.
            let problem = match scales(&pair.source, Side::Candidate) {
                None => Some("does not exist"),
                Some(false) => Some("scales another workload than the target"),
                Some(true) => None,
            };
            if let Some(problem) = problem {
                let absent = ObservedObject::new(pair.source.address.clone(), None);
                scalers.unusable = Some(std::mem::replace(&mut pair.source, absent));
                scalers.lacks.get_or_insert(format!(
                    "{}, named in spec.autoscalerRef, {problem}",
                    pair.source.address
                ));
            }
            scalers.current = Some(pair);
        }
        Ok(scalers)
    }

    /// The autoscaler to record, so that it can be handed back once the spec no longer names it, and whether
    /// autoscalers that are found later are to be used.
    pub fn in_use(&self) -> (Option<ScalerName>, bool) {
        (
            self.former
                .as_ref()
                .or(self.current.as_ref())
                .map(|pair| pair.name.clone()),
            self.follows_scalers,
        )
    }

    /// The current pair, with its settings in `plan`.
    pub(in crate::reconcile) fn named_by<'a>(&'a self, plan: &'a Plan) -> Option<(&'a AutoscalerRef, &'a ScalerPair)> {
        plan.scaler.as_ref().zip(self.current.as_ref())
    }

    /// Whether the autoscaler that serin steers keeps the target below what its user allows.
    pub fn holds_target_down(&self) -> bool {
        let is_steered = self.former.is_none() && self.unusable.is_none();
        let scaler = self.current.as_ref().and_then(|pair| pair.scaler());
        is_steered && scaler.is_some_and(|scaler| scaler.is_held_down())
    }

    pub(in crate::reconcile) fn sizing(&self, plan: &Plan) -> Sizing {
        let Some((reference, pair)) = self.named_by(plan) else {
            return Sizing::Replicas;
        };
        match pair.scaler() {
            Some(scaler) => scaler.sizing(reference),
            None => Sizing::Scaled {
                min: 1,
                max: u32::MAX,
                may_idle: false,
            },
        }
    }
}

impl Workloads {
    /// What an autoscaler may call the target.
    pub fn names<'a>(&'a self, owner: &'a Owner, plan: &'a Plan) -> Names<'a> {
        Names {
            namespace: &owner.namespace,
            binding: &plan.binding,
            selector: self.selector.as_ref(),
        }
    }
}

impl ScalerPair {
    /// The user's autoscaler, if it exists.
    pub fn scaler(&self) -> Option<Scaler<'_>> {
        Some(Scaler {
            kind: self.name.kind,
            source: self.source.json()?,
        })
    }

    fn pause_advice(&self) -> Option<String> {
        self.scaler()?.pause_advice(&self.name.name)
    }

    fn read(canary: &Name, name: ScalerName, reader: &mut Reader, lacks: &mut Option<String>) -> Result<Self, Unknown> {
        let mut read =
            |object: &str| ObservedObject::read_or_lack(reader, canary.sibling(name.kind.into(), object), lacks);
        Ok(Self {
            source: read(&name.name)?,
            primary: read(&primary_name(name.kind, &name.name))?,
            name,
        })
    }
}
