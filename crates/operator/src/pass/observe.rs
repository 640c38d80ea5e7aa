//! From the cache to one [`Observation`]. Nothing here calls the API server.

use jiff::Timestamp;
use serde_json::Value;
use serin_api::{Binding, Candidate, Kind, Owner, Plan, Refusal, Selector, Side, Split, Stable, Template, merge_patch};
use serin_release::{Observation, Stage, State};
use serin_traffic::{App, Object, Router};

use super::{
    attempts::{Attempts, intent},
    canary::Canary,
    notes::Notes,
};
use crate::{
    cache::{Cached, Compact, Reader, Unknown, View},
    cluster::{Address, Name},
    context::Context,
    report::Blocker,
};

/// Everything that one pass decides on.
pub(super) struct Scene {
    pub owner: Owner,
    pub plan: Plan,
    /// What to remember of the spec.
    pub outline: Value,
    /// Whether the spec is invalid, and `plan` comes from the outline of an earlier one.
    pub invalid: bool,
    /// Something for a person to put right, in spite of which traffic is kept safe.
    pub blocker: Option<Blocker>,
    pub state: State,
    pub router: Router,
    pub selector: Selector,
    pub target: Seen,
    pub primary: Seen,
    /// The Services and routes.
    pub traffic: Vec<Seen>,
}

/// An object, or its absence, as it was decided on.
pub(super) struct Seen {
    pub address: Address,
    pub cached: Option<Cached>,
}

/// Why there is no scene.
pub(super) enum Halt {
    /// A list is under way, and its end wakes the Canary.
    Unsynced,
    Blocked {
        blocker: Blocker,
        plan: Option<Box<Plan>>,
    },
}

impl From<Blocker> for Halt {
    fn from(blocker: Blocker) -> Self {
        Self::Blocked { blocker, plan: None }
    }
}

impl From<Unknown> for Halt {
    fn from(unknown: Unknown) -> Self {
        match unknown {
            Unknown::Listing => Self::Unsynced,
            Unknown::Blocked(reason) => Blocker::new(Blocker::CLUSTER, reason).into(),
        }
    }
}

pub(super) fn scene(context: &Context, canary: &Canary, reader: &mut Reader) -> Result<Scene, Halt> {
    let record = canary.record()?;
    let has_traffic = |state: &State| state.run().is_some() && state.split().is_some();
    let pinned = record.as_ref().filter(|record| has_traffic(&record.state)).map(|record| &record.binding);
    let routers = |provider| Router::of(provider).map(|router| router.capabilities);
    let plan = |spec, pinned| Plan::new(spec, &context.defaults, routers, pinned).map_err(refused);
    let (plan, outline, invalid) = match (plan(&canary.spec, pinned), &record) {
        (Ok(plan), _) => (plan, Plan::outline(&canary.spec), None),
        (Err(invalid), None) => return Err(invalid.into()),
        (Err(invalid), Some(record)) => {
            let fallback = plan(&record.outline, Some(&record.binding)).map_err(|_| invalid.clone())?;
            (Plan { warnings: Vec::new(), ..fallback }, record.outline.clone(), Some(invalid))
        }
    };
    let left_behind = record.as_ref().and_then(|record| left_behind(&record.binding, &plan.binding));
    let plan = Plan { warnings: plan.warnings.into_iter().chain(left_behind).collect(), ..plan };
    let state = match record {
        Some(record) if record.binding.target == plan.binding.target => record.state,
        Some(record) => record.state.restarted(),
        None => State::default(),
    };
    match surroundings(context, canary, plan.clone(), state, reader) {
        Ok(scene) => {
            let broken_watch = reader.broken_watch().map(|reason| Blocker::new(Blocker::CLUSTER, reason));
            let blocker = invalid.clone().or(scene.missing_target()).or(broken_watch);
            Ok(Scene { outline, invalid: invalid.is_some(), blocker, ..scene })
        }
        Err(Halt::Blocked { blocker, .. }) => {
            Err(Halt::Blocked { blocker: invalid.unwrap_or(blocker), plan: Some(Box::new(plan)) })
        }
        Err(Halt::Unsynced) => Err(Halt::Unsynced),
    }
}

