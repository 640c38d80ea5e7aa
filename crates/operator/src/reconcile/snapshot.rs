//! Everything that one reconciliation decides on.

use jiff::Timestamp;
use serde_json::Value;
use serin_api::{Kind, Objection, Owner, PerSide, Plan, Readiness, Revision, Selector, Side, Split};
use serin_plan::Source;
use serin_release::{Ending, Pinning, SlotClaim, Stage, State};
use serin_runtime::{Address, Name};
use serin_takeover::Inheritance;
use serin_traffic::{App, Cookies, Found, LiveServices, LookedUp, Object, Revisions};
use serin_workload::{View, Workload, history::History};

use super::{
    observe::{Config, Jobs, Protections, Scalers},
    observed_object::ObservedObject,
    write_tracker::{WriteTracker, intent},
};
use crate::{
    cache::Cached,
    record::{Blocker, Record},
};

pub(super) struct Snapshot {
    pub now: Timestamp,
    pub owner: Owner,
    pub deleting: bool,
    pub plan: Plan,
    /// What the record keeps of the spec.
    pub last_good_spec: Source,
    /// Why the spec is invalid, in which case `plan` comes from the last good one.
    pub invalid: Option<Blocker>,
    /// Whether `plan` has the former router and Service, until the user's routes are given back.
    pub is_giving_routes_back: bool,
    /// Why something here may be out of date.
    pub broken_watch: Option<String>,
    pub state: State,
    pub inheritance: Option<Inheritance>,
    /// Those of the Canary's annotations that a router reads.
    pub annotations: Value,
    pub routers: serin_traffic::Settings,
    /// The objects that the router's references name, and those that its lookups have found.
    pub found: Vec<Found>,
    pub looked_up: Vec<LookedUp>,
    /// Why the router cannot work from them.
    pub router_lacks: Option<String>,
    /// Whether a Service or route that could not be read may lead to the candidate. No split is in place then.
    pub has_unread_routes: bool,
    /// Whether new pods count as ready before the router can send them requests.
    pub lacks_readiness_gate: bool,
    pub workloads: Workloads,
    /// The Services and routes.
    pub traffic: Vec<ObservedObject>,
    /// The Services among them, as they are.
    pub services: LiveServices,
    /// Why an object that this Canary needs is not its to use.
    pub conflict: Option<String>,
    /// Whether the primary's own selector picks another workload's pods too, and a narrower one would not.
    pub is_primary_ambiguous: bool,
    /// The objects that are marked as held by this Canary, whether or not it still uses them.
    pub held: Vec<ObservedObject>,
    pub scalers: Scalers,
    pub config: Config,
    pub jobs: Jobs,
    pub protections: Protections,
    /// The groups in its namespace, oldest first.
    pub groups: Vec<(Name, Cached)>,
}

/// The two sides.
pub(super) struct Workloads {
    pub target: ObservedObject,
    pub primary: ObservedObject,
    /// For a Service target, the copy that stands for the candidate.
    pub copy: Option<ObservedObject>,
    /// A target that is being deleted counts as gone.
    pub candidate: Option<View>,
    pub stable: Option<View>,
    /// `None` if there are no pods to tell apart.
    pub selector: Option<Selector>,
    /// Why there is no candidate, if the target exists all the same.
    pub no_candidate: Option<&'static str>,
}

impl Workloads {
    pub fn observed(&self, side: Side) -> &ObservedObject {
        match side {
            Side::Stable => &self.primary,
            Side::Candidate => &self.target,
        }
    }

    pub fn view(&self, side: Side) -> Option<&View> {
        match side {
            Side::Stable => self.stable.as_ref(),
            Side::Candidate => self.candidate.as_ref(),
        }
    }
}

