//! The user's autoscaler and the primary's.

use serin_api::{Owner, Plan, Side, Sizing};
use serin_workload::scaler::{Scaler, primary_name};

use super::Halt;
use crate::{
    cache::{Reader, Unknown},
    cluster::Name,
    pass::scene::{Seen, Workloads},
    report::ScalerName,
};

#[derive(Default)]
pub(in crate::pass) struct Scalers {
    /// The ones that the spec names.
    pub current: Option<Pair>,
    /// Ones that it named before, and that have yet to be let go. Until then the current ones are not touched.
    pub former: Option<Pair>,
    /// The one that the spec names, if it scales something else. All that it gets is our marks taken off.
    pub strayed: Option<Seen>,
    /// Why the current one cannot be had.
    pub lacks: Option<String>,
}

pub(in crate::pass) struct Pair {
    pub name: ScalerName,
    pub source: Seen,
    pub primary: Seen,
}

impl Scalers {
    pub(super) fn read(
        canary: &Name,
        owner: &Owner,
        plan: &Plan,
        last: Option<ScalerName>,
        workloads: &Workloads,
        reader: &mut Reader,
    ) -> Result<Self, Halt> {
        let mut scalers = Self::default();
        let named = plan.scaler.as_ref().map(|scaler| ScalerName { kind: scaler.kind, name: scaler.name.clone() });
        if let Some(name) = last.filter(|last| Some(last) != named.as_ref()) {
            let pair = Pair::read(canary, name, reader, &mut None)?;
            let left_at_zero = named.is_none() && workloads.stable.as_ref().is_some_and(|it| it.capacity.size == 0);
            scalers.former = Some(pair)
                .filter(|pair| pair.source.is_held_by(owner) || left_at_zero || pair.primary.belongs_to(owner));
        }
        if let Some(name) = named {
            let mut pair = Pair::read(canary, name, reader, &mut scalers.lacks)?;
            let scales =
                |seen: &Seen, side| Some(seen.json()?["spec"]["scaleTargetRef"]["name"] == plan.binding.workload(side));
            pair.primary.unclaimed(owner)?;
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
                let hidden = Seen { address: pair.source.address.clone(), cached: pair.source.cached.take() };
                scalers.strayed = Some(hidden);
                scalers.lacks.get_or_insert(format!("{}, named in spec.autoscalerRef, {problem}", pair.source.address));
            }
            scalers.current = Some(pair);
        }
        Ok(scalers)
    }

    /// The autoscaler to remember, so that it can be let go even if the spec forgets it.
    pub fn in_use(&self) -> Option<ScalerName> {
        self.former.as_ref().or(self.current.as_ref()).map(|pair| pair.name.clone())
    }

    pub(in crate::pass) fn sizing(&self, plan: &Plan) -> Sizing {
        let Some((reference, pair)) = plan.scaler.as_ref().zip(self.current.as_ref()) else { return Sizing::Replicas };
        match pair.source.json() {
            Some(source) => Scaler { kind: reference.kind, source: &source }.sizing(reference),
            None => Sizing::Scaled { min: 1, max: u32::MAX, may_idle: false },
        }
    }
}

impl Pair {
    fn read(canary: &Name, name: ScalerName, reader: &mut Reader, lacks: &mut Option<String>) -> Result<Self, Unknown> {
        let mut read = |object: &str| Seen::read_or_lack(reader, canary.sibling(name.kind.into(), object), lacks);
        Ok(Self { source: read(&name.name)?, primary: read(&primary_name(&name.name))?, name })
    }
}