fn left_behind(old: &Binding, new: &Binding) -> Option<String> {
    (old != new).then(|| {
        let Binding { target, service, provider } = old;
        format!(
            "what was made for target {target}, Service {service} and provider {provider} is no longer managed \
             unless it is still named; move its clients, and then delete it"
        )
    })
}

fn refused(refusal: Refusal) -> Blocker {
    let reason = if matches!(refusal, Refusal::NotBuilt(_)) { Blocker::UNSUPPORTED } else { Blocker::INVALID };
    Blocker::new(reason, refusal.to_string())
}

fn surroundings(
    context: &Context,
    canary: &Canary,
    plan: Plan,
    state: State,
    reader: &mut Reader,
) -> Result<Scene, Halt> {
    let owner = canary.owner.clone();
    let name = Name::new(&owner.namespace, &owner.name);
    let provider = plan.binding.provider;
    let router = Router::of(provider).ok_or_else(|| refused(Refusal::NotBuilt(format!("provider {provider}"))))?;
    let target = Seen::read(reader, name.sibling(Kind::DEPLOYMENT, &plan.binding.workload(Side::Candidate)))?;
    let primary = Seen::read(reader, name.sibling(Kind::DEPLOYMENT, &plan.binding.workload(Side::Stable)))?;
    match primary.workload() {
        Some(view) => may_use_primary(&owner, &primary.address, view)?,
        None if state.stage == Stage::Unseen => yield_to_older_canary(context, canary, &name, reader)?,
        None => {}
    }
    let selector = selector(context, &target, &primary)?;

    let mut scene = Scene {
        owner,
        plan,
        outline: Value::Null,
        invalid: false,
        blocker: None,
        state,
        router,
        selector,
        target,
        primary,
        traffic: Vec::new(),
    };
    for object in scene.objects(Some(Split::AT_REST)) {
        let seen = Seen::read(reader, name.sibling(object.kind, &object.name))?;
        unclaimed(&scene.owner, &seen.address, seen.json().as_ref().and_then(Owner::of).as_ref())?;
        scene.traffic.push(seen);
    }
    Ok(scene)
}

fn may_use_primary(owner: &Owner, address: &Address, primary: &serin_workload::View) -> Result<(), Blocker> {
    unclaimed(owner, address, primary.owner.as_deref())?;
    if primary.owner.is_none() && primary.revision.is_none() {
        return Err(Blocker::new(Blocker::CONFLICT, format!("{address} exists, and serin did not make it")));
    }
    Ok(())
}

fn unclaimed(owner: &Owner, address: &Address, controller: Option<&Owner>) -> Result<(), Blocker> {
    let Some(other) = controller.filter(|controller| controller.uid != owner.uid) else { return Ok(()) };
    let which = if other.name == owner.name { "an earlier Canary" } else { "Canary" };
    Err(Blocker::new(Blocker::CONFLICT, format!("{address} belongs to {which} {}", other.name)))
}

fn yield_to_older_canary(context: &Context, canary: &Canary, name: &Name, reader: &mut Reader) -> Result<(), Halt> {
    let View::Canary { claim: ours, .. } = &*canary.cached.view else { return Ok(()) };
    let same_target = |view: &View| matches!(view, View::Canary { claim, .. } if claim.target == ours.target);
    for (rival, _) in context.cache.find(Kind::CANARY, &name.namespace, same_target) {
        if let Some(View::Canary { claim, .. }) = reader.get(&rival.at(Kind::CANARY))?.as_ref().map(|it| &*it.view)
            && (&claim.created, &rival) < (&ours.created, name)
        {
            return Err(Blocker::new(Blocker::CONFLICT, format!("Canary {} has the same target", rival.name)).into());
        }
    }
    Ok(())
}

/// The primary knows the selector too, so traffic can still be taken from a target that was deleted.
fn selector(context: &Context, target: &Seen, primary: &Seen) -> Result<Selector, Blocker> {
    let primarys = primary.workload().and_then(|primary| {
        let Selector { key, value } = primary.selector.as_ref()?;
        Some(Selector { key: key.clone(), value: value.strip_suffix("-primary")?.to_owned() })
    });
    let Some(view) = target.workload() else {
        return primarys.ok_or_else(|| target.missing());
    };
    let problem = match (&view.selector, primarys) {
        (Some(ours), Some(theirs)) if *ours != theirs => {
            format!("selects {}={}, but its primary was made for {}={}", ours.key, ours.value, theirs.key, theirs.value)
        }
        (Some(selector), _) => return Ok(selector.clone()),
        (None, _) => format!("selects on none of {} (--selector-labels)", context.workloads.selector_labels.join(", ")),
    };
    Err(Blocker::new(Blocker::INVALID_TARGET, format!("{} {problem}", target.address)))
}

