//! Moving traffic: a split is in place once the router has taken it, and has drained some time after that.

use serin_api::{Exposure, Objection, Percent, Side, Split};

use crate::{
    Awaited, Cause, Ending, Outcome, Run, Step, WaitReason,
    draft::Draft,
    flow::{Flow, Halt, Waiting},
    progression,
};

/// How far a step's share has got, once the candidate has pods that can be checked.
pub(crate) enum Share {
    InPlace,
    Changing(Waiting),
}

impl Share {
    /// The same share, which is not in place before `operation` is done.
    pub fn after(self, operation: Result<(), Waiting>) -> Self {
        match operation {
            Ok(()) => self,
            Err(waiting) => Self::Changing(waiting.or(self)),
        }
    }
}

impl From<Share> for Waiting {
    fn from(share: Share) -> Self {
        match share {
            Share::InPlace => Self::default(),
            Share::Changing(waiting) => waiting,
        }
    }
}

/// Asks for the split of `step`, with no more than `cap` for the candidate.
pub(crate) fn route_step(draft: &mut Draft, run: &Run, step: &Step, cap: Percent) -> Flow<Share> {
    let rules = &draft.observation.rules;
    draft.state.set_split(progression::split_at(rules, step, cap));
    if rules.exposure == Exposure::Sticky && step.weight > Percent::NONE {
        draft.state.pinned = Some(run.number);
    }
    match await_no_objection(draft) {
        Ok(()) => Ok(Share::InPlace),
        Err(Halt::Wait(waiting)) => Ok(Share::Changing(waiting)),
        Err(failure) => Err(failure),
    }
}

/// The router's objection, if it is to the wanted split and not to an earlier one.
fn objection<'a>(draft: &Draft<'a>) -> Option<&'a Objection> {
    if draft.observation.route == draft.state.split() {
        draft.observation.objection.as_ref()
    } else {
        None
    }
}

/// Fails if the router has refused a split that exposes the candidate to requests.
fn fail_if_refused(draft: &Draft) -> Flow {
    let exposes_candidate = draft.state.split().is_some_and(Split::exposes_candidate);
    match objection(draft) {
        Some(Objection::Refused(why)) if exposes_candidate => Err(Halt::Fail(Cause::Unaccepted(why.clone()))),
        _ => Ok(()),
    }
}

/// Waits while the router objects to the wanted split, until the deadline.
fn await_no_objection(draft: &Draft) -> Flow {
    fail_if_refused(draft)?;
    let Some(objection) = objection(draft) else {
        return Ok(());
    };
    draft.await_timer(draft.timer(Awaited::Acceptance), draft.observation.rules.deadline)?;
    Err(Halt::Fail(Cause::Unaccepted(objection.to_string())))
}

/// Waits while the router objects to a split that has yet to be in place. After that, only a refusal counts.
pub(crate) fn await_acceptance(draft: &Draft) -> Flow {
    if draft.state.is_routed() {
        fail_if_refused(draft)
    } else {
        await_no_objection(draft)
    }
}

/// Done once the wanted split is in place.
pub(crate) fn await_route(draft: &Draft) -> Result<(), Waiting> {
    if draft.state.is_routed() {
        Ok(())
    } else if objection(draft).is_some() {
        Err(draft.timer(Awaited::Acceptance).into())
    } else {
        Err(WaitReason::Route.into())
    }
}

/// Done once the wanted split has been in place for long enough to stop the pods that lost traffic.
pub(crate) fn await_drain(draft: &Draft) -> Result<(), Waiting> {
    let Some(since) = draft.state.routed_since() else {
        return await_route(draft);
    };
    draft.await_elapsed(since, draft.lag.drain, WaitReason::Drain)
}

/// Done once routers have had time to learn of `side`'s pods, if those have only just become ready.
pub(crate) fn await_endpoints(draft: &Draft, side: Side) -> Result<(), Waiting> {
    let are_new = [Awaited::Pods(side), Awaited::Endpoints(side)]
        .into_iter()
        .any(|awaited| draft.running_timer(awaited).is_some());
    if !are_new {
        return Ok(());
    }
    draft.await_timer(draft.timer(Awaited::Endpoints(side)), draft.lag.endpoints)
}

/// With a ready threshold of zero, a newer revision may replace a rejected one even though the stable side is down.
pub(crate) fn fix_may_replace_candidate(draft: &Draft, run: &Run, ending: &Ending) -> bool {
    let has_fix = draft
        .latest()
        .is_some_and(|latest| *latest != run.revision && Some(latest) != draft.state.promoted.as_ref());
    has_fix && draft.observation.rules.stable_ready == Percent::NONE && Outcome::from(ending) != Outcome::Promoted
}