impl Snapshot {
    /// The code for the target's kind.
    pub fn workload(&self) -> &'static dyn Workload {
        serin_workload::of(self.plan.binding.kind)
    }

    pub fn history(&self) -> History<'_> {
        History {
            owner: &self.owner,
            target: &self.plan.binding.target,
        }
    }

    /// Where the history keeps `revision`.
    pub fn entry_address(&self, revision: &Revision) -> Address {
        self.workloads
            .target
            .address
            .name
            .sibling(Kind::CONTROLLER_REVISION, &self.history().name(revision))
    }

    pub fn app(&self) -> App<'_> {
        let Workloads {
            candidate,
            stable,
            selector,
            ..
        } = &self.workloads;
        App {
            owner: &self.owner,
            annotations: &self.annotations,
            plan: &self.plan,
            settings: &self.routers,
            found: &self.found,
            looked_up: &self.looked_up,
            now: (self.state.stage != Stage::Terminating).then_some(self.now),
            has_pods: PerSide::from_fn(|side| self.workloads.view(side).is_some_and(|it| it.capacity.ready > 0)),
            is_adopting: matches!(
                self.state.stage,
                Stage::Withdrawing {
                    ending: Ending::Initialized,
                    ..
                }
            ),
            is_giving_routes_back: self.is_giving_routes_back,
            revisions: Revisions {
                stable: stable
                    .as_ref()
                    .and_then(|view| view.revision.as_ref())
                    .or(self.state.promoted.as_ref()),
                candidate: self
                    .state
                    .run()
                    .map(|run| &run.revision)
                    .or(candidate.as_ref().map(|view| &view.digest)),
            },
            cookies: match self.state.pinning() {
                None => Cookies::None,
                Some(Pinning::Active(run)) => Cookies::Pin(run),
                Some(Pinning::Over(run)) => Cookies::Expire(run),
            },
            selector: selector.as_ref(),
            // While one side is missing, the other's ports are the best guess at its own.
            ports: PerSide::from_fn(|side| {
                let view = self.workloads.view(side).or(stable.as_ref()).or(candidate.as_ref());
                view.map_or(&[][..], |view| &view.ports)
            }),
            target_uid: candidate.as_ref().map(|target| target.uid.as_str()),
            services: &self.services,
            stable_is_updating: stable
                .as_ref()
                .is_some_and(|it| it.capacity.readiness != Readiness::Updated),
        }
    }

    pub fn record(&self, state: State) -> Record {
        let (binding, last_good_spec) = (self.plan.binding.clone(), self.last_good_spec.clone());
        let mut record = Record::new(
            binding,
            self.scalers.in_use(),
            self.workloads.selector.clone(),
            last_good_spec,
            state,
            self.inheritance.clone(),
        );
        record.checksums.clone_from(&self.config.versioned_checksums);
        record
    }

    /// Whether the primary is updated without a dip, since the candidate could not take its traffic meanwhile.
    pub fn primary_surges(&self) -> bool {
        self.plan.rules.ceiling.is_some() || self.plan.binding.traffic_mode.shares_replicas()
    }

    /// Whether the next promotion replaces the primary, to give it a narrower selector. A new primary gets every
    /// protection, so this is not done while some are waiting to be turned on.
    pub fn replaces_primary(&self) -> bool {
        self.is_primary_ambiguous && !self.primary_surges() && self.protections.withholds_nothing
    }

    /// Whether the primary cannot serve through its update, whatever its strategy says.
    pub fn update_interrupts_primary(&self) -> bool {
        // After a stall the primary's template is not what its ready pods run, and the canary may have none to stand in.
        let has_stalled = matches!(self.state.stage, Stage::Stalled { .. } | Stage::Restoring { .. });
        self.replaces_primary() || (!has_stalled && (self.drops_a_port() || self.lacks_readiness_gate))
    }

    /// Whether the primary has a port that the next revision lacks. In its update, Services and policies would lead to
    /// the new port while the old pods still serve.
    fn drops_a_port(&self) -> bool {
        let Some((primary, target)) = self.workloads.stable.as_ref().zip(self.workloads.candidate.as_ref()) else {
            return false;
        };
        primary
            .ports
            .iter()
            .any(|old| !target.ports.iter().any(|new| new.replaces(old)))
    }

    /// The pool that the primary's pods have yet to join, since they were made for another split.
    pub fn pool_for_primary_to_join(&self) -> Option<&Selector> {
        let is_outside = self.workloads.stable.as_ref().is_some_and(|primary| !primary.pooled);
        let needs_pool = self.plan.binding.traffic_mode.pools_pods();
        if is_outside && needs_pool {
            self.workloads.selector.as_ref()
        } else {
            None
        }
    }

    /// Whether nothing has been made for this Canary yet, so that it can be blocked with nothing to clean up.
    pub fn is_new(&self) -> bool {
        self.state.promoted.is_none() && self.workloads.stable.is_none() && !self.deleting
    }

    /// The size that someone has given the target, unless that may be its autoscaler.
    pub fn size_set_by_others(&self) -> Option<u32> {
        if !self.follows_users_replicas() {
            return None;
        }
        let in_release = self.state.slot_claim() == Some(SlotClaim::Held);
        self.workloads.candidate.as_ref()?.size_set_by_others(in_release)
    }

    /// The replica count that the user last asked for.
    pub fn users_size(&self) -> Option<u32> {
        if !self.follows_users_replicas() {
            return None;
        }
        let noted = self.workloads.candidate.as_ref()?.counts.users;
        self.size_set_by_others().or(noted)
    }

    fn follows_users_replicas(&self) -> bool {
        self.workload().properties().is_scaled_by_serin() && !self.scalers.may_size_target
    }

    /// The objects that stand for the sides, unless `split` gives them back along with the routing.
    pub fn side_objects(&self, split: Option<Split>) -> Vec<Object> {
        if split == Some(Split::HandedBack) {
            Vec::new()
        } else {
            self.app().side_objects()
        }
    }

    pub fn routing(&self, split: Split) -> Vec<Object> {
        self.app().routing(split)
    }

    pub fn is_in_place(&self, split: Split, write_tracker: &WriteTracker) -> bool {
        let mut objects = self.side_objects(Some(split)).into_iter().chain(self.routing(split));
        let is_written = objects.all(|object| self.change(&object.routing_only(), write_tracker).is_none());
        is_written && !self.has_unread_routes && self.app().next_overlap_change(split).is_none()
    }

    /// A router's settings for a side, such as TLS or a login, must be there before the first route leads to it.
    pub fn unwritten_side_object(&self) -> Option<String> {
        if self.state.stage == Stage::Unseen || self.state.split().is_some() {
            return None;
        }
        let side_objects = self
            .side_objects(None)
            .into_iter()
            .filter(|it| it.kind != Kind::SERVICE);
        let mut wanted = side_objects.filter(|it| !it.applied_to(None, &self.owner).is_null());
        let missing =
            wanted.find_map(|side_object| self.observed(&side_object).filter(|observed| observed.cached.is_none()))?;
        Some(format!("{} has yet to be written", missing.address))
    }

    /// Why the router does not follow `split`, although that has been written.
    pub fn objection(&self, split: Split) -> Option<Objection> {
        let lacks = self.router_lacks.clone().map(Objection::Pending);
        if self.traffic.iter().all(|observed| observed.report().is_none()) {
            return lacks;
        }
        let objects = self.routing(split).into_iter().chain(self.side_objects(Some(split)));
        let reported = objects.filter_map(|object| {
            let observed = self.observed(&object)?;
            let (mut report, live) = (observed.report()?, observed.json()?);
            report["metadata"] = live["metadata"].clone();
            report["spec"] = live["spec"].clone();
            report["kind"] = object.kind.name.into();
            self.app().objection(split, &object, &report)
        });
        Objection::most_serious(lacks.into_iter().chain(reported))
    }

    /// Whether the main Service, or a route, leads to the primary.
    pub fn leads_to_primary(&self) -> bool {
        let leads_there = |object: &Object| Some(object.leads_to_stable(self.observed(object)?.json()?));
        self.routing(Split::AT_REST)
            .iter()
            .any(|object| leads_there(object) == Some(true))
    }

    pub fn observed(&self, object: &Object) -> Option<&ObservedObject> {
        self.traffic
            .iter()
            .find(|observed| observed.address.kind == object.kind && observed.address.name.name == object.name)
    }

    /// The merge patch that `object` needs, which for a missing one is all of it, and null for one that must go.
    pub fn change(&self, object: &Object, write_tracker: &WriteTracker) -> Option<Value> {
        // In a deletion, a missing object is not created again, except the primary's Service while the primary still
        // serves.
        let is_needed = || {
            matches!(self.state.stage, Stage::HandingBack { .. })
                && self.state.split() == Some(Split::AT_REST)
                && (object.kind, &object.name) == (Kind::SERVICE, &self.plan.binding.service_of(Side::Stable))
        };
        let observed = self
            .observed(object)
            .filter(|observed| observed.cached.is_some() || !self.deleting || is_needed())?;
        observed.change(
            write_tracker,
            || intent(&object.without_times()),
            |live| object.applied_to(live, &self.owner),
        )
    }

    /// Something that a run needs and cannot have.
    pub fn lacks(&self) -> Option<&String> {
        self.scalers
            .lacks
            .as_ref()
            .or(self.config.lacks.as_ref())
            .or(self.conflict.as_ref())
            .or(self.router_lacks.as_ref())
            .or(self.jobs.lacks.as_ref())
    }

    /// The first problem that a person must put right. Traffic is kept safe in spite of it.
    pub fn blocker(&self) -> Option<Blocker> {
        if let Some(invalid) = &self.invalid {
            return Some(invalid.clone());
        }
        if !self.deleting {
            if self.workloads.candidate.is_none() {
                return Some(self.workloads.target.missing_target(self.workloads.no_candidate));
            }
            if let Some(why) = &self.conflict {
                return Some(Blocker::new(Blocker::CONFLICT, why));
            }
        }
        // A hand-back needs the target's pods to start, and nothing else.
        let lacks = if self.deleting {
            self.config.lacks.clone()
        } else {
            self.lacks().cloned().or(self.config.unrecoverable_copy())
        };
        if let Some(lacks) = lacks {
            return Some(Blocker::new(Blocker::MISSING, lacks));
        }
        if let Some(blocker) = &self.protections.blocker {
            return Some(blocker.clone());
        }
        self.broken_watch
            .as_ref()
            .map(|reason| Blocker::new(Blocker::CLUSTER, reason))
    }
}