pub(super) fn observation(canary: &Canary, scene: &Scene, notes: &Notes, now: Timestamp) -> Observation {
    let stable = scene.primary.workload().map(|primary| Stable {
        capacity: primary.capacity.clone(),
        revision: primary.revision.clone(),
        fingerprint: Some(primary.digest.clone()),
    });
    let candidate = scene.live_target().map(|target| Candidate {
        capacity: target.capacity.clone(),
        template: Some(Template {
            digest: target.digest.clone(),
            generation: (target.uid.clone(), target.generation),
            own_write: notes.own_generation == Some((target.uid.clone(), target.generation)),
        }),
        hold: target.hold.clone(),
        dip: target.dip,
    });
    let in_place = |split: &Split| {
        scene.objects(Some(*split)).iter().all(|it| scene.change(&it.routing_only(), &notes.attempts).is_none())
    };
    Observation {
        now,
        rules: scene.plan.rules.clone(),
        generation: canary.generation,
        deleting: canary.deleting,
        invalid: scene.invalid,
        hindered: notes.attempts.hinder_workloads(),
        gates: Vec::new(),
        stable: stable.unwrap_or_default(),
        candidate: candidate.unwrap_or_default(),
        route: scene.state.split().filter(in_place),
        recorded: notes.recorded.clone(),
        denial: notes.attempts.denial(),
        verdict: notes.check.answer().map(|(id, round)| (id, round.judgement.verdict.clone())),
        gate: None,
        diagnosis: notes.diagnosis.answer().map(|(id, symptom)| (id, symptom.clone())),
    }
}

impl Scene {
    pub fn app(&self) -> App<'_> {
        App { owner: &self.owner, binding: &self.plan.binding, service: &self.plan.service, selector: &self.selector }
    }

    /// The traffic objects for `split`, those that others refer to first.
    pub fn objects(&self, split: Option<Split>) -> Vec<Object> {
        let routing = split.map(|split| self.app().routing(&self.router, split));
        self.app().side_services().into_iter().chain(routing.into_iter().flatten()).collect()
    }

    pub fn seen(&self, object: &Object) -> Option<&Seen> {
        self.traffic.iter().find(|seen| seen.address.kind == object.kind && seen.address.name.name == object.name)
    }

    /// The merge patch that `object` needs, which for a missing one is all of it.
    pub fn change(&self, object: &Object, attempts: &Attempts) -> Option<Value> {
        let seen = self.seen(object)?;
        let compact = seen.cached.as_ref().and_then(|cached| cached.view.compact());
        if compact.is_some_and(|live| attempts.is_reply(intent(object), live)) {
            return None;
        }
        let live = seen.json();
        let wanted = object.laid_over(live.as_ref(), &self.owner);
        merge_patch(&live.unwrap_or_default(), &wanted)
    }

    /// A target that is being deleted counts as gone.
    pub fn live_target(&self) -> Option<&serin_workload::View> {
        self.target.workload().filter(|target| !target.deleting)
    }

    fn missing_target(&self) -> Option<Blocker> {
        self.live_target().is_none().then(|| self.target.missing())
    }
}

impl Seen {
    fn read(reader: &mut Reader, address: Address) -> Result<Self, Unknown> {
        Ok(Self { cached: reader.get(&address)?, address })
    }

    pub fn workload(&self) -> Option<&serin_workload::View> {
        self.cached.as_ref()?.view.workload()
    }

    pub fn json(&self) -> Option<Value> {
        self.cached.as_ref()?.view.compact().map(Compact::parse)
    }

    fn missing(&self) -> Blocker {
        Blocker::new(Blocker::NO_TARGET, format!("{}, named in spec.targetRef, does not exist", self.address))
    }
}
